"""Voting over a pyramid of words: from a word map to the peaks of one window's Hough maps."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jhough import isk
from jhough.detector.windows.shapes import Shape
from jhough.detector.windows.views import TILE, Cells, Places, Views, WordMap
from jhough.ops.fusion import stored
from jhough.ops.maxima import is_peak
from jhough.runtime.chunks import map_first, room_for, spread
from jhough.runtime.devices import on_cpu, one_each, read_each
from jhough.runtime.pipeline import in_batches
from jhough.runtime.sizes import bucket, pad_to

# At least this share of an object must lie within the frame.
_LEAST_VISIBLE = 0.5
# Pyramids with fewer levels share one program.
_LEAST_VIEWS = 32


class Sweep(NamedTuple):
    """Where one window goes in one image, in arrays of few sizes.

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
        """The sweep of a shape over some views, of which the first are at these levels."""
        views = jax.tree.map(lambda leaf: leaf[: len(levels)], views)
        tiles = views.tiles()
        number = np.flatnonzero(shape.searches(levels[tiles.view]))
        room, most = room_for(len(number)), bucket(len(levels), least=_LEAST_VIEWS, steps=1)
        return cls(
            size=size,
            views=jax.tree.map(lambda leaf: pad_to(leaf, most), views),
            extent=np.array(shape.extent),
            tiles=Places(*(pad_to(column[number], room) for column in tiles)),
            number=pad_to(number, room),
            real=np.int32(len(number)),
        )

    def windows(self, entries: tuple[Any, ...], cells: tuple[int, ...]) -> Places:
        """The windows of so many cells that some entries of the tiles stand for."""
        tile, row, col = entries
        view, top, left = self.tiles.take(tile)
        return Places(view, top + row - cells[0] // 2, left + col - cells[1] // 2)


class Candidates(NamedTuple):
    """Windows of one component, best first, with their decision values and nominal boxes."""

    places: Places
    score: np.ndarray
    box: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Candidates":
        """Some of the candidates."""
        return Candidates(self.places.take(index), self.score[index], self.box[index])


class Scanned(NamedTuple):
    """A sweep, the words that voted, and ``[tiles, TILE, TILE]`` scores, -inf but at peaks."""

    sweep: Sweep
    cells: Cells
    peaks: Any


def sweep_over(words: WordMap, shape: Shape) -> tuple[Sweep, Cells]:
    """What `scan` needs of a word map."""
    sweep, cells = Sweep.of(words.size, words.levels, words.views, shape), words.cells
    if isinstance(cells.word, np.ndarray):
        cells = jax.device_put(Cells(*(pad_to(array, room_for(len(array))) for array in cells)))
    return sweep, cells


def scan(sweep: Sweep, cells: Cells, votes: isk.Votes) -> Scanned:
    """The local maxima of the Hough maps, each tile being searched alone. Works under `jit`."""
    vote = functools.partial(_vote_chunk, cells, votes.table, on_cpu())
    pieces = spread(vote, sweep.number, sweep.real)
    return Scanned(sweep, cells, _peaks(sweep, pieces, votes.bias, on_cpu()))


def candidates(sweep: Sweep, peaks: Any, shape: Shape) -> Candidates:
    """All the peaks of a scan, on the host."""
    peaks = np.asarray(peaks)
    entries = np.nonzero(peaks > -np.inf)
    places = sweep.windows(entries, shape.cells)
    found = Candidates(places, peaks[entries], shape.boxes(sweep.views, places))
    return found.take(np.argsort(-found.score, kind="stable"))


def scan_each(
    maps: Iterable[WordMap], shape: Shape, votes: isk.Votes, mesh: Mesh | None = None
) -> Iterator[Candidates]:
    """The candidates in each of some word maps, one to a device."""
    for batch in in_batches((sweep_over(words, shape) for words in maps), mesh.size if mesh else 1):
        if mesh is None:
            found = [_just_peaks(batch[0], votes)]
        else:
            found = read_each(one_each(_just_peaks, batch, mesh, votes), len(batch))
        for (sweep, _), peaks in zip(batch, found, strict=True):
            yield candidates(sweep, peaks, shape)


def _just_peaks(over: tuple[Sweep, Cells], votes: isk.Votes) -> jax.Array:
    return scan(*over, votes).peaks


def tile_votes(tile: Cells, table: jax.Array) -> jax.Array:
    """The full Hough map of the words in one tile, which reaches into its neighbours."""
    word, weight = jnp.asarray(tile.word, int), tile.weight.astype(table.dtype)
    return isk.vote(word, jnp.broadcast_to(weight, word.shape), table, full=True)


@functools.partial(jax.jit, static_argnums=(2,))
def _vote_chunk(
    cells: Cells, table: jax.Array, singly: bool, number: jax.Array, count: jax.Array
) -> jax.Array:
    def one(tile: jax.Array) -> jax.Array:
        return tile_votes(Cells(cells.word[tile], cells.weight[tile]), table)

    return map_first(one, number, count, singly=singly)


@functools.partial(jax.jit, static_argnums=(3,))
def _peaks(sweep: Sweep, pieces: jax.Array, bias: jax.Array, singly: bool) -> jax.Array:
    """Adds up the votes that tiles cast into one another, and keeps the visible maxima."""
    cells = tuple(side - TILE + 1 for side in pieces.shape[1:])
    hough = hough_tiles(sweep, pieces) + bias

    def one(tile: jax.Array) -> jax.Array:
        step = np.arange(TILE)
        box = sweep.views.boxes(sweep.windows((tile, step, step), cells), cells, sweep.extent)
        inside = box[:, 2:].clip(0, sweep.size) - box[:, :2].clip(0, sweep.size)
        across, down = stored((inside / (box[:, 2:] - box[:, :2])).T)
        own = stored(jnp.where(down[:, None] * across >= _LEAST_VISIBLE, hough[tile], -np.inf))
        return jnp.where(is_peak(own), own, -np.inf)

    tiles = jnp.arange(len(pieces))
    peaks = map_first(one, tiles, sweep.real, singly=singly)
    return jnp.where(tiles[:, None, None] < sweep.real, peaks, -np.inf)


def hough_tiles(sweep: Sweep, pieces: jax.Array) -> jax.Array:
    """The Hough map in each tile, from the full maps of the votes that each tile casts."""
    return _gathered(sweep, _gathered(sweep, pieces, axis=1), axis=2)


def _gathered(sweep: Sweep, pieces: jax.Array, axis: int) -> jax.Array:
    """Cuts each piece down to its own tile along one axis, and adds what the neighbours cut off."""
    length, (view, row, col) = pieces.shape[axis], sweep.tiles
    before = (length - TILE) // 2
    total = jax.lax.slice_in_dim(pieces, before, before + TILE, axis=axis)
    reach = -(-(length - TILE - before) // TILE)
    for step in (*range(-reach, 0), *range(1, reach + 1)):
        first = before - step * TILE  # where the neighbour's piece meets this tile
        start, end = max(first, 0), min(first + TILE, length)
        down, across = (step * TILE, 0) if axis == 1 else (0, step * TILE)
        cell = sweep.views.index(view, row + down, col + across)
        other = jnp.where(cell < 0, len(pieces), cell // TILE**2 - sweep.number[0])
        if start < end:
            overhang = jax.lax.slice_in_dim(pieces, start, end, axis=axis)
            part = jnp.take(overhang, stored(other), 0, fill_value=0)
            total = total.at[(slice(None),) * axis + (slice(start - first, end - first),)].add(part)
    return stored(total)
