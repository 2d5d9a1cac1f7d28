"""The training boxes of one class: around its objects, at random, and where it goes wrong."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jhough import ops
from jhough.detector.boxes import layout
from jhough.detector.boxes.scenes import Labels, Scene
from jhough.detector.folds import Folds, foldable
from jhough.detector.hits import pose_boxes
from jhough.isk.box_kernel import BoxFeatures
from jhough.isk.box_search import MapFrame, ScoredBoxes, pose_corners, shape_features
from jhough.isk.boxes import pool_boxes
from jhough.metrics.overlap import rotated_overlap, upright_overlap
from jhough.runtime.selection import distinct
from jhough.runtime.sizes import batches

# Cells along a box, with the ring's two, for the tokens and for the hand-made features.
CELLS = (6, 6)
# A box is background if its IoU with every object of the class is below this, and less than this
# share of it lies in a crowd.
_BACKGROUND_IOU, _BACKGROUND_IN_CROWD = 0.4, 0.5
# Each object gives up to this many positives, while there are fewer than this many in all.
_MAX_JITTERS, _ENOUGH_POSITIVES = 4, 300
# Standard deviations of the edges' moves, in shares of the box: for positives, and for badly placed
# negatives.
_JITTER, _FAR_MISS = 0.08, 0.35
# Their range for the regression of edges. It must know boxes that hold only a part of an object:
# with 0.15 alone, the AP on voc's validation images is lower by 0.07.
_NEAR_MISS = (0.02, 0.3)
# An edge is jittered in and out by these shares at most, and learns to move back by the last.
_INWARD, _OUTWARD, _MAX_DELTA = 0.4, 0.7, 0.6
# The boxes for the regression, and the first negatives.
_NEAR_MISSES, _FIRST_NEGATIVES = 1000, 600
# Of the negatives mined from one frame, no two have a greater IoU.
_ALIKE = 0.5
# A negative that scores less than this would be no support vector.
EASY = -1.1
# The boxes that one call pools.
_POOLED_AT_ONCE = 16


class Examples(NamedTuple):
    """Boxes of the training images, with their features.

    Attributes:
        features: `isk.BoxFeatures`, in float16.
        label: +1 or -1.
        fold: which fold holds each.
        mirrored: which are in a mirror image.
        delta: ``[n, 5]``, how the edges and the angle of a box near an object should move.
    """

    features: BoxFeatures
    label: np.ndarray
    fold: np.ndarray
    mirrored: np.ndarray
    delta: np.ndarray

    @property
    def foldable(self) -> bool:
        """Whether each fold can be held out."""
        return foldable(self.label, self.fold)

    def take(self, index: Any) -> "Examples":
        """Some of the examples."""
        return jax.tree.map(lambda leaf: leaf[index], self)


def joined(parts: Sequence[Examples]) -> Examples:
    """The examples of all the parts."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def overlaps(a: np.ndarray, b: np.ndarray, crowd: Any = False) -> np.ndarray:
    """The IoU of two sets of poses; against a crowd, the share that lies in it."""
    first, second, crowd = pose_corners(a), pose_corners(b), np.broadcast_to(crowd, len(b))
    if a[:, 4].any() or b[:, 4].any():
        return rotated_overlap(first, second, crowd)
    return upright_overlap(ops.bounding_box(first), ops.bounding_box(second), crowd)


@functools.partial(jax.jit, static_argnums=(2,))
def _pooled(maps: tuple[jax.Array, ...], boxes: jax.Array, cells: tuple[int, ...]) -> Any:
    pairs = zip(maps, cells, strict=True)
    return tuple(pool_boxes(own, boxes, cells=n).astype(np.float16) for own, n in pairs)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws the examples of one class from frames.

    Attributes:
        label, sizes, folds: the class's.
        sides: the width and the height of each of its objects, in shares of the reference length.
        image_size: the width and the height of each image.
        objects: how many objects the scenes will hold, with all their copies.
        frames: how many frames they will have.
        angle_step: radians between the frames of a view; 0 for upright boxes.
    """

    label: str
    sizes: layout.Sizes
    folds: Folds
    sides: np.ndarray
    image_size: np.ndarray
    objects: int
    frames: int
    angle_step: float
    rng: np.random.Generator

    @property
    def jitters(self) -> int:
        """How many positives each object gives."""
        return int(np.clip(_ENOUGH_POSITIVES // self.objects, 1, _MAX_JITTERS))

    def positives(self, scene: Scene, frame: MapFrame) -> Examples | None:
        """The objects whose angle is nearest the frame's, as labelled and a little off."""
        if scene.mirrored and len(self.sides) >= _ENOUGH_POSITIVES:
            return None
        truth = frame.boxes(self._objects(scene, frame, 0.5)[0])
        boxes = np.vstack([truth, self._jittered(truth.repeat(self.jitters - 1, 0), _JITTER)])
        return self._examples(scene, frame, boxes.clip(0, 1), 1)

    def near_misses(self, scene: Scene, frame: MapFrame) -> Examples | None:
        """Boxes well off the objects, with the moves that would bring them back."""
        pose, turn = self._objects(scene, frame, 1)
        each = _NEAR_MISSES / self.objects / (2 if self.angle_step else 1)
        counts = (each + self.rng.random(len(pose))).astype(int)
        truth = frame.boxes(pose).repeat(counts, 0)
        boxes = self._jittered(truth, self.rng.uniform(*_NEAR_MISS, (len(truth), 1)))
        delta = (truth - boxes) / np.tile(boxes[:, 2:] - boxes[:, :2], 2).clip(1e-4)
        delta = delta.clip(-_MAX_DELTA, _MAX_DELTA)
        return self._examples(scene, frame, boxes, 1, np.column_stack([delta, turn.repeat(counts)]))

    def first_negatives(self, scene: Scene, frame: MapFrame) -> Examples | None:
        """Background at random, badly placed boxes, and the objects of other classes."""
        rng, labels = self.rng, scene.labels
        count = min(int(_FIRST_NEGATIVES / self.frames / 3 + rng.random()), _FIRST_NEGATIVES // 6)
        sides = rng.choice(self.sides, count) * scene.view.reference / frame.extent
        corner = rng.random((count, 2)) * (1 - sides.clip(max=1))
        others = labels.pose[(labels.label != self.label) & scene.view.answers_for(labels.pose)]
        objects = frame.boxes(self._objects(scene, frame, 2)[0]).repeat(2, 0)
        parts = [
            np.hstack([corner, corner + sides]),
            frame.boxes(rng.permutation(others)[:count]),
            self._jittered(rng.permutation(objects)[:count], _FAR_MISS),
        ]
        boxes = np.vstack(parts).clip(0, 1)
        return self._examples(scene, frame, boxes[self.background(frame.poses(boxes), labels)], -1)

    def hard_negatives(
        self, scene: Scene, frame: MapFrame, found: ScoredBoxes, top: int
    ) -> Examples | None:
        """The best-scoring background among a search's boxes, before and after they moved."""
        boxes = np.vstack([found.first_box, found.box])
        score = np.append(found.first_score, found.score)
        boxes, score = boxes[score > EASY], score[score > EASY]
        pose = frame.poses(boxes)
        score = np.where(self.background(pose, scene.labels), score, -np.inf)
        kept = distinct(pose_boxes(pose, turned=bool(self.angle_step)), score, _ALIKE, top=top)
        return self._examples(scene, frame, boxes[kept], -1)

    def background(self, pose: np.ndarray, labels: Labels) -> np.ndarray:
        """Which boxes are surely not of this class, given that its objects are labelled."""
        own = labels.label == self.label
        limit = np.where(labels.crowd[own], _BACKGROUND_IN_CROWD, _BACKGROUND_IOU)
        return np.all(overlaps(pose, labels.pose[own], labels.crowd[own]) < limit, axis=1)

    def fold_of(self, scene: Scene, pose: np.ndarray) -> np.ndarray:
        """The fold in which each of some boxes lies."""
        return self.folds(
            scene.image, np.tile(scene.source_xy(pose, self.image_size[scene.image]), 2)
        )

    def _objects(
        self, scene: Scene, frame: MapFrame, steps: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The view's objects within so many steps of the frame's angle, and their offsets."""
        pose, label, usable, _ = scene.labels
        turn = (pose[:, 4] - frame.radians + np.pi) % (2 * np.pi) - np.pi
        near = np.abs(turn) <= (steps * self.angle_step + 1e-6 if self.angle_step else np.inf)
        own = usable & (label == self.label) & near & scene.view.answers_for(pose)
        return pose[own], turn[own]

    def _jittered(self, boxes: np.ndarray, spread: Any) -> np.ndarray:
        deltas = self.rng.normal(0, spread, boxes.shape).clip(-_INWARD, _OUTWARD) * [-1, -1, 1, 1]
        return (boxes + deltas * np.tile(boxes[:, 2:] - boxes[:, :2], 2)).clip(0, 1)

    def _examples(
        self, scene: Scene, frame: MapFrame, boxes: np.ndarray, label: int, delta: Any = 0.0
    ) -> Examples | None:
        real = np.all(boxes[:, 2:] - boxes[:, :2] > 1e-4, axis=1)
        delta, boxes = np.broadcast_to(delta, (len(boxes), 5))[real], boxes[real].astype(np.float32)
        if not (count := len(boxes)):
            return None
        parts = [_pooled(frame.maps, some, CELLS) for (some,) in batches(_POOLED_AT_ONCE, boxes)]
        cells = jax.tree.map(lambda *own: np.concatenate(own)[:count].copy(), *parts)
        pose = frame.poses(boxes)
        shape = shape_features(pose[:, 2], pose[:, 3], self.sizes.usual(scene.view.reference))
        return Examples(
            features=BoxFeatures(cells, np.stack(shape, axis=1, dtype=np.float16)),
            label=np.full(count, label),
            fold=self.fold_of(scene, pose),
            mirrored=np.full(count, scene.mirrored),
            delta=delta.astype(np.float32),
        )
