"""Runs a class on held-out images, to choose its suppression, probabilities and threshold."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jhough import metrics
from jhough.detector.corpus import Corpus, Folds
from jhough.detector.detection import USUAL_OVERLAP, Scanned, best_boxes, scan_category
from jhough.detector.model import Category, Recipe
from jhough.detector.rounds import Trained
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

    def scanned(index: int) -> Iterable[Scanned]:
        for fold in folds.within(index):
            parts = [t.component.voting_with(t.held_out[fold]) for t in trained if t.held_out]
            without = dataclasses.replace(category, components=tuple(parts))
            for part in scan_category(corpus.maps[index], corpus.encoder, recipe, without):
                own = folds(index, part.candidates.box) == fold
                yield part._replace(candidates=part.candidates.take(own))

    return _find(corpus, category, scanned, progress) if any(t.held_out for t in trained) else {}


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
    corpus: Corpus, category: Category, scanned: Callable[[int], Iterable[Scanned]], progress: bool
) -> dict[int, Found]:
    found, loose = {}, dataclasses.replace(category, suppression="iou", overlap=_LOOSE)
    for index in progress_bar(corpus.searched, f"calibrating {category.label}", show=progress):
        objects = np.count_nonzero(corpus.survey.data[index].label == category.label)
        top = _LEAST_HITS + _HITS_PER_OBJECT * int(objects)
        found[index] = Found(*best_boxes(list(scanned(index)), loose, -np.inf, top))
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
