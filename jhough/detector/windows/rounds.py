"""Trains one component, by rounds of fitting and mining."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jhough import isk
from jhough.detector import folds
from jhough.detector.inventory import no_background
from jhough.detector.model import Component, KernelSettings, Learning
from jhough.detector.validation import warn_unless_converged
from jhough.detector.windows import fitting
from jhough.detector.windows.corpus import DENSITY_CONTEXT
from jhough.detector.windows.fitting import Fit, Kernel
from jhough.detector.windows.mining import Miner

# Rounds of mining. The settings are learned before the last.
_ROUNDS = 3
# Problems are padded to a multiple of this many examples.
_BLOCK = 512
# Negatives kept, unless the positives are over twice as many; and examples for learning the
# settings and the edges.
_ENOUGH_NEGATIVES, _MAX_SAMPLE = 1024, 1024
# Mirror images are used if, held out, they get this far from the negatives' mean score to that of
# the objects as labelled.
_MIN_MIRROR_SCORE = 0.85
# A negative is taken for an unlabelled object if, held out, it beats this share of the positives:
# in an image that has labels of the class, and in one that has none.
_SUSPECT, _SUSPECT_ELSEWHERE = 0.5, 0.7
# With this many suspects for each labelled object the labels are clearly incomplete, and far less
# is asked of the next suspect.
_PARTLY_LABELLED, _SUSPECT_IF_PARTLY_LABELLED = 0.15, 0.05


class TrainedComponent(NamedTuple):
    """A component, with what calibration needs.

    Attributes:
        component: trained on everything.
        held_out: for each fold, the votes of a training without it; empty if objects are too few.
        suspects: the image and the box of each window that was taken for an unlabelled object.
    """

    component: Component
    held_out: list[isk.Votes]
    suspects: tuple[np.ndarray, np.ndarray]


def train_component(
    miner: Miner,
    positives: np.ndarray,
    start: KernelSettings,
    learning: Learning,
    *,
    progress: bool,
) -> TrainedComponent:
    """Alternates fitting and hard negative mining, starting from the implicit shape model."""
    kernel = Kernel.of(miner.corpus.encoder, miner.target.shape.cells, miner.recipe, miner.mesh)
    windows, size = _first_windows(miner, positives)
    foldable = folds.foldable(windows["label"], windows["fold"])
    suspects, curve, undecided = windows[:0], np.zeros(0), miner.recipe.mirror is None
    learns = foldable and learning.steps and miner.recipe.method == "isk"
    # Negatives that were mined under a bad start would move the minimum that descent then finds.
    usual = jax.tree.map(np.where, learning.free, kernel.usual_settings(), start)
    settings = usual if learns else start
    for turn in range(_ROUNDS + 1):
        if turn == _ROUNDS - 1 and learns:
            settings, curve = _learn(miner, windows, start, kernel, learning, progress)
        learner = kernel if turn else kernel.using(method="ism")
        fit = fitting.fitter(miner.cut(windows, settings), size, settings, learner)
        labels = np.where(undecided & (windows["source"] < 0), 0, windows["label"])
        if turn and foldable:
            score = np.choose(windows["fold"], [f.score for f in _held_out(fit, labels, windows)])
            if undecided and _mirror_helps(windows, score):
                labels = windows["label"].copy()
            doubted = _suspects(miner, windows, labels, score, len(suspects))
            suspects, undecided = np.concatenate([suspects, windows[doubted]]), False
            labels[doubted] = 0
        (votes, score, converged), mirror = fit(labels), bool(labels[windows["source"] < 0].any())
        if turn < _ROUNDS:
            keep, known = (labels != 0) | undecided, np.concatenate([windows, suspects])
            mined = miner.hard_negatives(
                votes, settings, size // 3, known, mirror=mirror, progress=progress
            )
            windows = _hardest(windows[keep], score[keep], *mined, size)
    near, deltas = miner.near_misses(sample := min(size, _MAX_SAMPLE))
    features = kernel.features(miner.cut(near, settings), sample)
    edges = fitting.fit_edges(features, deltas, settings, kernel)
    warn_unless_converged(converged, miner.target.label)
    component = Component(
        shape=miner.target.shape,
        mirrored=mirror,
        settings=settings,
        table=votes.table,
        bias=votes.bias,
        edge_table=edges.table,
        edge_bias=edges.bias,
        loss_curve=curve,
    )
    held_out = [one.votes for one in _held_out(fit, labels, windows)] if foldable else []
    return TrainedComponent(component, held_out, miner.boxes(suspects))


def _first_windows(miner: Miner, positives: np.ndarray) -> tuple[np.ndarray, int]:
    """The positives with random negatives, and how many windows the rounds have room for."""
    positives = miner.truncate_some(miner.with_folds(positives))
    wanted = min(2 * len(positives) + _BLOCK // 2, max(_ENOUGH_NEGATIVES, len(positives) // 2))
    size = _padded(len(positives) + wanted)
    negatives = miner.random_negatives((size - len(positives)) // 2)
    if not len(negatives):
        raise no_background(miner.target.label)
    return np.concatenate([positives, negatives]), size


def _padded(count: int) -> int:
    return -(-count // _BLOCK) * _BLOCK


def _held_out(
    fit: Callable[[np.ndarray], Fit], labels: np.ndarray, windows: np.ndarray
) -> list[Fit]:
    """A fit without each fold in turn."""
    return [fit(labels * (windows["fold"] != fold)) for fold in range(folds.FOLDS)]


def _mirror_helps(windows: np.ndarray, score: np.ndarray) -> bool:
    """Whether a model that saw no mirror images takes them for objects all the same.

    If so they are free examples. If not, the objects face one way, and mirroring would blur that.
    """
    negative, flipped = windows["label"] < 0, windows["source"] < 0
    above = score - score[negative].mean()
    return bool(above[flipped].mean() >= _MIN_MIRROR_SCORE * above[~negative & ~flipped].mean())


def _suspects(
    miner: Miner, windows: np.ndarray, labels: np.ndarray, score: np.ndarray, earlier: int
) -> np.ndarray:
    """Which negatives are likely objects without a label, given how many were found before."""
    on_object, among_objects = miner.overlaps_labels(windows)
    # Where nothing has been learned, any negative may beat the positives; half always stay.
    doubtful = (labels < 0) & ~on_object & (score > np.median(score[labels < 0]))
    beaten = np.searchsorted(np.sort(score[labels > 0]), score) / np.count_nonzero(labels > 0)
    suspect = doubtful & (beaten > np.where(among_objects, _SUSPECT, _SUSPECT_ELSEWHERE))
    if earlier + suspect.sum() > _PARTLY_LABELLED * len(miner.target.boxes):
        suspect |= doubtful & among_objects & (beaten > _SUSPECT_IF_PARTLY_LABELLED)
    return suspect


def _hardest(
    windows: np.ndarray, score: np.ndarray, mined: np.ndarray, mined_score: np.ndarray, size: int
) -> np.ndarray:
    """The positives, and as many of the best-scoring negatives as there is room for."""
    priority = np.concatenate([np.where(windows["label"] > 0, np.inf, score), mined_score])
    return np.concatenate([windows, mined])[np.argsort(-priority, kind="stable")[:size]]


def _learn(
    miner: Miner,
    windows: np.ndarray,
    start: KernelSettings,
    kernel: Kernel,
    learning: Learning,
    progress: bool,
) -> tuple[KernelSettings, np.ndarray]:
    """Learns the settings on a random sample of the windows."""
    size = min(_padded(len(windows)), _MAX_SAMPLE)
    some = miner.rng.permutation(windows)[:size]
    problem = (kernel.features(miner.cut(some, None), size), some["label"], some["fold"])
    counts = None
    if kernel.local:
        counts = miner.cut(some, None, DENSITY_CONTEXT).weight.sum(axis=-1, dtype=np.float32)
    descent = fitting.learn_settings(
        *problem, start, kernel, learning, counts=counts, progress=progress
    )
    return descent.best, descent.loss
