"""The turns after which a template looks the same, or nearly so. NumPy: nothing compiles."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

# A picture is symmetric if, blurred this much, no pixel changes by this share of its range when
# it is turned. A disc drawn in whole pixels passes; a 3 px dot at a quarter contrast does not.
_BLUR, _TOLERANCE = 1.5, 0.1
# Larger pictures are shrunk to about this many pixels first.
_AREA = 160**2
# The highest order that is tried. A picture that has it is round.
MAX_ORDER = 61
# The dense search cannot tell apart turns whose coarse edges agree this well, so all are refined.
_ALIKE, _MAX_ALIASES = 0.7, 36
# Degrees by which refinement's error may carry an angle past the end of its range.
_ANGLE_ERROR = 0.5


class Symmetry(NamedTuple):
    """The fields of `Analysis` with these names."""

    order: int
    pivot: np.ndarray
    aliases: np.ndarray


def _padded(radians: Any) -> np.ndarray:
    aliases = np.full(_MAX_ALIASES, np.nan, np.float32)
    aliases[: len(radians)] = radians
    return aliases


NONE = Symmetry(1, np.zeros(2, np.float32), _padded([0]))


def wrap(degrees: Any) -> Any:
    """The same angle in (-180, 180]."""
    return 180 - (180 - degrees) % 360


class _Blurred(NamedTuple):
    """A picture's channels and its mask, shrunk and blurred, with the centre of their edges.

    Attributes:
        planes, centre: in the shrunken frame, which has a margin.
        pivot: the centre in the picture's frame.
    """

    planes: list[np.ndarray]
    centre: np.ndarray
    pivot: np.ndarray

    def same_after(self, degrees: float, *, mirrored: bool = False) -> bool:
        """Whether it looks the same after a turn about the centre, and perhaps a mirroring."""
        matrix = cv2.getRotationMatrix2D(tuple(self.centre - 0.5), degrees, 1)
        if mirrored:
            matrix = matrix @ [[-1, 0, 2 * self.centre[0] - 1], [0, 1, 0], [0, 0, 1]]
        tolerance = _TOLERANCE * max(np.ptp(plane) for plane in self.planes[:-1])
        turned = (
            cv2.warpAffine(p, matrix, p.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            for p in self.planes
        )
        return all(
            np.abs(a - b).max() <= tolerance for a, b in zip(turned, self.planes, strict=True)
        )


def _blurred(picture: np.ndarray) -> _Blurred:
    size = np.array(picture.shape[1::-1])
    shrink = min(math.ceil(math.sqrt(size.prod() / _AREA)), size.min())
    (width, height), margin = size // shrink, math.ceil(3 * _BLUR)
    small = picture[: height * shrink, : width * shrink].reshape(height, shrink, width, shrink, -1)
    small = np.moveaxis(small.mean(axis=(1, 3)), -1, 0)
    planes = [
        cv2.GaussianBlur(
            np.pad(plane.astype(np.float32), margin, "edge"),
            (0, 0),
            _BLUR,
            borderType=cv2.BORDER_REPLICATE,
        )
        for plane in (*np.nan_to_num(small), np.isnan(small[0]))
    ]
    energy = np.sum(np.square(np.gradient(planes, axis=(1, 2))), axis=(0, 1)) + 1e-30
    centre = (
        np.array([e @ (np.arange(len(e)) + 0.5) for e in (energy.sum(0), energy.sum(1))])
        / energy.sum()
    )
    return _Blurred(planes, centre, shrink * (centre - margin))


def is_own_mirror_image(picture: np.ndarray, *, any_angle: bool) -> bool:
    """Whether a picture looks the same from left to right, or about an axis at `any_angle`."""
    blurred, angles = _blurred(picture), range(360 if any_angle else 1)
    return any(blurred.same_after(degrees, mirrored=True) for degrees in angles)


def symmetry(picture: np.ndarray, coarse: np.ndarray, factor: int) -> Symmetry:
    """The symmetry of a picture about the centre of its edges, given its coarse level."""
    blurred, size = _blurred(picture), np.array(picture.shape[1::-1])
    orders = (
        n
        for n in range(MAX_ORDER, 1, -1)
        if all(blurred.same_after(360 * k / n) for k in range(n // 2, 0, -1))
    )
    order, pivot = next(orders, 1), blurred.pivot
    aliases = _aliases(coarse, pivot / factor, order) if order < MAX_ORDER else [0]
    return Symmetry(order % MAX_ORDER, (pivot - size / 2).astype(np.float32), _padded(aliases))


def _aliases(plane: np.ndarray, pivot: np.ndarray, order: int) -> np.ndarray:
    """The radians within one period after which the edges agree with themselves."""
    gradient = np.nan_to_num(np.gradient(plane))[::-1]
    energy = np.sum(gradient**2, axis=0)
    gradient /= np.sqrt(energy + 0.3 * energy.mean() + 1e-30)
    angle = np.radians(np.arange(360))[:, None]
    radius = np.arange(0.5, math.hypot(*plane.shape), 1)
    x, y = (
        (c - 0.5 + radius * f(angle)).astype(np.float32)
        for c, f in zip(pivot, (np.cos, np.sin), strict=True)
    )
    polar = [cv2.remap(part.astype(np.float32), x, y, cv2.INTER_LINEAR) for part in gradient]
    spectrum = np.fft.fft((polar[0] + 1j * polar[1]) * np.exp(-1j * angle), axis=0)
    likeness = np.fft.ifft(np.abs(spectrum) ** 2 @ radius).real
    likeness /= likeness[0] + 1e-30
    # Peaks come first. A nearly round picture has none, and gets even steps.
    peak = (likeness >= np.roll(likeness, 1)) & (likeness >= np.roll(likeness, -1))
    wanted = (likeness > _ALIKE) & (peak | (likeness.min() > _ALIKE))
    period, chosen = 360 / order, [0]
    for degrees in np.flatnonzero(wanted)[np.argsort(-(likeness + peak)[wanted], kind="stable")]:
        apart = (degrees - np.array(chosen) + period / 2) % period - period / 2
        if np.abs(apart).min() >= 360 / _MAX_ALIASES:
            chosen.append(degrees)
    return np.radians(chosen[:_MAX_ALIASES])


def nearest_upright(degrees: Any, order: Any, angles: tuple[float, float]) -> Any:
    """Of the turns that leave a picture the same, the one that brings each angle nearest 0.

    It stays within the range `angles`. NumPy stays NumPy.
    """
    xp, (low, high) = degrees.__array_namespace__(), angles
    order = xp.maximum(order, 1)
    turns = (np.arange(MAX_ORDER) % order * 360 / order).astype(degrees.dtype)
    choices = wrap(degrees[:, None] + turns)
    allowed = (choices - low + _ANGLE_ERROR) % 360 <= high - low + 2 * _ANGLE_ERROR
    # Between two that are as near, such as a bar at ±90, the positive one wins.
    return turns[xp.argmin(xp.abs(choices - _ANGLE_ERROR) + 360 * ~allowed, axis=1)]
