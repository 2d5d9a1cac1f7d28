"""Takes images through the stages of detection, with one upload and one download for each."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jhough import isk, ops
from jhough.detector.density import weighted
from jhough.detector.encoder import Encoder
from jhough.detector.model import Category, Recipe
from jhough.detector.picking import Limits, Picked, best_boxes, pick
from jhough.detector.rendering import Tiled, conform, upload
from jhough.detector.scanning import Scanned, Sweep, scan, sweep_over
from jhough.detector.shapes import pyramid_levels
from jhough.detector.views import WordMap
from jhough.records import Hits
from jhough.runtime.devices import one_each, read_each
from jhough.runtime.images import Pixels


class _Class(NamedTuple):
    """What the device needs of a class."""

    votes: list[isk.Votes]
    edges: list[isk.Votes]
    limits: Limits


def scan_category(
    words: WordMap, encoder: Encoder, recipe: Recipe, category: Category
) -> list[Scanned]:
    """Votes with each component of a class."""
    return [
        scan(*sweep_over(weighted(words, encoder, recipe, part.settings), part.shape), part.votes)
        for part in category.components
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """Some classes of a model, with the limits on the hits of each, and how many to keep."""

    encoder: Encoder
    recipe: Recipe
    categories: list[Category]
    limits: list[Limits]
    top: int | None

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """The levels of the pyramid."""
        return pyramid_levels([part.shape for one in self.categories for part in one.components])

    def conform(self, image: Any) -> Pixels:
        """Checks an image."""
        return conform(image, self.encoder.channels)

    def start(self, pixels: Pixels) -> Callable[[], Hits]:
        """Sets the device to work, and returns the function that reads each class's hits back."""
        words, started = self.encoder.encode(pixels, self.levels), []
        for category, limits in zip(self.categories, self.limits, strict=True):
            scanned = scan_category(words, self.encoder, self.recipe, category)
            picked = pick(scanned, category.edges, limits)
            started.append((scanned, category.edges, limits, self.top, picked))
        return lambda: self._hits([best_boxes(*one) for one in started])

    def start_on(self, mesh: Mesh, frames: list[Pixels]) -> Callable[[], list[Hits]]:
        """The same for one frame on each device of a mesh. The front end must be dense."""
        pairs = zip(self.categories, self.limits, strict=True)
        classes = [_Class([p.votes for p in c.components], c.edges, own) for c, own in pairs]
        uploaded = [self._upload(pixels) for pixels in frames]
        results = one_each(_search, uploaded, mesh, self.encoder, classes)

        def finish(pixels: Pixels, picked: list[Picked]) -> Hits:
            pairs = list(zip(picked, self.limits, strict=True))
            if not all(one.is_whole(limits, self.top) for one, limits in pairs):
                return self.start(pixels)()
            return self._hits([one.kept(self.top) for one in picked])

        return lambda: list(map(finish, frames, read_each(results, len(frames))))

    def _upload(self, pixels: Pixels) -> tuple[Tiled, list[list[Sweep]]]:
        views, size = self.encoder.views(pixels, self.levels), pixels.size
        sweep = functools.partial(Sweep.of, size, self.levels, views)
        sweeps = [[sweep(part.shape) for part in one.components] for one in self.categories]
        return upload(pixels, views, self.encoder.channels), sweeps

    def _hits(self, found: list[tuple[np.ndarray, np.ndarray]]) -> Hits:
        return Hits.joined(
            [_as_hits(c, *own) for c, own in zip(self.categories, found, strict=True)]
        )


def _search(
    frame: tuple[Tiled, list[list[Sweep]]], encoder: Encoder, classes: list[_Class]
) -> list[Picked]:
    cells, picked = encoder.dense_cells(frame[0]), []
    for sweeps, (votes, edges, limits) in zip(frame[1], classes, strict=True):
        scanned = [scan(sweep, cells, own) for sweep, own in zip(sweeps, votes, strict=True)]
        picked.append(pick(scanned, edges, limits))
    return picked


def _as_hits(category: Category, box: np.ndarray, score: np.ndarray) -> Hits:
    score = score.astype(float)
    return Hits(
        xy=(box[:, :2] + box[:, 2:]) / 2,
        box=box,
        corners=ops.box_corners(box),
        score=score,
        probability=np.asarray(category.calibration.probability(score)),
        angle=np.zeros(len(box)),
        scale=np.sqrt(ops.box_area(box)) / category.size,
        contrast=np.full(len(box), np.nan),
        label=np.full(len(box), category.label),
    )
