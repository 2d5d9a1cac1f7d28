"""Scores any detector's hits on a data set, label by label."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jhough.metrics.curves import Curve, curve
from jhough.metrics.marking import (
    IGNORED,
    RIGHT,
    Assignment,
    Distance,
    assign_hits,
    check_criterion,
)
from jhough.metrics.overlap import angle_difference, as_corners
from jhough.metrics.report import Figures, LabelReport, Report
from jhough.ops.boxes import bounding_box
from jhough.records import Dataset, Example, Hits, JhoughError

# COCO's protocol: ten IoU thresholds, 101 recalls, and 100 hits of a label in an image.
_COCO_IOUS = np.linspace(0.5, 0.95, 10)
_COCO_POINTS = 101
_COCO_HITS = 100
_VOC07_POINTS = 11


class Boxes(NamedTuple):
    """Another detector's hits in one image, in any order.

    Attributes:
        box: upright boxes ``(x0, y0, x1, y1)`` in pixels, or the corners of rotated ones.
        score: what ranks them.
        label: a name for each, or one for all.
    """

    box: Float[np.ndarray, "n 4"] | Float[np.ndarray, "n 4 2"]
    score: Float[np.ndarray, " n"]
    label: Sequence[str] | np.ndarray | str


def score_hits(
    found: Iterable[Hits | Boxes],
    data: Dataset,
    *,
    iou: float = 0.5,
    distance: Distance | None = None,
    labels: Sequence[str] | str | None = None,
    min_score: Mapping[str, float] | float = -math.inf,
) -> Report:
    """Scores ready-made hits, one set for each image of `data`.

    Where the labels are rotated boxes, overlaps are those of rotated boxes, and the report has the
    errors of angle. Otherwise a hit counts as its upright box.

    Args:
        found: what any detector found, down to low scores so that the curves are whole.
        data: the labelled images.
        iou: the minimum intersection over union of a right hit.
        distance: replaces `iou`: how far its centre may be off, as a radius or half-axes (x, y).
        labels: the labels to score; by default all of the data's.
        min_score: the threshold at which hits are counted, for all labels or for each.
    """
    check_criterion(iou, distance)
    labels = check_labels(data, labels)
    found = list(found)
    if len(found) != len(data):
        raise JhoughError(f"there are hits for {len(found)} images but labels for {len(data)}")
    if isinstance(min_score, Mapping) and (missing := set(labels) - set(min_score)):
        raise JhoughError(f"min_score has no threshold for {min(missing)!r}")
    rotated = any(example.corners is not None for example in data)
    reports = {}
    for label in labels:
        cases = [_select_label(*pair, label, rotated) for pair in zip(found, data, strict=True)]
        threshold = min_score[label] if isinstance(min_score, Mapping) else min_score
        reports[label] = _label_report(cases, threshold, iou=iou, distance=distance)
    names = [field.name for field in dataclasses.fields(Figures)]
    means: dict[str, Any] = {n: _mean([getattr(one, n) for one in reports.values()]) for n in names}
    criterion = f"IoU >= {iou:g}" + " of rotated boxes" * rotated
    if distance is not None:
        criterion = f"a distance of at most {' by '.join(f'{d:g}' for d in np.ravel(distance))} px"
    return Report(**means, labels=reports, images=len(data), criterion=criterion, rotated=rotated)


def check_labels(data: Dataset, labels: Sequence[str] | str | None = None) -> Sequence[str]:
    """The labels to score, by default all. Each must have a box that counts."""
    known, labels = data.labels, [labels] if isinstance(labels, str) else labels
    if not known:
        raise JhoughError("the data set has no boxes, or only difficult ones and crowds")
    for label in labels or ():
        if label not in known:
            raise JhoughError(f"the data set has no box of {label!r}, only of {', '.join(known)}")
    return labels or known


class _LabelInImage(NamedTuple):
    """One label in one image: its hits, best first, and its labelled boxes.

    Both are ``[n, 4, 2]`` corners if the labels are rotated, and else ``[n, 4]`` boxes.
    """

    box: np.ndarray
    score: np.ndarray
    truth: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray

    @property
    def objects(self) -> int:
        return int(np.count_nonzero(~(self.difficult | self.crowd)))

    def assign(self, **criterion: Any) -> Assignment:
        return assign_hits(self.box, self.truth, self.difficult, self.crowd, **criterion)


def _select_label(hits: Hits | Boxes, example: Example, label: str, rotated: bool) -> _LabelInImage:
    if rotated:
        box = as_corners(hits.corners if isinstance(hits, Hits) else hits.box)
        truth = as_corners(example.box if example.corners is None else example.corners)
    else:
        box, truth = bounding_box(as_corners(hits.box)), example.box
    score = np.ravel(hits.score).astype(float)
    if len(box) != len(score):
        raise JhoughError(f"{example.name} has hits with {len(box)} boxes but {len(score)} scores")
    order = np.argsort(-score, kind="stable")
    order = order[np.broadcast_to(np.asarray(hits.label, str), len(score))[order] == label]
    own = example.label == label
    return _LabelInImage(
        box[order], score[order], truth[own], example.difficult[own], example.crowd[own]
    )


def _label_report(cases: list[_LabelInImage], threshold: float, **criterion: Any) -> LabelReport:
    assignments = [case.assign(**criterion) for case in cases]
    marks = [assignment.marks for assignment in assignments]
    whole = _pooled_curve(cases, marks)
    count_errors = [
        abs(np.count_nonzero((case.score >= threshold) & (mark != IGNORED)) - case.objects)
        for case, mark in zip(cases, marks, strict=True)
    ]
    coco = _coco_aps(cases)
    return LabelReport(
        ap=whole.ap,
        ap_voc07=whole.sampled_ap(_VOC07_POINTS),
        ap_coco=float(np.mean(coco)),
        ap_coco50=coco[0],
        eer=whole.eer,
        recall_at_1_fppi=whole.recall_at(1),
        recall_at_01_fppi=whole.recall_at(0.1),
        count_error=float(np.mean(count_errors)),
        angle_error=_median_angle_error(cases, assignments, period=90),
        direction_error=_median_angle_error(cases, assignments, period=360),
        curve=whole,
    )


def _coco_aps(cases: list[_LabelInImage]) -> list[float]:
    best = [c._replace(box=c.box[:_COCO_HITS], score=c.score[:_COCO_HITS]) for c in cases]
    marks = (
        [case.assign(iou=iou, second_choice=True).marks for case in best] for iou in _COCO_IOUS
    )
    return [_pooled_curve(best, marked).sampled_ap(_COCO_POINTS) for marked in marks]


def _pooled_curve(cases: list[_LabelInImage], marks: list[np.ndarray]) -> Curve:
    score = np.concatenate([case.score for case in cases])
    objects = sum(case.objects for case in cases)
    return curve(score, np.concatenate(marks), objects=objects, images=len(cases))


def _median_angle_error(
    cases: list[_LabelInImage], assignments: list[Assignment], period: float
) -> float:
    """Over the right hits. NaN if there are none, or if the labels are upright."""
    errors = [
        angle_difference(case.box[right], case.truth[index[right]], period=period)
        for case, (marks, index) in zip(cases, assignments, strict=True)
        if case.truth.ndim == 3 and (right := marks == RIGHT).any()
    ]
    return float(np.median(np.concatenate(errors))) if errors else math.nan


def _mean(values: list[float]) -> float:
    """The mean of the values that are not NaN, or NaN."""
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))
