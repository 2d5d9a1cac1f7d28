"""Runs a class on held-out images, to choose its suppression, probabilities and threshold."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jhough import metrics
from jhough.detector.corpus import Corpus, Folds
from jhough.detector.model import USUAL_OVERLAP, Category, Recipe
from jhough.detector.picking import Limits, best_boxes
from jhough.detector.rounds import Trained
from jhough.detector.scanning import Scanned
from jhough.detector.searching import scan_category
from jhough.runtime.calibration import calibrate
from jhough.runtime.progress import progress_bar
from jhough.runtime.selection import distinct

# The paper's suppression, and then others that suit denser and denser crowds.
_SUPPRESSIONS = (*USUAL_OVERLAP.items(), ("iou", 0.4), ("iou", 0.5))
# Until one is chosen, only boxes with this IoU count as the same.
_LOOSE = 0.6
# Each next one must gain this much AP.
_WORTHWHILE = 0.003
# Hits that are judged in one image: a few, and more for each object.
_LEAST_HITS, _HITS_PER_OBJECT = 10, 4


class Found(NamedTuple):
    """The boxes and scores in one image, best first, only loosely suppressed."""

    box: np.ndarray
    score: np.ndarray


def find_held_out(
    corpus: Corpus,
    recipe: Recipe,
    category: Category,
    trained: list[Trained],
    folds: Folds,
    *,
    progress: bool,
) -> dict[int, Found]:
    """What is found in each image by the votes that were trained without it."""

    trained = [one for one in trained if one.held_out]
    category = dataclasses.replace(category, components=tuple(one.component for one in trained))

    def without(index: int, fold: int) -> list[Scanned]:
        parts = tuple(one.component.voting_with(one.held_out[fold]) for one in trained)
        held = dataclasses.replace(category, components=parts)
        return scan_category(corpus.maps[index], corpus.encoder, recipe, held)

    def scanned(index: int) -> list[Scanned]:
        by_fold = {fold: without(index, fold) for fold in folds.within(index).tolist()}
        if len(by_fold) == 1:
            return by_fold.popitem()[1]
        # Each strip of an image takes its peaks from the votes that were trained without it.
        joined = []
        for one, *parts in zip(trained, *by_fold.values(), strict=True):
            (sweep, cells, peaks), shape = parts[0], one.component.shape
            places = sweep.windows(tuple(np.indices(peaks.shape).reshape(3, -1)), shape.cells)
            fold = folds(index, shape.boxes(sweep.views, places)).reshape(peaks.shape)
            peaks = np.select(
                [fold == own for own in by_fold], [np.asarray(p.peaks) for p in parts]
            )
            joined.append(Scanned(sweep, cells, peaks))
        return joined

    return _find(corpus, category, scanned, progress) if trained else {}


def find_as_given(
    corpus: Corpus, recipe: Recipe, category: Category, *, progress: bool
) -> dict[int, Found]:
    """What a class finds in each image as it is."""
    return _find(
        corpus,
        category,
        lambda i: scan_category(corpus.maps[i], corpus.encoder, recipe, category),
        progress,
    )


def _find(
    corpus: Corpus, category: Category, scanned: Callable[[int], list[Scanned]], progress: bool
) -> dict[int, Found]:
    found, loose = {}, dataclasses.replace(category, suppression="iou", overlap=_LOOSE)
    for index in progress_bar(corpus.searched, f"calibrating {category.label}", show=progress):
        objects = np.count_nonzero(corpus.survey.data[index].label == category.label)
        top = _LEAST_HITS + _HITS_PER_OBJECT * int(objects)
        limits = Limits.of(loose, -np.inf, top)
        found[index] = Found(*best_boxes(scanned(index), category.edges, limits, top))
    return found


class Judged(NamedTuple):
    """Marked hits from all images, and their curve."""

    score: np.ndarray
    marks: np.ndarray
    curve: metrics.Curve


def judge(
    corpus: Corpus,
    category: Category,
    found: dict[int, Found],
    suspects: Iterable[tuple[np.ndarray, np.ndarray]] = (),
) -> Judged:
    """Marks the hits against the labels. Those on suspected objects are ignored."""
    scores, marks, objects = [], [], 0
    for index, (box, score) in found.items():
        example = corpus.survey.data[index]
        kept = distinct(box, score, category.overlap, category.suppression)
        own = example.label == category.label
        mark = metrics.mark_hits(
            box[kept], example.box[own], difficult=example.difficult[own], crowd=example.crowd[own]
        )
        for image, suspect in suspects:
            on_suspect = metrics.mark_hits(box[kept], suspect[image == index]) == metrics.RIGHT
            mark[on_suspect & (mark == metrics.WRONG)] = metrics.IGNORED
        scores.append(score[kept])
        marks.append(mark)
        objects += int(np.count_nonzero(own & ~example.ignored))
    score, mark = np.concatenate(scores), np.concatenate(marks)
    return Judged(score, mark, metrics.curve(score, mark, objects=objects, images=len(found)))


def calibrated(
    corpus: Corpus, category: Category, found: dict[int, Found], trained: list[Trained]
) -> Category:
    """The class with the suppression, calibration and threshold that suit its held-out hits."""
    if not found:
        return category
    rivals = [dataclasses.replace(category, suppression=r, overlap=o) for r, o in _SUPPRESSIONS]
    ap = np.array([judge(corpus, rival, found).curve.ap for rival in rivals])
    category = rivals[np.argmax(ap - _WORTHWHILE * np.arange(len(ap)))]
    score, marks, curve = judge(corpus, category, found, [t.suspects for t in trained])
    counted = marks != metrics.IGNORED
    calibration = calibrate(score[counted], marks[counted] == metrics.RIGHT)
    if np.isnan(calibration.slope):
        return category
    # The F-measure is greatest when hits are kept down to a probability of half that greatest.
    half = np.max(curve.precision * curve.recall / np.maximum(curve.precision + curve.recall, 1e-9))
    min_score = calibration.even_odds + float(np.log(half / (1 - half))) / calibration.slope
    return dataclasses.replace(category, calibration=calibration, min_score=min_score)
