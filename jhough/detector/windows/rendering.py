"""Takes an image to the device, where the pixels of any of its tiles can be drawn."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt16

from jhough.detector.pixels import unit_values
from jhough.detector.windows.views import TILE, Views, tile_capacity
from jhough.ops import pyramid
from jhough.ops.fusion import stored
from jhough.records import MAX_PIXELS, JhoughError
from jhough.runtime.images import Pixels
from jhough.runtime.sizes import bucket, pad_to

# The pixels that a buffer holds. Each capacity compiles again, so there are few until the padding
# would matter. They hold 640 × 480, 1080p and 2160p.
_CAPACITIES = (2**19, 9 * 2**18, 9 * 2**20)
# The pixels that go up at a time, and those that one step of a halving makes.
_BAND, _STEP = 2**17, 2**13
# A halving takes plain means. The words of saved models depend on this.
_MEANS = np.full(2, 0.5, np.float32)
# The image itself is kept in 16 bits, which halves its memory.
_WHITE = 2**16 - 1
# The range of values is measured on means of 4 × 4 pixels, so that a glint does not set it. It is
# never taken as less than this share of the full range.
_RANGE_LEVEL, _MIN_RANGE = 2, 1 / 64


class DeviceImage(NamedTuple):
    """The pyramid of each of an image's channels.

    Attributes:
        planes, halves: the image itself and its halvings, as in `Pyramid`.
        size: its width and height.
        low, gain: normalise it to 0..1.
    """

    planes: UInt16[Array, "channels capacity"]
    halves: Float[Array, "channels n"]
    size: Int[Array, " 2"]
    low: Float[Array, ""]
    gain: Float[Array, ""]


class TiledImage(NamedTuple):
    """An image on the device, the x, y and pitch of its tiles, and how many are not padding."""

    source: DeviceImage
    tiles: np.ndarray
    real: np.int32


def upload(pixels: Pixels, views: Views, channels: int) -> TiledImage:
    """Sends an image up band by band, so that no second copy of a large one is made.

    The pixels may be traced.
    """
    size, flat = pixels.size.astype(np.int32), pixels.values.reshape(-1, pixels.values.shape[2])
    width, height = size.tolist()
    if (needed := pyramid.capacity(width, height, _STEP)) > 2 * MAX_PIXELS:
        raise JhoughError(f"the image is {width}x{height}, which is too long and thin; cut it")
    capacity = next((c for c in _CAPACITIES if c >= needed), bucket(needed, steps=8))
    planes, xp = jnp.zeros((channels, capacity), np.uint16), flat.__array_namespace__()
    for start in range(0, len(flat), _BAND):
        band = xp.pad(some := flat[start : start + _BAND], [(0, _BAND - len(some)), (0, 0)])
        planes = _with_band(planes, dataclasses.replace(pixels, values=band), start)
    places = views.tiles()
    tiles = np.column_stack([views.corner(places), views.pitch[places.view]]).astype(np.float32)
    source = DeviceImage(planes, *_halved(planes, size))
    return TiledImage(source, pad_to(tiles, tile_capacity(len(tiles))), np.int32(len(tiles)))


@functools.partial(jax.jit, donate_argnums=0)
def _with_band(planes: Array, band: Pixels, start: Array) -> Array:
    values = (unit_values(band, len(planes)) * _WHITE + 0.5).astype(np.uint16)
    return jax.lax.dynamic_update_slice_in_dim(planes, stored(values).T, start, axis=1)


def _raster(plane: Array, size: Array) -> pyramid.Raster:
    return pyramid.Raster(plane[:, None], size, jnp.float32(0), jnp.float32(1 / _WHITE))


@jax.jit
def _halved(planes: Array, size: Array) -> tuple[Array, ...]:
    """The other fields of a `DeviceImage`."""

    def halve(plane: Array) -> Array:
        image, one = _raster(plane, size), np.ones(1, np.float32)
        return pyramid.build_pyramid(image, one, _top_level(size), step=_STEP, taps=_MEANS).halves

    halves = jax.vmap(halve)(planes)
    start, width, height, pitch = pyramid.level_layout(size)[_RANGE_LEVEL]
    means = jax.lax.dynamic_slice_in_dim(halves, start, planes.shape[1] >> 2 * _RANGE_LEVEL, 1)
    row, column = jnp.divmod(jnp.arange(means.shape[1]), jnp.maximum(pitch, 1))
    real = stored((row < height) & (column < width))
    low, high = means.min(where=real, initial=1), means.max(where=real, initial=0)
    return halves, size, low, 1 / jnp.maximum(high - low, _MIN_RANGE)


def _top_level(size: Array) -> Array:
    """The last level of the pyramid that has a pixel each way."""
    return jnp.minimum(31 - jax.lax.clz(size.min()), pyramid.LEVELS - 1)


def render(source: DeviceImage, tile: Array, *, stride: int, margin: int) -> Array:
    """The ``[channels, side, side]`` model pixels of a tile and its margin.

    It interpolates bilinearly in the coarsest level that is no coarser than a model pixel. The
    image's edge is repeated beyond its frame.
    """
    step, side = tile[2] / stride, TILE * stride + 2 * margin
    layout = pyramid.level_layout(source.size)
    # The nudge keeps a step of exactly 2, however it was rounded, in the same level.
    level = jnp.floor(jnp.log2(step) + 1e-3).astype(np.int32).clip(0, _top_level(source.size))
    _, width, height, pitch = layout[level]
    x, y = (tile[:2, None] + step * (jnp.arange(side) + 0.5 - margin)) / (1 << level) - 0.5
    (columns, across), (rows, down) = _neighbours(x, width), _neighbours(y, height)
    starts, down = stored(([row * pitch + columns[0][0] for row in rows], down))
    offsets, across = stored(([jnp.uint32(column - columns[0][0]) for column in columns], across))

    def in_channel(plane: Array, halves: Array) -> Array:
        own = pyramid.Pyramid(_raster(plane, source.size), jnp.ones(1, np.float32), layout, halves)
        # Only whole rows are fetched at vector speed.
        lines = own.runs(level, starts, 2 * side + 2, lambda two: _between(two, down[:, None]))
        return _between([lines.at[:, at].get(mode="clip") for at in offsets], across)

    return (jax.vmap(in_channel)(source.planes, source.halves) - source.low) * source.gain


def _neighbours(position: Array, size: Array) -> tuple[tuple[Array, Array], Array]:
    position = jnp.clip(position, 0, size - 1)
    below = position.astype(np.int32)
    return (below, jnp.minimum(below + 1, size - 1)), position - below


def _between(two: list[Array], share: Array) -> Array:
    return two[0] + share * (two[1] - two[0])


def in_image(source: DeviceImage, tile: Array) -> Array:
    """``[TILE, TILE]``: which cells of a tile have their centres within the image."""
    centres = tile[:2, None] + tile[2] * (jnp.arange(TILE) + 0.5)
    x, y = (centres >= 0) & (centres <= source.size[:, None])
    return y[:, None] & x
