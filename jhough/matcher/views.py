"""A template as it looks when it is tilted out of the image plane. NumPy: nothing compiles."""

import math

import cv2
import numpy as np

from jhough.contrast import warps
from jhough.contrast.alignment import Patches
from jhough.contrast.score import TINY

# The views that an analysis has space for, so that their number compiles nothing.
MAX_VIEWS = 64
# Pixels that a typical edge moves between two views.
_VIEW_STEP = 1.0
# The variance of a pixel's own blur, in its own widths.
_PIXEL_VARIANCE = 0.25
# Along either axis, perspective changes the size by this share at most, from centre to corner.
_MAX_PERSPECTIVE = 0.4
# Along a side of fewer pixels than this, it moves the corners by less than noise does.
_MIN_SIDE = 32
# Nor is it fixed if an affine map explains all but this share of what it does to the edges. It
# explains all for a triangle or an ellipse.
_MIN_UNEXPLAINED = 0.02


def stretches(tilt: float, radius: float, maximum: float = MAX_VIEWS) -> np.ndarray:
    """The ``[n, 2]`` stretches of views up to a tilt, for edges at a radius in pixels.

    They lie in rings about the frontal view, which comes first.
    """
    loss, step = 1 - math.cos(math.radians(tilt)), _VIEW_STEP / radius
    while True:
        rings = math.ceil(loss / (math.sqrt(2) * step) - 0.5)
        views = [np.zeros(1, complex)]
        for ring in range(1, rings + 1):
            own = loss * ring / (rings + 0.5)
            count = max(math.ceil(math.pi * own / step), 3)
            views.append(
                own / (2 - own) * np.exp(2j * np.pi * (np.arange(count) + ring / 2) / count)
            )
        if len(m := np.concatenate(views)) <= maximum:
            return np.array([m.real, m.imag], np.float32).T
        step *= 1.05


def render(plane: np.ndarray, centre: np.ndarray, stretch: np.ndarray, factor: int) -> np.ndarray:
    """A plane under a stretch, on a square of an odd number of `factor` pixels about its centre.

    It is NaN outside the plane, and where that is masked.
    """
    linear = np.array(warps.foreshortened(*np.eye(2), *stretch))
    # The blur that one pixel of the view has, beyond the plane's own.
    spread = _PIXEL_VARIANCE * (np.linalg.inv(linear @ linear) - 0.99 * np.eye(2))
    offsets = np.indices((2 * math.ceil(2 * math.sqrt(spread.trace())) + 1,) * 2)[::-1]
    offsets -= len(offsets[0]) // 2
    distance = np.einsum("iyx,ij,jyx->yx", offsets, np.linalg.inv(spread + np.eye(2) / 12), offsets)
    kernel = np.exp(-distance / 2)
    known = ~np.isnan(plane)
    both = cv2.filter2D(
        np.dstack([np.nan_to_num(plane), known]).astype(np.float32),
        -1,
        kernel / kernel.sum(),
        borderType=cv2.BORDER_CONSTANT,
    )
    side = factor * (2 * math.ceil(math.hypot(*plane.shape) / (2 * factor)) + 1)
    matrix = np.column_stack([linear, (side - 1) / 2 - linear @ (centre - 0.5)])
    total, weight = cv2.split(cv2.warpAffine(both, matrix, (side, side)))
    return total / np.where(weight > 0.5, weight, np.float32(np.nan))


def perspective_limits(patches: Patches, size: np.ndarray) -> np.ndarray:
    """The greatest perspective along x and y; 0 where a picture's final patches do not fix it."""
    normal = patches.moments[1:].sum(1, dtype=float).reshape(warps.TILTED, warps.TILTED)
    affine, mixed, own = normal[:-2, :-2], normal[:-2, -2:], normal[-2:, -2:]
    lengths = np.sqrt(own.diagonal()) + TINY
    unexplained = (own - mixed.T @ np.linalg.pinv(affine, 1e-6) @ mixed) / np.outer(
        lengths, lengths
    )
    long = size >= _MIN_SIDE
    for axes in (long, long & (np.arange(2) == size.argmax())):
        if axes.any() and np.linalg.eigvalsh(unexplained[axes][:, axes])[0] > _MIN_UNEXPLAINED:
            return axes * _MAX_PERSPECTIVE * 2 / math.hypot(*size)
    return np.zeros(2)
