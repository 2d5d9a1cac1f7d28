"""Voting over a pyramid of words: from a word map to scored, fitted and distinct boxes."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough import isk, ops
from jhough.detector.describing import TILES_AT_ONCE
from jhough.detector.encoder import Encoder
from jhough.detector.model import Component, Recipe, Settings
from jhough.detector.shapes import Shape
from jhough.detector.views import TILE, Cells, Places, WordMap
from jhough.runtime.sizes import batches, bucket, pad_to

# A tile cannot hold more local maxima than this.
_PEAKS = (TILE // 2) ** 2
# At least this share of an object must lie within the frame.
_LEAST_VISIBLE = 0.5
# An edge moves by at most this share of the box's side, so that no box turns inside out.
_MOST_MOVE = 0.4
# Windows whose boxes are fitted in one call.
_WINDOWS_AT_ONCE = 64
# Views with fewer keypoints share one program for their local weights.
_LEAST_KEYPOINTS = 256
# Batches of tiles that are cut at a time, which bounds memory on large images.
_BATCHES_AT_ONCE = 32


class Candidates(NamedTuple):
    """Windows of one component, best first, with their decision values and nominal boxes."""

    places: Places
    score: np.ndarray
    box: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Candidates":
        """Some of the candidates."""
        return Candidates(self.places.take(index), self.score[index], self.box[index])


def scan(words: WordMap, shape: Shape, votes: isk.Votes) -> Candidates:
    """The local maxima of the Hough maps at a shape's levels, each tile being searched alone."""
    tiles = words.views.tiles()
    tiles = tiles.take(np.isin(tiles.view, words.between(*shape.levels)))
    rows, cols = shape.cells
    # A tile stands for the windows whose centres lie in it.
    tiles = Places(tiles.view, tiles.row - rows // 2, tiles.col - cols // 2)
    found, chunk = [], _BATCHES_AT_ONCE * TILES_AT_ONCE
    for start in range(0, max(len(tiles.view), 1), chunk):
        some = tiles.take(slice(start, start + chunk))
        cells = words.cut(some, (TILE + rows - 1, TILE + cols - 1))
        visible = _visible(words, shape, some)
        found += [_tile_peaks(*batch, votes) for batch in batches(TILES_AT_ONCE, *cells, *visible)]
    xy, score = map(np.concatenate, zip(*found, strict=True))
    tile, peak = np.nonzero(score > -np.inf)
    (x, y), score, tiles = xy[tile, peak].T, score[tile, peak], tiles.take(tile)
    places = Places(tiles.view, tiles.row + y, tiles.col + x)
    candidates = Candidates(places, score, shape.boxes(words.views, places))
    return candidates.take(np.argsort(-score, kind="stable"))


def _visible(words: WordMap, shape: Shape, tiles: Places) -> tuple[np.ndarray, np.ndarray]:
    """The share of the object's width, and of its height, in the frame at each step over a tile."""
    box = shape.boxes(words.views, tiles)[:, None]
    box = box + (words.views.pitch[tiles.view, None] * np.arange(TILE))[..., None]
    inside = box[..., 2:].clip(0, words.size) - box[..., :2].clip(0, words.size)
    share = (inside / (box[..., 2:] - box[..., :2])).astype(np.float32)
    return share[..., 0], share[..., 1]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, 0, 0, None))
def _tile_peaks(
    word: jax.Array, weight: jax.Array, across: jax.Array, down: jax.Array, votes: isk.Votes
) -> ops.Peaks:
    hough = isk.vote(word.astype(int), weight.astype(votes.table.dtype), votes.table) + votes.bias
    visible = down[:, None] * across >= _LEAST_VISIBLE
    return ops.peaks(jnp.where(visible, hough, -np.inf), count=_PEAKS)


def fitted_boxes(words: WordMap, component: Component, found: Candidates) -> np.ndarray:
    """Moves the edges of the candidates' boxes to where their features vote for them."""
    cells = words.cut(found.places, component.shape.cells)
    move = total_votes(cells, component.edge_table) + np.asarray(component.edge_bias)
    sides = np.tile(found.box[:, 2:] - found.box[:, :2], 2)
    return found.box + move.clip(-_MOST_MOVE, _MOST_MOVE) * sides


def total_votes(cells: Cells, tables: jax.Array) -> np.ndarray:
    """``[n, k]``: the sum of the votes of each of n windows in each of k tables."""
    totals = [_total_votes(*batch, tables) for batch in batches(_WINDOWS_AT_ONCE, *cells)]
    return np.concatenate(totals)[: len(cells.word)]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, None))
@functools.partial(jax.vmap, in_axes=(None, None, 0))
def _total_votes(word: jax.Array, weight: jax.Array, table: jax.Array) -> jax.Array:
    return isk.feature_votes(word.astype(int), weight, table).sum()


_local_weights = jax.jit(isk.local_weights, static_argnames="window")


def weighted(words: WordMap, encoder: Encoder, recipe: Recipe, settings: Settings) -> WordMap:
    """Section 2.5, among all the keypoints of each view, as rounded to its cells.

    Dense features all have the same local weight, which cancels in the SVM, so theirs stays 1.
    """
    if encoder.dense or not recipe.normalise:
        return words
    stride, bandwidth, window = encoder.front_end.stride, settings.bandwidth, recipe.window
    cell, slot = np.nonzero(words.cells.weight)
    tiles = words.views.tiles().take(cell // TILE**2)
    row, col = np.divmod(cell % TILE**2, TILE)
    xy = np.stack([tiles.col + col, tiles.row + row], axis=1).astype(np.float32) * stride
    weight = np.zeros(words.cells.weight.shape, np.float32)
    for view in np.unique(tiles.view):
        own = np.flatnonzero(tiles.view == view)
        size = bucket(len(own), least=_LEAST_KEYPOINTS)
        present = np.arange(size) < len(own)
        local = _local_weights(pad_to(xy[own], size), present, bandwidth=bandwidth, window=window)
        weight[cell[own], slot[own]] = np.asarray(local)[present]
    return dataclasses.replace(words, cells=Cells(words.cells.word, weight))
