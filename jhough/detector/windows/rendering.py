"""Takes an image to the device, where the pixels of any of its tiles can be drawn."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.detector.pixels import unit_values
from jhough.detector.windows.views import TILE, Views
from jhough.ops import mipmap as mipmaps
from jhough.ops.mipmap import BLOCK, Mipmap
from jhough.records import MAX_PIXELS, JhoughError
from jhough.runtime.chunks import capacity_for
from jhough.runtime.images import Pixels
from jhough.runtime.sizes import bucket, pad_to

# The pixels that a mipmap has room for. Each capacity compiles again, so there are few until the
# padding would matter.
_CAPACITIES = (2**19, 2**21, 2**23)
# The pixels that go up at a time. Small bands stay in cache, but each costs a call.
_BANDS, _FEW_BANDS = (2**17, 2**19, 2**21), 8
# The range of values is measured on means of 4 × 4 pixels, so that a glint does not set it.
_RANGE_OCTAVE = 2
# It is never taken as less than this share of the full range.
_MIN_RANGE = 1 / 64


class DeviceImage(NamedTuple):
    """An image's mipmap, with the offset and the gain that normalise it to 0..1."""

    mipmap: Mipmap
    low: jax.Array
    gain: jax.Array


class TiledImage(NamedTuple):
    """An image on the device, the x, y and pitch of its tiles, and how many are not padding."""

    source: DeviceImage
    tiles: np.ndarray
    real: np.int32


def upload(pixels: Pixels, views: Views, channels: int) -> TiledImage:
    """Sends an image up band by band, so that no second copy of a large one is made.

    The pixels may be traced.
    """
    height, width, own = pixels.values.shape
    pitch = -(-width // BLOCK) * BLOCK
    if pitch * max(height, BLOCK) > 2 * MAX_PIXELS:
        raise JhoughError(f"the image is {width}x{height}, which is too long and thin; cut it")
    capacity, size, rows = _layout(height, pitch)
    mipmap, xp = _empty(height, width, channels, capacity), pixels.values.__array_namespace__()
    for top in range(0, height, rows):
        # Only in an image narrower than a block does the padding count.
        band = xp.pad(pixels.values[top : top + rows], [(0, 0), (0, pitch - width), (0, 0)], "edge")
        band = xp.pad(band.reshape(-1, own), [(0, size - len(band) * pitch), (0, 0)])
        mipmap = _add_band(mipmap, dataclasses.replace(pixels, values=band), top)
    places = views.tiles()
    tiles = np.column_stack([views.corner(places), views.pitch[places.view]]).astype(np.float32)
    source = DeviceImage(mipmap, *_normalisation(mipmap))
    return TiledImage(source, pad_to(tiles, capacity_for(len(tiles))), np.int32(len(tiles)))


def _layout(height: int, pitch: int) -> tuple[int, int, int]:
    """The pixels in the mipmap and in a band, and the rows in a band."""
    least = max(BLOCK * pitch, min(height * pitch // _FEW_BANDS, _BANDS[-1]))
    size = next((band for band in _BANDS if band >= least), bucket(least))
    rows = size // pitch // BLOCK * BLOCK
    needed = (height - 1) // rows * rows * pitch + size
    return next((c for c in _CAPACITIES if c >= needed), bucket(needed, steps=8)), size, rows


@functools.partial(jax.jit, static_argnums=(2, 3))
def _empty(height: jax.Array, width: jax.Array, channels: int, capacity: int) -> Mipmap:
    return mipmaps.empty_mipmap(height, width, channels=channels, capacity=capacity)


@functools.partial(jax.jit, donate_argnums=0)
def _add_band(mipmap: Mipmap, band: Pixels, top: jax.Array) -> Mipmap:
    return mipmaps.add_band(mipmap, unit_values(band, mipmap.pixels.shape[1]), top)


@jax.jit
def _normalisation(mipmap: Mipmap) -> tuple[jax.Array, jax.Array]:
    low, high = mipmaps.value_range(mipmap, _RANGE_OCTAVE)
    return low, 1 / jnp.maximum(high - low, _MIN_RANGE)


def render(source: DeviceImage, tile: jax.Array, *, stride: int, margin: int) -> jax.Array:
    """The ``[channels, side, side]`` model pixels of a tile and its margin."""
    step = tile[2] / stride
    origin, side = tile[:2] - margin * step, TILE * stride + 2 * margin
    planes = mipmaps.sample_mipmap(source.mipmap, origin, step, size=side)
    return (planes - source.low) * source.gain


def in_image(source: DeviceImage, tile: jax.Array) -> jax.Array:
    """``[TILE, TILE]``: which cells of a tile have their centres within the image."""
    x, y = tile[:2, None] + tile[2] * (jnp.arange(TILE) + 0.5)
    return ((y >= 0) & (y <= source.mipmap.height))[:, None] & (x >= 0) & (x <= source.mipmap.width)
