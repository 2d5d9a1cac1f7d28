"""Voting over a pyramid of words: from a word map to the peaks of one window's Hough maps."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jhough import isk
from jhough.detector.windows.shapes import Shape
from jhough.detector.windows.views import TILE, CellWords, Places, Views, WordMap, tile_capacity
from jhough.ops.fusion import stored
from jhough.ops.maxima import is_peak
from jhough.runtime.devices import map_first, one_each, read_each
from jhough.runtime.pipeline import in_batches
from jhough.runtime.sizes import bucket, pad_to

# At least this share of an object must lie within the frame.
_MIN_VISIBLE = 0.5
# Pyramids with fewer levels share one program.
_MIN_VIEWS = 32


class ScanPlan(NamedTuple):
    """The tiles of an image that one window is scanned over, padded to a few sizes.

    Attributes:
        size: the image's width and height.
        views: the pyramid.
        extent: the width and height of the object in the window, in cells.
        tiles: those at the window's levels. Each stands for the windows whose centres lie in it.
        number: of each, among all the image's tiles.
        real: how many of them are not padding.
    """

    size: np.ndarray
    views: Views
    extent: np.ndarray
    tiles: Places
    number: np.ndarray
    real: np.int32

    @classmethod
    def of(cls, size: np.ndarray, levels: np.ndarray, views: Views, shape: Shape) -> Self:
        """The plan of a shape over some views, of which the first are at these levels."""
        views = jax.tree.map(lambda leaf: leaf[: len(levels)], views)
        tiles = views.tiles()
        number = np.flatnonzero(shape.searches(levels[tiles.view]))
        capacity = tile_capacity(len(number))
        most_views = bucket(len(levels), minimum=_MIN_VIEWS, steps=1)
        return cls(
            size=size,
            views=jax.tree.map(lambda leaf: pad_to(leaf, most_views), views),
            extent=np.array(shape.extent),
            tiles=Places(*(pad_to(column[number], capacity) for column in tiles)),
            number=pad_to(number, capacity),
            real=np.int32(len(number)),
        )

    def windows(self, entries: tuple[Any, ...], cells: tuple[int, ...]) -> Places:
        """The windows of so many cells that some entries of the tiles stand for."""
        tile, row, col = entries
        view, top, left = self.tiles.take(tile)
        return Places(view, top + row - cells[0] // 2, left + col - cells[1] // 2)


class ScoredWindows(NamedTuple):
    """Windows of one component, best first, with their decision values and nominal boxes."""

    places: Places
    score: np.ndarray
    box: np.ndarray

    def take(self, index: np.ndarray | slice) -> "ScoredWindows":
        """Some of the candidates."""
        return ScoredWindows(self.places.take(index), self.score[index], self.box[index])


class HoughPeaks(NamedTuple):
    """A plan, the words that voted, and ``[tiles, TILE, TILE]`` scores, -inf but at peaks."""

    plan: ScanPlan
    cells: CellWords
    peaks: Any


def plan_scan(words: WordMap, shape: Shape) -> tuple[ScanPlan, CellWords]:
    """What `scan` needs of a word map."""
    plan, cells = ScanPlan.of(words.size, words.levels, words.views, shape), words.cells
    if isinstance(cells.word, np.ndarray):
        capacity = tile_capacity(len(cells.word))
        cells = jax.device_put(CellWords(*(pad_to(array, capacity) for array in cells)))
    return plan, cells


def scan(plan: ScanPlan, cells: CellWords, votes: isk.Votes) -> HoughPeaks:
    """The local maxima of the Hough maps, each tile being searched alone. Works under `jit`."""
    return HoughPeaks(plan, cells, _peaks((plan, cells), votes))


def candidates(plan: ScanPlan, peaks: Any, shape: Shape) -> ScoredWindows:
    """All the peaks of a scan, on the host."""
    peaks = np.asarray(peaks)
    entries = np.nonzero(peaks > -np.inf)
    places = plan.windows(entries, shape.cells)
    found = ScoredWindows(places, peaks[entries], shape.boxes(plan.views, places))
    return found.take(np.argsort(-found.score, kind="stable"))


def scan_each(
    maps: Iterable[WordMap], shape: Shape, votes: isk.Votes, mesh: Mesh | None = None
) -> Iterator[ScoredWindows]:
    """The candidates in each of some word maps, one to a device."""
    for batch in in_batches((plan_scan(words, shape) for words in maps), mesh.size if mesh else 1):
        if mesh is None:
            found = [_peaks(batch[0], votes)]
        else:
            found = read_each(one_each(_peaks, batch, mesh, votes), len(batch))
        for (plan, _), peaks in zip(batch, found, strict=True):
            yield candidates(plan, peaks, shape)


def tile_votes(tile: CellWords, table: jax.Array) -> jax.Array:
    """The full Hough map of the words in one tile, which reaches into its neighbours."""
    word, weight = jnp.asarray(tile.word, int), tile.weight.astype(table.dtype)
    return isk.vote(word, jnp.broadcast_to(weight, word.shape), table, full=True)


@jax.jit
def _peaks(over: tuple[ScanPlan, CellWords], votes: isk.Votes) -> jax.Array:
    """Votes with each tile, and keeps the maxima of windows that are mostly in view."""
    (plan, words), cells = over, votes.table.shape[1:]

    def vote(tile: jax.Array) -> jax.Array:
        return tile_votes(CellWords(words.word[tile], words.weight[tile]), votes.table)

    hough = hough_tiles(plan, map_first(vote, plan.number, plan.real)) + votes.bias

    def one(tile: jax.Array) -> jax.Array:
        step = np.arange(TILE)
        box = plan.views.boxes(plan.windows((tile, step, step), cells), cells, plan.extent)
        inside = box[:, 2:].clip(0, plan.size) - box[:, :2].clip(0, plan.size)
        across, down = stored((inside / (box[:, 2:] - box[:, :2])).T)
        own = stored(jnp.where(down[:, None] * across >= _MIN_VISIBLE, hough[tile], -np.inf))
        return jnp.where(is_peak(own), own, -np.inf)

    tiles = jnp.arange(len(hough))
    peaks = map_first(one, tiles, plan.real)
    return jnp.where(tiles[:, None, None] < plan.real, peaks, -np.inf)


def hough_tiles(plan: ScanPlan, pieces: jax.Array) -> jax.Array:
    """The Hough map in each tile, from the full maps of the votes that each tile casts."""
    return _add_overhangs(plan, _add_overhangs(plan, pieces, axis=1), axis=2)


def _add_overhangs(plan: ScanPlan, pieces: jax.Array, axis: int) -> jax.Array:
    """Cuts each piece down to its own tile along one axis, and adds what the neighbours cut off."""
    length, (view, row, col) = pieces.shape[axis], plan.tiles
    before = (length - TILE) // 2
    total = jax.lax.slice_in_dim(pieces, before, before + TILE, axis=axis)
    reach = -(-(length - TILE - before) // TILE)
    for step in (*range(-reach, 0), *range(1, reach + 1)):
        first = before - step * TILE  # where the neighbour's piece meets this tile
        start, end = max(first, 0), min(first + TILE, length)
        down, across = (step * TILE, 0) if axis == 1 else (0, step * TILE)
        cell = plan.views.index(view, row + down, col + across)
        other = jnp.where(cell < 0, len(pieces), cell // TILE**2 - plan.number[0])
        if start < end:
            overhang = jax.lax.slice_in_dim(pieces, start, end, axis=axis)
            part = jnp.take(overhang, stored(other), 0, fill_value=0)
            total = total.at[(slice(None),) * axis + (slice(start - first, end - first),)].add(part)
    return stored(total)
