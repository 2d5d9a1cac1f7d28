"""Images on the device, row after row in flat arrays of a few lengths.

Width and height are values, not shapes, so one program serves all images of about one area.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jhough.matcher.pace import Pace, each_frame
from jhough.ops.resample import shrink
from jhough.runtime.devices import each
from jhough.runtime.programs import program

# Pixels before the first row and after the last, so that a slice this long may overhang either.
_SPARE = 4096
# Lengths grow fourfold from 768² pixels, which fits 1080p and 4K closely. Past the second number,
# uploading the padding would cost more than compiling again, so they double.
_LEAST, _LARGE = 9 * 2**16, 9 * 2**20
# Smaller levels all have this length, and so share their programs.
_LEAST_LEVEL = 3 * 2**16
# The CPU uses an array in place if its address is a multiple of this.
_ALIGNMENT = 64
# The rows and columns of a level that are made in one step, which stay in a core's cache.
_STRIP = (32, 128)


class Raster(NamedTuple):
    """An image whose values are 0..1 after `line`.

    Attributes:
        values: ``[length, channels]``.
        layout: the width, the height, and the distance between rows.
        line: the value to subtract, and then the gain.
    """

    values: Any
    layout: Any
    line: Any


def flattened(values: np.ndarray, low: float = 0, gain: float = 1) -> Raster:
    """A copy of ``[h, w, c]`` pixels, ready for the device."""
    height, width, channels = values.shape
    length = _LEAST // math.ceil(channels / 4)
    while length < height * width + 2 * _SPARE:
        length *= 4 if length < _LARGE else 2
    memory = np.empty(length * channels * values.itemsize + _ALIGNMENT, np.uint8)
    flat = memory[-memory.ctypes.data % _ALIGNMENT :][: len(memory) - _ALIGNMENT]
    flat = flat.view(values.dtype).reshape(length, channels)
    end = _SPARE + height * width
    flat[:_SPARE] = flat[end : end + _SPARE] = 0
    flat[_SPARE:end].reshape(values.shape)[...] = values
    return Raster(
        flat, np.array([width, height, width], np.int32), np.array([low, gain], np.float32)
    )


def cut(raster: Raster, x: Any, y: Any, shape: tuple[int, int], *, fill: Any = np.nan) -> jax.Array:
    """The ``[c, rows, columns]`` float32 pixels from column x and row y; NaN where missing.

    Outside the image they are `fill`. With None, its border pixels repeat.
    """
    values, (width, height, stride), (low, gain) = raster
    rows = y + lax.iota(np.int32, shape[0])
    starts = _SPARE + lax.min(lax.max(rows, np.int32(0)), height - 1) * stride

    def columns(first: Any, count: int) -> jax.Array:
        at = starts + lax.min(lax.max(first, np.int32(-count)), width)
        layout = lax.GatherDimensionNumbers((1, 2), (), (0,))
        return lax.gather(values, at[:, None], layout, (count, values.shape[1]), mode="clip")

    pieces = [columns(x + k, min(_SPARE, shape[1] - k)) for k in range(0, shape[1], _SPARE)]
    pixels, column = lax.concatenate(pieces, 1), x + lax.iota(np.int32, shape[1])[:, None]
    if fill is None:
        pixels = jnp.where(column < width, pixels, columns(width - 1, 1))
        pixels = jnp.where(column >= 0, pixels, columns(np.int32(0), 1))
    unit = (pixels.astype(np.float32) - low) * gain
    if np.issubdtype(values.dtype, np.floating):
        unit = jnp.where(lax.is_finite(unit), unit, np.nan)
    if fill is not None:
        inside = (column >= 0) & (column < width) & ((rows >= 0) & (rows < height))[:, None, None]
        unit = jnp.where(inside, unit, np.float32(fill))
    return unit.transpose(2, 0, 1)


def next_step(factor: int) -> int:
    """How many times finer the level is from which this one is made."""
    return min(factor, 4)


class Pyramid:
    """A batch of images on the device. Level `factor` has pixels that many times wider."""

    def __init__(self, images: Raster, sizes: np.ndarray, pace: Pace) -> None:
        """Takes a raster with a leading axis of frames, and each one's width and height."""
        self._levels, self._sizes, self._pace = {1: images}, sizes, pace

    def __getitem__(self, factor: int) -> Raster:
        if factor not in self._levels:
            by = next_step(factor)
            needed = np.maximum(-(-self._sizes // factor), _STRIP[::-1]).prod(axis=1).max()
            whole = self._levels[1].values.shape[1]
            length = max(whole // factor**2 * 9 // 8, _LEAST_LEVEL * min(whole, _LEAST) // _LEAST)
            while length < needed + 2 * _SPARE:  # a long, thin image
                length *= 4
            self._levels[factor] = _shrunk(self[factor // by], by, length, self._pace)
        return self._levels[factor]


@program(static=(1, 2, 3))
def _shrunk(rasters: Raster, by: int, length: int, pace: Pace) -> Raster:
    needed = length // math.prod(_STRIP)
    strips = pace.together(by**2 * math.prod(_STRIP) * rasters.values.shape[-1], needed)
    return each_frame(_shrink, pace, by=by, length=length, strips=strips)(rasters)


def _shrink(raster: Raster, *, by: int, length: int, strips: int) -> Raster:
    """The raster made `by` times smaller. Its last strips each way overlap those before."""
    size, strip = (raster.layout[:2] + by - 1) // by, np.array(_STRIP[::-1], np.int32)
    room, counts = jnp.maximum(size, strip), (size + strip - 1) // strip
    complete = np.issubdtype(raster.values.dtype, np.integer)
    shape = by * (_STRIP[0] + 2) - 2, by * (_STRIP[1] + 2) - 2

    def one(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, y = jnp.minimum(jnp.stack(divmod(index, counts[0])[::-1]) * strip, room - strip)
        planes = cut(raster, by * (x - 1) + 1, by * (y - 1) + 1, shape, fill=None)
        starts = _SPARE + (y + lax.iota(np.int32, _STRIP[0])) * room[0] + x
        return starts, shrink(planes, by, complete=complete).transpose(1, 2, 0)

    def write(step: jax.Array, values: jax.Array) -> jax.Array:
        starts, rows = each(one)(step * strips + lax.iota(np.int32, strips))
        layout = lax.ScatterDimensionNumbers((2, 3), (), (0,))
        return lax.scatter(values, starts[..., None], rows, layout, mode="promise_in_bounds")

    steps = (counts[0] * counts[1] + strips - 1) // strips
    blank = jnp.zeros((length, raster.values.shape[1]), np.float32)
    values = lax.fori_loop(np.int32(0), steps, write, blank)
    return Raster(values, jnp.append(size, room[0]), jnp.array([0, 1], np.float32))
