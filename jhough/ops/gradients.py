"""Gradient fields and blurs, by separable filters."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.fusion import stored

# Taps on each side of a Gaussian derivative: three standard deviations of a scale of 2 px.
_RADIUS = 6
# Standard deviations at which a blur ends; its weight there is 4e-6.
_TAIL = 5
# Prewitt's masks divided by 6, so that a ramp of slope 1 gives 1.
PREWITT = (np.full(3, 1 / 3), np.array([-0.5, 0.0, 0.5]))


class Field(NamedTuple):
    """The two components of a gradient field, each ``[..., h, w]``."""

    x: Array
    y: Array

    def dot(self, other: "Field") -> Array:
        """The scalar product at each pixel."""
        return self.x * other.x + self.y * other.y

    def times(self, factor: ArrayLike) -> "Field":
        """The field multiplied by a number, or by one for each pixel."""
        return Field(self.x * factor, self.y * factor)


def channel_sum(planes: Float[Array, "c ..."]) -> Float[Array, "..."]:
    """The sum over the first axis, as additions that XLA fuses with what comes before and after."""
    return functools.reduce(jnp.add, jnp.unstack(planes))


def _library(*values: Any) -> Any:
    """NumPy for weights that are known beforehand: constants need no tracing or compiling."""
    return jnp if any(isinstance(value, Array) for value in values) else np


def gaussian_taps(scale: Any, radius: int) -> tuple[Any, Any]:
    """The smoothing and the derivative filter of a Gaussian, exact on constants and ramps."""
    x, xp = np.arange(-radius, radius + 1), _library(scale)
    bell = xp.exp(-0.5 * (x / scale) ** 2)
    # Relative to the taps at ±1, so that a small scale tends to the central difference.
    slope = x * xp.exp(-0.5 * np.maximum(x**2 - 1, 0) / scale**2)
    return bell / bell.sum(), slope / (x * slope).sum()


def filter_axis(image: Any, taps: Any, axis: int, stride: int = 1) -> Any:
    """Correlates one axis with a few taps, where all of them fit. NumPy stays NumPy."""
    image, weights = stored(image), taps.astype(image.dtype)
    size, before = image.shape[axis] - len(weights) + 1, (slice(None),) * (axis % image.ndim)
    terms = [w * image[(*before, slice(k, k + size, stride))] for k, w in enumerate(weights)]
    return sum(terms[1:], terms[0])


def inside(planes: Float[Array, "... h w"], margin: int) -> Array:
    """The planes without a margin on each side."""
    return planes[..., margin : planes.shape[-2] - margin, margin : planes.shape[-1] - margin]


def inner_smooth(planes: Float[Array, "... h w"], taps: np.ndarray | Array) -> Array:
    """Filters the last two axes with the same few taps, where all of them fit."""
    return filter_axis(filter_axis(planes, taps, -2), taps, -1)


def inner_gradients(planes: Float[Array, "... h w"], scale: ArrayLike | None, radius: int) -> Field:
    """The gradient inside a margin of `radius`, with x and y kept apart, which XLA runs faster."""
    mean, slope = PREWITT if scale is None else gaussian_taps(scale, radius)
    # The derivative as a filter on the steps between neighbours, of which unknown ones are 0.
    on_steps, planes = -slope.cumsum()[:-1], stored(planes)

    def derivative(along: int, across: int) -> Array:
        return filter_axis(filter_axis(_known_steps(planes, along), on_steps, along), mean, across)

    return Field(derivative(-1, -2), derivative(-2, -1))


def gradient_planes(
    planes: Float[Array, "... h w"], *, scale: ArrayLike | None = None, radius: int = _RADIUS
) -> Field:
    """`gradient_field` over the last two axes, with x and y kept apart."""
    reach = 1 if scale is None else radius
    margin = [(0, 0)] * (planes.ndim - 2) + [(reach, reach)] * 2
    return inner_gradients(jnp.pad(planes, margin, mode="edge"), scale, reach)


def gradient_field(
    image: ArrayLike, *, scale: ArrayLike | None = None, radius: int = _RADIUS
) -> Float[Array, "h w ... 2"]:
    """The gradient ``(x, y)`` at each pixel, in values per pixel.

    A grey ``[h, w]`` image gives ``[h, w, 2]``, and ``[h, w, c]`` gives ``[h, w, c, 2]``. The
    image is continued by its border pixels, so the frame makes no edge. Nor do NaN pixels.

    Args:
        image: pixels of any numeric type.
        scale: standard deviation of a Gaussian derivative, in pixels, in which the field is
            differentiable. None takes Prewitt's 3 × 3 masks, as the paper does.
        radius: the Gaussian's taps on each side; keep it at three times the scale or more.
    """
    pixels = jnp.asarray(image)
    pixels = pixels.astype(jnp.promote_types(pixels.dtype, jnp.float32))
    field = gradient_planes(jnp.moveaxis(pixels, (0, 1), (-2, -1)), scale=scale, radius=radius)
    return jnp.moveaxis(jnp.stack(field, axis=-1), (-3, -2), (0, 1))


def _known_steps(planes: Array, axis: int) -> Array:
    """The differences between neighbours; 0 where one is NaN."""
    steps = jnp.diff(planes, axis=axis)
    return jnp.where(jnp.isnan(steps), 0, steps)


def gaussian_means(
    planes: Float[Array, "... h w"],
    rows: tuple[ArrayLike, ArrayLike],
    columns: tuple[ArrayLike, ArrayLike],
) -> Array:
    """Gaussian means at a grid of points. Each axis gives its coordinates and a standard deviation.

    Two matrix products, which on small maps run and compile faster than filters, at any width.
    """

    def weights(size: int, at: Any, sigma: Any) -> Array:
        xp = _library(at, sigma)
        distance = xp.abs(xp.arange(size) + 0.5 - xp.asarray(at)[:, None]) / sigma
        # Far tails are cut before they turn subnormal, which slows a CPU down.
        bell = xp.where(distance < _TAIL, xp.exp(-0.5 * distance**2), 0).astype(planes.dtype)
        return bell / bell.sum(axis=1, keepdims=True)

    down, across = weights(planes.shape[-2], *rows), weights(planes.shape[-1], *columns)
    narrow = jnp.einsum("...ij,xj->...ix", planes, across, precision="highest")
    return jnp.einsum("...ix,yi->...yx", narrow, down, precision="highest")


def blur(
    planes: Float[Array, "... h w"], sigma: ArrayLike, shape: tuple[int, ...] | None = None
) -> Array:
    """Blurs a small map, onto pixels of another `shape` with the same centre if one is given."""
    sizes = zip(planes.shape[-2:], (shape or planes.shape)[-2:], strict=True)
    rows, columns = (np.arange(new) + (old - new + 1) / 2 for old, new in sizes)
    return gaussian_means(planes, (rows, sigma), (columns, sigma))


def window_field(planes: Float[Array, "... h w"], scale: ArrayLike) -> Field:
    """The Gaussian gradient of a small map, at any scale above 0.1; 0 at NaN pixels."""
    x, y = (blur(_known_steps(planes, axis), scale, planes.shape) for axis in (-1, -2))
    return Field(x, y).times(~jnp.isnan(planes))


def strongest_gradient(planes: Float[Array, "c h w"]) -> tuple[Array, Array, Array]:
    """The x, y and length of the gradient, inside the rim, from the channel with the longest."""
    across = (planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]) / 2
    down = (planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1]) / 2
    x, y = across[0], down[0]
    for other_x, other_y in zip(across[1:], down[1:], strict=True):
        longer = other_x**2 + other_y**2 > x**2 + y**2
        x, y = jnp.where(longer, other_x, x), jnp.where(longer, other_y, y)
    return x, y, jnp.sqrt(x**2 + y**2 + 1e-20)
