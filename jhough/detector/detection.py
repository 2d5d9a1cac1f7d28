"""`detect`, `detect_each` and `explain`: from an image to its hits, and from a hit to its votes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jhough import isk, ops
from jhough.detector.model import USUAL_OVERLAP, Category, Component, Model, Rule
from jhough.detector.picking import Limits
from jhough.detector.rendering import conform
from jhough.detector.scanning import candidates
from jhough.detector.searching import Search, scan_category
from jhough.detector.shapes import pyramid_levels
from jhough.detector.views import Places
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
    if mesh is None:
        found = pipeline(search.start, pixels, ahead=0 if on_cpu() else 2)
    elif model.encoder.dense:
        start: Callable[..., Any] = functools.partial(search.start_on, mesh)
        # A camera may fill one array again and again while a batch waits.
        kept = (dataclasses.replace(one, values=one.values.copy()) for one in pixels)
        found = itertools.chain.from_iterable(pipeline(start, in_batches(kept, mesh.size)))
    else:
        raise JhoughError("keypoints are found on the host, so this model cannot use a mesh")
    return (hits[: search.top] for hits in found)


def prepare_search(
    model: Model,
    top: int | None = None,
    min_score: float | Mapping[str, float] | None = None,
    labels: Sequence[str] | str | None = None,
    scales: tuple[float, float] | None = None,
    suppression: Rule | None = None,
    overlap: float | None = None,
) -> Search:
    """Checks the options of `detect`."""
    categories = _chosen(model, labels, scales)
    scores = list(min_score.values()) if isinstance(min_score, Mapping) else min_score
    check_limits(top, scores, overlap)
    if isinstance(min_score, Mapping):
        _chosen(model, list(min_score), None)
    if suppression is not None:
        one_of("suppression", suppression, USUAL_OVERLAP)
    limits = []
    for category in categories:
        given = min_score.get(category.label) if isinstance(min_score, Mapping) else min_score
        least = threshold(category.min_score, top, given)
        limits.append(Limits.of(_suppressing(category, suppression, overlap), least, top))
    return Search(
        encoder=model.encoder, recipe=model.recipe, categories=categories, limits=limits, top=top
    )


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
    levels = pyramid_levels([component.shape for component in category.components])
    words = model.encoder.encode(conform(image, model.encoder.channels), levels)
    scanned = scan_category(words, model.encoder, model.recipe, category)
    for component, (sweep, cells, peaks) in zip(category.components, scanned, strict=True):
        found = candidates(sweep, peaks, component.shape)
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
    raise JhoughError("this model does not find that hit in this image")


def _chosen(
    model: Model, labels: Sequence[str] | str | None, scales: tuple[float, float] | None
) -> list[Category]:
    """The classes to find, with their windows set to search these scales."""
    check_not_forked()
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
