"""Scores any detector's hits on a data set, label by label."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jhough.metrics.curves import Curve, curve
from jhough.metrics.marking import IGNORED, Distance, check_criterion, mark_hits
from jhough.records import Dataset, Example, Hits, JhoughError

# COCO's protocol: ten IoU thresholds, 101 recalls, and 100 hits of a label in an image.
_COCO_IOUS = np.linspace(0.5, 0.95, 10)
_COCO_POINTS = 101
_COCO_HITS = 100
_VOC07_POINTS = 11
_HEADINGS = {
    "ap": "AP",
    "ap_voc07": "VOC07 AP",
    "ap_coco": "COCO AP",
    "ap_coco50": "COCO AP50",
    "eer": "EER",
    "recall_at_1_fppi": "R@1 FPPI",
    "recall_at_01_fppi": "R@0.1 FPPI",
    "count_error": "count error",
}


class Boxes(NamedTuple):
    """Another detector's hits in one image, in any order. `label` may be one name for all."""

    box: Any
    score: Any
    label: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Figures:
    """How well objects were found. All but `count_error` run from 0 to 1, the best.

    Attributes:
        ap: average precision over all points.
        ap_voc07: the same at the 11 recalls of Pascal VOC 2007.
        ap_coco: COCO's AP, the mean over IoU 0.5 to 0.95, whatever `iou` and `distance` are.
        ap_coco50: COCO's AP at IoU 0.5.
        eer: the recall at which precision equals it.
        recall_at_1_fppi: the recall with one false positive per image.
        recall_at_01_fppi: the recall with one in ten images.
        count_error: the mean absolute error of an image's count, at the default threshold.
    """

    ap: float
    ap_voc07: float
    ap_coco: float
    ap_coco50: float
    eer: float
    recall_at_1_fppi: float
    recall_at_01_fppi: float
    count_error: float


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LabelReport(Figures):
    """The figures of one label, and the `curve` that they come from."""

    curve: Curve = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Report(Figures):
    """The mean figures over labels. ``report[label]`` has one label's own; ``print`` shows all.

    Attributes:
        labels: the figures of each label.
        images: how many were scored.
        criterion: when a hit is right, in words.
        trained_on: how many of the images the model or template was trained or tuned on.
    """

    labels: Mapping[str, LabelReport] = dataclasses.field(repr=False)
    images: int
    criterion: str
    trained_on: int = 0

    @property
    def heading(self) -> str:
        """What the figures were measured on, and how."""
        heading = f"{self.images} images; a hit is right at {self.criterion}"
        leak = f"\n{self.trained_on} of these images served for training: the figures are too high"
        return heading + leak * bool(self.trained_on)

    def __getitem__(self, label: str) -> LabelReport:
        return self.labels[label]

    def __str__(self) -> str:
        table = [["label", "objects", *_HEADINGS.values()]]
        table += [_row(name, str(one.curve.objects), one) for name, one in self.labels.items()]
        table += [_row("mean", "", self)] if len(self.labels) > 1 else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in table
        ]
        return "\n".join([self.heading, *lines])

    def to_json(self) -> str:
        """The figures as one JSON object, without the curves."""
        labels = {
            name: {"objects": one.curve.objects, **_figures(one)}
            for name, one in self.labels.items()
        }
        summary = {
            "images": self.images,
            "trained_on": self.trained_on,
            "criterion": self.criterion,
        }
        return json.dumps({**summary, **_figures(self), "labels": labels})


def score_hits(
    found: Iterable[Hits | Boxes],
    data: Dataset,
    *,
    iou: float = 0.5,
    distance: Distance | None = None,
    labels: Sequence[str] | None = None,
    min_score: Mapping[str, float] | float = -math.inf,
) -> Report:
    """Scores ready-made hits, one set for each image of `data`.

    Args:
        found: what any detector found, down to low scores so that the curves are whole.
        data: the labelled images.
        iou: the least intersection over union of a right hit.
        distance: replaces `iou`: how far its centre may be off, as a radius or half-axes (x, y).
        labels: the labels to score; by default all of the data's.
        min_score: the threshold at which hits are counted, for all labels or for each.
    """
    check_criterion(iou, distance)
    labels = check_labels(data, labels)
    found = list(found)
    if len(found) != len(data):
        raise JhoughError(f"there are hits for {len(found)} images but labels for {len(data)}")
    reports = {}
    for label in labels:
        cases = [_case(hits, example, label) for hits, example in zip(found, data, strict=True)]
        threshold = min_score[label] if isinstance(min_score, Mapping) else min_score
        reports[label] = _label_report(cases, threshold, iou=iou, distance=distance)
    means = {key: float(np.mean([getattr(r, key) for r in reports.values()])) for key in _HEADINGS}
    criterion = f"IoU >= {iou:g}"
    if distance is not None:
        criterion = f"a distance of at most {' by '.join(f'{d:g}' for d in np.ravel(distance))} px"
    return Report(**means, labels=reports, images=len(data), criterion=criterion, trained_on=0)


def check_labels(data: Dataset, labels: Sequence[str] | None = None) -> Sequence[str]:
    """The labels to score, by default all. Each must have a box that counts."""
    known = data.labels
    if not known:
        raise JhoughError("the data set has no boxes, or only difficult ones and crowds")
    for label in labels or ():
        if label not in known:
            raise JhoughError(f"the data set has no box of {label!r}, only of {', '.join(known)}")
    return labels or known


class _Case(NamedTuple):
    """One label in one image: its hits, best first, and its labelled boxes."""

    box: np.ndarray
    score: np.ndarray
    truth: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray

    @property
    def objects(self) -> int:
        return int(np.count_nonzero(~(self.difficult | self.crowd)))

    def marks(self, **rule: Any) -> np.ndarray:
        return mark_hits(self.box, self.truth, difficult=self.difficult, crowd=self.crowd, **rule)


def _case(hits: Hits | Boxes, example: Example, label: str) -> _Case:
    box, score = np.reshape(hits.box, (-1, 4)), np.ravel(hits.score).astype(float)
    order = np.argsort(-score, kind="stable")
    order = order[np.broadcast_to(np.asarray(hits.label, str), len(score))[order] == label]
    own = example.label == label
    return _Case(
        box[order], score[order], example.box[own], example.difficult[own], example.crowd[own]
    )


def _label_report(cases: list[_Case], threshold: float, **rule: Any) -> LabelReport:
    marks = [case.marks(**rule) for case in cases]
    whole = _pooled(cases, marks)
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
        curve=whole,
    )


def _coco_aps(cases: list[_Case]) -> list[float]:
    best = [c._replace(box=c.box[:_COCO_HITS], score=c.score[:_COCO_HITS]) for c in cases]
    marks = ([case.marks(iou=iou, second_choice=True) for case in best] for iou in _COCO_IOUS)
    return [_pooled(best, marked).sampled_ap(_COCO_POINTS) for marked in marks]


def _pooled(cases: list[_Case], marks: list[np.ndarray]) -> Curve:
    score = np.concatenate([case.score for case in cases])
    objects = sum(case.objects for case in cases)
    return curve(score, np.concatenate(marks), objects=objects, images=len(cases))


def _figures(figures: Figures) -> dict[str, float]:
    return {key: getattr(figures, key) for key in _HEADINGS}


def _row(name: str, objects: str, figures: Figures) -> list[str]:
    return [name, objects, *(f"{value:.3f}" for value in _figures(figures).values())]
