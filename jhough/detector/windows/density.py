"""The local weights of the keypoints in a word map."""

import dataclasses
import functools

import cv2
import jax
import numpy as np
from jaxtyping import Array, Float

from jhough.detector.model import KernelSettings, TrainingConfig
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.views import TILE, WordMap
from jhough.isk.windows import WindowKind, make_window
from jhough.runtime.sizes import bucket

# Beyond this many bandwidths, the Gaussian window is lost in float32's rounding.
_REACH = 6


def weighted(
    words: WordMap, encoder: Encoder, recipe: TrainingConfig, settings: KernelSettings
) -> WordMap:
    """The words with their local weights."""
    return divided(words, density(words, encoder, recipe, settings))


def divided(words: WordMap, by: np.ndarray | None) -> WordMap:
    """The words with their weights divided by a `density`."""
    if by is None:
        return words
    return dataclasses.replace(words, cells=words.cells._replace(weight=words.cells.weight / by))


def density(
    words: WordMap, encoder: Encoder, recipe: TrainingConfig, settings: KernelSettings
) -> Float[np.ndarray, "tiles TILE TILE 1"] | None:
    """Section 2.5, among all the keypoints of each view, as rounded to its cells.

    This is the inverse of `isk.local_weights`, by blurring the count in each cell and so in linear
    time. Dense features all have the same density, which cancels in the SVM, so theirs is None.
    """
    if encoder.dense or not recipe.normalise:
        return None
    stride, shapes = encoder.front_end.stride, -(-words.views.shape // TILE)
    reach = min(_REACH * settings.bandwidth.max() / stride + 1, shapes.max() * TILE)
    reach = bucket(int(reach), minimum=8)
    offset = np.arange(-reach, reach + 1, dtype=np.float32) * stride
    window = np.asarray(_window(offset, settings.bandwidth, recipe.window), float)
    counts, parts = np.einsum("...k->...", words.cells.weight, dtype=np.uint16), []
    for shape, own in zip(shapes, np.split(counts, shapes.prod(axis=1).cumsum()), strict=False):
        grid = own.reshape(*shape, TILE, TILE).swapaxes(1, 2).reshape(shape * TILE)
        grid = cv2.filter2D(grid.astype(float), -1, window, borderType=cv2.BORDER_CONSTANT)
        parts.append(grid.reshape(shape[0], TILE, -1, TILE).swapaxes(1, 2).reshape(own.shape))
    return np.concatenate(parts, dtype=np.float32).clip(1)[..., None]


@functools.partial(jax.jit, static_argnums=2)
def _window(offset: Float[Array, " n"], bandwidth: Array, kind: WindowKind) -> Float[Array, "n n"]:
    return make_window(bandwidth, kind, dtype=np.float32)(offset, offset[:, None])
