"""Grids of cells laid over an image at several zooms, and the words found in those cells.

The levels of a pyramid are views, and so is the patch round a training box. Their cells are kept
in square tiles, so that one compiled program serves views of every size.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jhough.runtime.sizes import bucket

# Cells along a tile's side. Smaller tiles spend more on their margins; larger, on empty cells.
TILE = 16
# Pyramid levels to a doubling of size. Four take a quarter longer, and validated no better.
LEVELS_PER_OCTAVE = 3


def tile_capacity(count: int) -> int:
    """The padded length of so many tiles: one of a few while that is cheap, then a tight one."""
    return next((size for size in (256, 1024, 4096) if count <= size), bucket(count, steps=4))


def level_zoom(level: np.ndarray | int) -> np.ndarray:
    """Model pixels for each image pixel. Level 0 is the image itself; higher levels are smaller."""
    return 2.0 ** (-np.asarray(level) / LEVELS_PER_OCTAVE)


class Places(NamedTuple):
    """Blocks of cells, each by its view and its top-left cell, which may lie outside the view."""

    view: np.ndarray
    row: np.ndarray
    col: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Places":
        """Some of the places."""
        return Places(*(column[index] for column in self))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Views:
    """Grids over one image. All but the making of grids and tiles also works under `jit`.

    Attributes:
        origin: ``[v, 2]``, the top-left corner of each grid in the image.
        pitch: ``[v]``, image pixels from one cell to the next.
        shape: ``[v, 2]``, rows and columns.
    """

    origin: np.ndarray
    pitch: np.ndarray
    shape: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, pitch: np.ndarray, shape: ArrayLike) -> Self:
        """Grids centred on points of the image."""
        cells = np.broadcast_to(shape, (len(pitch), 2)).astype(int)
        return cls(origin=centre - cells[:, ::-1] * pitch[:, None] / 2, pitch=pitch, shape=cells)

    @classmethod
    def pyramid(cls, size: np.ndarray, levels: np.ndarray, stride: int) -> Self:
        """Grids that cover an image of this ``(width, height)``, one for each level."""
        pitch = stride / level_zoom(levels)
        return cls.around(size / 2, pitch, np.maximum(np.round(size[::-1] / pitch[:, None]), 1))

    @classmethod
    def joined(cls, parts: "list[Views]") -> Self:
        """The views of all the parts, in order."""
        return cls(**{key: np.concatenate([vars(p)[key] for p in parts]) for key in vars(parts[0])})

    def tiles(self) -> Places:
        """The tiles that cover the views, view by view and then row by row."""
        view = np.repeat(np.arange(len(self.pitch)), self._tiling.prod(axis=1))
        row, col = np.divmod(np.arange(len(view)) - self._first_tile[view], self._tiling[view, 1])
        return Places(view, row * TILE, col * TILE)

    def corner(self, places: Places) -> np.ndarray:
        """Where in the image each place has its top-left corner."""
        cells = self._xp.stack([places.col, places.row], axis=-1)
        return self.origin[places.view] + cells * self.pitch[places.view][..., None]

    def boxes(self, places: Places, cells: tuple[int, ...], extent: Any) -> np.ndarray:
        """The box in the image, `extent` cells wide and high, in the middle of each block."""
        pitch = self.pitch[places.view][..., None]
        centre, half = self.corner(places) + pitch * np.flip(cells) / 2, pitch * extent / 2
        return self._xp.concat([centre - half, centre + half], axis=-1)

    def index(self, view: np.ndarray, row: np.ndarray, col: np.ndarray) -> np.ndarray:
        """The position of cells among those of all tiles; -1 for a cell outside its view."""
        down = (self._first_tile[view] + row // TILE * self._tiling[view, 1]) * TILE + row % TILE
        across = col // TILE * TILE**2 + col % TILE
        inside_rows = (row >= 0) & (row < self.shape[view, 0])
        inside_cols = (col >= 0) & (col < self.shape[view, 1])
        return self._xp.where(inside_rows & inside_cols, down * TILE + across, -1)

    def cut(self, cells: "CellWords", places: Places, shape: tuple[int, ...]) -> "CellWords":
        """The ``[..., rows, cols, slots]`` words of blocks, out of those of all tiles.

        Training and detection both take their windows from here, so they see the same numbers.
        """
        view, top, left = (column[..., None, None] for column in places)
        index = self.index(view, top + np.arange(shape[0])[:, None], left + np.arange(shape[1]))
        word, weight = (a.reshape(-1, a.shape[-1]).take(index, axis=0, mode="clip") for a in cells)
        return CellWords(word, weight * self._xp.broadcast_to(index[..., None] >= 0, word.shape))

    @property
    def _xp(self) -> Any:
        return self.pitch.__array_namespace__()

    @property
    def _tiling(self) -> np.ndarray:
        return -(-self.shape // TILE)

    @property
    def _first_tile(self) -> np.ndarray:
        counts = self._tiling.prod(axis=1)
        return counts.cumsum() - counts


class CellWords(NamedTuple):
    """The words in some cells. The last axis holds a cell's slots; an empty one has weight 0.

    Where all of a cell's slots have the same weight, it may be stored once.
    """

    word: np.ndarray
    weight: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class WordMap:
    """The words of one image in some views.

    Attributes:
        size: the image's width and height.
        levels: the level of each of the first views, which are the pyramid.
        views: the grids.
        cells: ``[tiles, TILE, TILE, slots]``, in the order of `Views.index`. On the device, they
            are followed by padding.
    """

    size: np.ndarray
    levels: np.ndarray
    views: Views
    cells: CellWords

    def on_host(self) -> "WordMap":
        """The same words in NumPy arrays, without padding."""
        count = len(self.views.tiles().view)
        return dataclasses.replace(
            self, cells=CellWords(*(np.asarray(a)[:count].copy() for a in self.cells))
        )

    def cut(self, places: Places, shape: tuple[int, ...]) -> CellWords:
        """The ``[n, rows, cols, slots]`` words of blocks of cells."""
        return self.views.cut(self.cells, places, shape)
