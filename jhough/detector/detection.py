"""`detect`, `detect_each` and `explain`: from an image to its hits, and from a hit to its votes."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jhough import isk, ops
from jhough.detector.describing import conform
from jhough.detector.encoder import Encoder
from jhough.detector.model import Category, Component, Model, Recipe, Rule
from jhough.detector.scanning import Candidates, fitted_boxes, scan, weighted
from jhough.detector.shapes import pyramid_levels
from jhough.detector.views import Places, WordMap
from jhough.records import Hits, JhoughError
from jhough.runtime.options import check_frames, check_limits, one_of, some_labels, threshold
from jhough.runtime.selection import distinct

# The paper's overlap for its rule, and the IoU that comes to about the same for equal boxes.
USUAL_OVERLAP: dict[Rule, float] = {"covered": 0.5, "iou": 0.3}
# With `top`, this many candidates for each hit are tried first; more only if they fall short.
_CANDIDATES_PER_HIT = 4
_LEAST_CANDIDATES = 64


class Scanned(NamedTuple):
    """The candidates of one component, with the weighted words that voted for them."""

    component: Component
    words: WordMap
    candidates: Candidates


def detect(
    image: Any,
    model: Model,
    *,
    top: int | None = None,
    min_score: float | Mapping[str, float] | None = None,
    labels: Sequence[str] | str | None = None,
    scales: tuple[float, float] | None = None,
    suppression: Rule | None = None,
    overlap: float | None = None,
) -> Hits:
    """Finds the objects of a trained model in an image.

    Args:
        image: ``[y, x]`` or ``[y, x, channel]``, of any type and range.
        model: from `train`.
        top: return the best this many, whatever their score unless `min_score` is given too.
        min_score: the threshold, or one for each label; by default `model.min_score`.
        labels: the classes to find; by default all.
        scales: the least and the greatest size to search, relative to the typical training box; by
            default somewhat more than the training boxes' range.
        suppression: how to measure the overlap of two hits of one class: the share of the worse
            one that is "covered", as in the paper, or their "iou".
        overlap: from this overlap the worse hit is dropped. Training chooses both defaults.

    Returns:
        The hits, best first. A score is the SVM's decision value, with its margins at ±1.
    """
    categories = _chosen(model, labels, scales)
    scores = list(min_score.values()) if isinstance(min_score, Mapping) else min_score
    check_limits(top, scores, overlap)
    if isinstance(min_score, Mapping):
        _chosen(model, list(min_score), None)
    if suppression is not None:
        one_of("suppression", suppression, USUAL_OVERLAP)
    words, parts = _encode(image, model, categories), []
    for category in categories:
        given = min_score.get(category.label) if isinstance(min_score, Mapping) else min_score
        least = threshold(category.min_score, top, given)
        category = _suppressing(category, suppression, overlap)
        scanned = scan_category(words, model.encoder, model.recipe, category)
        box, score = best_boxes(scanned, category, least, top)
        parts.append(_as_hits(category, box, score))
    return Hits.joined(parts)[:top]


def detect_each(frames: Iterable[Any], model: Model, **options: Any) -> Iterator[Hits]:
    """Yields what `detect` finds in each frame, with the same options.

    The frames may come from any iterable, and differ in size.
    """
    return (detect(frame, model, **options) for frame in check_frames(frames))


def explain(image: Any, model: Model, hit: Hits) -> tuple[np.ndarray, np.ndarray]:
    """The features that voted on the first of some hits, which `detect` found in this image.

    Returns:
        The ``[n, 2]`` centres of the cells that voted, and their ``[n]`` votes. With the bias of
        the component that found the hit, the votes add up to its score.
    """
    if not len(hit):
        raise JhoughError("there is no hit to explain")
    scale = float(hit.scale[0])
    (category,) = _chosen(model, str(hit.label[0]), (scale / 2, scale * 2))
    encoded = _encode(image, model, [category])
    for component, words, found in scan_category(encoded, model.encoder, model.recipe, category):
        same = found.take(np.flatnonzero(np.isclose(found.score, hit.score[0], 1e-5, 1e-5)))
        overlap = ops.iou(same.box, hit.box[:1])[:, 0]
        if not overlap.any():
            continue
        place = same.places.take(np.atleast_1d(overlap.argmax()))
        word, weight = (array[0] for array in words.cut(place, component.shape.cells))
        votes = np.asarray(isk.feature_votes(word, weight, component.table))
        row, col = np.nonzero(weight.any(axis=-1))
        cells = Places(place.view, place.row + row + 0.5, place.col + col + 0.5)
        return words.views.corner(cells), votes[row, col]
    raise JhoughError("this model does not find that hit in this image")


def scan_category(
    words: WordMap, encoder: Encoder, recipe: Recipe, category: Category
) -> list[Scanned]:
    """Votes with each component of a class."""
    scanned = []
    for component in category.components:
        own = weighted(words, encoder, recipe, component.settings)
        scanned.append(Scanned(component, own, scan(own, component.shape, component.votes)))
    return scanned


def best_boxes(
    scanned: list[Scanned], category: Category, least: float, top: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct fitted boxes that score `least` or more, and their scores, best first."""
    ranked = -np.sort(-np.concatenate([part.candidates.score for part in scanned]))
    ranked = ranked[ranked.astype(float) >= least]
    if not len(ranked):
        return np.zeros((0, 4)), ranked
    count = len(ranked) if top is None else max(_CANDIDATES_PER_HIT * top, _LEAST_CANDIDATES)
    while True:
        bar = ranked[min(count, len(ranked)) - 1]
        passing = [part.candidates.take(part.candidates.score >= bar) for part in scanned]
        pairs = zip(scanned, passing, strict=True)
        box = np.concatenate([fitted_boxes(s.words, s.component, found) for s, found in pairs])
        if category.clipped:
            box = box.clip(0, np.tile(scanned[0].words.size, 2))
        score = np.concatenate([found.score for found in passing])
        score[ops.box_area(box) == 0] = -np.inf
        kept = distinct(box, score, category.overlap, category.suppression)
        if count >= len(ranked) or len(kept) >= (top or 0):
            return box[kept[:top]], score[kept[:top]]
        count *= _CANDIDATES_PER_HIT


def _encode(image: Any, model: Model, categories: list[Category]) -> WordMap:
    shapes = [component.shape for category in categories for component in category.components]
    return model.encoder.encode(conform(image, model.encoder.channels), pyramid_levels(shapes))


def _chosen(
    model: Model, labels: Sequence[str] | str | None, scales: tuple[float, float] | None
) -> list[Category]:
    """The classes to find, with their windows set to search these scales."""
    if not isinstance(model, Model):
        raise JhoughError(f"give an image and then a model from train, not {type(model).__name__}")
    names = some_labels(labels, model.labels, "the model knows")
    categories = [category for category in model.categories if category.label in names]
    if scales is None:
        return categories
    if np.shape(scales) != (2,) or not 0 < scales[0] <= scales[1] < np.inf:
        raise JhoughError(f"scales must be (least, greatest), both above 0, not {scales}")

    def rescaled(category: Category) -> Iterator[Component]:
        for component in category.components:
            sizes = category.size * np.array(scales)
            shape = component.shape.searching(sizes, model.encoder.front_end.stride)
            yield dataclasses.replace(component, shape=shape)

    return [dataclasses.replace(one, components=tuple(rescaled(one))) for one in categories]


def _suppressing(category: Category, rule: Rule | None, overlap: float | None) -> Category:
    rule = rule or category.suppression
    usual = category.overlap if rule == category.suppression else USUAL_OVERLAP[rule]
    return dataclasses.replace(category, suppression=rule, overlap=overlap or usual)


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
