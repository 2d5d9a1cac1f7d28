"""From a class's examples to its vote tables, and to the settings that suit them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough import svm
from jhough.detector.boxes.examples import Examples
from jhough.detector.folds import FOLDS
from jhough.detector.model import KernelSettings, Learning
from jhough.detector.validation import warn_unless_converged
from jhough.isk.box_kernel import BoxFeatures, BoxKernel
from jhough.isk.box_search import BoxVotes
from jhough.runtime.descent import descend
from jhough.runtime.sizes import bucket, pad_to

# The settings that suited the validation images of most sets: the bandwidth in model pixels, C,
# and the gains of the tokens, the hand-made features and the box's shape.
USUAL = KernelSettings(
    log_bandwidth=np.log(np.float32(6.75)),
    log_c=np.log(np.float32(0.5)),
    log_gain=np.log(np.array([1, 0.33, 0.1], np.float32)),
)
# Cells and parts differ from their neighbours in fine detail. From three cells, this gain for the
# hand-made features raised the median F1 on training images from 0.68 to 0.85.
USUAL_FOR_ONE_SIZE = dataclasses.replace(USUAL, log_gain=np.log(np.array([1, 1, 0.1], np.float32)))
# The examples that a problem has space for, unless it needs more; and those that the settings are
# learned on.
CAPACITY, SAMPLE = 1024, 512
# The boxes that each regression of edges learns from. The fine one has the nearest misses.
_REGRESSION_BOXES = 600
# For the coarse regression and the fine one: the ridge, in units of the kernel's size, and the
# bandwidth and the gains, over the SVM's. With a weak ridge, coarse moves overshoot. The fine ones
# raise the AP at an IoU of 0.75 by about a quarter on validation images.
_COARSE = 2.0, 2.0, np.array([1, 1, 0.3], np.float32)
_FINE = 0.7, 1.0, np.array([1, 1.8, 0.3], np.float32)
# What it costs to move a setting a factor of e from the usual, for each object that is held out.
_PRIOR = 8.0


class Problem(NamedTuple):
    """The examples of one class, padded to one of a few sizes.

    Attributes:
        features: `isk.BoxFeatures`.
        labels: +1, -1, or 0 for padding.
        folds: the fold of each, by image.
        weights: what each one's C is multiplied by, so that every object counts the same.
        judged: those that count when held out, which are not in mirror images.
    """

    features: BoxFeatures
    labels: np.ndarray
    folds: np.ndarray
    weights: np.ndarray
    judged: np.ndarray

    @classmethod
    def of(cls, examples: Examples, weight: float, capacity: int) -> "Problem":
        """The problem in which each positive has this weight."""
        weights = np.where(examples.label > 0, weight, 1).astype(np.float32)
        whole = cls(examples.features, examples.label, examples.fold, weights, ~examples.mirrored)
        size = bucket(len(weights), minimum=capacity)
        return jax.tree.map(lambda leaf: pad_to(leaf, size), whole)

    @property
    def foldable(self) -> bool:
        """Whether both kinds of example are left when any fold is held out."""
        return all(len(np.unique(self.folds[self.labels == label])) > 1 for label in (1, -1))

    def kernel(self, settings: KernelSettings) -> BoxKernel:
        """The kernel on these examples."""
        features = jax.tree.map(lambda leaf: leaf.astype(np.float32), self.features)
        return BoxKernel(features, jnp.exp(settings.log_bandwidth), jnp.exp(settings.log_gain))


class FoldFits(NamedTuple):
    """SVMs on all the examples and then without each fold.

    Attributes:
        votes: with one output for each.
        score: ``[1 + folds, n]``, the decision value of each example by each.
    """

    votes: BoxVotes
    score: np.ndarray


def fit_svms(problem: Problem, settings: KernelSettings, label: str) -> FoldFits:
    """Trains the SVMs, and warns if the first has not converged."""
    fit, converged = jax.device_get(_fit_svms(problem, settings))
    warn_unless_converged(converged, label)
    return fit


@jax.jit
def _fit_svms(problem: Problem, settings: KernelSettings) -> tuple[FoldFits, jax.Array]:
    kernel = problem.kernel(settings)
    gram, c = kernel.operator(), jnp.exp(settings.log_c) / kernel.size(problem.labels > 0)

    def solve(start: jax.Array, fold: jax.Array) -> tuple[jax.Array, Any]:
        labels = problem.labels * (problem.folds != fold)
        solution = svm.solve(gram, labels, c=c * problem.weights, init=start)
        score = svm.multiply(gram, solution.coefficients) + solution.bias
        return solution.coefficients, (solution, score)

    start = jnp.zeros_like(problem.weights)
    solutions, score = jax.lax.scan(solve, start, jnp.arange(-1, FOLDS))[1]
    return FoldFits(
        kernel.votes(solutions.coefficients, solutions.bias), score
    ), solutions.converged[0]


def fit_moves(examples: Examples, settings: KernelSettings, *, turns: bool) -> BoxVotes:
    """The coarse moves of a box's edges, and the fine moves of those and of any angle."""
    nearest = np.argsort(np.abs(examples.move[:, :4]).max(axis=1))
    coarse = _regress(examples.take(np.s_[:_REGRESSION_BOXES]), 4, settings, *_COARSE)
    fine = _regress(examples.take(nearest[:_REGRESSION_BOXES]), 4 + turns, settings, *_FINE)
    return jax.tree.map(lambda *own: np.concatenate(own), coarse, fine)


def _regress(
    examples: Examples,
    outputs: int,
    settings: KernelSettings,
    ridge: float,
    width: float,
    gains: Any,
) -> BoxVotes:
    """Kernel ridge regression of the first few of the examples' moves."""
    count = len(examples.label)
    features = jax.tree.map(
        lambda leaf: pad_to(leaf, _REGRESSION_BOXES).astype(np.float32), examples.features
    )
    kernel = BoxKernel(features, width * settings.bandwidth, gains * np.exp(settings.log_gain))
    gram = np.asarray(_gram(kernel), float)[:count, :count]
    # The last row and column make the coefficients sum to zero, as an unpenalised bias needs.
    system = np.pad(
        gram + ridge * gram.diagonal().mean() * np.eye(count), (0, 1), constant_values=1
    )
    system[-1, -1] = 0
    solved = np.linalg.solve(system, pad_to(examples.move[:, :outputs], count + 1)).astype(
        np.float32
    )
    return jax.device_get(_votes(kernel, pad_to(solved[:-1], _REGRESSION_BOXES).T, solved[-1]))


_gram, _votes = jax.jit(BoxKernel.gram), jax.jit(BoxKernel.votes)


def with_moves(scores: BoxVotes, output: int, moves: BoxVotes) -> BoxVotes:
    """One output of some SVMs, followed by the moves."""
    return jax.tree.map(lambda a, b: np.concatenate([a[output, None], b]), scores, moves)


def _loss(
    settings: KernelSettings, batch: tuple[Problem, KernelSettings, KernelSettings, Any]
) -> jax.Array:
    problem, free, usual, objects = batch
    settings = jax.tree.map(jnp.where, free, settings, jax.lax.stop_gradient(settings))
    c = jnp.exp(settings.log_c) * problem.weights
    loss = problem.kernel(settings).held_out_loss(
        problem.labels, problem.folds, c=c, judged=problem.judged, num_folds=FOLDS
    )
    apart = jax.tree.map(lambda f, a, b: jnp.sum(f * (a - b) ** 2), free, settings, usual)
    return loss + _PRIOR / objects * sum(jax.tree.leaves(apart))


def learn_settings(
    problem: Problem,
    start: KernelSettings,
    usual: KernelSettings,
    learning: Learning,
    objects: int,
    *,
    progress: bool,
) -> tuple[KernelSettings, np.ndarray]:
    """Descends the held-out loss, with a prior at `usual`. Gives the best, and each loss."""
    features = jax.tree.map(lambda leaf: leaf.astype(np.float32), problem.features)
    batch = problem._replace(features=features), learning.free, usual, np.float32(objects)
    descent = descend(
        _loss,
        start,
        [jax.device_put(batch)],
        optimiser=learning.optimiser,
        steps=learning.steps,
        description="learning the settings",
        progress=progress,
    )
    return jax.device_get(descent.best), descent.loss
