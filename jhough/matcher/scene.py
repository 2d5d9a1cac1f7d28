"""An image to search, with its mask, its prior and the region in which hits may lie."""

import dataclasses
import math
from typing import Any

import numpy as np

from jhough.contrast.looks import NATS_PER_SCORE
from jhough.matcher.pyramid import Pyramid, crop
from jhough.records import JhoughError
from jhough.runtime.images import check_image, prepare_image

_AROUND = np.array([[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5], [0.5, 0.5]])


class Scene:
    """The part of an image that a search needs. Its frame starts at `offset` in the image's.

    Attributes:
        pyramid: the pixels.
        span: their range, in the image's units.
        offset: the x and y of the part's top-left corner.
    """

    def __init__(
        self,
        image: np.ndarray,
        *,
        valid: Any = None,
        prior: Any = None,
        region: Any = None,
        reach: float = 0,
        grid: int = 1,
        whole_range: bool = False,
    ) -> None:
        """Keeps `reach` pixels around the region, on the `grid` of the coarsest level.

        With `whole_range`, 0..1 is the whole image's range and not the part's, as `Looks` needs.
        """
        size = np.array(image.shape[1::-1])
        box = _check_region(region, size)
        self.offset = (np.maximum(box[:2] - reach, 0) // grid * grid).astype(int)
        part = tuple(slice(self.offset[k], math.ceil(box[2 + k] + reach)) for k in (1, 0))
        pixels, self.span = prepare_image(image if whole_range else image[part])
        if whole_range:
            pixels = dataclasses.replace(pixels, values=pixels.values[part])
        if valid is not None:
            valid = _check_map(valid, "valid", size)[part].astype(bool, copy=False)
        self.pyramid = Pyramid(pixels, valid)
        self._box = box - np.tile(self.offset, 2)
        self._bias = {} if prior is None else {1: _bias(_check_map(prior, "prior", size))[part]}

    def bias_square(self, factor: int, x: int, y: int, side: int) -> np.ndarray:
        """The most that the prior adds to a score in each pixel of a square of a level."""
        x0, y0, x1, y1 = self._box / factor - [x, y, x, y]
        bias = np.full((side, side), -np.inf, np.float32)
        inside = tuple(
            slice(max(math.floor(a), 0), max(math.ceil(b), 0)) for a, b in ((y0, y1), (x0, x1))
        )
        bias[inside] = crop(self._pooled(factor), x, y, side, -np.inf)[inside] if self._bias else 0
        return bias

    def bias_at(self, xy: np.ndarray, slack: int = 0) -> np.ndarray:
        """What the prior adds to the score of a hit centred at each point; -inf outside.

        With `slack`, a level's factor, it is the most that the prior adds within about that far.
        """
        inside = np.all((xy >= self._box[:2] - slack) & (xy <= self._box[2:] + slack), axis=1)
        if not self._bias:
            return np.where(inside, 0.0, -np.inf)
        bias = self._pooled(max(slack, 1))
        # A hit on a pixel's border, give or take refinement's error, belongs to the later pixel.
        near = xy[:, None] / slack + _AROUND if slack else xy[:, None] + 0.25
        cell = np.clip(near, 0, np.array(bias.shape[::-1]) - 1).astype(int)
        return np.where(inside, bias[cell[..., 1], cell[..., 0]].max(axis=1), -np.inf)

    def _pooled(self, factor: int) -> np.ndarray:
        if factor not in self._bias:
            pooled = self._pooled(factor // 2)
            for axis in (0, 1):
                pooled = np.maximum.reduceat(pooled, np.arange(0, pooled.shape[axis], 2), axis)
            self._bias[factor] = pooled
        return self._bias[factor]


def _check_region(region: Any, size: np.ndarray) -> np.ndarray:
    if region is None:
        return np.array([0, 0, *size], float)
    try:
        box = np.asarray(region, float).reshape(2, 2).clip(0, size).ravel()
    except (TypeError, ValueError):
        box = np.zeros(4)
    if not np.all(box[:2] < box[2:]):
        raise JhoughError(
            f"region must be a box (x0, y0, x1, y1) that overlaps the {size[0]}x{size[1]} image, "
            f"not {region!r}"
        )
    return box


def _check_map(values: Any, name: str, size: np.ndarray) -> np.ndarray:
    array = check_image(values, f"{name} map")
    if array.shape != (size[1], size[0], 1):
        raise JhoughError(
            f"{name} must have one value for each pixel of the image, shape "
            f"({size[1]}, {size[0]}), not {np.shape(values)}"
        )
    return array[..., 0]


def _bias(prior: np.ndarray) -> np.ndarray:
    """A log prior in units of score, 0 at its most likely place."""
    top = prior.max()
    if prior.dtype == bool or np.isnan(top) or top == np.inf:
        raise JhoughError(
            "prior must hold log probabilities, without NaN or +inf; -inf rules a place out"
        )
    bias = np.subtract(prior, top if top > -np.inf else 0, dtype=np.result_type(prior, np.float32))
    with np.errstate(over="ignore"):
        return (bias / NATS_PER_SCORE).astype(np.float32, copy=False)
