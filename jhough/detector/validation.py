"""From a class's hits on held-out images to its suppression, probabilities and threshold."""

import dataclasses
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jhough import metrics, ops
from jhough.detector.inventory import Inventory
from jhough.detector.model import USUAL_OVERLAP, Category, Validation
from jhough.ops.boxes import stop_at_frame
from jhough.records import Example, JhoughWarning
from jhough.runtime.calibration import Calibration, calibrate
from jhough.runtime.selection import distinct

# Objects unlike any in training score about midway between the SVM's margins, or a little lower.
_UNCALIBRATED_THRESHOLD = -0.25
# Suppressions that suit denser and denser crowds. The first is the paper's. The box detector starts
# from the second, since a box of its own that is too large would cover the right one.
_SUPPRESSIONS = (*USUAL_OVERLAP.items(), ("iou", 0.4), ("iou", 0.5))
# Until one is chosen, only boxes with this IoU count as the same.
LOOSE = 0.6
# Each step away from the usual one must gain this much AP.
_MIN_AP_GAIN = 0.003
# Hits that are judged in one image: a few, and more for each object.
_MIN_HITS, _HITS_PER_OBJECT = 10, 4
# The range of the best score in photographs of other things, for a model that has seen none.
# For raccoons it is the upper half of those in Pascal VOC's training photographs.
_ASSUMED_FALSE_SCORES = (-0.5, 0.0)
# Below this held-out AP, most of a class's hits are wrong or most of its objects are missed.
_POOR = 0.5

# The image and the box of each hit that was taken for an unlabelled object.
Suspects = Sequence[tuple[np.ndarray, np.ndarray]]


class Found(NamedTuple):
    """The upright boxes, or the corners, and the scores in one image, only loosely suppressed."""

    box: np.ndarray
    score: np.ndarray


class MarkedHits(NamedTuple):
    """Marked hits from all images, and their curve."""

    score: np.ndarray
    marks: np.ndarray
    curve: metrics.Curve


def hits_to_mark(example: Example, label: str) -> int:
    """How many of an image's best hits validation needs."""
    return _MIN_HITS + _HITS_PER_OBJECT * int(np.count_nonzero(example.label == label))


def uncalibrated(inventory: Inventory, label: str, components: tuple[Any, ...]) -> Category:
    """A class as it stands before validation, with the paper's suppression."""
    own = inventory.label == label
    return Category(
        label=label,
        size=float(np.median(np.sqrt(ops.box_area(inventory.box[own])))),
        clipped=stop_at_frame(inventory.box[own], inventory.size[inventory.image[own]]),
        suppression="covered",
        overlap=USUAL_OVERLAP["covered"],
        components=components,
        calibration=Calibration(),
        min_score=_UNCALIBRATED_THRESHOLD,
        seen=tuple(np.unique(inventory.checksum).tolist()),
    )


def mark_held_out(
    inventory: Inventory, category: Category, found: dict[int, Found], suspects: Suspects = ()
) -> MarkedHits:
    """Marks the hits against the labels. Those on suspected objects are ignored."""
    scores, marks, objects = [], [], 0
    for index, (box, score) in found.items():
        example = inventory.data[index]
        kept = distinct(box, score, category.overlap, category.suppression)
        own = example.label == category.label
        truth = example.box if box.ndim == 2 or example.corners is None else example.corners
        mark = metrics.mark_hits(
            box[kept], truth[own], difficult=example.difficult[own], crowd=example.crowd[own]
        )
        for image, suspect in suspects:
            on_suspect = metrics.mark_hits(box[kept], suspect[image == index]) == metrics.RIGHT
            mark[on_suspect & (mark == metrics.WRONG)] = metrics.IGNORED
        scores.append(score[kept])
        marks.append(mark)
        objects += int(np.count_nonzero(own & ~example.ignored))
    score, mark = np.concatenate(scores), np.concatenate(marks)
    return MarkedHits(score, mark, metrics.curve(score, mark, objects=objects, images=len(found)))


def calibrated(
    inventory: Inventory,
    category: Category,
    found: dict[int, Found],
    suspects: Suspects = (),
    *,
    in_the_wild: bool = False,
    min_gain: float = 0,
) -> Category:
    """The class with the suppression, calibration and threshold that suit its held-out hits.

    Each step from its own suppression to a looser one must gain the AP of `min_gain` objects.

    A class that is photographed `in_the_wild` will meet things that its images do not show. As far
    as they have fewer images without it than with it, false hits on such things are assumed.
    """
    if not found:
        return category
    usual = _SUPPRESSIONS.index((category.suppression, category.overlap))
    rivals = [
        dataclasses.replace(category, suppression=r, overlap=o) for r, o in _SUPPRESSIONS[usual:]
    ]
    curves = [mark_held_out(inventory, rival, found).curve for rival in rivals]
    cost = _MIN_AP_GAIN + min_gain / max(curves[0].objects, 1)
    chosen = np.argmax([curve.ap for curve in curves] - cost * np.arange(len(rivals)))
    category = rivals[chosen]
    score, marks, curve = mark_held_out(inventory, category, found, suspects)
    counted = marks != metrics.IGNORED
    shown = np.isin(list(found), inventory.image[inventory.label == category.label])
    assumed = np.linspace(
        *_ASSUMED_FALSE_SCORES, max(shown.sum() - (~shown).sum(), 0) * in_the_wild
    )
    right = np.pad(marks[counted] == metrics.RIGHT, (0, len(assumed)))
    calibration = calibrate(np.append(score[counted], assumed), right)
    if not np.isnan(calibration.slope):
        # The F-measure is greatest when hits are kept down to a probability of half that greatest.
        half = np.max(
            curve.precision * curve.recall / np.maximum(curve.precision + curve.recall, 1e-9)
        )
        min_score = calibration.even_odds + float(np.log(half / (1 - half))) / calibration.slope
        category = dataclasses.replace(category, calibration=calibration, min_score=min_score)
    passing = marks[counted & (score >= category.min_score)] == metrics.RIGHT
    precision, recall = (float(passing.sum() / max(n, 1)) for n in (len(passing), curve.objects))
    # Excusing the suspects would excuse the worst false hits too.
    validation = Validation(ap=curves[chosen].ap, precision=precision, recall=recall)
    return dataclasses.replace(category, validation=validation)


def warn_unless_converged(converged: bool, label: str) -> None:
    """Warns if the solver stopped short of its tolerance for a class."""
    if not converged:
        message = f"the SVM for {label} did not converge; give a smaller c"
        warnings.warn(message, JhoughWarning, stacklevel=2)


def report(categories: Sequence[Category], *, show: bool) -> None:
    """Prints each class's held-out accuracy on standard error, and warns of poor ones."""
    for category in categories:
        label, own = category.label, category.validation
        figures = (
            f"held-out AP {own.ap:.2f}, precision {own.precision:.2f}, recall {own.recall:.2f}"
        )
        if np.isnan(own.ap):
            message = f"{label} has too few boxes to hold some out, so its hits have no probability"
            warnings.warn(message, JhoughWarning, stacklevel=3)
        elif own.ap < _POOR and own.precision * own.recall < _POOR:  # AP falls with missing labels
            message = f"the model of {label} is poor ({figures}); label more of its objects"
            warnings.warn(message, JhoughWarning, stacklevel=3)
        elif show:
            print(f"{label}: {figures}", file=sys.stderr)
