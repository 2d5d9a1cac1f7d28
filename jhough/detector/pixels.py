"""Brings an image to 0..1 for a model, whatever its type, its range and its outlying pixels."""

import dataclasses
import warnings
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jhough.records import JhoughError
from jhough.runtime.images import Pixels, check_layout, prepare_image

# Values that lie in fewer rows or columns than this are outliers if they are this many ranges
# beyond the rest. An object that small is seldom an image's only bright thing.
_SPECK, _SPECK_FENCE = 12, 1.5
# So is a saturated patch of any size, from this many ranges on.
_GLARE_FENCE = 8.0
# A stain is never amplified to more than this many times the gain of the strongest.
_MAX_BALANCE = 64


class Channels(Protocol):
    """The channels that a model takes, and whether each has a range of its own."""

    @property
    def channels(self) -> int: ...

    @property
    def balanced(self) -> bool: ...


def conform(image: Any, wanted: Channels) -> Pixels:
    """Checks an image, which may be traced, and finds its range."""
    if isinstance(image, jax.core.Tracer):
        check_layout(image)
        values: Any = jnp.atleast_3d(image)
        if values.dtype.kind in "iu" and values.dtype.itemsize > 2:
            values -= values.min()  # before float32 rounds them
        pixels = Pixels(values=values.astype(jnp.result_type(values, np.float32)), low=0, gain=1)
    else:
        pixels = prepare_image(image)[0]
    own, xp = pixels.values.shape[2], pixels.values.__array_namespace__()
    if own != wanted.channels and 1 not in (own, wanted.channels):
        raise JhoughError(f"the image has {own} channels, but the model is for {wanted.channels}")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # rows of NaN alone
        low, span = _range(pixels.values, wanted.balanced)
    span = xp.maximum(span, span.max() / _MAX_BALANCE)
    return dataclasses.replace(pixels, low=low, gain=1 / xp.where(span > 0, span, 1))


def unit_values(pixels: Pixels, channels: int) -> Any:
    """Values in 0..1 with the model's channels; NumPy outside `jit`. Missing ones are mid-grey."""
    xp = (unit := pixels.unit()).__array_namespace__()
    unit = xp.where(xp.isnan(unit), 0.5, unit).clip(0, 1)
    if channels == 1:
        return unit.mean(axis=-1, keepdims=True)
    return xp.broadcast_to(unit, (*unit.shape[:-1], channels))


def _range(values: Any, each_channel: bool) -> tuple[Any, Any]:
    """The least value and the width of the range, without outliers, as ``[1]`` or ``[c]`` arrays.

    Only the extremes of each row and each column are read, so a large image is not copied.
    """
    xp, (height, width, _) = values.__array_namespace__(), values.shape

    def extremes(extreme: Any) -> list[Any]:
        rows = values if each_channel else values.reshape(height, -1, 1)
        columns = extreme(values, axis=0)
        columns = columns if each_channel else extreme(columns, axis=1, keepdims=True)
        return [line.astype(np.float32) for line in (extreme(rows, axis=1), columns)]

    # The least values are negated, so that both ends are searched upward.
    both = extremes(xp.nanmax), [-line for line in extremes(xp.nanmin)]
    ends = [[xp.where(xp.isfinite(line), line, -np.inf) for line in end] for end in both]
    peaks, rank = [end[0].max(axis=0) for end in ends], min(_SPECK, height // 8, width // 8)

    def bulk(lines: list[Any]) -> Any:
        return xp.minimum(*(xp.sort(line, axis=0)[-1 - rank] for line in lines))

    def greatest(side: int) -> Any:
        lines, other, fence = ends[side], bulk(ends[1 - side]), np.inf
        unsaturated = [xp.where(line < peaks[side], line, -np.inf) for line in lines]
        for top, ranges in ((bulk(lines), _SPECK_FENCE), (bulk(unsaturated), _GLARE_FENCE)):
            span = top + other
            fence = xp.minimum(fence, xp.where(span > 0, top + ranges * span, np.inf))
        every = xp.concat(lines)
        return xp.where(every <= fence, every, -np.inf).max(axis=0)

    high, low = greatest(0), -greatest(1)
    return xp.where(high >= low, low, 0), xp.where(high > low, high - low, 0)
