"""Measures a template's picture once, to choose how to search for it. NumPy: nothing compiles.

Pictures here are ``[h, w, c]``, NaN where masked.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

# The coarse level keeps at least this many pixels, and this many across, to tell shapes apart.
_COARSE_AREA, _COARSE_SIDE = 15**2, 6
# It never keeps more than this many, or this many along, so that its poses stay few.
_MOST_COARSE_AREA, _MOST_COARSE_SIDE = 64**2, 128
# A level serves while its edges agree this well with those of the picture half a pixel along,
# and keep this share of the picture's contrast. Fine gratings fail one test or the other.
_LEAST_STEADINESS, _LEAST_CONTRAST = 0.55, 0.08
# Nor does a level serve if less than this share of its edges runs across the rest: a match would
# slide along them, and only finer detail can say where it belongs.
_LEAST_ACROSS = 0.1
# Larger pictures are scored at a half, a quarter and so on of their size.
_FINE_AREA, _FINE_SIDE = 160**2, 384
# A picture is symmetric if, blurred this much, no pixel changes by this share of its range when
# it is turned. A disc drawn in whole pixels passes; a 3 px dot at a quarter contrast does not.
_SYMMETRY_BLUR, _SYMMETRY_TOLERANCE = 1.5, 0.1
# This order stands for a round picture, and is the highest tried.
ROUND = 61


class Symmetry(NamedTuple):
    """A picture looks the same after 1/`order` of a turn about `pivot`."""

    order: int
    pivot: np.ndarray


def octave(scale: float) -> int:
    """The power of two nearest to a scale."""
    return math.floor(math.log2(scale) + 0.5)


def has_edges(picture: np.ndarray) -> bool:
    """Whether any two known neighbours differ."""
    return any(bool(np.any(np.abs(np.diff(picture, axis=axis)) > 0)) for axis in (0, 1))


def shrunk(picture: np.ndarray, factor: int) -> np.ndarray:
    """The means of whole blocks of `factor` pixels each way."""
    height, width = (side // factor for side in picture.shape[:2])
    blocks = picture[: height * factor, : width * factor].reshape(height, factor, width, factor, -1)
    return blocks.mean(axis=(1, 3))


def _blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    planes = np.ascontiguousarray(np.moveaxis(picture, -1, 0), np.float32)
    return np.dstack(
        [cv2.GaussianBlur(p, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE) for p in planes]
    )


def edges(picture: np.ndarray, sigma: float = 1.0) -> np.ndarray:
    """The ``[2, h, w, c]`` smoothed steps to the next pixel in x and y; 0 where unknown."""
    steps = [np.diff(picture, axis=k, append=picture.take([-1], axis=k)) for k in (1, 0)]
    return np.stack([_blurred(np.nan_to_num(step), sigma) for step in steps])


def _moments(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixel centres ``[h, w, 2]``, and each one's share of the energy of the edges."""
    energy = np.nansum(np.square(np.gradient(picture, axis=(0, 1))), axis=(0, 3))
    energy = energy + np.finfo(np.float32).tiny
    return np.indices(energy.shape)[::-1].transpose(1, 2, 0) + 0.5, energy / energy.sum()


def lever(picture: np.ndarray) -> float:
    """The root mean square distance of the edges from the picture's centre."""
    xy, weight = _moments(picture)
    centre = np.array(picture.shape[1::-1]) / 2
    return float(np.sqrt(np.sum(weight * ((xy - centre) ** 2).sum(axis=2))))


def least_factor(picture: np.ndarray, area: int, side: int) -> int:
    """The least power of two that brings a picture within this area and this length."""
    height, width = picture.shape[:2]
    needed = max(1, math.sqrt(height * width / area), max(height, width) / side)
    return 2 ** min(math.ceil(math.log2(needed)), int(math.log2(max(min(height, width) / 3, 1))))


def fine_factor(picture: np.ndarray) -> int:
    """How many times smaller the picture is where it is scored."""
    return least_factor(picture, _FINE_AREA, _FINE_SIDE)


def coarse_factor(picture: np.ndarray) -> int:
    """How many times smaller the picture can be made and still be recognised."""
    factor = least_factor(picture, _MOST_COARSE_AREA, _MOST_COARSE_SIDE)
    while _survives(picture, 2 * factor):
        factor *= 2
    return factor


def _survives(picture: np.ndarray, factor: int) -> bool:
    if min(picture.shape[:2]) < _COARSE_SIDE * factor:
        return False
    small = shrunk(picture, factor)
    if np.count_nonzero(~np.isnan(small[..., 0])) < _COARSE_AREA:
        return False
    moved = edges(shrunk(picture[factor // 2 :, factor // 2 :], factor))
    still = edges(small)[:, : moved.shape[1], : moved.shape[2]]
    steady = np.sum(still * moved) > _LEAST_STEADINESS * np.sqrt(
        np.sum(still**2) * np.sum(moved**2)
    )
    contrast, full = (np.nanvar(p, axis=(0, 1)).sum() for p in (small, picture))
    weakest, strongest = np.linalg.eigvalsh(np.tensordot(still, still, ((1, 2, 3), (1, 2, 3))))
    fixed = weakest > _LEAST_ACROSS * strongest
    return bool(steady and fixed and contrast > _LEAST_CONTRAST**2 * full)


def symmetry(picture: np.ndarray) -> Symmetry:
    """The highest order of rotational symmetry, about the centre of the edges."""
    factor = fine_factor(picture)
    small = shrunk(picture, factor)
    margin = math.ceil(3 * _SYMMETRY_BLUR)
    planes = np.dstack([np.nan_to_num(small), np.isnan(small[..., 0])])
    smooth = _blurred(np.pad(planes, [(margin, margin)] * 2 + [(0, 0)], "edge"), _SYMMETRY_BLUR)
    xy, weight = _moments(smooth)
    pivot = np.tensordot(weight, xy, 2)
    tolerance = _SYMMETRY_TOLERANCE * np.ptp(smooth[..., :-1], axis=(0, 1)).max()

    def same_after(degrees: float) -> bool:
        matrix = cv2.getRotationMatrix2D(tuple(pivot - 0.5), degrees, 1)
        for plane in np.moveaxis(smooth, -1, 0):
            turned = cv2.warpAffine(
                plane, matrix, plane.shape[::-1], borderMode=cv2.BORDER_REPLICATE
            )
            if np.abs(turned - plane).max() > tolerance:
                return False
        return True

    for order in range(ROUND, 1, -1):
        if all(same_after(360 * k / order) for k in range(order // 2, 0, -1)):
            return Symmetry(order, factor * (pivot - margin))
    return Symmetry(1, factor * (pivot - margin))


def freedom(picture: np.ndarray) -> float:
    """About how many independent pieces of edge a picture has: 2 for a line, 1,000 for texture.

    It is the area that the edges fill, over the area within which they resemble themselves.
    """
    field = edges(shrunk(picture, fine_factor(picture))).astype(np.float64)
    energy = np.sum(field**2, axis=(0, 3))[..., None]
    field /= np.sqrt(_blurred(energy, 2.0) + 0.3 * energy.mean() + np.finfo(np.float32).tiny)
    energy = np.sum(field**2, axis=(0, 3))
    shape = tuple(2 * side for side in energy.shape)
    power = np.sum(np.abs(np.fft.rfft2(field, shape, axes=(1, 2))) ** 2, axis=(0, 3))
    likeness = np.fft.irfft2(power, shape)
    return float(energy.sum() ** 4 / (np.sum(energy**2) * np.sum(likeness**2) + 1e-300))
