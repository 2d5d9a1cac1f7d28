"""Converts between upright boxes and the corners of rotated ones, without importing JAX."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

# Makes the corners of a mirror image clockwise again, and keeps its top edge first.
MIRRORED_ORDER = [1, 0, 3, 2]
# Fractions of an image's size stay below this, and no box in pixels lies wholly below it.
MAX_NORMALISED = 2.0


def box_around(points: Sequence[float]) -> list[float]:
    """The upright box around points that are given as x, y, x, y and so on."""
    xs, ys = points[0::2], points[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def centred_box(x: float, y: float, width: float, height: float) -> list[float]:
    """The upright box of this centre and size."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def rotated_corners(box: Sequence[float], clockwise_degrees: float = 0) -> list[float]:
    """The corners x, y, x, y, ... of a box after a rotation about its centre, top left first."""
    x0, y0, x1, y1 = box_around(box)
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], float)
    if clockwise_degrees:
        cos, sin = np.cos(radians := np.radians(clockwise_degrees)), np.sin(radians)
        centre = corners.mean(axis=0)
        corners = centre + (corners - centre) @ [[cos, sin], [-sin, cos]]
    return corners.ravel().tolist()


def order_clockwise(corners: Float[np.ndarray, "n 4 2"]) -> Float[np.ndarray, "n 4 2"]:
    """Sorts the corners of each box clockwise on screen. The first corner stays first."""
    offset = corners - corners.mean(axis=1, keepdims=True)
    bearing = np.arctan2(offset[..., 1], offset[..., 0])
    order = np.argsort((bearing - bearing[:, :1]) % (2 * np.pi), axis=1, kind="stable")
    return np.take_along_axis(corners, order[..., None], axis=1)


def is_upright(corners: Float[np.ndarray, "n 4 2"]) -> Bool[np.ndarray, " n"]:
    """Which boxes are not rotated, mirrored or tilted, to within the rounding of float32."""
    extent = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    upright = extent[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    return np.isclose(corners, upright, rtol=1e-6, atol=1e-3).all(axis=(1, 2))
