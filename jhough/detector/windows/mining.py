"""The training windows of one component: its positives, and the negatives that it gets wrong."""

import dataclasses
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jhough import isk, ops
from jhough.detector.folds import Folds
from jhough.detector.model import KernelSettings, TrainingConfig
from jhough.detector.windows.corpus import (
    Corpus,
    WindowSpec,
    as_windows,
    mirrored,
    places_of,
)
from jhough.detector.windows.density import density, divided
from jhough.detector.windows.scanning import scan_each
from jhough.detector.windows.views import CellWords, Places, WordMap
from jhough.runtime.progress import progress_bar
from jhough.runtime.selection import distinct
from jhough.runtime.sizes import pad_to

# A window is background if its IoU with every object of the class is below this, and less than
# this share of it lies in a crowd.
_BACKGROUND_IOU, _BACKGROUND_IN_CROWD = 0.3, 0.5
# Of the negatives mined from one image, no two have a greater IoU; so many are tried.
_NEGATIVE_IOU, _MAX_TRIED = 0.4, 256
# One image gives at most this many times its even share of the negatives, or this many.
_MAX_SHARE, _MIN_PER_IMAGE = 3, 4
# This share of the positives loses a side, to a depth between these shares of the object.
_CUT_SHARE, _CUT_DEPTH = 0.25, (0.1, 0.35)
# If less than this share of the images has room for background, every round mines just those.
_FEW_BACKGROUNDS = 0.2
# A round searches images until their words fill this many bytes: 50 photographs with keypoints
# down to the smallest objects, or some hundreds with dense words.
_ROUND_BYTES = 2**27
# A box this much inside another is a part of that object.
_PART = 0.7


@dataclasses.dataclass(frozen=True)
class Miner:
    """Finds windows in a corpus for one target, and cuts out their words."""

    corpus: Corpus
    target: WindowSpec
    folds: Folds
    recipe: TrainingConfig
    rng: np.random.Generator
    mesh: Mesh | None
    # The density of keypoints is slow to find, so each source keeps it, with its settings.
    _density: dict[int, tuple[KernelSettings, Any]] = dataclasses.field(default_factory=dict)

    def cut(
        self, windows: np.ndarray, settings: KernelSettings | None, margin: int = 0
    ) -> CellWords:
        """The words in windows and a margin round them; without settings, all of weight 1."""
        shape = tuple(side + 2 * margin for side in self.target.shape.cells)
        order, parts = np.argsort(windows["source"], kind="stable"), []
        sources, first = np.unique(windows["source"][order], return_index=True)
        for source, own in zip(sources, np.split(windows[order], first[1:]), strict=True):
            parts.append(self._words(source, settings).cut(places_of(own, margin), shape))
        slots = max(part.word.shape[-1] for part in parts)
        joined = (
            np.concatenate([pad_to(array, *array.shape[:-1], slots) for array in arrays])
            for arrays in zip(*parts, strict=True)
        )
        word, weight = (array[np.argsort(order)] for array in joined)
        hidden = np.where(windows["hidden"] > 0, windows["hidden"] + margin, 0)
        left, top, right, bottom = hidden.T[..., None, None]
        row, col = np.indices(shape, sparse=True)
        cut = (col < left) | (row < top) | (col >= shape[1] - right) | (row >= shape[0] - bottom)
        weight[cut] = 0
        return CellWords(word, weight)

    def truncate_some(self, positives: np.ndarray) -> np.ndarray:
        """Augments the positives: some lose one side, as if the frame had cut them."""
        positives, shape = positives.copy(), self.target.shape
        some = np.flatnonzero(self.rng.random(len(positives)) < _CUT_SHARE)
        side = self.rng.integers(0, 4, len(some))
        extent, cells = np.tile(shape.extent, 2)[side], np.tile(shape.cells[::-1], 2)[side]
        depth = (cells - extent) / 2 + extent * self.rng.uniform(*_CUT_DEPTH, len(some))
        positives["hidden"][some, side] = np.round(depth)
        return positives

    def boxes(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The image of each window, and its box there, with any mirroring undone."""
        box = np.zeros((len(windows), 4))
        for source in np.unique(windows["source"]):
            own, words = windows["source"] == source, self.corpus.maps[source]
            found = self.target.shape.boxes(words.views, places_of(windows[own]))
            box[own] = mirrored(found, words.size[0]) if source < 0 else found
        return np.maximum(windows["source"], ~windows["source"]), box

    def with_folds(self, windows: np.ndarray) -> np.ndarray:
        """The windows, each with the fold in which it lies."""
        windows, (image, box) = windows.copy(), self.boxes(windows)
        for index in np.unique(image).tolist():
            windows["fold"][image == index] = self.folds(index, box[image == index])
        return windows

    def hard_negatives(
        self,
        votes: isk.Votes,
        settings: KernelSettings,
        count: int,
        known: np.ndarray,
        *,
        mirror: bool,
        progress: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `count` best-scoring background windows that are not `known`, and their scores."""
        sources, windows, scores = self._images_to_mine(), [], []
        sources += [~index for index in sources if mirror and self.corpus.has_pyramid(~index)]
        top = max(_MIN_PER_IMAGE, _MAX_SHARE * count // self._count_with_background(sources))
        shown = progress_bar(sources, f"mining for {self.target.label}", show=progress)
        maps = (self._words(source, settings) for source in shown)
        scanned = scan_each(maps, self.target.shape, votes, self.mesh)
        for source, found in zip(sources, scanned, strict=True):
            index = max(source, ~source)  # a mirror image that is searched has no boxes
            found = found.take(self._first_background(index, found.box))
            own = as_windows(source, found.places, -1, self.folds(index, found.box))
            new = ~np.isin(own, known[known["source"] == source])
            kept = distinct(found.box, np.where(new, found.score, -np.inf), _NEGATIVE_IOU, top=top)
            windows.append(own[kept])
            scores.append(found.score[kept])
        score = np.concatenate(scores)
        best = np.argsort(-score, kind="stable")[:count]
        return np.concatenate(windows)[best], score[best]

    def random_negatives(self, count: int) -> np.ndarray:
        """Up to `count` background windows, at any level and mostly within their images."""
        shape, windows = self.target.shape, []
        images = self.corpus.searched
        share = min(count // self._count_with_background(images), _MAX_TRIED)
        tries = max(-(-_MIN_PER_IMAGE * count // len(images)), share)
        for index in images:
            words = self.corpus.maps[index]
            view = self.rng.choice(np.flatnonzero(shape.searches(words.levels)), tries)
            space = words.views.shape[view] - shape.cells
            corner = np.round(
                space / 2 + self.rng.uniform(-0.5, 0.5, (tries, 2)) * (abs(space) + 1)
            )
            places = Places(view, *corner.astype(int).T)
            box = shape.boxes(words.views, places)
            own = as_windows(index, places, -1, self.folds(index, box))
            windows.append(own[self._background(index, box)])
        return self.rng.permutation(np.unique(np.concatenate(windows)))[:count]

    def near_misses(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Windows of the pyramids up to a cell and a level off an object, and the edges' moves."""
        inventory, shape = self.corpus.inventory, self.target.shape
        boxes = self.target.boxes[np.isin(inventory.image[self.target.boxes], self.corpus.searched)]
        drawn = np.resize(self.rng.permutation(boxes), count)
        windows, deltas = [], []
        for index in np.unique(inventory.image[drawn]).tolist():
            words = self.corpus.maps[index]
            truth = inventory.box[drawn[inventory.image[drawn] == index]]
            size = np.sqrt(ops.box_area(truth))
            level = shape.level_of(size, self.corpus.encoder.front_end.stride)
            level = (level + self.rng.integers(-1, 2, len(truth))).clip(*shape.levels)
            view = np.searchsorted(words.levels, level)
            centre = (truth[:, :2] + truth[:, 2:]) / 2 - words.views.origin[view]
            corner = centre[:, ::-1] / words.views.pitch[view, None] - np.divide(shape.cells, 2)
            corner = np.round(corner + self.rng.uniform(-1, 1, corner.shape)).astype(int)
            box = shape.boxes(words.views, places := Places(view, *corner.T))
            windows.append(as_windows(index, places, 1))
            deltas.append((truth - box) / np.tile(box[:, 2:] - box[:, :2], 2))
        unique, first = np.unique(np.concatenate(windows), return_index=True)
        return unique, np.concatenate(deltas)[first].clip(-1, 1)  # stray boxes lie off the pyramid

    def overlaps_labels(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which windows lie on some labelled object, and which in an image that has the class."""
        (image, box), inventory = self.boxes(windows), self.corpus.inventory
        on_object = np.zeros(len(windows), bool)
        for index in np.unique(image).tolist():
            example, own = inventory.data[index], box[image == index]
            same = example.label == self.target.label
            nested = np.maximum(ops.covered(own, example.box), ops.covered(example.box, own).T)
            other = ops.iou(own, example.box) > 0.5
            on_object[image == index] = np.where(same, nested > _PART, other).any(axis=1)
        return on_object, np.isin(image, inventory.image[inventory.label == self.target.label])

    def _images_to_mine(self) -> list[int]:
        """The images that may hold background, at random, and as many as a round searches."""
        inventory, images = self.corpus.inventory, self.rng.permutation(self.corpus.searched)
        with_background = images[np.isin(images, inventory.with_background(self.target.label))]
        # Among many tight crops, a few images of background must not be missed.
        images = (
            with_background if 0 < len(with_background) < _FEW_BACKGROUNDS * len(images) else images
        )
        used = np.cumsum([self.corpus.maps[index].cells.word.nbytes for index in images])
        return images[: np.searchsorted(used, _ROUND_BYTES) + 1].tolist()

    def _count_with_background(self, sources: list[int]) -> int:
        """How many of the sources can give background."""
        images = [max(source, ~source) for source in sources]
        return max(
            1, int(np.isin(images, self.corpus.inventory.with_background(self.target.label)).sum())
        )

    def _first_background(self, index: int, box: np.ndarray) -> np.ndarray:
        """The first boxes that are background, sought in parts since a crowd times all is large."""
        first = np.zeros(0, int)
        for start in range(0, len(box), _MAX_TRIED):
            part = self._background(index, box[start : start + _MAX_TRIED])
            if len(first := np.append(first, start + np.flatnonzero(part))) >= _MAX_TRIED:
                break
        return first[:_MAX_TRIED]

    def _background(self, index: int, box: np.ndarray) -> np.ndarray:
        example = self.corpus.inventory.data[index]
        own = example.label == self.target.label
        apart = ops.iou(box, example.box[own]) < _BACKGROUND_IOU
        outside = ops.covered(box, example.box[own & example.crowd]) < _BACKGROUND_IN_CROWD
        return np.logical_and(apart.all(axis=1), outside.all(axis=1))

    def _words(self, source: int, settings: KernelSettings | None) -> WordMap:
        words = self.corpus.maps[source]
        if settings is None:
            return words
        if source not in self._density or self._density[source][0] is not settings:
            own = density(words, self.corpus.encoder, self.recipe, settings)
            self._density[source] = settings, own
        return divided(words, self._density[source][1])
