"""From pixels to words: a front end with its codebooks, which all classes of a model share."""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jhough import isk
from jhough.detector.front_ends import FrontEnd
from jhough.detector.windows.describing import (
    KEYPOINT_SCALES,
    describe_tile,
    descriptors_in,
    find_keypoints,
)
from jhough.detector.windows.rendering import TiledImage, in_image, upload
from jhough.detector.windows.views import TILE, CellWords, Views, WordMap
from jhough.records import JhoughError
from jhough.runtime.devices import map_first
from jhough.runtime.images import Pixels
from jhough.runtime.sizes import batches, bucket

# Rows of a vote table are stored in 16 bits.
MAX_WORDS = 4096
# A 100 Mpx image has a twentieth of this at the scales of a model for ordinary objects.
MAX_CELLS = 2**27
# Descriptors that are clustered, at the least and for each word.
_MIN_SAMPLE, _SAMPLE_PER_WORD = 16384, 8
# For each kind of dense descriptor in turn: its share of `words`, and the words that a feature
# gets. Several words a feature, with equal weights, beat both one word and soft weights.
_DENSE_KINDS = ((1, 4), (1 / 4, 1), (1 / 8, 1))
# Principal axes kept. More made no difference for dense descriptors; SIFT's are twice as long.
_DENSE_AXES, _KEYPOINT_AXES = 16, 32
_KEYPOINTS_AT_ONCE = 2048

_learn_codebook = jax.jit(isk.learn_codebook, static_argnames=("words", "picks", "dimensions"))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoder:
    """Finds the words in an image. The codebooks' words are numbered one after another."""

    codebooks: tuple[isk.Codebook, ...]
    front_end: FrontEnd = dataclasses.field(metadata={"static": True})
    channels: int = dataclasses.field(metadata={"static": True})
    balanced: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def dense(self) -> bool:
        """Whether every cell has a feature, or only those with keypoints."""
        return self.front_end.margin is not None

    def grid(self, shape: tuple[int, int]) -> isk.Grid:
        """The grid of a window with this many rows and columns."""
        return isk.Grid(shape, self.front_end.stride, None if self.dense else KEYPOINT_SCALES)

    def views(self, pixels: Pixels, levels: np.ndarray, *more: Views) -> Views:
        """The views of a pyramid, and any more."""
        size = pixels.size
        views = Views.joined([Views.pyramid(size, levels, self.front_end.stride), *more])
        if (cells := np.maximum(views.shape, TILE).prod(axis=1, dtype=float).sum()) > MAX_CELLS:
            raise JhoughError(
                f"a {size[0]}x{size[1]} image at these scales has {cells:,.0f} cells, past the "
                f"limit of {MAX_CELLS:,}; leave out the smallest scales, or cut the image"
            )
        return views

    def encode(self, pixels: Pixels, levels: np.ndarray, *more: Views) -> WordMap:
        """The words in a pyramid and any more views, as rows of a vote table, all of weight 1.

        Dense ones are left on the device.
        """
        views = self.views(pixels, levels, *more)
        if self.dense:
            cells = self.dense_cells(upload(pixels, views, self.channels))
        else:
            cells = self._keypoint_cells(pixels, views)
        return WordMap(size=pixels.size, levels=levels, views=views, cells=cells)

    @jax.jit
    def dense_cells(self, image: TiledImage) -> CellWords:
        """The words of an image's tiles."""

        def encode(tile: jax.Array) -> CellWords:
            word = _words(self.codebooks, describe_tile(image.source, tile, self.front_end))
            weight = in_image(image.source, tile)[..., None]
            return CellWords(
                word.reshape(TILE, TILE, -1).astype(np.uint16), weight.astype(np.uint8)
            )

        return map_first(encode, image.tiles, image.real)

    def _keypoint_cells(self, pixels: Pixels, views: Views) -> CellWords:
        found = find_keypoints(pixels, views, self.front_end, self.channels)
        some = batches(_KEYPOINTS_AT_ONCE, *found.descriptors)
        words = np.concatenate([_words(self.codebooks, batch) for batch in some])
        slot = np.arange(len(found.cell)) - np.searchsorted(found.cell, found.cell)
        tiles, slots = len(views.tiles().view), bucket(slot.max(initial=0) + 1, minimum=6)
        shape = tiles * TILE**2, slots, words.shape[1]
        word, weight = np.zeros(shape, np.uint16), np.zeros(shape, np.uint8)
        rows = words[found.feature] * len(KEYPOINT_SCALES) + found.scale_bin[:, None]
        word[found.cell, slot], weight[found.cell, slot] = rows, 1
        return CellWords(*(array.reshape(tiles, TILE, TILE, -1) for array in (word, weight)))


@jax.jit
def _words(codebooks: tuple[isk.Codebook, ...], kinds: tuple[jax.Array, ...]) -> jax.Array:
    first = np.cumsum([0] + [len(codebook.centres) for codebook in codebooks]).tolist()
    words = [book(kind) + start for book, kind, start in zip(codebooks, kinds, first, strict=False)]
    return jnp.concatenate(words, axis=-1)


def learn_encoder(
    samples: Iterable[tuple[Pixels, Views]],
    front_end: FrontEnd,
    *,
    channels: int,
    balanced: bool,
    words: int,
    rng: np.random.Generator,
) -> Encoder:
    """Clusters the descriptors that lie in some views of some images."""
    wanted = max(_MIN_SAMPLE, _SAMPLE_PER_WORD * words)
    parts = []
    for pixels, views in samples:
        found = descriptors_in(pixels, views, front_end, channels)
        some = rng.permutation(len(found[0]))[:wanted]
        parts.append([kind[some] for kind in found])
    kinds = [np.concatenate(kind) for kind in zip(*parts, strict=True)]
    if not len(kinds[0]):
        raise JhoughError("the front end found no features in or near the labelled boxes")
    chosen = np.resize(rng.permutation(len(kinds[0])), wanted)
    codebooks = []
    for index, kind in enumerate(kinds):
        share, picks = _DENSE_KINDS[min(index, len(_DENSE_KINDS) - 1)]
        dense = front_end.margin is not None
        codebook = _learn_codebook(
            jax.random.key(rng.integers(2**31)),
            kind[chosen],
            words=max(1, round(words * share)),
            picks=picks if dense else 1,
            dimensions=_DENSE_AXES if dense else _KEYPOINT_AXES,
        )
        codebooks.append(codebook)
    return Encoder(
        codebooks=tuple(codebooks), front_end=front_end, channels=channels, balanced=balanced
    )
