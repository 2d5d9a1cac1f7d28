"""The local weights of the keypoints in a word map."""

import dataclasses

import jax
import numpy as np

from jhough import isk
from jhough.detector.model import KernelSettings, TrainingConfig
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.views import CellWords, WordMap
from jhough.runtime.sizes import bucket, pad_to

# Views with fewer keypoints share one program.
_MIN_KEYPOINTS = 256

_local_weights = jax.jit(isk.local_weights, static_argnames="window")


def weighted(
    words: WordMap, encoder: Encoder, recipe: TrainingConfig, settings: KernelSettings
) -> WordMap:
    """Section 2.5, among all the keypoints of each view, as rounded to its cells.

    Dense features all have the same local weight, which cancels in the SVM, so theirs stays 1.
    """
    if encoder.dense or not recipe.normalise:
        return words
    stride, bandwidth, window = encoder.front_end.stride, settings.bandwidth, recipe.window
    tile, row, col, _ = filled = np.nonzero(words.cells.weight)
    tiles = words.views.tiles().take(tile)
    xy = np.stack([tiles.col + col, tiles.row + row], axis=1).astype(np.float32) * stride
    weight = np.zeros(words.cells.weight.shape, np.float32)
    for view in np.unique(tiles.view):
        own = np.flatnonzero(tiles.view == view)
        size = bucket(len(own), minimum=_MIN_KEYPOINTS)
        present = np.arange(size) < len(own)
        local = _local_weights(pad_to(xy[own], size), present, bandwidth=bandwidth, window=window)
        weight[tuple(axis[own] for axis in filled)] = np.asarray(local)[present]
    return dataclasses.replace(words, cells=CellWords(words.cells.word, weight))
