"""An image at each halving of its size, cut into squares of fixed shape for the device.

Only such squares reach a compiled program, so no program depends on an image's size, and memory
on the device does not grow with it.
"""

import dataclasses

import jax
import numpy as np

from jhough.ops.resample import halve
from jhough.runtime.images import Pixels

# The side of a halved tile: large enough to hide the call, small enough to stay in the cache.
_TILE = 256


@jax.jit
def _halve(tile: Pixels) -> jax.Array:
    complete = np.issubdtype(tile.values.dtype, np.integer)
    return halve(tile.unit(), complete=complete)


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
            self._levels[factor] = self._halved(factor // 2)
        level = self._levels[factor]
        values = level.values[:, rows, columns]
        if factor == 1 and self._valid is not None:
            values = np.where(self._valid[rows, columns], values, np.float32(np.nan))
        return dataclasses.replace(level, values=values)

    def _halved(self, factor: int) -> Pixels:
        height, width = self.shape(2 * factor)
        values = np.empty((self.channels, height, width), np.float32)
        for top in range(0, height, _TILE):
            lefts = range(0, width, _TILE)
            tiles = [_halve(self._with_margin(factor, 2 * left, 2 * top)) for left in lefts]
            for left, tile in zip(lefts, tiles, strict=True):
                place = values[:, top : top + _TILE, left : left + _TILE]
                place[...] = np.asarray(tile)[:, : place.shape[1], : place.shape[2]]
        return Pixels(values=values, low=np.float32(0), gain=np.float32(1))

    def _with_margin(self, factor: int, x: int, y: int) -> Pixels:
        """A tile to halve, with the image's border pixels repeated beyond its frame."""
        side = 2 * _TILE + 2
        part = self._part(factor, *(slice(max(at - 1, 0), at - 1 + side) for at in (y, x)))
        top, left = int(y == 0), int(x == 0)
        bottom, right = top + part.values.shape[1], left + part.values.shape[2]
        tile = np.zeros((self.channels, side, side), part.values.dtype)
        tile[:, top:bottom, left:right] = part.values
        tile[:, :top], tile[:, bottom : bottom + 2] = tile[:, top, None], tile[:, bottom - 1, None]
        tile[..., :left] = tile[..., left, None]
        tile[..., right : right + 2] = tile[..., right - 1, None]
        return dataclasses.replace(part, values=tile)
