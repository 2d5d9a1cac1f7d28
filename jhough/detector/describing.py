"""Runs a front end over the views of an image, and says in which cells its features fall."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.detector.front_ends import FrontEnd
from jhough.detector.views import TILE, Views
from jhough.ops.mipmap import Mipmap, build_mipmap, sample_mipmap
from jhough.records import JhoughError
from jhough.runtime.images import Pixels, prepare_image
from jhough.runtime.sizes import batches, bucket, pad_to

# Tiles that are described in one call: enough to share among cores, few enough to stay in cache.
TILES_AT_ONCE = 8
# The diameters of keypoints that vote, in model pixels, half an octave apart. A descriptor is six
# times as wide, so the largest spans a whole object.
KEYPOINT_SCALES = (2.8, 4.0, 5.6, 8.0, 11.2)
# Images with fewer pixels share one program.
_LEAST_AREA = 2**15
# The range of values is measured on means of 4 × 4 pixels, so that a glint does not set it.
_RANGE_OCTAVE = 2
# It is never taken as less than this share of the full range.
_LEAST_RANGE = 1 / 64


class Described(NamedTuple):
    """The features of an image, with a link from a feature to each cell in which it falls.

    Attributes:
        batches: the descriptors of each kind, for a fixed number of features at a time.
        feature: for each link, the feature's place in the batches.
        cell: for each link, in rising order, the cell's `Views.index`.
        scale_bin: for each link, the feature's place in `KEYPOINT_SCALES`; 0 if dense.
    """

    batches: Iterator[tuple[Any, ...]]
    feature: np.ndarray
    cell: np.ndarray
    scale_bin: np.ndarray


def conform(image: Any, channels: int) -> Pixels:
    """Checks an image, and that it has this many channels or can be given them."""
    pixels, _ = prepare_image(image)
    if (own := pixels.values.shape[2]) != channels and 1 not in (own, channels):
        raise JhoughError(f"the image has {own} channels, but the model is for {channels}")
    return pixels


def describe(pixels: Pixels, views: Views, front_end: FrontEnd, channels: int) -> Described:
    """The features that fall within both the views and the image."""
    if front_end.margin is None:
        return _keypoints(pixels, views, front_end, channels)
    height, width, _ = pixels.values.shape
    flat = pixels.values.reshape(height * width, -1)
    flat = pad_to(flat, bucket(len(flat), least=_LEAST_AREA, steps=1))
    mipmap = _mipmap(dataclasses.replace(pixels, values=flat), height, width, channels)

    tiles = views.tiles()
    pitch = views.pitch[tiles.view]
    corner, step = views.corner(tiles), pitch / front_end.stride
    origin = corner - front_end.margin * step[:, None]
    side = TILE * front_end.stride + 2 * front_end.margin
    described = (
        _describe_tiles(_render(mipmap, *batch, side), front_end)
        for batch in batches(TILES_AT_ONCE, origin.astype(np.float32), step.astype(np.float32))
    )
    centre = corner[:, :, None] + pitch[:, None, None] * (np.arange(TILE) + 0.5)
    x, y = ((centre >= 0) & (centre <= np.array([[width], [height]]))).swapaxes(0, 1)
    cell = np.flatnonzero(y[:, :, None] & x[:, None, :])
    return Described(described, cell, cell, np.zeros_like(cell))


def _unit(pixels: Pixels, channels: int) -> jax.Array:
    """Values in 0..1 with the model's channels. Missing pixels become mid-grey."""
    unit = jnp.nan_to_num(pixels.unit(), nan=0.5)
    if channels == 1:
        return unit.mean(axis=-1, keepdims=True)
    return jnp.broadcast_to(unit, (*unit.shape[:-1], channels))


@functools.partial(jax.jit, static_argnames="channels")
def _mipmap(flat: Pixels, height: jax.Array, width: jax.Array, channels: int) -> tuple:
    """The image's octaves, and the least and the range of its values."""
    mipmap = build_mipmap(_unit(flat, channels), height, width)
    coarse = jax.lax.dynamic_slice_in_dim(
        mipmap.pixels, mipmap.start[_RANGE_OCTAVE], len(flat.values) // 4**_RANGE_OCTAVE
    )
    count = mipmap.height[_RANGE_OCTAVE] * mipmap.width[_RANGE_OCTAVE]
    coarse = jnp.where(jnp.arange(len(coarse))[:, None] < count, coarse, coarse[0])
    return mipmap, coarse.min(), jnp.maximum(jnp.ptp(coarse), _LEAST_RANGE)


@functools.partial(jax.jit, static_argnames="side")
def _render(
    source: tuple[Mipmap, jax.Array, jax.Array], origin: jax.Array, step: jax.Array, side: int
) -> jax.Array:
    mipmap, low, span = source
    tiles = jax.vmap(functools.partial(sample_mipmap, mipmap, size=side))(origin, step)
    return (tiles - low) * (1 / span)


@functools.partial(jax.jit, static_argnames="front_end")
def _describe_tiles(tiles: jax.Array, front_end: FrontEnd) -> tuple[jax.Array, ...]:
    kinds = jax.vmap(lambda tile: _checked(front_end(tile).descriptors, TILE**2))(tiles)
    return tuple(kind.reshape(-1, kind.shape[-1]) for kind in kinds)


def _keypoints(pixels: Pixels, views: Views, front_end: FrontEnd, channels: int) -> Described:
    """Section 2.4: the features are found once, and resized for each view."""
    # As `_unit` does, but in NumPy, since every size of image would compile its own program.
    values = (pixels.values - pixels.low) * pixels.gain
    values = np.where(np.isfinite(values), values, 0.5).clip(0, 1)
    values = values.mean(axis=2, keepdims=True) if channels == 1 else values
    found = front_end(np.broadcast_to(values, (*values.shape[:2], channels)))
    if found.scale is None:
        raise JhoughError("a front end without a margin must give each feature a scale")
    xy, scale = np.asarray(found.xy), np.asarray(found.scale)
    kinds = [np.asarray(kind, np.float32) for kind in _checked(found.descriptors, len(xy))]
    links = []
    for view, (origin, pitch) in enumerate(zip(views.origin, views.pitch, strict=True)):
        col, row = np.floor((xy - origin) / pitch).astype(int).T
        cell = views.index(np.array(view), row, col)
        half_octaves = 2 * np.log2(scale * front_end.stride / pitch / KEYPOINT_SCALES[0])
        size = np.round(half_octaves).astype(int)
        votes = np.flatnonzero((cell >= 0) & (size >= 0) & (size < len(KEYPOINT_SCALES)))
        links.append(np.stack([votes, cell[votes], size[votes]]))
    joined = np.concatenate(links, axis=1)
    ordered = joined[:, np.argsort(joined[1], kind="stable")]
    return Described(batches(TILES_AT_ONCE * TILE**2, *kinds), *ordered)


def _checked(descriptors: Any, count: int) -> tuple[Any, ...]:
    kinds = tuple(descriptors) if isinstance(descriptors, tuple | list) else (descriptors,)
    if any(np.ndim(kind) != 2 or len(kind) != count for kind in kinds):
        shapes = [np.shape(kind) for kind in kinds]
        raise JhoughError(f"the front end must return [{count}, d] descriptors here, not {shapes}")
    return kinds
