"""An image to search, with its mask, its prior and the region in which hits may lie."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.looks import NATS_PER_SCORE
from jhough.matcher.pace import Pace
from jhough.matcher.raster import Pyramid, Raster, cut, flattened
from jhough.records import JhoughError
from jhough.runtime.images import check_image, prepare_image, value_range
from jhough.runtime.sizes import pad_to

# A longer image is searched in parts, which bounds the memory and float32's error in a position.
_PART = 4096


class Bias(NamedTuple):
    """What the region and the prior add to a score, at one level.

    Attributes:
        box: where hits may lie, in pixels of the scene.
        prior: the most that it adds in each pixel of the level; None without one.
    """

    box: Any
    prior: Raster | None

    def square(self, factor: Any, x: Any, y: Any, side: int) -> jax.Array:
        """The most that is added in each pixel of a square of the level."""
        x0, y0, x1, y1 = self.box / factor
        columns, rows = x + jnp.arange(side), y + jnp.arange(side)[:, None]
        inside = (columns + 1 > x0) & (columns < x1) & (rows + 1 > y0) & (rows < y1)
        return self._within(inside, lambda prior: cut(prior, x, y, (side, side))[0])

    def at(self, xy: jax.Array, slack: Any = None) -> jax.Array:
        """What is added for a hit centred at a point; -inf outside.

        With `slack`, the level's factor, it is the most that is added within about that far.
        """
        far = 0 if slack is None else slack
        inside = jnp.all((xy >= self.box[:2] - far) & (xy <= self.box[2:] + far))

        def read(prior: Raster) -> jax.Array:
            # A hit on a pixel's border, give or take refinement's error, is in the later pixel.
            first, side = (xy + 0.25, 1) if slack is None else (xy / slack - 0.5, 2)
            x, y = jnp.floor(first).astype(np.int32)
            return jnp.nan_to_num(cut(prior, x, y, (side, side), fill=None), nan=-np.inf).max()

        return self._within(inside, read)

    def _within(self, inside: jax.Array, read: Any) -> jax.Array:
        added = np.float32(0) if self.prior is None else read(self.prior)
        return jnp.where(inside & (added > np.finfo(np.float32).min), added, -np.inf)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Scene:
    """A part of an image, copied for the device. Its frame starts at `offset` in the image's.

    Attributes:
        raster: the pixels.
        span: their range, in the image's units.
        offset: the x and y of the part's top-left corner.
        size: the whole image's width and height.
        biases: for each level that needs one.
        last: whether no other part of the image follows.
    """

    raster: Raster
    span: float
    offset: np.ndarray
    size: np.ndarray
    biases: dict[int, Bias]
    last: bool


def scenes(
    image: np.ndarray,
    *,
    valid: Any = None,
    prior: Any = None,
    region: Any = None,
    reach: float = 0,
    factors: Collection[int] = (1,),
    whole_range: bool = False,
) -> Iterator[Scene]:
    """The parts of the region, with `reach` pixels around each, on the grids of these levels.

    With `whole_range`, 1 is the whole image's range even in a small region, as `Looks` needs.
    """
    size, grid = np.array(image.shape[1::-1]), max(factors)
    boxes = _parts(_check_region(region, size))
    valid = None if valid is None else _check_map(valid, "valid", size)
    prior = None if prior is None else _check_map(prior, "prior", size)
    top = None if prior is None else _likeliest(prior)
    low, high = value_range(image) if whole_range or len(boxes) > 1 else (0, 0)
    for box in boxes:
        offset = (np.maximum(box[:2] - reach, 0) // grid * grid).astype(int)
        part = tuple(slice(offset[k], math.ceil(box[2 + k] + reach)) for k in (1, 0))
        raster, span = raster_of(
            image[part], None if valid is None else valid[part], float(high) - float(low)
        )
        own = np.float32(box - np.tile(offset, 2))
        bias = None if prior is None else _bias(prior[part], top)
        biases = {f: Bias(own, None if bias is None else _pooled(bias, f)) for f in {1, *factors}}
        yield Scene(
            raster=raster, span=span, offset=offset, size=size, biases=biases, last=box is boxes[-1]
        )


def raster_of(
    image: np.ndarray, valid: np.ndarray | None = None, least_span: float = 0
) -> tuple[Raster, float]:
    """The image with NaN where it is not valid, and the range that it takes to be 1."""
    pixels, own = prepare_image(image)
    values, span = pixels.values, max(own, least_span)
    if valid is not None:
        values = np.where(valid[..., None], values, np.float32(np.nan))
    return flattened(values, float(pixels.low), float(pixels.gain) * own / span), span


def upload(batch: Sequence[Scene], pace: Pace) -> tuple[Pyramid, dict[int, Bias]]:
    """Sends scenes of one type to the device, with a leading axis of frames."""

    def stacked(*leaves: np.ndarray) -> np.ndarray:
        if len(leaves) == 1:
            return leaves[0][None]
        length = max(map(len, leaves))
        return np.stack([a if len(a) == length else pad_to(a, length) for a in leaves])

    tree = jax.tree.map(stacked, *((scene.raster, scene.biases) for scene in batch))
    raster, biases = pace.put(tree, frames=True)
    return Pyramid(raster, tree[0].layout[:, :2], pace), biases


def _parts(box: np.ndarray) -> list[np.ndarray]:
    """Equal parts of a box. They share a pixel, so that a hit on a seam is not lost to both."""
    spans = []
    for low, high in box.reshape(2, 2).T:
        cuts = np.linspace(low, high, math.ceil((high - low) / _PART) + 1)
        spans.append([(a, min(b + 1, high)) for a, b in itertools.pairwise(cuts)])
    return [np.array([x0, y0, x1, y1]) for y0, y1 in spans[1] for x0, x1 in spans[0]]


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


def _likeliest(prior: np.ndarray) -> Any:
    top = prior.max()
    if prior.dtype == bool or np.isnan(top) or top == np.inf:
        raise JhoughError(
            "prior must hold log probabilities, without NaN or +inf; -inf rules a place out"
        )
    return top if top > -np.inf else 0


def _bias(prior: np.ndarray, top: Any) -> np.ndarray:
    """A log prior in units of score, 0 at its most likely place."""
    bias = np.subtract(prior, top, dtype=np.result_type(prior, np.float32))
    with np.errstate(over="ignore"):
        return (bias / NATS_PER_SCORE).astype(np.float32, copy=False)


def _pooled(bias: np.ndarray, factor: int) -> Raster:
    for axis in (0, 1) if factor > 1 else ():
        bias = np.maximum.reduceat(bias, np.arange(0, bias.shape[axis], factor), axis)
    return flattened(bias[..., None])
