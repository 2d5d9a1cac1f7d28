"""The score that a template reaches by chance, which sets its default threshold."""

import math
from typing import Any

import cv2
import numpy as np

from jhough.contrast.verification import CHANCE_BLURS

# The offset, the factor and the power of the degrees of freedom that give the score of chance.
# `python -m benchmarks.false_alarms fit` shows them beside the data.
_CURVE = (0.325, 0.98, -0.45)
# Below this, a partial likeness would pass as the object.
_LOWEST = 0.53
# Above the second score a real object would fail for noise alone, so only what is hardly more than
# a straight edge, by its degrees of freedom, goes on to the first.
_HIGHEST = (1.8, 2.7), (0.97, 0.88)
# A tilted pose fits this many of a picture's degrees of freedom away, from these degrees on.
_FITTED, _FULL_TILT = 3, 40
# The threshold goes this share of the way to 1 for each factor of e in the poses, for a picture of
# this many pixels. The share is in inverse proportion to the pixels, down to the last number.
_PER_POSES, _PIXELS, _FEWEST_PIXELS = 0.045, 32**2, 22**2
# The curve itself has this much to spare, which is enough for all angles from about 80 px on.
_SPARE = 0.02
# Beyond this share of the way, small copies would fail for being resampled.
_MAX_RAISED = 0.4
# A simple shape, from about these scores of chance, fits some edge of a photograph at some scale.
# Its share is doubled over this many octaves of scales.
_SIMPLE, _MANY_OCTAVES = (0.8, 0.88), 4


def degrees_of_freedom(cells: np.ndarray) -> np.ndarray:
    """About how many independent pieces of edge a picture has, at each of `CHANCE_BLURS`.

    It is the area that the edges fill, over the area within which they resemble themselves: about
    2 for a straight line, and 100 for a detailed crop.
    """
    height, width, channels = cells.shape
    steps: np.ndarray = np.zeros((2, channels, height, width), np.float32)
    planes = np.moveaxis(cells, -1, 0)
    steps[0, ..., :-1], steps[1, :, :-1] = np.diff(planes, axis=2), np.diff(planes, axis=1)
    steps = np.nan_to_num(steps).reshape(-1, height, width)
    if channels > 1:  # in the one colour that has most of the edges
        flat = steps.reshape(2, channels, -1)
        colour = np.linalg.eigh(np.sum(flat @ flat.swapaxes(1, 2), axis=0))[1][:, -1]
        steps = (colour @ flat).reshape(2, height, width)
    sigmas = np.hypot(1, CHANCE_BLURS)
    field = _blur(height, sigmas)[:, None] @ steps @ _blur(width, sigmas)[:, None].swapaxes(2, 3)
    energy = np.sum(field**2, axis=1)
    local = _blur(height, [2]) @ energy @ _blur(width, [2])[0].T
    field /= np.sqrt(local + 0.3 * energy.mean(axis=(1, 2), keepdims=True) + 1e-30)[:, None]
    energy = np.sum(field**2, axis=1)
    padded = np.zeros((len(sigmas), 2 * height, 2 * width, 2), np.float32)
    padded[:, :height, :width] = np.moveaxis(field, 1, -1)
    # By Parseval's theorem, from the spectrum of x + iy and its mirror image.
    spectra = np.stack([cv2.dft(one) for one in padded])
    power = spectra[..., 0] ** 2 + spectra[..., 1] ** 2
    power = (power + np.roll(power[:, ::-1, ::-1], 1, (1, 2))).astype(np.float64) / 2
    likeness = np.mean(power**2, axis=(1, 2))
    return np.float64(energy.sum((1, 2))) ** 4 / (
        np.sum(energy**2, axis=(1, 2)) * likeness + 1e-300
    )


def _blur(size: int, sigmas: Any) -> np.ndarray:
    distance = np.arange(size, dtype=np.float32)[:, None] - np.arange(size, dtype=np.float32)
    bell = np.exp(
        -0.5 * np.minimum((distance / np.array(sigmas, np.float32)[:, None, None]) ** 2, 50)
    )
    return bell / bell.sum(axis=2, keepdims=True)


def chance_scores(cells: np.ndarray, tilt: float) -> np.ndarray:
    """The score that one in a hundred photographs reaches, at each of `CHANCE_BLURS`."""
    dof = degrees_of_freedom(cells)
    left = np.maximum(dof - _FITTED * min(tilt / _FULL_TILT, 1), 0)
    scores = np.clip(
        _CURVE[0] + _CURVE[1] * (left + 0.01) ** _CURVE[2],
        _LOWEST,
        np.interp(dof, *_HIGHEST),
    )
    return np.maximum.accumulate(scores).astype(np.float32)


def threshold(chance: float, poses: int, pixels: float, scales: tuple[float, float]) -> float:
    """The default threshold of a picture with this score of chance, at so many poses and scales.

    Each pose gives chance another try. That matters for a small picture, since a small window of a
    photograph has little detail to disagree with.
    """
    pixels *= min(scales[0], 1) * max(scales[0], 1) ** 2
    share = _PER_POSES * math.log(poses) * _PIXELS / max(pixels, _FEWEST_PIXELS) - _SPARE
    octaves = min(math.log2(scales[1] / scales[0]) / _MANY_OCTAVES, 1)
    share = np.clip(share, 0, _MAX_RAISED) * (1 + octaves * np.interp(chance, _SIMPLE, (0, 1)))
    return round(chance + float(share) * (1 - chance), 3)
