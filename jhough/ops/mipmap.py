"""An image at every halving of its size, sampled at any zoom without aliasing.

The pixels lie in one flat array and the sizes are data, so that one compiled program serves all
images of about the same area, whatever their shapes.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# The last is 128 times smaller than the image, where a 10,000 px object still spans 80 px.
_OCTAVES = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Mipmap:
    """The octaves one after another, row by row, with where each starts and its size."""

    pixels: Float[Array, "n channels"]
    start: Int[Array, " octaves"]
    height: Int[Array, " octaves"]
    width: Int[Array, " octaves"]


def build_mipmap(
    pixels: Float[Array, "n channels"], height: Int[Array, ""], width: Int[Array, ""]
) -> Mipmap:
    """Halves an image again and again. `pixels` holds its rows end to end, then any padding."""
    octaves, heights, widths, starts = [pixels], [height], [width], [0]
    for _ in range(_OCTAVES - 1):
        above, height, width = octaves[-1], heights[-1], widths[-1]
        heights.append(jnp.maximum(height // 2, 1))
        widths.append(jnp.maximum(width // 2, 1))
        starts.append(starts[-1] + len(above))
        row, col = jnp.divmod(jnp.arange(max(len(above) // 4, 1)), widths[-1])
        corner = 2 * (row * width + col)
        right, down = jnp.minimum(width - 1, 1), jnp.minimum(height - 1, 1) * width
        four = [_rows(above, corner + step) for step in (0, right, down, down + right)]
        octaves.append((four[0] + four[1] + four[2] + four[3]) / 4)
    return Mipmap(
        pixels=jnp.concatenate(octaves),
        start=jnp.array(starts),
        height=jnp.array(heights),
        width=jnp.array(widths),
    )


def sample_mipmap(
    mipmap: Mipmap, origin: Float[Array, " 2"], step: Float[Array, ""], *, size: int
) -> Float[Array, "size size channels"]:
    """A square of pixels `step` apart whose top-left corner lies at `origin`.

    Interpolates bilinearly in the coarsest octave that is no coarser than the step. The image's
    edge is repeated beyond its frame.
    """
    # The nudge keeps a step of exactly 2, however it was rounded, in the same octave.
    octave = jnp.clip(jnp.floor(jnp.log2(step) + 1e-3).astype(int), 0, _OCTAVES - 1)
    height, width = mipmap.height[octave], mipmap.width[octave]
    x, y = (origin[:, None] + step * (jnp.arange(size) + 0.5)) / 2**octave - 0.5
    (left, right), across = _neighbours(x, width)
    rows, down = _neighbours(y, height)

    def along(row: Array) -> Array:
        first = mipmap.start[octave] + row[:, None] * width
        a, b = _rows(mipmap.pixels, first + left), _rows(mipmap.pixels, first + right)
        return a + across[:, None] * (b - a)

    top, bottom = map(along, rows)
    return top + down[:, None, None] * (bottom - top)


def _neighbours(position: Array, size: Array) -> tuple[tuple[Array, Array], Array]:
    position = jnp.clip(position, 0, size - 1)
    below = position.astype(int)
    return (below, jnp.minimum(below + 1, size - 1)), position - below


def _rows(pixels: Array, index: Array) -> Array:
    return jnp.take(pixels, index, axis=0, mode="clip")
