"""An image at each halving of its size, cut into squares of fixed shape for the device.

Only such squares reach a compiled program, so no program depends on an image's size, and memory
on the device does not grow with it.
"""

import dataclasses
import functools

import jax
import numpy as np

from jhough.matcher.tiles import Tiling
from jhough.ops.resample import halve
from jhough.runtime.images import Pixels
from jhough.runtime.threads import thread_map

# The side of a tile to shrink: large enough to hide the call, small enough to stay in the cache.
_TILE = 512


@functools.partial(jax.jit, static_argnames="by")
def _shrink(tile: Pixels, *, by: int) -> jax.Array:
    """Makes a tile 2 or 4 times smaller, inside a margin of ``by - 1`` pixels."""
    complete = np.issubdtype(tile.values.dtype, np.integer)
    half = halve(tile.unit(), complete=complete)
    return half if by == 2 else halve(half, complete=complete)


def crop(array: np.ndarray, x: int, y: int, side: int, fill: float) -> np.ndarray:
    """The square of the last two axes from column x and row y, with `fill` outside the array."""
    part = array[..., max(y, 0) : max(y + side, 0), max(x, 0) : max(x + side, 0)]
    if part.shape[-2:] == (side, side):
        return part
    square = np.full((*array.shape[:-2], side, side), fill, array.dtype)
    top, left = max(-y, 0), max(-x, 0)
    square[..., top : top + part.shape[-2], left : left + part.shape[-1]] = part
    return square


class Pyramid:
    """Makes each level when it is first needed. Level `factor` has pixels that many times wider."""

    def __init__(self, pixels: Pixels, valid: np.ndarray | None = None) -> None:
        planes = dataclasses.replace(pixels, values=np.moveaxis(pixels.values, -1, 0))
        self._levels = {1: planes}
        self._valid = valid
        self.channels, self.height, self.width = planes.values.shape

    def shape(self, factor: int) -> tuple[int, int]:
        """The rows and columns of a level."""
        return -(-self.height // factor), -(-self.width // factor)

    def square(self, factor: int, x: int, y: int, side: int) -> np.ndarray:
        """``[c, side, side]`` float32 pixels of a level; NaN where missing or outside."""
        rows, columns = (slice(max(at, 0), max(at + side, 0)) for at in (y, x))
        return crop(self._part(factor, rows, columns).unit(), min(x, 0), min(y, 0), side, np.nan)

    def whole(self, factor: int) -> np.ndarray:
        """All the float32 planes of a level."""
        return self._part(factor, slice(None), slice(None)).unit()

    def _part(self, factor: int, rows: slice, columns: slice) -> Pixels:
        if factor not in self._levels:
            self._levels[factor] = self._shrunk(factor)
        level = self._levels[factor]
        values = level.values[:, rows, columns]
        if factor == 1 and self._valid is not None:
            values = np.where(self._valid[rows, columns], values, np.float32(np.nan))
        return dataclasses.replace(level, values=values)

    def _shrunk(self, factor: int) -> Pixels:
        by = min(factor, 4)
        height, width = self.shape(factor)
        values, step = np.empty((self.channels, height, width), np.float32), _TILE // by

        def fill(corner: tuple[int, int]) -> None:
            x, y = corner
            tile = _shrink(self._with_margin(factor // by, by * x, by * y, by - 1), by=by)
            place = values[:, y : y + step, x : x + step]
            place[...] = np.asarray(tile)[:, : place.shape[1], : place.shape[2]]

        thread_map(fill, Tiling(step, 0).corners((height, width)))
        return Pixels(values=values, low=np.float32(0), gain=np.float32(1))

    def _with_margin(self, factor: int, x: int, y: int, margin: int) -> Pixels:
        """A tile to shrink, with the image's border pixels repeated beyond its frame."""
        side = _TILE + 2 * margin
        rows, columns = (slice(max(at - margin, 0), at - margin + side) for at in (y, x))
        part = self._part(factor, rows, columns)
        top, left = margin * (y == 0), margin * (x == 0)
        bottom, right = top + part.values.shape[1], left + part.values.shape[2]
        tile = np.zeros((self.channels, side, side), part.values.dtype)
        tile[:, top:bottom, left:right] = part.values
        tile[:, :top] = tile[:, top, None]
        tile[:, bottom : bottom + 2 * margin] = tile[:, bottom - 1, None]
        tile[..., :left] = tile[..., left, None]
        tile[..., right : right + 2 * margin] = tile[..., right - 1, None]
        return dataclasses.replace(part, values=tile)
