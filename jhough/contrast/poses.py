"""A template's gradient field at another angle, scale and tilt."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast import warps
from jhough.contrast.score import TINY
from jhough.ops.gradients import Field
from jhough.ops.resample import pixel_offsets, sample, turn


def posed_field(
    mu: Field,
    centre: Float[Array, " 2"],
    radians: ArrayLike,
    scale: ArrayLike,
    reach: int,
    shape: tuple[int, int],
    stretch: Float[Array, " 2"] | None = None,
) -> Field:
    """Turns and scales a field about its `centre`, onto a canvas for circular correlation.

    The centre falls in the canvas's first pixel, at the same fraction of a pixel as it has in the
    field, and what lies within `reach` of it wraps round. A correlation then peaks in the pixel
    that holds the centre. A `stretch`, as in `warps`, moves the gradients and turns them, and keeps
    their lengths.
    """
    offsets = pixel_offsets((2 * reach, 2 * reach), reach + centre % 1)
    x, y = turn(*offsets, -jnp.asarray(radians), 1 / scale)
    x, y = (x, y) if stretch is None else warps.unforeshortened(x, y, *stretch)
    moved = jnp.nan_to_num(sample(jnp.concatenate(mu), x + centre[0], y + centre[1]))
    b = Field(moved[: len(mu.x)], moved[len(mu.x) :])
    if stretch is not None:
        steeper = Field(*warps.unforeshortened(*b, *stretch))
        b = steeper.times(jnp.sqrt((b.dot(b) + TINY) / (steeper.dot(steeper) + TINY)))
    rows, columns = (np.arange(-reach, reach) % size for size in shape)
    canvas = jnp.zeros((len(mu.x), *shape), moved.dtype).at[:, rows[:, None], columns]
    return Field(*map(canvas.set, turn(*b, radians)))
