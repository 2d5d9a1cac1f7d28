"""The soft-edged shapes of the paper's section 4.1: 1 inside, 0 outside, centred on a canvas.

Each is differentiable in its lengths and in `softness`, the standard deviation in pixels of the
optical blur that it mimics.
"""

import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.resample import pixel_offsets

# Between a drawing's area-sampled edge (0.3) and that of a lens in focus (0.7).
SOFTNESS = 0.5
# Keeps the gradient of a distance finite at 0.
_TINY = 1e-12


def _offsets(shape: tuple[int, int]) -> tuple[Array, Array]:
    return pixel_offsets(shape, jnp.array([shape[1] / 2, shape[0] / 2]))


def soft_circle(
    radius: ArrayLike, *, shape: tuple[int, int], softness: ArrayLike = SOFTNESS
) -> Float[Array, "h w"]:
    """A disc on a canvas of `shape` (rows, columns)."""
    x, y = _offsets(shape)
    return ndtr((radius - jnp.sqrt(x**2 + y**2 + _TINY)) / softness)


def soft_rectangle(
    width: ArrayLike, height: ArrayLike, *, shape: tuple[int, int], softness: ArrayLike = SOFTNESS
) -> Float[Array, "h w"]:
    """An upright rectangle on a canvas of `shape`."""

    def pulse(offset: Array, length: ArrayLike) -> Array:
        return ndtr((offset + length / 2) / softness) - ndtr((offset - length / 2) / softness)

    x, y = _offsets(shape)
    return pulse(x, width) * pulse(y, height)


def soft_polygon(
    points: Float[ArrayLike, "n 2"], *, shape: tuple[int, int], softness: ArrayLike = SOFTNESS
) -> Float[Array, "h w"]:
    """A polygon, convex or not, whose points ``(x, y)`` are measured from the canvas's centre."""
    start = jnp.asarray(points, float)[:, :, None, None]
    end = jnp.roll(start, -1, axis=0)
    (dx, dy), (x, y) = (end - start).swapaxes(0, 1), _offsets(shape)
    crosses = (start[:, 1] > y) != (end[:, 1] > y)
    x, y = x - start[:, 0], y - start[:, 1]
    inside = jnp.sum(crosses & ((x * dy - y * dx) * dy < 0), axis=0) % 2
    along = jnp.clip((x * dx + y * dy) / (dx**2 + dy**2 + _TINY), 0, 1)
    distance = jnp.sqrt(jnp.min((x - along * dx) ** 2 + (y - along * dy) ** 2, axis=0) + _TINY)
    return ndtr((2 * inside - 1) * distance / softness)
