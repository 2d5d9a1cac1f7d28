"""The training images as maps of soft words, with their mirrored and turned copies."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import jax
import numpy as np

from jhough.detector.boxes import layout
from jhough.detector.boxes.encoder import MapEncoder, Maps, learn_projections
from jhough.detector.inventory import Inventory, labelled_poses
from jhough.detector.pixels import conform, unit_values
from jhough.isk.box_search import pose_corners
from jhough.runtime.images import Pixels
from jhough.runtime.progress import progress_bar

# The copies of each image for objects that turn. Their tokens change with the angle.
_TURNED_COPIES = 6
# An object may pass the edge of such a copy by this share of its length.
_PAST_THE_COPY = 0.1
# An image is copied only for a class with fewer boxes than this. Each copy costs a pass of the
# network.
_ENOUGH_BOXES = 200
# While a class has fewer boxes than this, mirror images are seen this much larger, for more sizes
# of object. That doubles their cost, so it needs images of at most this many tokens across.
_FEW_BOXES, _ENLARGED, _CHEAP = 50, 1 / 0.7, 32
# The principal axes come from the first views that fill this many bytes, and so many features.
_SAMPLE_BYTES, _SAMPLES = 2**28, 16384


class Labels(NamedTuple):
    """The labelled objects of a scene.

    Attributes:
        pose: ``[n, 5]``, as `MapFrame.poses` gives them.
        label: their classes.
        usable: which can be learned from. No box on any of the others is background.
        crowd: which are regions of many objects.
    """

    pose: np.ndarray
    label: np.ndarray
    usable: np.ndarray
    crowd: np.ndarray


class Copy(NamedTuple):
    """How to copy an image: whether it is mirrored, its radians, and how much it is enlarged."""

    mirrored: bool = False
    radians: float = 0.0
    zoom: float = 1.0


class Scene(NamedTuple):
    """One view of a training image, or of a copy of it.

    Attributes:
        image: its index.
        mirrored, radians: how the copy was made from the image: mirrored first, and then turned.
        view: the part of the copy.
        maps: of the view, in float16.
        labels: all those of the copy.
    """

    image: int
    mirrored: bool
    radians: float
    view: layout.View
    maps: Maps
    labels: Labels

    @property
    def original(self) -> bool:
        """Whether this is the image as it was given."""
        return not (self.mirrored or self.radians)

    def source_xy(self, pose: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Where the centres of some boxes lie in the image as it was given."""
        matrix = _copying(size, self.mirrored, self.radians)
        return (pose[:, :2] - matrix[:, 2]) @ matrix[:, :2]


def labels_of(
    inventory: Inventory, index: int, mirrored: bool = False, radians: float = 0
) -> Labels:
    """The labels of an image, or of a copy. Objects that leave a turned one are not usable."""
    example, size = inventory.data[index], inventory.size[index]
    pose = labelled_poses(example)
    matrix, usable = _copying(size, mirrored, radians), inventory.usable[index]
    pose[:, :2] = pose[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    # A turned label's first edge is its heading, which a mirror reverses. An upright one has none.
    heading = np.pi * (example.corners is not None) - pose[:, 4]
    pose[:, 4] = (heading if mirrored else pose[:, 4]) + radians
    if radians:
        corners = pose_corners(pose)
        slack = _PAST_THE_COPY * pose[:, 2:4].max(axis=1)[:, None, None]
        usable = usable & np.all((corners >= -slack) & (corners <= size + slack), axis=(1, 2))
    return Labels(pose, example.label, usable, example.crowd)


def copies(
    inventory: Inventory, encoder: MapEncoder, *, mirror: bool, one_size: bool
) -> list[Copy]:
    """The copies of an image to train on. The first is the image itself."""
    fewest = np.unique(inventory.label, return_counts=True)[1].min()
    scarce = fewest < _ENOUGH_BOXES
    if encoder.angles is None:
        enlarged = fewest < _FEW_BOXES and not one_size and encoder.zoom.pitch * _CHEAP >= 1
        return [Copy(), Copy(True, zoom=_ENLARGED if enlarged else 1)][: 1 + (mirror and scarce)]
    low, high = np.radians(encoder.angles)
    if inventory.turned:  # its objects lie at all those angles already
        low, high = (low - high) / 2, (high - low) / 2
    # Uneven steps keep a symmetric object from looking the same in two copies.
    turns = low + (high - low) * (np.arange(1, _TURNED_COPIES + 1) * 0.618034 % 1)
    turns = turns[: _TURNED_COPIES * (scarce or not inventory.turned)]
    return [Copy(), *(Copy(mirror and k % 2 == 1, float(a)) for k, a in enumerate(turns))]


def describe_scenes(
    inventory: Inventory,
    encoder: MapEncoder,
    sizes: Sequence[layout.Sizes],
    made: Sequence[Copy],
    rng: np.random.Generator,
    *,
    progress: bool,
) -> tuple[MapEncoder, Iterator[Scene]]:
    """The encoder, with projections if it had none, and then the scenes in random order."""
    order = progress_bar(rng.permutation(len(inventory.data)), "describing images", show=progress)
    raw = (s for index in order for s in _described(inventory, int(index), encoder, sizes, made))
    first: list[Scene] = []
    if not encoder.projections:
        for scene in raw:
            first.append(scene)
            if sum(part.nbytes for one in first for part in one.maps) > _SAMPLE_BYTES:
                break
        samples = [
            [_sample(s, kind, _SAMPLES // len(first), rng) for s in first] for kind in (0, 1)
        ]
        projections = learn_projections([np.concatenate(own, dtype=np.float32) for own in samples])
        encoder = dataclasses.replace(encoder, projections=projections)
    waiting = itertools.chain((first.pop(0) for _ in range(len(first))), raw)
    return encoder, (
        scene._replace(maps=_as_float16(encoder.maps(scene.maps))) for scene in waiting
    )


def _as_float16(maps: Maps) -> Maps:
    return jax.tree.map(lambda own: np.asarray(own).astype(np.float16), maps)


def _sample(scene: Scene, kind: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Features at random, half of them on objects, so that small ones shape the axes too."""
    features, (start, end) = scene.maps[kind], scene.view.box.reshape(2, 2)
    pose = scene.labels.pose[scene.labels.usable & scene.view.answers_for(scene.labels.pose)]
    at = rng.random((count, 2))
    if len(pose):
        some, half = pose[rng.integers(len(pose), size=count // 2)], np.s_[: count // 2]
        at[half] = (some[:, :2] + (at[half] - 0.5) * some[:, 2:4] - start) / (end - start)
    x, y = (at.clip(0, 0.999) * features.shape[1::-1]).astype(int).T
    return features[y, x]


def _described(
    inventory: Inventory,
    index: int,
    encoder: MapEncoder,
    sizes: Sequence[layout.Sizes],
    made: Sequence[Copy],
) -> Iterator[Scene]:
    pixels = conform(inventory.data[index].image, encoder)
    size = pixels.size.tolist()
    names, counts = np.unique(inventory.label, return_counts=True)
    # Turned copies show new angles, however many boxes a class has.
    wanted = (counts < _ENOUGH_BOXES) | encoder.turns
    copied = np.isin(inventory.label[inventory.image == index], names[wanted]).any()
    for mirrored, radians, zoom in made if copied else made[:1]:
        copy = _copied(pixels, mirrored, radians)
        labels = labels_of(inventory, index, mirrored, radians)
        for view in layout.views(size, encoder.zoom.reference(size) / zoom, encoder.zoom, sizes):
            yield Scene(
                index, mirrored, radians, view, _as_float16(encoder.describe(copy, view)), labels
            )


def _copying(size: np.ndarray, mirrored: bool, radians: float) -> np.ndarray:
    """The ``[2, 3]`` matrix from an image's points to its copy's."""
    cos, sin = math.cos(radians), math.sin(radians)
    linear = np.array([[cos, sin], [-sin, cos]]) * [-1 if mirrored else 1, 1]
    return np.column_stack([linear, size / 2 - linear @ size / 2])


def _copied(pixels: Pixels, mirrored: bool, radians: float) -> Pixels:
    """A mirrored and turned image of the same size."""
    if not radians:
        return dataclasses.replace(pixels, values=pixels.values[:, :: -1 if mirrored else 1])
    matrix = _copying(pixels.size, mirrored, radians)
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV has centres at whole numbers
    planes = [
        cv2.warpAffine(plane, matrix, pixels.size.tolist(), borderValue=float(np.median(plane)))
        for plane in np.moveaxis(unit_values(pixels, pixels.values.shape[2]), -1, 0)
    ]
    low, gain = np.array([[0], [1]], np.float32)
    return Pixels(values=np.dstack(planes), low=low, gain=gain)
