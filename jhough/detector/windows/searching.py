"""Takes images through the stages of detection, with one upload and one download for each."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jhough import isk, ops
from jhough.detector.hits import box_poses, class_hits
from jhough.detector.model import Category, Model, TrainingConfig
from jhough.detector.pixels import conform
from jhough.detector.windows.density import weighted
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.regression import Detections, Limits, best_boxes, fit_and_suppress
from jhough.detector.windows.rendering import TiledImage, upload
from jhough.detector.windows.scanning import HoughPeaks, ScanPlan, candidates, plan_scan, scan
from jhough.detector.windows.shapes import pyramid_levels
from jhough.detector.windows.views import Places, WordMap
from jhough.records import Hits, JhoughError
from jhough.runtime.devices import one_each, read_each
from jhough.runtime.images import Pixels


class _ClassTables(NamedTuple):
    """The vote tables, regression tables and limits of one class."""

    votes: list[isk.Votes]
    edges: list[isk.Votes]
    limits: Limits


def scan_category(
    words: WordMap, encoder: Encoder, recipe: TrainingConfig, category: Category
) -> list[HoughPeaks]:
    """Votes with each component of a class."""
    return [
        scan(*plan_scan(weighted(words, encoder, recipe, part.settings), part.shape), part.votes)
        for part in category.components
    ]


@dataclasses.dataclass(frozen=True)
class WindowSearch:
    """Some classes of a model, with the limits on the hits of each, and how many to keep."""

    encoder: Encoder
    recipe: TrainingConfig
    categories: list[Category]
    limits: list[Limits]
    top: int | None

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """The levels of the pyramid."""
        return pyramid_levels([part.shape for one in self.categories for part in one.components])

    @classmethod
    def of(
        cls,
        model: Model,
        categories: list[Category],
        thresholds: list[float],
        top: int | None,
        scales: tuple[float, float] | None,
    ) -> "WindowSearch":
        """The search for some classes, with their windows set to these scales."""
        assert isinstance(model.encoder, Encoder)
        stride = model.encoder.front_end.stride

        def rescaled(category: Category) -> Category:
            sizes = category.size * np.array(scales)
            parts = [
                dataclasses.replace(p, shape=p.shape.for_sizes(sizes, stride))
                for p in category.components
            ]
            return dataclasses.replace(category, components=tuple(parts))

        categories = categories if scales is None else list(map(rescaled, categories))
        limits = [Limits.of(*pair, top) for pair in zip(categories, thresholds, strict=True)]
        return cls(model.encoder, model.recipe, categories, limits, top)

    def conform(self, image: Any) -> Pixels:
        """Checks an image."""
        return conform(image, self.encoder)

    def start(self, pixels: Pixels) -> Callable[[], Hits]:
        """Dispatches the search, and returns a function that waits for its hits."""
        words, started = self.encoder.encode(pixels, self.levels), []
        for category, limits in zip(self.categories, self.limits, strict=True):
            scanned = scan_category(words, self.encoder, self.recipe, category)
            detections = fit_and_suppress(scanned, category.edges, limits)
            started.append((scanned, category.edges, limits, self.top, detections))
        return lambda: self._hits([best_boxes(*one) for one in started])

    def on_mesh(self, mesh: Mesh) -> Callable[[list[Pixels]], Callable[[], list[Hits]]]:
        """`start` for batches with one frame for each device of a mesh."""
        if not self.encoder.dense:
            raise JhoughError("keypoints are found on the host, so this model cannot use a mesh")
        return functools.partial(self._start_on, mesh)

    def _start_on(self, mesh: Mesh, frames: list[Pixels]) -> Callable[[], list[Hits]]:
        pairs = zip(self.categories, self.limits, strict=True)
        classes = [_ClassTables([p.votes for p in c.components], c.edges, own) for c, own in pairs]
        uploaded = [self.upload(pixels) for pixels in frames]
        results = one_each(_search, uploaded, mesh, self.encoder, classes)

        def finish(pixels: Pixels, detections: list[Detections]) -> Hits:
            pairs = list(zip(detections, self.limits, strict=True))
            if not all(one.is_complete(limits, self.top) for one, limits in pairs):
                return self.start(pixels)()
            return self._hits([one.kept(self.top) for one in detections])

        return lambda: list(map(finish, frames, read_each(results, len(frames)), strict=True))

    def explain(self, pixels: Pixels, hit: Hits) -> tuple[np.ndarray, np.ndarray] | None:
        """The places and the votes of the features of a hit, if its one class finds it."""
        (category,), words = self.categories, self.encoder.encode(pixels, self.levels)
        scanned = scan_category(words, self.encoder, self.recipe, category)
        for component, (plan, cells, peaks) in zip(category.components, scanned, strict=True):
            found = candidates(plan, peaks, component.shape)
            same = found.take(np.flatnonzero(np.isclose(found.score, hit.score[0], 1e-5, 1e-5)))
            overlap = ops.iou(same.box, hit.box[:1])[:, 0]
            if not overlap.any():
                continue
            place = same.places.take(np.atleast_1d(overlap.argmax()))
            word, weight = (
                a[0] for a in words.views.cut(jax.device_get(cells), place, component.shape.cells)
            )
            votes = np.asarray(isk.feature_votes(word, weight, component.table))
            row, col = np.nonzero(weight.any(axis=-1))
            voters = Places(place.view, place.row + row + 0.5, place.col + col + 0.5)
            return words.views.corner(voters), votes[row, col]
        return None

    def upload(self, pixels: Pixels) -> tuple[TiledImage, list[list[ScanPlan]]]:
        """An image on the device, and the plans of each class over it."""
        views, size = self.encoder.views(pixels, self.levels), pixels.size
        plan = functools.partial(ScanPlan.of, size, self.levels, views)
        plans = [[plan(part.shape) for part in one.components] for one in self.categories]
        return upload(pixels, views, self.encoder.channels), plans

    def _hits(self, found: list[tuple[np.ndarray, np.ndarray]]) -> Hits:
        pairs = zip(self.categories, found, strict=True)
        return Hits.joined([class_hits(c, box_poses(box), score) for c, (box, score) in pairs])


def _search(
    frame: tuple[TiledImage, list[list[ScanPlan]]], encoder: Encoder, classes: list[_ClassTables]
) -> list[Detections]:
    cells, detections = encoder.dense_cells(frame[0]), []
    for plans, (votes, edges, limits) in zip(frame[1], classes, strict=True):
        scanned = [scan(plan, cells, own) for plan, own in zip(plans, votes, strict=True)]
        detections.append(fit_and_suppress(scanned, edges, limits))
    return detections
