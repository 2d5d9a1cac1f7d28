"""Marks the hits of one image and one label as right or wrong, against its labelled boxes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jhough.metrics.overlap import as_corners, rotated_overlap, upright_overlap
from jhough.ops.boxes import bounding_box
from jhough.records import JhoughError

RIGHT = 1
"""The mark of a true positive."""
WRONG = 0
"""The mark of a false positive."""
IGNORED = -1
"""The mark of a hit on a difficult box or in a crowd, which counts neither way."""
# Hits compared at once, so that thousands against thousands take little memory.
_BLOCK = 256
# Keeps a hit that lies exactly on the threshold right.
_ROUNDING = 1e-12

# A radius in pixels, or the half-axes (x, y) of an ellipse.
Distance = float | tuple[float, float]


class Assignment(NamedTuple):
    """For each hit its mark, and the index of the labelled box that a right hit found, or -1."""

    marks: Int[np.ndarray, " n"]
    truth_index: Int[np.ndarray, " n"]


def mark_hits(
    box: Float[np.ndarray, "n 4"] | Float[np.ndarray, "n 4 2"],
    truth: Float[np.ndarray, "m 4"] | Float[np.ndarray, "m 4 2"],
    *,
    difficult: Bool[np.ndarray, " m"] | None = None,
    crowd: Bool[np.ndarray, " m"] | None = None,
    iou: float = 0.5,
    distance: Distance | None = None,
    second_choice: bool = False,
) -> Int[np.ndarray, " n"]:
    """Marks each hit `RIGHT`, `WRONG` or `IGNORED`. An object is found only once.

    Args:
        box: hits of one label in one image, best first: upright boxes ``(x0, y0, x1, y1)`` in
            pixels, or the corners ``(x, y)`` of rotated ones.
        truth: the labelled boxes of that label, in either form.
        difficult: a hit on such a box is ignored.
        crowd: a hit inside such a region is ignored.
        iou: the minimum intersection over union of a right hit.
        distance: if given, replaces `iou`: the centres must lie this close, in pixels.
        second_choice: lets a hit whose nearest object is taken have the next one, as COCO does
            and Pascal VOC does not. Always so with `distance`.
    """
    check_criterion(iou, distance)
    difficult, crowd = (
        np.zeros(len(as_corners(truth)), bool) if flags is None else np.asarray(flags, bool)
        for flags in (difficult, crowd)
    )
    return assign_hits(
        box, truth, difficult, crowd, iou=iou, distance=distance, second_choice=second_choice
    ).marks


def assign_hits(
    box: np.ndarray,
    truth: np.ndarray,
    difficult: Bool[np.ndarray, " m"],
    crowd: Bool[np.ndarray, " m"],
    *,
    iou: float,
    distance: Distance | None = None,
    second_choice: bool = False,
) -> Assignment:
    """Assigns hits to labelled boxes greedily, best hit first. The arguments are `mark_hits`'s."""
    second_choice = second_choice or distance is not None
    ignored = difficult | crowd
    taken = np.zeros(len(ignored), bool)
    marks = np.full(len(as_corners(box)), WRONG, np.int8)
    truth_index = np.full(len(marks), -1)
    for index, margin in _candidates(box, truth, crowd, iou, distance):
        near = margin >= 0
        choices = near & ~(ignored | taken if second_choice else crowd)
        if choices.any():
            best = np.argmax(np.where(choices, margin, -1))
            marks[index] = IGNORED if ignored[best] else WRONG if taken[best] else RIGHT
            taken[best], truth_index[index] = True, best
        elif (near & ignored).any():
            marks[index] = IGNORED
    return Assignment(marks, np.where(marks == RIGHT, truth_index, -1))


def check_criterion(iou: float, distance: Distance | None) -> None:
    """Refuses an `iou` or a `distance` that nothing, or everything, would meet."""
    if not 0 < iou <= 1:
        raise JhoughError(f"iou must be above 0 and at most 1, not {iou}")
    if distance is not None and (np.size(distance) > 2 or not np.all(np.greater(distance, 0))):
        raise JhoughError(f"distance must be one or two positive numbers, not {distance}")


def _candidates(
    box: np.ndarray, truth: np.ndarray, crowd: np.ndarray, iou: float, distance: Distance | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Each hit that meets the criterion for some object, and its margin for every object."""
    rotated = 3 in (np.ndim(box), np.ndim(truth))
    corners, truth_corners = as_corners(box), as_corners(truth)
    truth = bounding_box(truth_corners)
    for start in range(0, len(corners), _BLOCK):
        hits = corners[start : start + _BLOCK]
        if distance is not None:
            margin = _distance_margin(bounding_box(hits), truth, crowd, distance) + _ROUNDING
        elif rotated:
            margin = rotated_overlap(hits, truth_corners, crowd) - iou + _ROUNDING
        else:
            margin = upright_overlap(bounding_box(hits), truth, crowd) - iou
        for row in np.flatnonzero((margin >= 0).any(axis=1)):
            yield start + int(row), margin[row]


def _distance_margin(
    hits: np.ndarray, truth: np.ndarray, crowd: np.ndarray, distance: Distance
) -> np.ndarray:
    """1 at an object's centre and 0 on the ellipse around it; 0 anywhere in a crowd."""
    centre = (hits[:, None, :2] + hits[:, None, 2:]) / 2
    offset = ((truth[:, :2] + truth[:, 2:]) / 2 - centre) / distance
    inside = ((truth[:, :2] <= centre) & (centre <= truth[:, 2:])).all(axis=-1)
    return np.where(crowd, inside - 1, 1 - (offset**2).sum(axis=-1))
