"""Compares hits with labelled boxes, upright or rotated: their overlap and their angle."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jhough.ops.boxes import bounding_box, box_area, box_corners, intersection, share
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
    common[rows, columns] = _polygon_intersection(hits[rows], truth[columns])
    return _ratio(common, _polygon_area(hits), _polygon_area(truth), crowd)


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


def _polygon_area(corners: Float[np.ndarray, "n k 2"]) -> Float[np.ndarray, " n"]:
    (x0, y0), (x1, y1) = corners.T, np.roll(corners, -1, axis=1).T
    return np.abs(np.sum((x1 - x0) * (y0 + y1), axis=0)) / 2


def _polygon_intersection(
    a: Float[np.ndarray, "n k 2"], b: Float[np.ndarray, "n k 2"]
) -> Float[np.ndarray, " n"]:
    """The area common to paired polygons.

    A polygon is the signed sum of the regions under its edges. The intersection is therefore a
    signed sum, over pairs of edges f and g, of the integral of min(f, g) = (f + g - |f - g|) / 2,
    in which the terms f + g cancel. Shared edges and corners need no special case.
    """
    f = a[:, :, None], np.roll(a, -1, axis=1)[:, :, None]
    g = b[:, None], np.roll(b, -1, axis=1)[:, None]
    left = np.maximum(np.minimum(*f), np.minimum(*g))[..., 0]
    right = np.minimum(np.maximum(*f), np.maximum(*g))[..., 0]
    d0, d1 = (_edge_y(*f, x) - _edge_y(*g, x) for x in (left, right))
    total = np.abs(d0) + np.abs(d1)
    mean_gap = np.where(d0 * d1 < 0, share(d0**2 + d1**2, total), total) / 2
    sign = np.sign((f[1] - f[0])[..., 0] * (g[1] - g[0])[..., 0])
    return np.abs(np.sum(sign * (right - left).clip(0) * mean_gap, axis=(1, 2))) / 2


def _edge_y(start: np.ndarray, end: np.ndarray, x: np.ndarray) -> np.ndarray:
    step = end - start
    return start[..., 1] + step[..., 1] * share(x - start[..., 0], step[..., 0]).clip(0, 1)
