"""Runs a front end: a dense one on a tile, and one for keypoints on the views of an image."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.detector.front_ends import FrontEnd
from jhough.detector.pixels import unit_values
from jhough.detector.windows.rendering import DeviceImage, TiledImage, in_image, render, upload
from jhough.detector.windows.views import TILE, Views
from jhough.records import JhoughError
from jhough.runtime.devices import map_first
from jhough.runtime.images import Pixels

# The diameters of keypoints that vote, in model pixels, half an octave apart. A descriptor is six
# times as wide, so the largest spans a whole object.
KEYPOINT_SCALES = (2.8, 4.0, 5.6, 8.0, 11.2)


class Keypoints(NamedTuple):
    """The keypoints of an image, with a link from a keypoint to each cell in which it falls.

    Attributes:
        descriptors: of each kind.
        feature: for each link, the keypoint.
        cell: for each link, in rising order, the cell's `Views.index`.
        scale_bin: for each link, the keypoint's place in `KEYPOINT_SCALES`.
    """

    descriptors: list[np.ndarray]
    feature: np.ndarray
    cell: np.ndarray
    scale_bin: np.ndarray


def describe_tile(
    source: DeviceImage, tile: jax.Array, front_end: FrontEnd
) -> tuple[jax.Array, ...]:
    """The ``[TILE², d]`` descriptors of each kind."""
    planes = render(source, tile, stride=front_end.stride, margin=front_end.margin or 0)
    return checked_descriptors(front_end(jnp.moveaxis(planes, 0, -1)).descriptors, TILE**2)


def find_keypoints(pixels: Pixels, views: Views, front_end: FrontEnd, channels: int) -> Keypoints:
    """Section 2.4: the features are found once, and resized for each view."""
    found = front_end(unit_values(pixels, channels))
    if found.scale is None:
        raise JhoughError("a front end without a margin must give each feature a scale")
    xy, scale = np.asarray(found.xy), np.asarray(found.scale)
    kinds = [np.asarray(k, np.float32) for k in checked_descriptors(found.descriptors, len(xy))]
    links = []
    for view, (origin, pitch) in enumerate(zip(views.origin, views.pitch, strict=True)):
        col, row = np.floor((xy - origin) / pitch).astype(int).T
        cell = views.index(np.array(view), row, col)
        half_octaves = 2 * np.log2(scale * front_end.stride / pitch / KEYPOINT_SCALES[0])
        size = np.round(half_octaves).astype(int)
        votes = np.flatnonzero((cell >= 0) & (size >= 0) & (size < len(KEYPOINT_SCALES)))
        links.append(np.stack([votes, cell[votes], size[votes]]))
    joined = np.concatenate(links, axis=1)
    return Keypoints(kinds, *joined[:, np.argsort(joined[1], kind="stable")])


def signature(front_end: FrontEnd, channels: int) -> list[float]:
    """A few numbers from a front end's descriptors of a fixed image, which its weights change."""
    side = TILE * front_end.stride + 2 * (front_end.margin or 0)
    y, x, channel = np.indices((side, side, channels))
    waves = np.sin(x * (x + 2 * channel) / 199) * np.cos(y * (x + y) / 157)
    image = (0.5 + 0.5 * waves).astype(np.float32)
    found = front_end(image if front_end.margin is None else jnp.asarray(image))
    kinds = checked_descriptors(found.descriptors)
    mean = np.concatenate([np.abs(kind).sum(axis=0) for kind in kinds], dtype=float)
    return [float(mean @ np.cos(k * np.arange(len(mean))) ** 2) for k in range(4)]


def descriptors_in(
    pixels: Pixels, views: Views, front_end: FrontEnd, channels: int
) -> list[np.ndarray]:
    """The descriptors of each kind that fall within both the views and the image."""
    if front_end.margin is None:
        found = find_keypoints(pixels, views, front_end, channels)
        return [kind[np.unique(found.feature)] for kind in found.descriptors]
    image = upload(pixels, views, channels)
    inside, *kinds = (np.asarray(own)[: image.real] for own in _describe_tiles(image, front_end))
    return [kind[inside] for kind in kinds]


@functools.partial(jax.jit, static_argnums=1)
def _describe_tiles(image: TiledImage, front_end: FrontEnd) -> tuple[jax.Array, ...]:
    def one(tile: jax.Array) -> tuple[jax.Array, ...]:
        return in_image(image.source, tile).ravel(), *describe_tile(image.source, tile, front_end)

    return map_first(one, image.tiles, image.real)


def checked_descriptors(descriptors: Any, count: int | None = None) -> tuple[Any, ...]:
    """The descriptors of each kind from a front end, which must have this many rows."""
    kinds = tuple(descriptors) if isinstance(descriptors, tuple | list) else (descriptors,)
    count = len(kinds[0]) if count is None else count
    if any(np.ndim(kind) != 2 or len(kind) != count for kind in kinds):
        shapes = [np.shape(kind) for kind in kinds]
        raise JhoughError(f"the front end must return [{count}, d] descriptors here, not {shapes}")
    return kinds
