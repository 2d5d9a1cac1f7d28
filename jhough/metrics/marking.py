"""Marks the hits of one image and one label against its labelled boxes."""

from collections.abc import Iterator

import numpy as np

from jhough.records import JhoughError

RIGHT, WRONG, IGNORED = 1, 0, -1
# Hits compared at once, so that thousands against thousands take little memory.
_BLOCK = 256
# Keeps a centre that lies exactly on the ellipse inside it.
_ROUNDING = 1e-12

# A radius in pixels, or the half-axes (x, y) of an ellipse.
Distance = float | tuple[float, float]


def mark_hits(
    box: np.ndarray,
    truth: np.ndarray,
    *,
    difficult: np.ndarray | None = None,
    crowd: np.ndarray | None = None,
    iou: float = 0.5,
    distance: Distance | None = None,
    second_choice: bool = False,
) -> np.ndarray:
    """Marks each hit `RIGHT`, `WRONG` or `IGNORED`. An object is found only once.

    Args:
        box: ``[n, 4]`` hits of one label in one image, best first.
        truth: ``[m, 4]`` labelled boxes of that label.
        difficult: ``[m]``; a hit on such a box is ignored.
        crowd: ``[m]``; a hit inside such a region is ignored.
        iou: the least intersection over union of a right hit.
        distance: if given, replaces `iou`: the centres must lie this close.
        second_choice: lets a hit whose nearest object is taken have the next one, as COCO does
            and Pascal VOC does not. Always so with `distance`.
    """
    check_criterion(iou, distance)
    box, truth = np.reshape(box, (-1, 4)), np.reshape(truth, (-1, 4))
    difficult = np.zeros(len(truth), bool) if difficult is None else np.asarray(difficult, bool)
    crowd = np.zeros(len(truth), bool) if crowd is None else np.asarray(crowd, bool)
    second_choice = second_choice or distance is not None
    ignored = difficult | crowd
    taken = np.zeros(len(truth), bool)
    marks = np.full(len(box), WRONG, np.int8)
    for index, fit in _candidates(box.astype(np.float64), truth, crowd, iou, distance):
        near = fit >= 0
        choices = near & ~(ignored | taken if second_choice else crowd)
        if choices.any():
            best = np.argmax(np.where(choices, fit, -1))
            marks[index] = IGNORED if ignored[best] else WRONG if taken[best] else RIGHT
            taken[best] = True
        elif (near & ignored).any():
            marks[index] = IGNORED
    return marks


def check_criterion(iou: float, distance: Distance | None) -> None:
    """Refuses an `iou` or a `distance` that nothing, or everything, would meet."""
    if not 0 < iou <= 1:
        raise JhoughError(f"iou must be above 0 and at most 1, not {iou}")
    if distance is not None and (np.size(distance) > 2 or not np.all(np.greater(distance, 0))):
        raise JhoughError(f"distance must be one or two positive numbers, not {distance}")


def _candidates(
    box: np.ndarray, truth: np.ndarray, crowd: np.ndarray, iou: float, distance: Distance | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Each hit that is near an object, and its fit to all of them: 0 or more where near."""
    for start in range(0, len(box), _BLOCK):
        hits = box[start : start + _BLOCK, None]
        if distance is None:
            fit = _overlap(hits, truth, crowd) - iou
        else:
            fit = _nearness(hits, truth, crowd, distance)
        for row in np.flatnonzero((fit >= 0).any(axis=1)):
            yield start + int(row), fit[row]


def _overlap(hits: np.ndarray, truth: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """Intersection over union; for a crowd, the fraction of the hit that lies in it."""
    sides = np.minimum(hits[..., 2:], truth[:, 2:]) - np.maximum(hits[..., :2], truth[:, :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    area = (hits[..., 2:] - hits[..., :2]).prod(axis=-1)
    union = np.where(crowd, area, area + (truth[:, 2:] - truth[:, :2]).prod(axis=-1) - shared)
    return shared / np.where(union > 0, union, 1)


def _nearness(
    hits: np.ndarray, truth: np.ndarray, crowd: np.ndarray, distance: Distance
) -> np.ndarray:
    """1 at an object's centre and 0 on the ellipse around it; 0 anywhere in a crowd."""
    centre = (hits[..., :2] + hits[..., 2:]) / 2
    offset = ((truth[:, :2] + truth[:, 2:]) / 2 - centre) / distance
    inside = ((truth[:, :2] <= centre) & (centre <= truth[:, 2:])).all(axis=-1)
    return np.where(crowd, inside - 1, 1 - (offset**2).sum(axis=-1) + _ROUNDING)
