"""The paper's front end: Harris and Hessian regions over scale, described by OpenCV's SIFT."""

import dataclasses
from typing import Any

import cv2
import numpy as np

from jhough.isk import LocalFeatures

# Regions are found at this blur, in the image shrunk again and again by half an octave.
_SIGMA = 1.4
_SHRINK = 2**-0.5
# A smaller image has no room for a descriptor.
_MIN_SIDE = 12
# Harris's trade of corners against edges.
_HARRIS_K = 0.04
# The weakest responses that count, in an image that spans 0..1: those of a corner or a blob whose
# contrast is a few percent.
_MIN_HARRIS, _MIN_HESSIAN = 1e-9, 2e-5
# A keypoint is the strongest response in this square.
_NEIGHBOURHOOD = np.ones((5, 5), np.uint8)
_SIFT_LENGTH = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class KeypointSift:
    """Upright RootSIFT descriptors of corners and blobs of every size, in the grey image."""

    stride: int = 6

    @property
    def margin(self) -> None:
        """None: this front end finds keypoints."""

    def __call__(self, image: Any) -> LocalFeatures:
        """The features of a whole image."""
        grey = np.asarray(image, np.float32).mean(axis=2)
        size, zoom = np.array(grey.shape[::-1]), 1.0
        parts = [(np.zeros((0, 2)), np.zeros((0, _SIFT_LENGTH), np.float32), np.zeros(0))]
        while (shrunk := np.round(size * zoom).astype(int)).min() >= _MIN_SIDE:
            level = cv2.resize(grey, shrunk.tolist(), interpolation=cv2.INTER_AREA)
            if len(xy := _regions(level)):
                scale = np.full(len(xy), 2 * _SIGMA / zoom)
                parts.append(((xy + 0.5) * size / shrunk, _root_sift(level, xy), scale))
            zoom *= _SHRINK
        xy, descriptors, scale = map(np.concatenate, zip(*parts, strict=True))
        return LocalFeatures(xy, (descriptors,), scale)


def _regions(grey: np.ndarray) -> np.ndarray:
    """The column and row of each maximum of Harris's measure or of the Hessian's determinant."""

    def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(plane, (0, 0), sigma)

    y, x = np.gradient(blur(grey, 0.7 * _SIGMA))
    xx, xy, yy = (blur(product, _SIGMA) for product in (x * x, x * y, y * y))
    harris = xx * yy - xy**2 - _HARRIS_K * (xx + yy) ** 2
    (yy, xy), (_, xx) = map(np.gradient, np.gradient(blur(grey, _SIGMA)))
    found = _maxima(harris, _MIN_HARRIS) | _maxima(np.abs(xx * yy - xy**2), _MIN_HESSIAN)
    return np.argwhere(found)[:, ::-1]


def _maxima(response: np.ndarray, minimum: float) -> np.ndarray:
    return (response > minimum) & (response == cv2.dilate(response, _NEIGHBOURHOOD))


def _root_sift(grey: np.ndarray, xy: np.ndarray) -> np.ndarray:
    points = [cv2.KeyPoint(x, y, 2 * _SIGMA, 0) for x, y in xy.tolist()]
    sift = cv2.SIFT.create().compute(np.round(grey * 255).astype(np.uint8), points)[1]
    return np.sqrt(sift / np.maximum(sift.sum(axis=1, keepdims=True), 1))
