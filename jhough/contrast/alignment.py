"""Refines a pose continuously, by Gauss-Newton steps on small patches of the template.

A pose is as in `warps`. Each patch has its own gain and offset, and counts by the inverse of its
own misfit. Shadows and whatever hides the object then pull no way.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast import warps
from jhough.contrast.score import TINY, local_correlation
from jhough.ops import loops
from jhough.ops.gradients import window_field
from jhough.ops.pyramid import Values, project
from jhough.ops.resample import folded_sum, pixel_offsets, sample

# The side of the patches that fix the final pose, in samples.
PATCH = 8
# Pixels. Beyond about this, the gradients no longer say which way to go.
_LONGEST_STEP = 1.5
# No patch is trusted beyond a misfit of this share of its energy, or of the mean patch's.
_MIN_MISFIT, _MIN_NOISE = 0.02, 0.002
# The first, while a tilted pose is still far off. It could fit one part and leave the rest.
_MIN_COARSE_MISFIT = 0.2
# Holds still along a direction that the template does not fix, such as along a straight edge;
# and, as a share of the patches' energy, if it fixes none, as with an edge on its last row. Some
# directions of a tilted pose are weak and yet fixed.
_DAMPING, _STILL = {warps.PLAIN: 1e-3, warps.TILTED: 1e-4}, 1e-5
# A colour is darker if it is within 63 degrees of black; any other counts as bright.
_DARKER = 0.45
# The x and the y of a pixel itself, and of the next and the one before along each axis.
_NEIGHBOURS = np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]], np.int32)[..., None, None]


class Patches(NamedTuple):
    """Small square patches of a template, with all that a Gauss-Newton step needs of them.

    Attributes:
        samples: for each sample of each patch: x and y from the template's centre; 1 where it is
            known; its value, less the patch's mean and at unit length; and how that changes with
            each parameter of the pose, less what a gain and an offset would explain.
        moments: for each patch, the length of its values, and then its normal matrix.
    """

    samples: Float[Values, "4+n samples patches"]
    moments: Float[Values, "1+n*n patches"]

    def placed(self, pose: Float[Array, " n"]) -> tuple[Array, Array]:
        """Where the samples lie in the image."""
        return warps.to_image(pose, self.samples[0], self.samples[1])


def cut_patches(
    picture: Any,
    size: Any,
    centre: Any,
    column: Any,
    row: Any,
    radius: Any,
    pixel: Any = 1,
    blur: bool = False,
    numbers: int = warps.PLAIN,
) -> Patches:
    """The patches at some pixels of a picture, which `picture` reads by flat index.

    NumPy stays NumPy. The gradient is the mean of the known steps to the two neighbours. Angles
    and log scales are measured by how far they move a point at `radius`, and the picture's pixels
    are `pixel` of the template's across. With `blur`, what a slight blur would explain moves
    nothing, and samples beside masked ones are left out; that takes larger patches. A pose has
    so many `numbers`.
    """
    xp = column.__array_namespace__()
    x, y = column + _NEIGHBOURS[0], row + _NEIGHBOURS[1]
    inside = (x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])
    values = picture((y * size[0] + x) * inside)
    known = inside & ~xp.isnan(values)
    values, known = xp.where(known, values, 0), known.astype(values.dtype)
    # Interpolation beside a masked pixel would read whatever lies behind the object.
    own = known[0] * xp.all((known > 0) | ~inside, axis=0) if blur else known[0]
    steps = (values[1:] - values[0]) * known[1:]
    dx, dy = (steps[::2] - steps[1::2]) / (pixel * xp.maximum(known[1::2] + known[2::2], 1))
    x, y = (
        (at.astype(own.dtype) + 0.5) * pixel - c
        for at, c in zip((column, row), centre, strict=True)
    )
    terms = own * xp.stack([values[0], *warps.motions(x, y, dx, dy, radius, numbers)])
    terms -= own * terms.sum(1, keepdims=True) / xp.maximum(own.sum(0), 1)
    length = xp.sqrt(xp.sum(terms[0] ** 2, axis=0) + TINY)
    unit = terms[0] / length
    motions = terms[1:] - unit * xp.sum(terms[1:] * unit, axis=1, keepdims=True)
    if blur:
        bend = own * steps.sum(0)
        bend -= own * bend.sum(0) / xp.maximum(own.sum(0), 1)
        bend -= unit * xp.sum(bend * unit, axis=0)
        motions -= bend * (
            xp.sum(motions * bend, axis=1, keepdims=True) / (xp.sum(bend**2, axis=0) + TINY)
        )
    normal = xp.sum(motions[:, None] * motions, axis=2).reshape(numbers**2, -1)
    return Patches(
        xp.concat([xp.stack([x, y, own, unit]), motions]), xp.concat([length[None], normal])
    )


class PatchFit(NamedTuple):
    """How some patches fit the image at a pose.

    Attributes:
        step: the change of pose that fits them better, in pixels of the template.
        correlation: the mean cube of their positive correlations; negated for a negative.
        each, weight, gain: each patch's correlation if positive, its weight in that mean, and the
            image's contrast over its own.
        seen: the values under each, less their mean, at unit length and with the template's sign.
        in_view: the share of that weight that the frame and the masks leave.
    """

    step: Float[Array, " n"]
    correlation: Float[Array, ""]
    each: Float[Array, " patches"]
    weight: Float[Array, " patches"]
    gain: Float[Array, " patches"]
    seen: Float[Array, "samples patches"]
    in_view: Float[Array, ""]


def fit_patches(
    seen: Float[Array, "samples patches"],
    patches: Patches,
    free: Array,
    either: ArrayLike,
    coarse: bool = False,
) -> PatchFit:
    """One inverse-compositional step, from the image's values under the patches."""
    own, length = patches.samples[2], patches.moments[0]
    known = own * ~jnp.isnan(seen)
    seen = jnp.where(known > 0, seen, 0)
    count, total = folded_sum(known, 0), folded_sum(seen, 0)
    seen = (seen - total / jnp.maximum(count, 1)) * known
    # The guard is far below any contrast, so that a faint copy is treated as a strong one is.
    faintness = lax.rsqrt(folded_sum(seen**2, 0) + TINY**2)
    products = folded_sum(patches.samples[3:] * seen, 1) * faintness
    rho, share = products[0], count / jnp.maximum(own.sum(0), 1)
    energy = length**2
    whole = energy / (energy + 0.3 * energy.mean())
    weight = share * whole
    sign = jnp.where(either & (jnp.sum(weight * rho**3) < 0), -1, 1)
    rho = jnp.maximum(sign * rho, 0)
    correlation = sign * jnp.sum(weight * rho**3) / (weight.sum() + TINY)
    minimum = _MIN_COARSE_MISFIT if coarse and len(free) == warps.TILTED else _MIN_MISFIT
    misfit = energy * (1 + minimum - rho**2) + _MIN_NOISE * energy.mean()
    trust = share**16 * rho**2 / misfit
    normal = folded_sum(trust * rho * patches.moments[1:], 1).reshape(len(free), -1)
    pull = jnp.sum(sign * trust * length * products[1:], axis=1)
    system = jnp.column_stack([normal * free, pull]) * free[:, None]
    diagonal = np.eye(*system.shape, dtype=np.float32)
    damping = _DAMPING[len(free)] * jnp.sum(system * diagonal)
    damping += _STILL * jnp.sum(trust * energy) + TINY**2
    step, gain = solve(system + damping * diagonal), 1 / (faintness * length + TINY)
    in_view = weight.sum() / (whole.sum() + TINY)
    return PatchFit(step, correlation, rho, weight, gain, seen * (sign * faintness), in_view)


def solve(system: Float[Array, "n n+1"]) -> Float[Array, " n"]:
    """Gauss-Jordan elimination without pivoting, and without loading LAPACK."""

    def eliminate(k: Array, system: Array) -> Array:
        here = np.arange(len(system))[:, None] == k
        row = lax.dynamic_slice_in_dim(system, k, 1)
        row /= lax.dynamic_slice_in_dim(row, k, 1, axis=1)
        return jnp.where(here, row, system - lax.dynamic_slice_in_dim(system, k, 1, axis=1) * row)

    return loops.fori_loop(0, len(system), eliminate, system)[:, -1]


def stepped(
    pose: Array, step: Array, bounds: Array, radius: ArrayLike, pixel: ArrayLike = 1.0
) -> Array:
    """The pose after a step of `fit_patches`, on patches whose pixels are this large."""
    step /= jnp.maximum(1, jnp.abs(step).max() / (_LONGEST_STEP * pixel))
    return warps.composed(pose, step, bounds, radius)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def refine(
    step_at: Callable[[Array, Any], Array],
    data: Any,
    pose: Array,
    bounds: Array,
    radius: Any,
    steps: Any,
) -> Float[Array, " n"]:
    """Takes the steps that ``step_at(pose, data)`` gives, until the pose settles.

    Differentiable in `data` by the implicit function theorem, since the step at the result is 0.
    A parameter that ends on a bound has no gradient.
    """
    settled = 3e-4 if pose.dtype == jnp.float32 else 1e-10

    def take_step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, pose = state
        step = step_at(pose, data)
        return (left - 1) * (jnp.abs(step).max() > settled), stepped(pose, step, bounds, radius)

    return loops.while_loop(lambda state: state[0] > 0, take_step, (jnp.int32(steps), pose))[1]


@refine.defjvp
def _refine_jvp(step_at: Callable[[Array, Any], Array], primals: Any, tangents: Any) -> Any:
    data, _, bounds, *_ = primals
    pose = refine(step_at, *primals)
    moving = (pose > bounds[0]) & (pose < bounds[1])
    slope = jax.jacfwd(lambda pose: step_at(pose, data))(pose)
    change = jax.jvp(lambda data: step_at(pose, data), (data,), tangents[:1])[1]
    # The pseudo-inverse leaves alone a direction that the template does not fix.
    inverse = jnp.linalg.pinv(slope * moving * moving[:, None], rtol=1e-6)
    return pose, -jnp.sum(inverse * change, axis=1)


def strongest_colour(
    seen: Float[Array, "c samples patches"], value: Float[Array, "samples patches"]
) -> tuple[Float[Array, " c"], Array]:
    """The weights of the channels in which a grey template shows most, and the sign that it has.

    The sign is -1 if the template's bright parts are darker in the image. Parts of equal grey but
    of another colour count as bright.
    """
    known = ~jnp.isnan(seen.sum(0) + value)
    value = jnp.where(known, value, 0)
    value = (value - value.sum(0) / jnp.maximum(known.sum(0), 1)) * known
    colour = jnp.sum(value * jnp.where(known, seen, 0), axis=(1, 2))
    colour *= lax.rsqrt(jnp.mean(colour**2) + TINY**2)
    sign = jnp.where(colour.mean() < -_DARKER, -1, 1).astype(colour.dtype)
    return sign * colour / len(colour), sign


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
    x, y = warps.to_image(pose, *pixel_offsets(picture.shape, centre))
    return jnp.where(jnp.isnan(picture), jnp.nan, sample(image, x, y))


def align(
    image: Float[Array, "c H W"],
    picture: Float[Array, "k h w"],
    centre: Float[Array, " 2"],
    pose: Float[Array, " 4"],
    *,
    bounds: Float[Array, "2 4"],
    steps: ArrayLike = 20,
    scale: ArrayLike = 0.85,
) -> Aligned:
    """Moves a pose that is within a pixel or two to where the picture fits the image best.

    It runs under `jit` and `vmap`. The results have gradients in the image, the picture and the
    centre, by implicit differentiation.

    Args:
        image: planes, NaN where missing.
        picture: the template's planes, NaN where masked: as many as the image's, or one.
        centre: the point of the picture that the pose places.
        pose: where to start.
        bounds: the least and the greatest pose. Equal bounds hold a parameter fixed.
        steps: the most steps to take; it stops sooner once settled.
        scale: of the gradients that `contrast` and `fit` are measured on, in pixels.
    """
    kind = jnp.result_type(image, picture, float if jnp.isdtype(image.dtype, "integral") else image)
    image, picture, centre, pose, bounds = (
        jnp.asarray(array, kind) for array in (image, picture, centre, pose, bounds)
    )
    data = image, picture, centre, bounds[0] < bounds[1]
    pose = refine(_picture_step, data, pose, bounds, _radius(picture), steps)
    window = cut_window(image, picture, centre, pose)
    if len(picture) < len(image):
        window = project(window, _colour(window, picture))[None]
    b, mu = window_field(window, scale), window_field(picture, scale).times(~jnp.isnan(window))
    rho, gain, energy = local_correlation(b, mu)
    agreeing, strength = rho**6 * energy, jnp.sqrt(energy + TINY) * (mu.dot(mu).sum(0) > 0)
    contrast = jnp.sum(gain * agreeing) / (agreeing.sum() + TINY)
    return Aligned(pose, window, contrast, jnp.sum(rho**3 * strength) / (strength.sum() + TINY))


def _colour(window: Array, picture: Array) -> Array:
    return strongest_colour(window.reshape(len(window), -1, 1), picture.reshape(-1, 1))[0]


def _radius(picture: Array) -> float:
    return math.hypot(*picture.shape[1:]) / 3


def _picture_step(pose: Array, data: Any) -> Array:
    """The step for patches that tile the whole picture, in each of its channels."""
    image, picture, centre, free = data
    if len(picture) < len(image):
        image = project(image, _colour(cut_window(image, picture, centre, pose), picture))[None]
    height, width = picture.shape[1:]
    corners = np.mgrid[:height:PATCH, :width:PATCH].reshape(2, 1, -1)
    row, column = jnp.asarray(corners + np.indices((PATCH, PATCH)).reshape(2, -1, 1), jnp.int32)
    planes = [
        cut_patches(
            plane.ravel().__getitem__, (width, height), centre, column, row, _radius(picture)
        )
        for plane in picture
    ]
    seen = jnp.concatenate(list(sample(image, *planes[0].placed(pose))), axis=1)
    patches = jax.tree.map(lambda *each: jnp.concatenate(each, axis=-1), *planes)
    return fit_patches(seen, patches, free, True).step
