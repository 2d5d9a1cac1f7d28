"""Grids of cells laid over an image at several zooms, and the words found in those cells.

The levels of a pyramid are views, and so is the patch round a training box. Their cells are kept
in square tiles, so that one compiled program serves views of every size.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

# Cells along a tile's side. Smaller tiles spend more on their margins; larger, on empty cells.
TILE = 16
# Pyramid levels to a doubling of size.
LEVELS_PER_OCTAVE = 4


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Views:
    """Grids over one image.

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
        cells = np.stack([places.col, places.row], axis=-1)
        return self.origin[places.view] + cells * self.pitch[places.view][..., None]

    def index(self, view: np.ndarray, row: np.ndarray, col: np.ndarray) -> np.ndarray:
        """The position of cells among those of all tiles; -1 for a cell outside its view."""
        down = (self._first_tile[view] + row // TILE * self._tiling[view, 1]) * TILE + row % TILE
        across = col // TILE * TILE**2 + col % TILE
        inside_rows = (row >= 0) & (row < self.shape[view, 0])
        inside_cols = (col >= 0) & (col < self.shape[view, 1])
        return np.where(inside_rows & inside_cols, down * TILE + across, -1)

    @property
    def _tiling(self) -> np.ndarray:
        return -(-self.shape // TILE)

    @property
    def _first_tile(self) -> np.ndarray:
        counts = self._tiling.prod(axis=1)
        return np.cumsum(counts) - counts


class Cells(NamedTuple):
    """The words in some cells. The last axis holds a cell's slots; an empty one has weight 0."""

    word: np.ndarray
    weight: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class WordMap:
    """The words of one image in some views.

    Attributes:
        size: the image's width and height.
        levels: the level of each of the first views, which are the pyramid.
        views: the grids.
        cells: ``[tiles * TILE², slots]``, in the order of `Views.index`.
    """

    size: np.ndarray
    levels: np.ndarray
    views: Views
    cells: Cells

    def between(self, first: int, last: int) -> np.ndarray:
        """The views of the pyramid from one level to another."""
        return np.flatnonzero((self.levels >= first) & (self.levels <= last))

    def cut(self, places: Places, shape: tuple[int, ...]) -> Cells:
        """The ``[n, rows, cols, slots]`` words of blocks of cells.

        Training and detection both take their windows from here, so they see the same numbers.
        """
        view, top, left = (column[:, None, None] for column in places)
        index = self.views.index(
            view, top + np.arange(shape[0])[:, None], left + np.arange(shape[1])
        )
        word, weight = (array.take(index, axis=0) for array in self.cells)
        weight[index < 0] = 0
        return Cells(word, weight)
