"""Refines a pose continuously, by Gauss-Newton steps on the score's local correlation.

A pose is ``(x, y, radians, log scale)``: where the template's centre lies, and how it is turned.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast.score import NEIGHBOURHOOD, TINY
from jhough.ops.gradients import Field, blur, window_field
from jhough.ops.resample import pixel_offsets, sample, turn

# Pixels. Beyond about this, the gradients no longer say which way to go.
_LONGEST_STEP = 1.5
# A pose has settled when its next step is shorter than this many pixels.
_SETTLED = 0.003
# After this many steps, only a pose that fits this well is worth more.
_TRIAL_STEPS, _PROMISING = 2, 0.15
# The scale at which a gradient is the central difference.
_NEAREST = 0.2
# No place is trusted beyond a misfit of this share of its energy.
_LEAST_MISFIT = 0.02
# Holds still along a direction that the template does not fix, such as along a straight edge.
_DAMPING = 1e-3
# A colour is darker if it is within 63 degrees of black; any other counts as bright.
_DARKER = 0.45


class Aligned(NamedTuple):
    """What `align` found.

    Attributes:
        pose: the refined pose.
        window: the image as seen from it.
        contrast: the window's contrast against the picture, where the two agree.
        fit: the mean cube of their local correlation, from -1 to 1.
    """

    pose: Float[Array, " 4"]
    window: Float[Array, "c h w"]
    contrast: Float[Array, ""]
    fit: Float[Array, ""]


def cut_window(
    image: Float[Array, "c H W"],
    picture: Float[Array, "k h w"],
    centre: Float[Array, " 2"],
    pose: Float[Array, " 4"],
) -> Float[Array, "c h w"]:
    """The image resampled under the picture's pixels; NaN where either is missing."""
    x, y = turn(*pixel_offsets(picture.shape, centre), pose[2], jnp.exp(pose[3]))
    return jnp.where(jnp.isnan(picture), jnp.nan, sample(image, x + pose[0], y + pose[1]))


def darker(colour: Float[Array, "... c h w"]) -> Array:
    """Whether a change of colour counts as getting darker. One of equal grey does not."""
    return colour.mean(-3) < -_DARKER * jnp.sqrt(jnp.mean(colour**2, axis=-3))


def _in_grey(window: Array, mu: Field, scale: ArrayLike) -> Array:
    """A colour window projected on the colour in which a grey template shows most."""
    colour = window_field(window, scale).dot(mu).sum((1, 2), keepdims=True)
    colour *= jnp.where(darker(colour), -1, 1) * jax.lax.rsqrt(jnp.mean(colour**2) + TINY**2)
    return jnp.mean(window * colour, axis=0, keepdims=True)


def _motions(mu: Field, known: Array, centre: Array) -> tuple[Field, Array]:
    """How a field changes with each parameter of the pose, per pixel moved; and those units."""
    x, y = pixel_offsets(mu.x.shape, centre)
    lever = jax.lax.rsqrt(jnp.mean(x**2 + y**2, where=known[0]))
    units = jnp.array([1, 1, lever, lever])
    changes = jnp.stack([*mu, mu.dot(Field(y, -x)), mu.dot(Field(x, y))])
    changes = jnp.where(known, changes * units[:, None, None, None], jnp.nan)
    return window_field(changes, _NEAREST), units


def _step(b: Field, mu: Field, motions: Field) -> tuple[Array, Array, Array]:
    """The motion that best explains b, with b's contrast and fit.

    Each neighbourhood has its own contrast, and counts by the inverse of its own misfit. Shadows
    and whatever hides the object then pull no way.
    """
    products = jnp.stack([u.dot(v).sum(0) for u, v in ((b, b), (b, mu), (mu, mu))])
    (bb, bm, mm), edge = blur(products, NEIGHBOURHOOD), products[2] > 0
    contrast = bm / (mm + TINY)
    trust = edge * contrast / ((1 + _LEAST_MISFIT) * bb - contrast * bm + TINY)
    pairs = (motions.x[:, None] * motions.x + motions.y[:, None] * motions.y).sum(2)
    normal = jnp.sum(trust * contrast * pairs, axis=(2, 3))
    misfit = Field(b.x - contrast * mu.x, b.y - contrast * mu.y).times(trust)
    pull = motions.dot(misfit).sum((1, 2, 3))
    step = _solve(
        normal + (_DAMPING * jnp.trace(normal) + TINY) * jnp.eye(4, dtype=normal.dtype), pull
    )
    fit = edge * (bm * jax.lax.rsqrt(bb + TINY) * jax.lax.rsqrt(mm + TINY)) ** 3
    return step, _mean(contrast, fit**2 * mm), _mean(fit, edge * jnp.sqrt(mm))


def _mean(values: Array, weights: Array) -> Array:
    return jnp.sum(values * weights) / (weights.sum() + TINY)


def _solve(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination of a small positive definite system, without loading LAPACK."""
    system = jnp.column_stack([matrix, vector])
    for k in range(len(vector)):
        pivot = system[k] / system[k, k]
        here = np.arange(len(vector))[:, None] == k
        system = jnp.where(here, pivot, system - system[:, k, None] * pivot)
    return system[:, -1]


def align(
    image: Float[Array, "c H W"],
    picture: Float[Array, "k h w"],
    centre: Float[Array, " 2"],
    pose: Float[Array, " 4"],
    *,
    bounds: Float[Array, "2 4"],
    steps: ArrayLike = 6,
    scale: ArrayLike = 0.85,
) -> Aligned:
    """Moves a pose that is within a pixel or two to where the picture fits the image best.

    It runs under `jit` and `vmap`. For gradients, pass its pose to `cut_window` as a constant.

    Args:
        image: planes, NaN where missing.
        picture: the template's planes, NaN where masked: as many as the image's, or one.
        centre: the point of the picture that the pose places.
        pose: where to start.
        bounds: the least and the greatest pose. Equal bounds hold a parameter fixed.
        steps: the most steps to take; it stops sooner once settled, or if nothing fits.
        scale: of the gradients, in pixels.
    """
    mu = window_field(picture, scale)
    motions, units = _motions(mu, ~jnp.isnan(picture), centre)
    motions = motions.times((bounds[0] < bounds[1])[:, None, None, None])

    def look_and_step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        taken, _, pose, _ = state
        window = cut_window(image, picture, centre, pose)
        if len(picture) < len(image):
            window = _in_grey(window, mu, scale)
        b = window_field(window, scale)
        step, contrast, fit = _step(b, mu.times(~jnp.isnan(window)), motions)
        length = jnp.linalg.norm(step)
        step *= units / jnp.maximum(1, length / _LONGEST_STEP)
        shift = turn(step[0], step[1], pose[2], jnp.exp(pose[3]))
        moved = jnp.clip(pose - jnp.array([*shift, step[2], step[3]]), *bounds)
        hopeful = (taken < _TRIAL_STEPS) | (jnp.abs(fit) > _PROMISING)
        again = (taken < steps) & (length > _SETTLED) & hopeful
        return taken + 1, again, moved, Aligned(pose, window, contrast, fit)

    zero = jnp.zeros((), picture.dtype)
    start = 0, True, pose, Aligned(pose, picture, zero, zero)
    return jax.lax.while_loop(lambda state: state[1], look_and_step, start)[3]
