"""Brings an image to the flat form that a search reads, whole under a trace or in parts."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.ops.pyramid import Raster
from jhough.runtime.images import DEVICE_TYPES, as_pixels, check_image, range_width

# The bulk of an image lies between these quantiles of this many pixels each way.
_BULK, _SAMPLED = 0.002, 64
# A value more than this many widths of the bulk beyond it is an outlier.
_FENCE = 2.0
# XLA reads a buffer in place if it starts on a multiple of this many bytes.
_ALIGNMENT = 64
# Pixels after an image's last that a search may read, and that must not be left to chance.
_OVERRUN = 256
# Space for the longest row of a tile that starts in an image's last row.
_SPARE = 2**16


def _sample(image: Any) -> Any:
    return image[:: -(-image.shape[0] // _SAMPLED), :: -(-image.shape[1] // _SAMPLED)]


def robust_range(image: np.ndarray, valid: np.ndarray | None = None) -> tuple[Any, float]:
    """The least value of the pixels that count, and the width of their range; 1 if there is none.

    A few values far from the rest, such as hot pixels or a no-data value, do not count.
    """
    if image.dtype == bool:
        return 0, 1.0
    some = _sample(image) if valid is None else _sample(image)[_sample(valid)]
    some = np.sort(some[np.isfinite(some)])
    counts: Any = True if valid is None else valid[..., None]
    if not len(some) or some[int(_BULK * len(some))] == some[-1 - int(_BULK * len(some))]:
        # On a nearly blank page, the bulk is the paper and what is drawn on it.
        paper = some[len(some) // 2 :][:1]
        drawn = image[counts & np.isfinite(image) & (image != (paper[0] if len(paper) else np.nan))]
        some = np.sort(np.append(drawn[:: 1 + len(drawn) // _SAMPLED**2], paper))
        tail = min(len(some) // 4, _SAMPLED)
        bulk = np.append(some[tail : len(some) - tail], paper)
    else:
        bulk = some[int(_BULK * len(some)) : len(some) - int(_BULK * len(some))]
    if not len(bulk):
        return 0, 1.0
    low, high = bulk.min(), bulk.max()
    fence = _FENCE * (float(high) - float(low)) or np.inf
    fences = np.float64(low) - fence, np.float64(high) + fence
    minimum, greatest = image.min(), image.max()
    if valid is not None or not (fences[0] < minimum and greatest < fences[1]):
        counts = counts & (image > fences[0]) & (image < fences[1])
        minimum = image.min(where=counts, initial=low)
        greatest = image.max(where=counts, initial=high)
    return minimum, range_width(minimum, greatest)


def traced_range(image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`robust_range` as a pure function. On a nearly blank page it keeps the outliers."""
    image = jax.lax.stop_gradient(image.astype(jnp.promote_types(image.dtype, np.float32)))
    some = _sample(image)
    bulk = jnp.nanquantile(
        jnp.where(jnp.isfinite(some), some, np.nan), jnp.array([_BULK, 1 - _BULK])
    )
    fence = jnp.where(bulk[1] > bulk[0], _FENCE * (bulk[1] - bulk[0]), np.inf)
    counts = jnp.isfinite(image) & ~(image < bulk[0] - fence) & ~(image > bulk[1] + fence)
    low, high = image.min(where=counts, initial=np.inf), image.max(where=counts, initial=-np.inf)
    return jnp.where(high >= low, low, 0), jnp.where(high > low, high - low, 1)


def traced_raster(
    image: Any, valid: Any, *, ranged: bool, capacity: int = 0
) -> tuple[Raster, jax.Array, jax.Array]:
    """An image that may be traced as a raster; its range; and whether its channels are equal.

    Unless it is `ranged`, an 8-bit image is taken to span its type. Float64 stays float64.
    """
    pixels = jnp.atleast_3d(image)
    height, width, channels = pixels.shape
    kind = np.float64 if pixels.dtype == np.float64 else np.float32
    if pixels.dtype.kind in "iu" and pixels.dtype.itemsize > 2:
        pixels = pixels - pixels.min()  # before float32 rounds them
    if valid is not None or pixels.dtype not in DEVICE_TYPES:
        pixels = pixels.astype(kind)
    if valid is not None:
        pixels = jnp.where(jnp.asarray(valid, bool)[..., None], pixels, np.nan)
    low, span = traced_range(pixels) if ranged or pixels.dtype != np.uint8 else (0, 255)
    grey = jnp.all((pixels == pixels[..., :1]) | (pixels != pixels))
    values = jnp.pad(pixels.reshape(-1, channels), ((0, max(capacity - height * width, 0)), (0, 0)))
    low, span = jnp.asarray(low, kind), jnp.asarray(span, kind)
    return Raster(values, jnp.array([width, height], np.int32), low, 1 / span), span, grey


def for_device(image: Any) -> np.ndarray:
    """A NumPy image in a type that JAX takes without losing its contrast, and in its own units."""
    pixels = check_image(image)
    if pixels.dtype.itemsize < 8 or jax.dtypes.canonicalize_dtype(pixels.dtype) == pixels.dtype:
        return pixels
    return as_pixels(pixels, robust_range(pixels)[0], 1.0).values


def one_channel_if_grey(image: np.ndarray) -> np.ndarray:
    """The first channel of an image whose channels are all equal; any other as it is."""
    if image.shape[2] == 1:
        return image
    for some in (image[::29, ::31], image):
        first, *others = np.moveaxis(some, -1, 0)
        if not all(np.array_equal(first, other, image.dtype.kind == "f") for other in others):
            return image
    return image[..., :1]


def flat_buffer(pixels: np.ndarray, capacity: int, dtype: Any = None) -> np.ndarray:
    """A copy of ``[h, w, c]`` pixels as the first of ``[capacity, c]``. The rest is not set."""
    kind, (height, width, channels) = np.dtype(dtype or pixels.dtype), pixels.shape
    size = capacity * channels * kind.itemsize
    space = np.empty(size + _ALIGNMENT, np.uint8)
    start = -space.__array_interface__["data"][0] % _ALIGNMENT
    flat = space[start : start + size].view(kind).reshape(capacity, channels)
    flat[: height * width].reshape(pixels.shape)[...] = pixels
    flat[height * width :][:_OVERRUN] = 0
    return flat


def whole_capacity(image: np.ndarray) -> int:
    """One of a few sizes of buffer that holds a whole image: 2.4 Mpx, and fourfold steps."""
    capacity = 9 * 2**18
    while capacity < image.shape[0] * image.shape[1] + _SPARE:
        capacity *= 4
    return capacity


def as_raster(
    pixels: np.ndarray, valid: np.ndarray | None, low: Any, span: float, capacity: int
) -> Raster:
    """Pixels that lie from `low` over a range of `span`, with NaN where they are not valid."""
    scaled = as_pixels(pixels, low, span)
    values = flat_buffer(scaled.values, capacity, None if valid is None else np.float32)
    if valid is not None:
        values[: valid.size][~valid.ravel()] = np.nan
    return Raster(values, scaled.size.astype(np.int32), scaled.low, scaled.gain)


class Part(NamedTuple):
    """A part of an image: the box that it answers for, and the rows and columns that it reads."""

    box: tuple[float, float, float, float]
    rows: slice
    columns: slice

    @property
    def offset(self) -> tuple[int, int]:
        """The x and y of its top-left corner."""
        return self.columns.start, self.rows.start


def split(
    box: tuple[float, ...],
    size: tuple[int, ...],
    margin: float,
    grid: int,
    fits: Callable[[int, int], bool],
    *,
    whole: bool,
) -> list[Part] | None:
    """Cuts a box into equal parts that fit with a margin around them, and start on a grid.

    Neighbours share a pixel, so that a hit on a seam is not lost to both. Gives None if the parts
    would be mostly margin, or if the box must stay `whole` and does not fit.
    """

    def spans(axis: int, count: int) -> Iterator[tuple[float, float, slice]]:
        low, high = box[axis], box[axis + 2]
        for k in range(count):
            start = low + (high - low) * k / count
            end = min(low + (high - low) * (k + 1) / count + 1, high)
            first = int(max(start - margin, 0)) // grid * grid
            yield start, end, slice(first, min(math.ceil(end + margin), size[axis]))

    counts, sides = [1, 1], (box[2] - box[0], box[3] - box[1])
    while True:
        across, down = (list(spans(axis, counts[axis])) for axis in (0, 1))
        if fits(*(max(s.stop - s.start for *_, s in each) for each in (across, down))):
            pairs = itertools.product(down, across)
            return [
                Part((x0, y0, x1, y1), rows, columns) for (y0, y1, rows), (x0, x1, columns) in pairs
            ]
        # Wide parts are quicker to copy.
        axis = int(3 * sides[1] / counts[1] > sides[0] / counts[0])
        counts[axis] += 1
        if whole or sides[axis] / counts[axis] < margin:
            return None
