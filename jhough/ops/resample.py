"""Interpolation in the continuous frame. NaN marks a missing pixel."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jhough.ops.fusion import stored

# A sample is missing unless known pixels carry this share of its weight, so it passes over a lone
# dead pixel.
_MIN_KNOWN = 0.7

# Takes flat pixel indices, and returns their values with any leading axes.
Reader = Callable[[Int[Array, "..."]], Array]


def take(values: Float[Array, " n"], index: Int[Array, "..."]) -> Array:
    """``values[index]`` for indices that are not negative. It traces and runs faster."""
    layout = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(values, lax.expand_dims(index, (-1,)), layout, (1,), mode="promise_in_bounds")


def _first_tap(position: Array, size: Any, count: int) -> tuple[Array, Array]:
    """The first of `count` pixels that each sample reads along one axis, and its distance from it.

    At the frame the pixels move inward, and an axis with too few takes the nearest.
    """
    at = jnp.clip(position - 0.5, 0, size - 1)
    first = jnp.clip(at.astype(jnp.int32) - (count // 2 - 1), 0, jnp.maximum(size - count, 0))
    return first, (at if count == 2 else jnp.where(size < count, jnp.round(at), at)) - first


def _weights(t: Array, count: int) -> list[Array]:
    """Lagrange's. Keys' more usual cubic shifts fine texture by up to 0.02 px, a bias to a pose."""
    if count == 2:
        return [1 - t, t]
    u, v, w = t - 1, t - 2, t - 3
    return [u * v * w * (-1 / 6), t * v * w * 0.5, t * u * w * -0.5, t * u * v * (1 / 6)]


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
    width, height, count = size[0], size[1], 4 if cubic else 2
    (row, down), (column, across) = _first_tap(y, height, count), _first_tap(x, width, count)
    pitch = jnp.uint32(width if pitch is None else pitch)
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    first, down, across, inside = stored(
        (jnp.uint32(row) * pitch + jnp.uint32(column), down, across, inside)
    )
    of_rows, of_columns = _weights(down, count), _weights(across, count)
    # A gather for each tap runs ten times faster than one of all, which finds each index anew.
    taps = [[read(first + (pitch * i + j)) for j in range(count)] for i in range(count)]

    def weighted(of: Callable[[Array], Array]) -> Array:
        return _dot(of_rows, [_dot(of_columns, map(of, line)) for line in taps])

    total = weighted(lambda tap: jnp.where(lax.is_finite(tap), tap, 0) if gaps else tap)
    if gaps:
        known = weighted(lambda tap: lax.is_finite(tap).astype(tap.dtype))
        total, inside = total / jnp.maximum(known, _MIN_KNOWN), inside & (known > _MIN_KNOWN)
    return jnp.where(inside, total, jnp.nan)


def _dot(weights: Any, values: Any) -> Array:
    return functools.reduce(jnp.add, map(jnp.multiply, weights, values, strict=True))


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
    xp = jnp if isinstance(radians, Array) else np
    cos, sin = scale * xp.cos(radians), scale * xp.sin(radians)
    return cos * x + sin * y, cos * y - sin * x


def transformed(matrix: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Points under ``[..., 3, 3]`` homographies, which broadcast with them. NumPy stays NumPy."""
    u, v, w = (matrix[..., k, 0] * x + matrix[..., k, 1] * y + matrix[..., k, 2] for k in range(3))
    return u / w, v / w
