"""Refines a pose continuously, by Gauss-Newton steps on the two gradient fields.

A pose is ``(x, y, radians, log scale)``: where the template's centre lies, and how it is turned.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.gradients import Field, blur, window_field
from jhough.ops.resample import pixel_offsets, sample, turn

# The gradients' scale. A step reaches about one and a half times the scale.
_SCALE = 0.85
_LONGEST_STEP = 1.5
# The scale at which a gradient is the central difference.
_NEAREST = 0.2
# Pixels over which the contrast and the misfit are taken to be constant.
_NEIGHBOURHOOD = 3.0
# No place is trusted beyond a misfit of this share of its energy.
_LEAST_MISFIT = 0.02
# Holds still along a direction that the template does not fix, such as along a straight edge.
_DAMPING = 1e-3
# A colour is darker if it is within 63 degrees of black; any other counts as bright.
_DARKER = 0.45
_TINY = 1e-14


class Aligned(NamedTuple):
    """A refined pose, the image as seen from it, and the contrast of that against the picture."""

    pose: Float[Array, " 4"]
    window: Float[Array, "c h w"]
    contrast: Float[Array, ""]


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


def _in_grey(window: Array, mu: Field) -> Array:
    """A colour window projected on the colour in which a grey template shows most."""
    colour = window_field(window, _SCALE).dot(mu).sum((1, 2), keepdims=True)
    colour *= jnp.where(darker(colour), -1, 1) * jax.lax.rsqrt(jnp.mean(colour**2) + _TINY**2)
    return jnp.mean(window * colour, axis=0, keepdims=True)


def _motions(mu: Field, centre: Array) -> tuple[Field, Array]:
    """How a field changes with each parameter of the pose, per pixel moved; and those units."""
    x, y = pixel_offsets(mu.x.shape, centre)
    energy = jnp.nan_to_num(mu.dot(mu))
    lever = jax.lax.rsqrt(jnp.sum(energy * (x**2 + y**2)) / (energy.sum() + _TINY) + 1)
    changes = jnp.stack([*mu, lever * mu.dot(Field(y, -x)), lever * mu.dot(Field(x, y))])
    return window_field(changes, _NEAREST), jnp.array([1, 1, lever, lever])


def _step(b: Field, mu: Field, motions: Field) -> tuple[Array, Array]:
    """The motion that best explains b, and its contrast.

    Each neighbourhood has its own contrast, and counts by the inverse of its own misfit. Shadows
    and whatever hides the object then pull no way.
    """
    bb, bm, mm = (blur(u.dot(v).sum(0), _NEIGHBOURHOOD) for u, v in ((b, b), (b, mu), (mu, mu)))
    contrast = bm / (mm + _DAMPING**2 * mm.mean() + _TINY)
    trust = contrast / ((1 + _LEAST_MISFIT) * bb - contrast * bm + _TINY) * (mu.dot(mu).sum(0) > 0)
    pairs = motions.x[:, None] * motions.x + motions.y[:, None] * motions.y
    normal = jnp.tensordot(pairs.sum(2), trust * contrast, 2, precision="highest")
    pull = sum(
        jnp.tensordot(motion, trust * (seen - contrast * expected), 3, precision="highest")
        for motion, seen, expected in zip(motions, b, mu, strict=True)
    )
    step = _solve(normal + (_DAMPING * jnp.trace(normal) + _TINY) * jnp.eye(4), pull)
    agreement = (contrast * bm / (bb + _TINY)) ** 2
    return step, jnp.sum(agreement * bm) / (jnp.sum(agreement * mm) + _TINY)


def _solve(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination of a small positive definite system, without loading LAPACK."""
    system = jnp.column_stack([matrix, vector])
    for k in range(len(vector)):
        pivot = system[k] / system[k, k]
        system = jnp.where(
            jnp.arange(len(vector))[:, None] == k, pivot, system - system[:, k, None] * pivot
        )
    return system[:, -1]


def align(
    image: Float[Array, "c H W"],
    picture: Float[Array, "k h w"],
    centre: Float[Array, " 2"],
    pose: Float[Array, " 4"],
    *,
    bounds: Float[Array, "2 4"],
    steps: ArrayLike,
) -> Aligned:
    """Moves a pose that is within a pixel or two to where the picture fits the image best.

    Args:
        image: planes, NaN where missing.
        picture: the template's planes, NaN where masked: as many as the image's, or one.
        centre: the point of the picture that the pose places.
        pose: where to start.
        bounds: the least and the greatest pose. Equal bounds hold a parameter fixed.
        steps: how many steps to take.
    """
    mu = window_field(picture, _SCALE)
    motions, units = _motions(Field(*(part + 0 * picture for part in mu)), centre)
    motions = motions.times((bounds[0] < bounds[1])[:, None, None, None])

    def look_and_step(_: int, state: tuple[Array, Aligned]) -> tuple[Array, Aligned]:
        pose = state[0]
        window = cut_window(image, picture, centre, pose)
        if len(picture) < len(image):
            window = _in_grey(window, mu)
        step, contrast = _step(window_field(window, _SCALE), mu.times(~jnp.isnan(window)), motions)
        step *= units / jnp.maximum(1, jnp.linalg.norm(step) / _LONGEST_STEP)
        shift = turn(step[0], step[1], pose[2], jnp.exp(pose[3]))
        moved = jnp.clip(pose - jnp.array([*shift, step[2], step[3]]), *bounds)
        return moved, Aligned(pose, window, contrast)

    start = pose, Aligned(pose, picture, jnp.zeros((), picture.dtype))
    return jax.lax.fori_loop(0, steps + 1, look_and_step, start)[1]
