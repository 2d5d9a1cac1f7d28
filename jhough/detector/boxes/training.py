"""Trains the box detector: all classes together, by rounds of fitting and mining."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np

from jhough.detector import validation
from jhough.detector.boxes import fitting, layout, unlabelled
from jhough.detector.boxes.encoder import MapEncoder, colour_weights
from jhough.detector.boxes.examples import Examples, Sampler, joined
from jhough.detector.boxes.learner import Learner
from jhough.detector.boxes.scenes import Scene, copies, describe_scenes, labels_of
from jhough.detector.boxes.views import (
    EncodedView,
    candidate_count,
    from_stack,
    search_class,
    search_view_fully,
    stacked,
)
from jhough.detector.folds import Folds
from jhough.detector.hits import pose_boxes
from jhough.detector.inventory import Inventory, no_background
from jhough.detector.model import USUAL_OVERLAP, BoxComponent, Category, KernelSettings, Learning
from jhough.detector.validation import Found
from jhough.features.pretrained import Network
from jhough.records import Dataset, JhoughWarning
from jhough.runtime.progress import progress_bar
from jhough.runtime.selection import distinct

# Rounds of mining. The settings are learned before the last.
_ROUNDS = 3
# A round adds about this many negatives, and at least this many may come from one frame.
_MINED, _FEW = 700, 4
# The frames that a round searches, at the most, and the searches that its classes share.
_MAX_FRAMES, _SEARCHES = 96, 96
# Objects are of one size if their log sizes and log aspect ratios spread less than this.
_ONE_SIZE = 0.25
# Turned labels that keep within this many degrees of their mean are searched there alone.
_NARROW = 75
# A looser suppression must find this many more held-out objects, or its gain may be chance.
_MIN_GAIN = 0.5
# Once the maps take this many bytes, further images give their first examples and are let go.
_MAX_BYTES = 2**30


def new_encoder(
    inventory: Inventory, network: Network, angles: tuple[float, float] | None
) -> MapEncoder:
    """An encoder at the zoom that suits the boxes. Training gives it its projections."""
    sizes = np.sqrt(inventory.pose[:, 2:4].prod(axis=1))
    sides = np.sqrt(inventory.size.prod(axis=1))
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
    turns = np.exp(1j * inventory.pose[:, 4])
    middle = np.angle(turns.mean(), deg=True)
    reach = np.abs(np.angle(turns * turns.mean().conj(), deg=True)).max() + layout.ANGLE_STEP
    return (float(middle - reach), float(middle + reach)) if reach < _NARROW else (-180.0, 180.0)


def of_one_size(inventory: Inventory) -> bool:
    """Whether each class's sizes and shapes vary as little as those of cells or parts."""
    x, y = np.log(inventory.pose[:, 2:4]).T
    classes = inventory.label == np.unique(inventory.label)[:, None]
    return all(own[k].std() < _ONE_SIZE for own in ((x + y) / 2, x - y) for k in classes)


def usual_settings(inventory: Inventory) -> KernelSettings:
    """The settings that suit most objects of this kind."""
    return fitting.USUAL_FOR_ONE_SIZE if of_one_size(inventory) else fitting.USUAL


class Training:
    """The scenes of a data set, and a learner for each class."""

    def __init__(
        self,
        inventory: Inventory,
        encoder: MapEncoder,
        starts: Mapping[str, KernelSettings],
        *,
        mirror: bool | None,
        rng: np.random.Generator,
        progress: bool,
    ) -> None:
        """Describes the images, and draws each class's first examples."""
        self.inventory, self.encoder, self.starts = inventory, encoder, starts
        self.mirror, self.rng, self.progress = mirror, rng, progress
        self.usual = usual_settings(inventory)
        self.angles = layout.search_angles(encoder.angles)
        self.copies = copies(
            inventory, encoder, mirror=mirror is not False, one_size=of_one_size(inventory)
        )
        self.sizes = [layout.Sizes.of(self._sides(label)) for label in starts]
        self.encoder, scenes = describe_scenes(
            inventory, encoder, self.sizes, self.copies, rng, progress=progress
        )
        self._draw(scenes)

    def run(self, learning: Learning) -> None:
        """Each round adds the false positives of the last, from the images or from their copies."""
        self._fit_first(learning)
        self._label_the_rest(learning)
        for turn in range(_ROUNDS):
            # A class that has dropped its mirror images has nothing to mine in them.
            of_copies = turn % 2 == 1 and all(one.mirrors for one in self.learners)
            mined = self._mine([s for s in self.scenes if s.original != of_copies] or self.scenes)
            for learner, own, start in zip(self.learners, mined, self.starts.values(), strict=True):
                learner.add(own)
                if learns := turn == _ROUNDS - 2:
                    learner.learn(start, self.usual, learning, progress=self.progress)
                learner.refit(deltas=learns and len(learner.loss_curve) > 0)
                if turn == 0 and self.mirror is None:
                    learner.decide_on_mirroring()

    def categories(self) -> list[tuple[Category, dict[int, Found]]]:
        """The trained classes, calibrated on their held-out hits, with those hits."""
        found, trained = self._search(self.learners, held_out=True), []
        sides = self.inventory.pose[:, 2:4]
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
            own = own if examples.foldable else {}
            wild = component.sizes.any_distance
            category = validation.calibrated(
                self._as_kept(), category, own, in_the_wild=wild, min_gain=_MIN_GAIN
            )
            trained.append((category, own))
        return trained

    def _as_kept(self) -> Inventory:
        """The inventory, in which objects do not count if the views that hold them were let go."""
        if self.bytes <= _MAX_BYTES:
            return self.inventory
        examples, last = list(self.inventory.data), self.scenes[-1].image
        views = [
            s.view.answers_for(s.labels.pose) for s in self.scenes if s.image == last and s.original
        ]
        difficult = examples[last].difficult | ~np.any(views, axis=0)
        examples[last] = dataclasses.replace(examples[last], difficult=difficult)
        return dataclasses.replace(self.inventory, data=Dataset(tuple(examples)))

    def _seen(self, scene: Scene, learners: Sequence[Learner]) -> EncodedView:
        """A scene with the grids of some classes, padded as those of all are."""
        ranges = layout.trained_sizes(self.sizes, scene.view.reference)
        clipped, turns = [True] * len(self.sizes), self.encoder.turns
        grids = layout.box_grids(scene.view, self.sizes, ranges, clipped, turns=turns)
        own = np.array([self.learners.index(one) for one in learners])
        return EncodedView(scene.view, scene.maps, from_stack(grids, own))

    def _sides(self, label: str) -> np.ndarray:
        """The width and the height of a class's boxes, in shares of their images' references."""
        inventory, own = self.inventory, self.inventory.label == label
        references = [
            self.encoder.zoom.reference(size) for size in inventory.size[inventory.image[own]]
        ]
        return inventory.pose[own, 2:4] / np.array(references)[:, None]

    def _sampler(self, label: str, sizes: layout.Sizes) -> Sampler:
        inventory, sides, copies = self.inventory, self._sides(label), len(self.copies)
        return Sampler(
            label=label,
            sizes=sizes,
            folds=Folds.of(inventory, label, self.rng),
            sides=sides,
            image_size=inventory.size,
            objects=len(sides) * copies,
            frames=len(inventory.data) * copies * len(self.angles),
            angle_step=0.0 if self.encoder.angles is None else math.radians(layout.ANGLE_STEP),
            rng=self.rng,
        )

    def _draw(self, scenes: Iterable[Scene]) -> None:
        """Makes the learners, with their first examples, and keeps as many scenes as fit."""
        samplers = list(map(self._sampler, self.starts, self.sizes, strict=True))
        drawn: list[list[tuple[Examples | None, ...]]] = [[] for _ in samplers]
        kept, self.bytes = [], 0
        for scene in scenes:
            self.bytes += sum(part.nbytes for part in scene.maps)
            kept += [scene] * (self.bytes <= _MAX_BYTES)
            # Frames between the angles of the search show the regression every offset.
            offset = np.float32(self.rng.uniform(-0.5, 0.5) * samplers[0].angle_step)
            for radians in self.angles + offset:
                frame = self.encoder.frame(scene.maps, scene.view, radians)
                for one, own in zip(samplers, drawn, strict=True):
                    draws = one.positives, one.first_negatives, one.near_misses
                    own.append(tuple(draw(scene, frame) for draw in draws))
        self.scenes, self.learners = kept, list[Learner]()
        for sampler, start in zip(samplers, self.starts.values(), strict=True):
            positives, negatives, near = (
                list(filter(None, kind)) for kind in zip(*drawn.pop(0), strict=True)
            )
            if not negatives:
                raise no_background(sampler.label)
            near_misses = joined(near or positives)
            shuffled = near_misses.take(self.rng.permutation(len(near_misses.label)))
            self.learners.append(Learner(sampler, joined(positives + negatives), shuffled, start))

    def _fit_first(self, learning: Learning) -> None:
        for learner in self.learners:
            if learning.steps:  # negatives that were mined under a bad start would mislead descent
                learner.settings = jax.tree.map(
                    np.where, learning.free, self.usual, learner.settings
                )
            learner.refit(deltas=True)

    def _label_the_rest(self, learning: Learning) -> None:
        """Where most objects of a class have no label, gives them the labels of its own search."""
        given, kept = self.inventory, {}
        partly = [one for one in self.learners if unlabelled.may_be_incomplete(given, one)]
        if not partly or self.encoder.turns or self.bytes > _MAX_BYTES:
            return
        for turn in range(unlabelled.ROUNDS):
            found = zip(partly, self._search(partly, held_out=False), strict=True)
            guesses = {one.sampler.label: unlabelled.guess(given, one, own) for one, own in found}
            if not (kept := {k: v for k, v in guesses.items() if turn or v.outnumber_the_labels}):
                return
            self._relabel(unlabelled.with_guesses(given, kept), learning)
            partly = [one for one in self.learners if one.sampler.label in kept]
        consistent = {
            label: kept[label]
            for label, own in zip(kept, self._search(partly, held_out=True), strict=True)
            if self._ap(label, own) >= unlabelled.CONSISTENT
        }
        if len(consistent) < len(kept):
            self._relabel(unlabelled.with_guesses(given, consistent), learning)
        for label, own in consistent.items():
            message = (
                f"{own.sure} objects without a label look like the {own.labelled} of {label}, and "
                "were learned from too; its held-out figures count them as right"
            )
            warnings.warn(message, JhoughWarning, stacklevel=2)

    def _ap(self, label: str, found: dict[int, Found]) -> float:
        category = validation.uncalibrated(self.inventory, label, ())
        return validation.mark_held_out(self.inventory, category, found).curve.ap

    def _relabel(self, inventory: Inventory, learning: Learning) -> None:
        self.inventory = inventory
        self._draw(
            [
                s._replace(labels=labels_of(inventory, s.image, s.mirrored, s.radians))
                for s in self.scenes
            ]
        )
        self._fit_first(learning)

    def _mine(self, scenes: Sequence[Scene]) -> list[list[Examples]]:
        """Each class's false positives, in the frames that hold it and in some of the others."""
        frames = list(itertools.product(scenes, self.angles))
        frames = [frames[k] for k in self.rng.permutation(len(frames))[:_MAX_FRAMES]]
        share = _SEARCHES // len(self.learners)
        chosen = np.array([one.choose([s for s, _ in frames], share) for one in self.learners])
        votes, count = [one.votes() for one in self.learners], candidate_count(self.encoder, None)
        mined: list[list[Examples]] = [[] for _ in self.learners]
        for index in progress_bar(np.flatnonzero(chosen.any(0)), "mining", show=self.progress):
            scene, radians = frames[index]
            frame = self.encoder.frame(scene.maps, scene.view, radians)
            grids = self._seen(scene, self.learners).grids
            for k in np.flatnonzero(chosen[:, index]):
                found = search_class(frame, votes[k], from_stack(grids, k), count=count)
                sampler = self.learners[k].sampler
                top = max(_FEW, max(_MINED, len(sampler.sides)) // chosen[k].sum())
                hard = sampler.hard_negatives(scene, frame, jax.device_get(found), top)
                mined[k] += filter(None, [hard])
        return mined

    def _search(self, learners: Sequence[Learner], *, held_out: bool) -> list[dict[int, Found]]:
        """What some classes find in each image.

        If `held_out`, that is by the tables that were trained without it. Otherwise it is all their
        hits, in the images that hold the class.
        """
        parts: list[dict[int, list[tuple[np.ndarray, np.ndarray]]]] = [{} for _ in learners]
        originals = [scene for scene in self.scenes if scene.original]
        labels, count = [one.sampler.label for one in learners], candidate_count(self.encoder, None)

        def hits_wanted(image: int, label: str) -> int:
            to_mark = validation.hits_to_mark(self.inventory.data[image], label)
            return to_mark if held_out else unlabelled.MAX_HITS

        for scene in progress_bar(originals, "searching", show=self.progress):
            # Each strip of an image takes its hits from the tables that were trained without it.
            jobs = [
                (k, fold)
                for k, one in enumerate(learners)
                for fold in (one.sampler.folds.within(scene.image) if held_out else [-1])
                if held_out or labels[k] in scene.labels.label
            ]
            if not jobs:
                continue
            seen = self._seen(scene, [learners[k] for k, _ in jobs])
            votes = stacked([learners[k].votes(fold) for k, fold in jobs])
            enough = max(hits_wanted(scene.image, label) for label in labels)
            found = search_view_fully(seen, self.encoder, votes, np.zeros(len(jobs)), count, enough)
            for (k, fold), pose, score in zip(jobs, *found, strict=True):
                own = (learners[k].sampler.fold_of(scene, pose) == fold) | (not held_out)
                parts[k].setdefault(scene.image, []).append((pose[own], score[own]))
        return [
            {image: self._found(own, hits_wanted(image, label)) for image, own in images.items()}
            for label, images in zip(labels, parts, strict=True)
        ]

    def _found(self, parts: list[tuple[np.ndarray, np.ndarray]], top: int) -> Found:
        pose, score = map(np.concatenate, zip(*parts, strict=True))
        boxes = pose_boxes(pose, turned=self.encoder.turns)
        kept = distinct(boxes, score, validation.LOOSE, top=top)
        return Found(boxes[kept], score[kept])
