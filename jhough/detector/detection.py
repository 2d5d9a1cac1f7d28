"""`detect`, `detect_each` and `explain`: from an image to its hits, and from a hit to its votes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jhough.detector.boxes.encoder import MapEncoder
from jhough.detector.boxes.searching import BoxSearch
from jhough.detector.model import USUAL_OVERLAP, Category, Model, Rule
from jhough.detector.windows.searching import WindowSearch
from jhough.ops.sharding import check_mesh
from jhough.records import Hits, JhoughError
from jhough.runtime.devices import on_cpu
from jhough.runtime.forks import check_not_forked
from jhough.runtime.options import check_frames, check_limits, one_of, some_labels, threshold
from jhough.runtime.pipeline import in_batches, pipeline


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
    search = prepare_search(model, top, min_score, labels, scales, suppression, overlap)
    return search.start(search.conform(image))()[:top]


def detect_each(
    frames: Iterable[Any], model: Model, *, mesh: Mesh | None = None, **options: Any
) -> Iterator[Hits]:
    """Yields what `detect` finds in each frame, with the same options.

    The frames may come from any iterable, and differ in size. An accelerator works a few frames
    ahead of the hits. With a `mesh`, each of its devices takes one frame at a time.
    """
    search, mesh = prepare_search(model, **options), check_mesh(mesh)
    pixels = map(search.conform, check_frames(frames))
    # A camera may fill one array again and again while earlier frames wait.
    kept = (dataclasses.replace(one, values=one.values.copy()) for one in pixels)
    if mesh is not None:
        start: Callable[..., Any] = search.on_mesh(mesh)
        found = itertools.chain.from_iterable(pipeline(start, in_batches(kept, mesh.size)))
        return (hits[: search.top] for hits in found)
    started = pipeline(search.start, pixels, ahead=0) if on_cpu() else pipeline(search.start, kept)
    return (hits[: search.top] for hits in started)


def prepare_search(
    model: Model,
    top: int | None = None,
    min_score: float | Mapping[str, float] | None = None,
    labels: Sequence[str] | str | None = None,
    scales: tuple[float, float] | None = None,
    suppression: Rule | None = None,
    overlap: float | None = None,
) -> BoxSearch | WindowSearch:
    """Checks the options of `detect`."""
    check_not_forked()
    if not isinstance(model, Model):
        raise JhoughError(f"give an image and then a model from train, not {type(model).__name__}")
    names = some_labels(labels, model.labels, "the model knows")
    categories = [category for category in model.categories if category.label in names]
    if scales is not None and (np.shape(scales) != (2,) or not 0 < scales[0] <= scales[1] < np.inf):
        raise JhoughError(f"scales must be (least, greatest), both above 0, not {scales}")
    check_limits(top, None, overlap)
    for score in min_score.values() if isinstance(min_score, Mapping) else [min_score]:
        check_limits(None, score, None)
    if isinstance(min_score, Mapping):
        some_labels(list(min_score), model.labels, "the model knows")
    if suppression is not None:
        one_of("suppression", suppression, USUAL_OVERLAP)
    thresholds = []
    for category in categories:
        given = min_score.get(category.label) if isinstance(min_score, Mapping) else min_score
        thresholds.append(threshold(category.min_score, top, given))
    categories = [_suppressing(category, suppression, overlap) for category in categories]
    if isinstance(model.encoder, MapEncoder):
        return BoxSearch(
            encoder=model.encoder,
            categories=categories,
            thresholds=thresholds,
            top=top,
            scales=scales,
        )
    return WindowSearch.of(model, categories, thresholds, top, scales)


def explain(image: Any, model: Model, hit: Hits) -> tuple[np.ndarray, np.ndarray]:
    """The features that voted on the first of some hits, which `detect` found in this image.

    Returns:
        The ``[n, 2]`` places of the features that voted, and their ``[n]`` votes. With the bias of
        the component that found the hit, the votes add up to its score.
    """
    if not len(hit):
        raise JhoughError("there is no hit to explain")
    scale, label = float(hit.scale[0]), str(hit.label[0])
    # A hit at a scale that is not searched by default has to be looked for again.
    for scales in (None, (scale / 2, scale * 2)):
        search = prepare_search(model, labels=label, scales=scales)
        if voters := search.explain(search.conform(image), hit):
            return voters
    raise JhoughError("this model does not find that hit in this image")


def _suppressing(category: Category, rule: Rule | None, overlap: float | None) -> Category:
    rule = rule or category.suppression
    usual = category.overlap if rule == category.suppression else USUAL_OVERLAP[rule]
    return dataclasses.replace(category, suppression=rule, overlap=overlap or usual)
