"""An image at every halving of its size, sampled at any zoom without aliasing.

The pixels lie in one flat array and the sizes are data, so that one compiled program serves all
images that fit, whatever their shapes. They are kept in 16 bits, which halves the memory.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt16

from jhough.ops.fusion import stored

# The last is 128 times smaller than the image, where a 10,000 px object still spans 80 px.
_OCTAVES = 8
# Rows are padded to a multiple of this many pixels, and come in bands of as many, so that every
# octave halves exactly.
BLOCK = 2 ** (_OCTAVES - 1)
# From this step on, a square spans more of the last octave than is fetched, if there is that much.
MAX_STEP = 2 * BLOCK
_WHITE = 2**16 - 1
# Pixels after the last octave, into which a sample's rows may run on.
_SPARE = 4096


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Mipmap:
    """The octaves one after another, row by row, with where each starts and the image's size."""

    pixels: UInt16[Array, "n channels"]
    start: Int[Array, " octaves"]
    height: Int[Array, ""]
    width: Int[Array, ""]

    def sizes(self, octave: Array | int) -> tuple[Array, Array, Array]:
        """The height and the width of an octave, and the length of its padded rows."""
        height, width = (jnp.maximum(side >> octave, 1) for side in (self.height, self.width))
        return height, width, -(-self.width // BLOCK) * BLOCK >> octave


def empty_mipmap(height: ArrayLike, width: ArrayLike, *, channels: int, capacity: int) -> Mipmap:
    """Zeros for an image whose bands, with their padding, hold at most `capacity` pixels."""
    ends = np.cumsum([0] + [capacity >> 2 * octave for octave in range(_OCTAVES)])
    return Mipmap(
        pixels=jnp.zeros((ends[-1] + _SPARE, channels), jnp.uint16),
        start=jnp.array(ends[:-1]),
        height=jnp.asarray(height),
        width=jnp.asarray(width),
    )


def add_band(mipmap: Mipmap, band: Float[Array, "n channels"], top: Int[Array, ""]) -> Mipmap:
    """Writes some rows into every octave. The bands must come from the top down.

    Args:
        mipmap: with the rows above.
        band: values in 0..1, row after row, each with its last pixel repeated up to a multiple of
            `BLOCK`; then any padding, up to a multiple of ``BLOCK**2``.
        top: the first row, a multiple of `BLOCK`.
    """
    pixels, own = mipmap.pixels, (band.clip(0, 1) * _WHITE + 0.5).astype(jnp.uint16)
    for octave in range(_OCTAVES):
        height, _, pitch = mipmap.sizes(octave)
        at = mipmap.start[octave] + (top >> octave) * pitch
        pixels = jax.lax.dynamic_update_slice_in_dim(pixels, own := stored(own), at, axis=0)
        if (run := BLOCK >> octave) > 1:
            own = _halved(own, run, pitch // run, height > 1)
    return dataclasses.replace(mipmap, pixels=pixels)


def _halved(pixels: Array, run: int, runs_in_row: Array, two_rows: Array) -> Array:
    """The means of 2 × 2 pixels. Those of the two rows are fetched in runs, at vector speed."""
    runs = pixels.reshape(-1, run * pixels.shape[1])
    index = jnp.arange(len(runs) // 2)
    upper = 2 * index - jax.lax.rem(index, runs_in_row)
    rows = (
        _take(runs, at).astype(jnp.int32) for at in stored((upper, upper + runs_in_row * two_rows))
    )
    pairs = stored(jnp.add(*rows)).reshape(-1, 2, pixels.shape[1])
    return ((pairs[:, 0] + pairs[:, 1] + 2) >> 2).astype(jnp.uint16)


def value_range(mipmap: Mipmap, octave: int) -> tuple[Array, Array]:
    """The least and the greatest value in one octave."""
    height, width, pitch = mipmap.sizes(octave)
    (capacity, channels), run = mipmap.pixels.shape, BLOCK >> octave
    count = capacity * 3 // 4 // BLOCK**2 * BLOCK**2 >> 2 * octave
    runs = jax.lax.dynamic_slice_in_dim(mipmap.pixels, mipmap.start[octave], count)
    runs = runs.reshape(-1, run * channels)
    first = jnp.arange(len(runs))[:, None] * run
    col = jax.lax.rem(first, pitch) + np.arange(run).repeat(channels)
    real = jnp.where((first < height * pitch) & (col < width), runs, runs[0, 0]) / _WHITE
    return real.min(), real.max()


def sample_mipmap(
    mipmap: Mipmap, origin: Float[Array, " 2"], step: Float[Array, ""], *, size: int
) -> Float[Array, "channels size size"]:
    """A square of pixels `step` apart, whose top-left corner is `origin`.

    Interpolates bilinearly in the coarsest octave that is no coarser than the step. The image's
    edge is repeated beyond its frame.
    """
    # The nudge keeps a step of exactly 2, however it was rounded, in the same octave.
    octave = jnp.clip(jnp.floor(jnp.log2(step) + 1e-3).astype(int), 0, _OCTAVES - 1)
    height, width, pitch = mipmap.sizes(octave)
    x, y = (origin[:, None] + step * (jnp.arange(size) + 0.5)) / (1 << octave) - 0.5
    cols, across = _neighbours(x, width)
    rows, down = _neighbours(y, height)
    # Only whole rows are fetched at vector speed, so the square is transposed for a moment.
    channels, first = mipmap.pixels.shape[1], cols[0][0]
    starts, down = stored(([mipmap.start[octave] + row * pitch + first for row in rows], down))
    offsets, across = stored(([col - first for col in cols], across))
    fetch = jax.vmap(
        lambda at: jax.lax.dynamic_slice_in_dim(mipmap.pixels, at, 2 * size + 2).ravel()
    )
    top, bottom = (fetch(start).astype(x.dtype) for start in starts)
    transposed = _transpose(top + down[:, None] * (bottom - top)).reshape(-1, channels * size)
    left, right = (_take(transposed, offset) for offset in offsets)
    square = (left + across[:, None] * (right - left)) * (1 / _WHITE)
    return _transpose(square).reshape(channels, size, size)


def _neighbours(position: Array, size: Array) -> tuple[tuple[Array, Array], Array]:
    position = jnp.clip(position, 0, size - 1)
    below = position.astype(int)
    return (below, jnp.minimum(below + 1, size - 1)), position - below


def _take(rows: Array, index: Array) -> Array:
    return jnp.take(rows, index, axis=0, mode="clip")


def _transpose(matrix: Array) -> Array:
    """The transpose, in a loop of its own."""
    return stored(stored(matrix).T)
