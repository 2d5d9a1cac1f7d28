"""Interpolation in the continuous frame. NaN marks a missing pixel."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

# A sample is missing unless known pixels carry this share of its weight, so it passes over a lone
# dead pixel.
_MIN_KNOWN = 0.7

# Takes flat pixel indices, and returns their values with any leading axes.
Reader = Callable[[Int[Array, "..."]], Array]


def take(values: Float[Array, " n"], index: Int[Array, "..."]) -> Array:
    """``values[index]`` for indices that are not negative. It traces and runs faster."""
    layout = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(values, lax.expand_dims(index, (-1,)), layout, (1,), mode="promise_in_bounds")


def _taps(position: Array, size: ArrayLike, cubic: bool) -> tuple[Any, Any]:
    """The pixels along one axis that each sample reads, and their weights.

    The cubic is Lagrange's. Keys' more usual one shifts fine texture by up to 0.02 px, which would
    bias refinement.
    """
    before = jnp.floor(position - 0.5)
    past, first = position - 0.5 - before, before.astype(jnp.int32)
    within = functools.partial(lax.clamp, np.int32(0), max=jnp.int32(size - 1))
    if not cubic:
        return (within(first), within(first + 1)), (1 - past, past)
    offsets = np.arange(-1, 3, dtype=np.int32).reshape(-1, *[1] * position.ndim)
    far = jnp.where(offsets > 0, offsets - past, past - offsets)
    last = jnp.where((offsets == 0) | (offsets == 1), (1 + far) * 0.5, (3 - far) * (1 / 6))
    return within(first + offsets), (1 - far) * (2 - far) * last


def folded_sum(values: Array, axis: int) -> Array:
    """The sum over a short axis, by adding halves. A CPU runs this faster than a reduction."""
    for _ in range(4):
        if values.shape[axis] % 2 == 0:
            values = lax.add(*lax.split(values, [values.shape[axis] // 2] * 2, axis % values.ndim))
    return values.sum(axis)


def interpolate(
    read: Reader,
    size: Any,
    x: Array,
    y: Array,
    *,
    pitch: ArrayLike | None = None,
    cubic: bool = False,
    gaps: bool = True,
) -> Array:
    """An image at points ``(x, y)``; NaN outside it. Differentiable in the pixels and the points.

    Args:
        read: gives the pixels, which are numbered row after row.
        size: the image's width and height.
        x, y: of one shape.
        pitch: the distance between rows, if it is not the width.
        cubic: reads 4 × 4 pixels, not 2 × 2.
        gaps: whether pixels may be missing.
    """
    width, height = size[0], size[1]
    (row, down), (column, across) = _taps(y, height, cubic), _taps(x, width, cubic)
    pitch = width if pitch is None else pitch

    def weighted(index: Array, weight: Array) -> tuple[Array, Array]:
        values = read(index)
        if not gaps:
            return values * weight, weight
        finite = lax.is_finite(values)
        return jnp.where(finite, values, 0) * weight, finite * weight

    if cubic:  # One gather of all 16 taps compiles sooner, and four gathers of one run faster.
        index, weight = (
            a.reshape(16, *x.shape) for a in (row[:, None] * pitch + column, down[:, None] * across)
        )
        total, known = (folded_sum(part, -weight.ndim) for part in weighted(index, weight))
    else:
        taps = (
            weighted(row[i] * pitch + column[j], down[i] * across[j]) for i, j in np.ndindex(2, 2)
        )
        total, known = (functools.reduce(lax.add, parts) for parts in zip(*taps, strict=True))
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    if gaps:
        total, inside = total / jnp.maximum(known, _MIN_KNOWN), inside & (known > _MIN_KNOWN)
    return jnp.where(inside, total, jnp.nan)


def sample(planes: Float[Array, "c h w"], x: Array, y: Array) -> Float[Array, "c ..."]:
    """The planes at points ``(x, y)``, by cubic interpolation; NaN outside them."""
    flat = jnp.asarray(planes).reshape(len(planes), -1)
    return interpolate(
        lambda index: flat[:, index], planes.shape[:0:-1], *jnp.broadcast_arrays(x, y), cubic=True
    )


def pixel_offsets(shape: tuple[int, ...], centre: Float[Array, " 2"]) -> tuple[Array, Array]:
    """The x (a row) and y (a column) of the pixel centres, measured from `centre`."""
    height, width = shape[-2:]
    return jnp.arange(width) + 0.5 - centre[0], jnp.arange(height)[:, None] + 0.5 - centre[1]


def turn(x: Any, y: Any, radians: Any, scale: Any = 1.0) -> tuple[Any, Any]:
    """Scales vectors and turns them counter-clockwise as seen on screen, where y points down."""
    cos, sin = scale * jnp.cos(radians), scale * jnp.sin(radians)
    return cos * x + sin * y, cos * y - sin * x


def transformed(matrix: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Points under ``[..., 3, 3]`` homographies, which broadcast with them. NumPy stays NumPy."""
    u, v, w = (matrix[..., k, 0] * x + matrix[..., k, 1] * y + matrix[..., k, 2] for k in range(3))
    return u / w, v / w
