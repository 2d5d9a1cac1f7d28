"""Compares hits with labelled boxes, upright or rotated: their overlap and their angle."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jhough.ops.boxes import (
    bounding_box,
    box_area,
    box_corners,
    intersection,
    polygon_area,
    polygon_intersection,
    share,
)
from jhough.records import JhoughError


def as_corners(boxes: ArrayLike) -> Float[np.ndarray, "n 4 2"]:
    """The float64 corners of ``[n, 4]`` upright boxes, or of ``[n, 4, 2]`` rotated ones."""
    boxes = np.asarray(boxes, np.float64)
    if boxes.size and boxes.shape[-1] != 4 and boxes.shape[1:] != (4, 2):
        raise JhoughError(f"boxes must be [n, 4] or [n, 4, 2], not of shape {boxes.shape}")
    return boxes if boxes.shape[1:] == (4, 2) else box_corners(boxes.reshape(-1, 4))


def upright_overlap(
    hits: Float[np.ndarray, "n 4"], truth: Float[np.ndarray, "m 4"], crowd: Bool[np.ndarray, " m"]
) -> Float[np.ndarray, "n m"]:
    """Intersection over union; for a crowd, the fraction of the hit that lies in it."""
    return _ratio(intersection(hits, truth), box_area(hits), box_area(truth), crowd)


def rotated_overlap(
    hits: Float[np.ndarray, "n 4 2"],
    truth: Float[np.ndarray, "m 4 2"],
    crowd: Bool[np.ndarray, " m"],
) -> Float[np.ndarray, "n m"]:
    """`upright_overlap` for quadrilaterals, whose corners may run either way round."""
    common = intersection(bounding_box(hits), bounding_box(truth))
    rows, columns = np.nonzero(common)
    common[rows, columns] = polygon_intersection(hits[rows], truth[columns])
    return _ratio(common, polygon_area(hits), polygon_area(truth), crowd)


def angle_difference(
    a: Float[np.ndarray, "n 4 2"], b: Float[np.ndarray, "n 4 2"], *, period: float
) -> Float[np.ndarray, " n"]:
    """The degrees between the first edges of paired boxes, from 0 to half of `period`."""
    first, second = ((corners[:, 1] - corners[:, 0]) @ [1, 1j] for corners in (a, b))
    degrees = np.angle(first * second.conj(), deg=True) % period
    return np.minimum(degrees, period - degrees)


def _ratio(
    common: np.ndarray, hit_area: np.ndarray, truth_area: np.ndarray, crowd: np.ndarray
) -> np.ndarray:
    return share(common, hit_area[:, None] + np.where(crowd, 0, truth_area - common))
