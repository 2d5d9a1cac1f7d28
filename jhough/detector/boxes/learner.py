"""One class of the box detector in training."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jhough.detector.boxes import fitting
from jhough.detector.boxes.examples import EASY, Examples, Sampler, joined
from jhough.detector.boxes.fitting import FoldFits, Problem
from jhough.detector.boxes.scenes import Scene
from jhough.detector.folds import foldable
from jhough.detector.learning import descend_settings
from jhough.detector.model import KernelSettings, Learning
from jhough.isk.box_search import BoxVotes

# Each object's positives together have this many times a negative's C.
_OBJECT_WEIGHT = 4
# Mirror images are dropped if they multiply the share of misranked pairs by this, and add this.
_MIRROR_COST, _MIRROR_SLACK = 2.0, 0.003
# A round of mining searches at least this share of the scenes without the class.
_OTHERS = 0.25


@dataclasses.dataclass(eq=False)
class Learner:
    """One class in training.

    Attributes:
        sampler: draws its examples.
        examples: its positives and its hardest negatives so far.
        near_misses: for the regression of edges.
        settings: its bandwidth, C and gains.
        fit, deltas: its SVMs and its regression, from `refit`.
        loss_curve: from `learn`.
        mirrors: whether it learns from mirror images.
    """

    sampler: Sampler
    examples: Examples
    near_misses: Examples
    settings: KernelSettings
    fit: FoldFits = dataclasses.field(init=False)
    deltas: BoxVotes = dataclasses.field(init=False)
    loss_curve: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    mirrors: bool = True

    def problem(self, some: Any = np.s_[:]) -> Problem:
        """The SVM's problem on some of the examples."""
        return Problem.of(self.examples.take(some), _OBJECT_WEIGHT / self.sampler.jitters)

    def votes(self, without: int = -1) -> BoxVotes:
        """The tables that were trained without a fold; by default on all."""
        return fitting.with_deltas(self.fit.votes, 1 + without, self.deltas)

    def refit(self, *, deltas: bool = False) -> None:
        """Trains the SVMs again, and with `deltas` the regression too."""
        self.fit = fitting.fit_svms(self.problem(), self.settings, self.sampler.label)
        if deltas:
            turns = bool(self.sampler.angle_step)
            self.deltas = fitting.fit_box_regression(self.near_misses, self.settings, turns=turns)

    def choose(self, scenes: Sequence[Scene], count: int) -> np.ndarray:
        """Which scenes to mine: those with this class, and the first others up to a count."""
        usable = np.array([self.mirrors or not scene.mirrored for scene in scenes])
        holds = np.array([self.sampler.label in scene.labels.label for scene in scenes])
        own, others = usable & holds, usable & ~holds
        return own | others & (others.cumsum() <= max(count - own.sum(), _OTHERS * others.sum()))

    def add(self, mined: list[Examples]) -> None:
        """Adds negatives, and drops those that the SVM no longer needs.

        Support vectors always stay. Without them, it would fire on plain background again.
        """
        needed = (self.examples.label > 0) | (self.fit.score.max(axis=0) > EASY)
        self.examples = joined([self.examples.take(needed), *mined])

    def held_out_scores(self) -> np.ndarray:
        """Each example's decision value by the SVM that was trained without its fold."""
        return self.fit.score[1 + self.examples.fold, np.arange(len(self.examples.fold))]

    def decide_on_mirroring(self) -> None:
        """Drops the mirror images if held-out boxes are ranked much worse with them.

        That happens where an object's mirror image is another thing, as with arrows or letters.
        """
        own = ~self.examples.mirrored
        alone = dataclasses.replace(self, examples=self.examples.take(own), mirrors=False)
        if own.all() or not alone.examples.foldable:
            return
        alone.refit()
        labels = alone.examples.label
        scores = self.held_out_scores()[own], alone.held_out_scores()
        with_them, without = (np.mean(s[labels > 0, None] < s[labels < 0]) for s in scores)
        if with_them > _MIRROR_COST * without + _MIRROR_SLACK:
            self.examples, self.fit, self.mirrors = alone.examples, alone.fit, False
            self.near_misses = self.near_misses.take(~self.near_misses.mirrored)

    def learn(
        self, start: KernelSettings, usual: KernelSettings, learning: Learning, *, progress: bool
    ) -> None:
        """Learns the settings on a sample of the examples."""
        some = self.sampler.rng.permutation(len(self.examples.label))[: fitting.SAMPLE]
        problem = self.problem(some)
        self.settings = start
        if learning.steps and foldable(problem.labels, problem.folds):
            batch = problem.padded(fitting.SAMPLE), np.float32(len(self.sampler.sides))
            descent = descend_settings(
                fitting.held_out_loss, batch, start, usual, learning, progress=progress
            )
            self.settings, self.loss_curve = jax.device_get(descent.best), descent.loss
