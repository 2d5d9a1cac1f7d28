"""Trains the box detector: all classes together, by rounds of fitting and mining."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jhough import ops
from jhough.detector import validation
from jhough.detector.boxes import fitting, layout
from jhough.detector.boxes.encoder import MapEncoder, colour_weights
from jhough.detector.boxes.examples import Examples, Sampler, best_distinct, joined
from jhough.detector.boxes.fitting import Fit, Problem
from jhough.detector.boxes.scenes import Scene, copies, describe_scenes, labels_of
from jhough.detector.boxes.views import (
    Seen,
    candidate_count,
    search_classes,
    search_view_fully,
    stacked,
)
from jhough.detector.folds import Folds
from jhough.detector.inventory import Inventory, no_background
from jhough.detector.model import USUAL_OVERLAP, BoxComponent, Category, Learning, Settings
from jhough.detector.validation import Found
from jhough.features.pretrained import Network
from jhough.isk.box_search import BoxVotes, Frame, pose_corners
from jhough.runtime.progress import progress_bar

# Rounds of mining. The settings are learned before the last.
_ROUNDS = 3
# A round adds about this many negatives, and at least this many may come from one frame.
_MINED, _FEW = 700, 4
# The frames that a round searches, at the most.
_MOST_FRAMES = 160
# Each object's positives together have this many times a negative's C.
_OBJECT_WEIGHT = 4
# Turned labels that keep within this many degrees of their mean are searched there alone.
_NARROW = 75
# Once the maps take this many bytes, further images give their first examples and are let go.
_MOST_BYTES = 2**30


@dataclasses.dataclass
class Learner:
    """One class in training.

    Attributes:
        sampler: draws its examples.
        examples: its positives and its hardest negatives so far.
        near_misses: for the regression of edges.
        settings: its bandwidth, C and gains.
        fit, moves: its SVMs and its regression, from `refit`.
        loss_curve: from `learn`.
    """

    sampler: Sampler
    examples: Examples
    near_misses: Examples
    settings: Settings
    fit: Fit = dataclasses.field(init=False)
    moves: BoxVotes = dataclasses.field(init=False)
    loss_curve: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    def problem(self, some: Any = np.s_[:]) -> Problem:
        """The SVM's problem on some of the examples."""
        return Problem.of(self.examples.take(some), _OBJECT_WEIGHT / self.sampler.jitters)

    def votes(self, without: int = -1) -> BoxVotes:
        """The tables that were trained without a fold; by default on all."""
        return fitting.with_moves(self.fit.votes, 1 + without, self.moves)

    def refit(self, *, moves: bool = False) -> None:
        """Trains the SVMs again, and with `moves` the regression too."""
        self.fit = fitting.fit_svms(self.problem(), self.settings, self.sampler.label)
        if moves:
            outputs = 4 + bool(self.sampler.angle_step)
            self.moves = fitting.fit_moves(self.near_misses, self.settings, outputs)

    def add(self, mined: list[Examples]) -> None:
        """Adds negatives, and keeps as many of the hardest as there is space for."""
        self.examples = examples = joined([self.examples, *mined])
        own = jax.tree.map(lambda table: table[0], self.fit.votes)
        pairs = zip(
            (*examples.features.cells, examples.features.shape),
            (*own.tables, own.shape),
            strict=True,
        )
        score = sum(np.tensordot(a.astype(np.float32), b, b.ndim) for a, b in pairs)
        capacity = max(fitting.CAPACITY, 3 * np.count_nonzero(examples.label > 0))
        self.examples = examples.take(
            np.argsort(np.where(examples.label > 0, -np.inf, -score))[:capacity]
        )

    def learn(self, start: Settings, learning: Learning, *, progress: bool) -> None:
        """Learns the settings on a sample of the examples."""
        problem = self.problem(
            self.sampler.rng.permutation(len(self.examples.label))[: fitting.CAPACITY]
        )
        self.settings = start
        if learning.steps and problem.foldable:
            self.settings, self.loss_curve = fitting.learn_settings(
                problem, start, learning, len(self.sampler.sides), progress=progress
            )


def new_encoder(
    inventory: Inventory, network: Network, angles: tuple[float, float] | None
) -> MapEncoder:
    """An encoder at the zoom that suits the boxes. Training gives it its projections."""
    sizes, sides = (
        np.sqrt(_labelled_poses(inventory)[:, 2:4].prod(axis=1)),
        np.sqrt(inventory.size.prod(axis=1)),
    )
    return MapEncoder(
        network=network,
        colours=colour_weights(inventory.channels),
        projections=(),
        zoom=layout.Zoom.of(sides[inventory.image], sizes, inventory.label),
        angles=angles,
        balanced=inventory.balanced,
    )


def labelled_angles(inventory: Inventory) -> tuple[float, float] | None:
    """The degrees to search for turned labels: all, unless the labels keep to a narrow range."""
    if not inventory.turned:
        return None
    turns = np.exp(1j * _labelled_poses(inventory)[:, 4])
    middle = np.angle(turns.mean(), deg=True)
    reach = np.abs(np.angle(turns * turns.mean().conj(), deg=True)).max() + layout.ANGLE_STEP
    return (float(middle - reach), float(middle + reach)) if reach < _NARROW else (-180.0, 180.0)


def _labelled_poses(inventory: Inventory) -> np.ndarray:
    """The ``[n, 5]`` poses of the usable boxes."""
    labels = (labels_of(inventory, index) for index in range(len(inventory.data)))
    return np.concatenate([own.pose[own.usable] for own in labels])


class Training:
    """The scenes of a data set, and a learner for each class."""

    def __init__(
        self,
        inventory: Inventory,
        encoder: MapEncoder,
        starts: Mapping[str, Settings],
        *,
        mirror: bool | None,
        rng: np.random.Generator,
        progress: bool,
    ) -> None:
        """Describes the images, and draws each class's first examples."""
        self.inventory, self.rng, self.progress, self.mirror = inventory, rng, progress, mirror
        self.angles = layout.search_angles(encoder.angles)
        made = copies(inventory, encoder.angles, mirror is not False)
        samplers = [self._sampler(label, encoder, len(made)) for label in starts]
        self.sizes = [sampler.sizes for sampler in samplers]
        self.encoder, scenes = describe_scenes(
            inventory, encoder, self.sizes, made, rng, progress=progress
        )
        self.scenes: list[Scene] = []
        drawn: list[list[tuple[Examples | None, ...]]] = [[] for _ in samplers]
        used = 0
        for scene in scenes:
            if (used := used + sum(part.nbytes for part in scene.maps)) <= _MOST_BYTES:
                self.scenes.append(scene)
            for radians in self.angles:
                frame = self.encoder.frame(scene.maps, scene.view, radians)
                for one, own in zip(samplers, drawn, strict=True):
                    draws = one.positives, one.first_negatives, one.near_misses
                    own.append(tuple(draw(scene, frame) for draw in draws))
        self.learners = []
        for sampler, start in zip(samplers, starts.values(), strict=True):
            positives, negatives, near = (
                list(filter(None, kind)) for kind in zip(*drawn.pop(0), strict=True)
            )
            if not negatives:
                raise no_background(sampler.label)
            near_misses = joined(near or positives)
            shuffled = near_misses.take(rng.permutation(len(near_misses.label)))
            self.learners.append(Learner(sampler, joined(positives + negatives), shuffled, start))

    def run(self, learning: Learning, rounds: int = _ROUNDS) -> None:
        """Each round adds the false positives of the last, from the images or from their copies."""
        starts = [learner.settings for learner in self.learners]
        for learner in self.learners:
            if learning.steps:  # negatives that were mined under a bad start would mislead descent
                learner.settings = jax.tree.map(
                    np.where, learning.free, fitting.USUAL, learner.settings
                )
            learner.refit(moves=True)
        for turn in range(rounds):
            mined = self._mine(
                [s for s in self.scenes if s.original == (turn % 2 == 0)] or self.scenes
            )
            for learner, own, start in zip(self.learners, mined, starts, strict=True):
                learner.add(own)
                if learns := turn == rounds - 2:
                    learner.learn(start, learning, progress=self.progress)
                learner.refit(moves=learns and len(learner.loss_curve) > 0)

    def categories(self) -> list[tuple[Category, dict[int, Found]]]:
        """The trained classes, calibrated on their held-out hits, with those hits."""
        found, trained = self._held_out(), []
        sides = _labelled_poses(self.inventory)[:, 2:4]
        for learner, own in zip(self.learners, found, strict=True):
            label, examples = learner.sampler.label, learner.examples
            component = BoxComponent(
                sizes=learner.sampler.sizes,
                mirrored=bool(examples.mirrored[examples.label > 0].any()),
                settings=learner.settings,
                votes=learner.votes(),
                loss_curve=learner.loss_curve,
            )
            category = dataclasses.replace(
                validation.uncalibrated(self.inventory, label, (component,)),
                size=float(np.median(np.sqrt(sides[self.inventory.label == label].prod(axis=1)))),
                suppression="iou",
                overlap=USUAL_OVERLAP["iou"],
            )
            own = own if learner.problem().foldable else {}
            trained.append((validation.calibrated(self.inventory, category, own), own))
        return trained

    def seen(self, scene: Scene) -> Seen:
        """A scene with the grids of all classes."""
        ranges = np.array([(one.least[2], one.most[2]) for one in self.sizes]) + math.log(
            scene.view.reference
        )
        turns = self.encoder.angles is not None
        clipped = [True] * len(self.sizes)
        return Seen(
            scene.view,
            scene.maps,
            layout.box_grids(scene.view, self.sizes, ranges, clipped, turns=turns),
        )

    def _sampler(self, label: str, encoder: MapEncoder, copies: int) -> Sampler:
        inventory, own = self.inventory, self.inventory.label == label
        references = [encoder.zoom.reference(size) for size in inventory.size[inventory.image[own]]]
        sides = _labelled_poses(inventory)[own, 2:4] / np.array(references)[:, None]
        return Sampler(
            label=label,
            sizes=layout.Sizes.of(sides),
            folds=Folds.of(inventory, label, self.rng),
            sides=sides,
            image_size=inventory.size,
            objects=len(sides) * copies,
            frames=len(inventory.data) * copies * len(self.angles),
            angle_step=0.0 if encoder.angles is None else math.radians(layout.ANGLE_STEP),
            rng=self.rng,
        )

    def _frames(self, scenes: Sequence[Scene]) -> Iterator[tuple[Scene, Frame]]:
        count = len(scenes) * len(self.angles)
        for index in progress_bar(
            self.rng.permutation(count)[:_MOST_FRAMES], "mining", show=self.progress
        ):
            scene, radians = (
                scenes[index // len(self.angles)],
                self.angles[index % len(self.angles)],
            )
            yield scene, self.encoder.frame(scene.maps, scene.view, radians)

    def _mine(self, scenes: Sequence[Scene]) -> list[list[Examples]]:
        votes = jax.device_put(stacked([learner.votes() for learner in self.learners]))
        frames, count = (
            min(len(scenes) * len(self.angles), _MOST_FRAMES),
            candidate_count(self.encoder, None),
        )
        mined: list[list[Examples]] = [[] for _ in self.learners]
        for scene, frame in self._frames(scenes):
            found = jax.device_get(
                search_classes(frame, votes, self.seen(scene).grids, count=count)
            )
            for k, (learner, own) in enumerate(zip(self.learners, mined, strict=True)):
                most = max(_FEW, max(_MINED, learner.sampler.objects) // frames)
                its = type(found)(*(field[k] for field in found))
                own += filter(None, [learner.sampler.hard_negatives(scene, frame, its, most)])
        return mined

    def _held_out(self) -> list[dict[int, Found]]:
        """What each class finds in each image, by the tables that were trained without it."""
        parts: list[dict[int, list[tuple[np.ndarray, np.ndarray]]]] = [{} for _ in self.learners]
        originals = [scene for scene in self.scenes if scene.original]
        margins, count = np.zeros(len(parts)), candidate_count(self.encoder, None)
        for scene in progress_bar(originals, "validating", show=self.progress):
            within = [learner.sampler.folds.within(scene.image) for learner in self.learners]
            # Each strip of an image takes its hits from the tables that were trained without it.
            for strip in range(max(map(len, within))):
                folds = [own[min(strip, len(own) - 1)] for own in within]
                votes = stacked([one.votes(f) for one, f in zip(self.learners, folds, strict=True)])
                poses, scores = search_view_fully(
                    self.seen(scene), self.encoder, votes, margins, count
                )
                for k, learner in enumerate(self.learners):
                    own = (learner.sampler.fold_of(scene, poses[k]) == folds[k]) & (
                        strip < len(within[k])
                    )
                    parts[k].setdefault(scene.image, []).append((poses[k][own], scores[k][own]))
        return [
            {image: self._found(image, learner.sampler.label, own) for image, own in images.items()}
            for learner, images in zip(self.learners, parts, strict=True)
        ]

    def _found(self, image: int, label: str, parts: list[tuple[np.ndarray, np.ndarray]]) -> Found:
        pose, score = map(np.concatenate, zip(*parts, strict=True))
        most = validation.hits_to_judge(self.inventory.data[image], label)
        best = np.argsort(-score)[: 8 * most]
        kept = best[best_distinct(pose[best], score[best], validation.LOOSE, most)]
        corners = pose_corners(pose[kept])
        return Found(
            ops.bounding_box(corners) if self.encoder.angles is None else corners, score[kept]
        )
