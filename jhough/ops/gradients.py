"""Gradient fields by separable filters."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

# Taps on each side of a Gaussian derivative: three standard deviations of a scale of 2 px.
_RADIUS = 6
# Prewitt's masks divided by 6, so that a ramp of slope 1 gives 1.
PREWITT = (np.full(3, 1 / 3), np.array([-0.5, 0.0, 0.5]))


def gaussian_taps(scale: ArrayLike, radius: int) -> tuple[Array, Array]:
    """The smoothing and the derivative filter of a Gaussian, exact on constants and ramps."""
    x = jnp.arange(-radius, radius + 1)
    smooth = jnp.exp(-0.5 * (x / scale) ** 2)
    # Relative to the taps at ±1, so that a small scale tends to the central difference.
    slope = x * jnp.exp(-0.5 * jnp.maximum(x**2 - 1, 0) / jnp.square(scale))
    return smooth / smooth.sum(), slope / jnp.sum(x * slope)


def filter_axis(image: Array, taps: ArrayLike, axis: int) -> Array:
    """Correlates one axis with a few taps, keeping the places where all of them fit."""
    weights = jnp.asarray(taps, image.dtype)
    size = image.shape[axis] - len(weights) + 1
    terms = [w * lax.slice_in_dim(image, k, k + size, axis=axis) for k, w in enumerate(weights)]
    return sum(terms[1:], terms[0])


def gradient_field(
    image: ArrayLike, *, scale: ArrayLike | None = None, radius: int = _RADIUS
) -> Float[Array, "h w ... 2"]:
    """The gradient ``(x, y)`` at each pixel, in values per pixel.

    A grey ``[h, w]`` image gives ``[h, w, 2]``, and ``[h, w, c]`` gives ``[h, w, c, 2]``. The
    image is continued by its border pixels, so the frame makes no edge.

    Args:
        image: pixels of any numeric type.
        scale: standard deviation of a Gaussian derivative, in pixels, in which the field is
            differentiable. None takes Prewitt's 3 × 3 masks, as the paper does.
        radius: the Gaussian's taps on each side; keep it at three times the scale or more.
    """
    pixels = jnp.asarray(image)
    pixels = pixels.astype(jnp.promote_types(pixels.dtype, jnp.float32))
    smooth, slope = PREWITT if scale is None else gaussian_taps(scale, radius)
    margin = [(len(smooth) // 2,) * 2] * 2 + [(0, 0)] * (pixels.ndim - 2)
    padded = jnp.pad(pixels, margin, mode="edge")
    along_x = filter_axis(filter_axis(padded, slope, 1), smooth, 0)
    along_y = filter_axis(filter_axis(padded, slope, 0), smooth, 1)
    return jnp.stack([along_x, along_y], axis=-1)
