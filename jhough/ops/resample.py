"""Resampling of ``[..., h, w]`` planes in the continuous frame. NaN marks a missing pixel."""

import itertools
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.gradients import filter_axis

Planes = TypeVar("Planes", np.ndarray, Array)

# A sample is missing unless known pixels carry this share of its weight. It passes over a lone
# dead pixel, and reaches no further than a third of a pixel past the last known one.
_LEAST_KNOWN = 0.7


def _cubic_weights(t: Array) -> list[Array]:
    """Lagrange's cubic through the four pixels around a point `t` past the second.

    Keys' more usual one shifts fine texture by up to 0.02 px, which would bias refinement.
    """
    inner, outer = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    return [inner * (2 - t), outer * (t - 1), -outer * t, inner * (t + 1)]


def _mean_of_known(total: Any, weight: Any) -> Any:
    xp = total.__array_namespace__()
    return xp.where(weight > _LEAST_KNOWN, total / xp.maximum(weight, _LEAST_KNOWN), np.nan)


def sample(planes: Float[Array, "c h w"], x: Array, y: Array) -> Float[Array, "c ..."]:
    """The planes at points ``(x, y)``, by cubic interpolation; NaN outside them.

    Differentiable in the pixels and the points.
    """
    height, width = planes.shape[1:]
    # Four pixels of margin hold all the taps of a point that is clipped to just outside.
    padded = jnp.pad(planes, ((0, 0), (4, 4), (4, 4)), constant_values=jnp.nan)
    x, y = jnp.broadcast_arrays(jnp.clip(x + 2.5, 0, width + 4), jnp.clip(y + 2.5, 0, height + 4))
    column, row = jnp.floor(x), jnp.floor(y)
    first = jnp.stack([row, column], axis=-1).astype(jnp.int32)
    # One gather of whole blocks compiles in a third of the time of sixteen gathers of pixels.
    layout = lax.GatherDimensionNumbers((0, x.ndim + 1, x.ndim + 2), (), (1, 2))
    taps = lax.gather(padded, first, layout, (len(planes), 4, 4), mode="promise_in_bounds")
    across, down = _cubic_weights(x - column), _cubic_weights(y - row)
    total = known = jnp.zeros((), planes.dtype)
    for i, j in itertools.product(range(4), repeat=2):
        missing, weight = jnp.isnan(taps[..., i, j]), down[i] * across[j]
        total += weight * jnp.where(missing, 0, taps[..., i, j])
        known += jnp.where(missing, 0, weight)
    return _mean_of_known(total, known)


def shrink(planes: Planes, by: int, *, complete: bool = False) -> Planes:
    """Makes planes `by` times smaller, inside a margin of ``by - 1`` pixels. NumPy stays NumPy.

    The filter is three boxes of that width: 1, 3, 3, 1 for a half. `complete` promises that no
    pixel is missing, which halves the work.
    """
    xp: Any = planes.__array_namespace__()
    box = np.full(by, 1 / by)
    taps = np.convolve(np.convolve(box, box), box)

    def filtered(values: Any) -> Any:
        return filter_axis(filter_axis(values, taps, 1, by), taps, 2, by)

    if complete:
        return filtered(planes)
    missing = xp.isnan(planes)
    known = filtered((~missing).astype(planes.dtype))
    return _mean_of_known(filtered(xp.where(missing, 0, planes)), known)


def pixel_offsets(shape: tuple[int, ...], centre: Float[Array, " 2"]) -> tuple[Array, Array]:
    """The x (a row) and y (a column) of the pixel centres, measured from `centre`."""
    height, width = shape[-2:]
    return jnp.arange(width) + 0.5 - centre[0], jnp.arange(height)[:, None] + 0.5 - centre[1]


def turn(x: Array, y: Array, radians: ArrayLike, scale: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Scales vectors and turns them counter-clockwise as seen on screen, where y points down."""
    cos, sin = scale * jnp.cos(radians), scale * jnp.sin(radians)
    return cos * x + sin * y, cos * y - sin * x
