"""From a class's examples to its vote tables, and to the settings that suit them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough import svm
from jhough.detector.boxes.examples import Examples
from jhough.detector.folds import FOLDS
from jhough.detector.learning import ridge_regression
from jhough.detector.model import KernelSettings
from jhough.detector.validation import warn_unless_converged
from jhough.isk.box_kernel import MAX_IN_MATRIX, BoxFeatures, BoxKernel, products
from jhough.isk.box_search import BoxVotes
from jhough.runtime.sizes import batches, bucket, pad_to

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
# The examples that the solver has space for, unless it needs more; those that the settings are
# learned on; and those in a block of the Gram matrix.
_CAPACITY, SAMPLE, _BLOCK = 2048, 512, 200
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
    """The examples of one class, as the solver takes them.

    Attributes:
        features: `isk.BoxFeatures`.
        labels: +1, -1, or 0 for padding.
        folds: the fold of each, by image.
        weights: what each one's C is multiplied by, so that every object counts the same.
        validated: those that count when held out, which are not in mirror images.
    """

    features: BoxFeatures
    labels: np.ndarray
    folds: np.ndarray
    weights: np.ndarray
    validated: np.ndarray

    @classmethod
    def of(cls, examples: Examples, weight: float) -> "Problem":
        """The problem in which each positive has this weight."""
        weights = np.where(examples.label > 0, weight, 1).astype(np.float32)
        return cls(examples.features, examples.label, examples.fold, weights, ~examples.mirrored)

    def padded(self, size: int) -> "Problem":
        """The same problem on the device, with so many examples and float32 features."""
        whole = jax.tree.map(lambda leaf: pad_to(leaf, size), self)
        return whole._replace(features=_float32(whole.features))


class FoldFits(NamedTuple):
    """SVMs on all the examples and then without each fold.

    Attributes:
        votes: with one output for each.
        score: ``[1 + folds, n]``, the decision value of each example by each.
    """

    votes: BoxVotes
    score: np.ndarray


class _BlockKernel:
    """A kernel in blocks of examples, so that one program serves any number of them."""

    def __init__(self, features: BoxFeatures, bandwidth: Any, gains: Any) -> None:
        leaves, tree = jax.tree.flatten(features)
        self.blocks = [
            BoxKernel(_float32(jax.tree.unflatten(tree, own)), bandwidth, gains)
            for own in batches(_BLOCK, *leaves)
        ]

    def gram(self, size: int) -> np.ndarray:
        """The Gram matrix, padded to a size. Only the blocks on one side are computed."""
        matrix = np.zeros((max(size, len(self.blocks) * _BLOCK),) * 2, np.float32)
        for k, block in enumerate(self.blocks):
            weighted, end = _weighted(block, block.features), (k + 1) * _BLOCK
            row = np.hstack([_products(weighted, one.features) for one in self.blocks[: k + 1]])
            matrix[end - _BLOCK : end, :end], matrix[:end, end - _BLOCK : end] = row, row.T
        return matrix[:size, :size]

    def votes(self, coefficients: np.ndarray, bias: np.ndarray) -> BoxVotes:
        """`BoxKernel.votes`."""
        pairs = zip(self.blocks, batches(_BLOCK, coefficients.T), strict=False)
        parts = jax.device_get([_votes(block, own.T, None) for block, (own,) in pairs])
        return jax.tree.map(lambda *own: sum(own), *parts)._replace(bias=bias)


_weighted = jax.jit(BoxKernel.weighted)
_products = jax.jit(products)
_votes = jax.jit(BoxKernel.votes)


@jax.jit
def _float32(features: BoxFeatures) -> BoxFeatures:
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), features)


def fit_svms(problem: Problem, settings: KernelSettings, label: str) -> FoldFits:
    """Trains the SVMs, and warns if the first has not converged."""
    count, values = len(problem.labels), (settings.bandwidth, np.exp(settings.log_gain))
    kernel: Any
    if count > MAX_IN_MATRIX:
        problem = problem.padded(size := bucket(count))
        kernel = BoxKernel(problem.features, *values)
        gram, unit = kernel.operator(), float(kernel.size(problem.labels > 0))
    else:
        size = bucket(count, minimum=_CAPACITY, steps=1)
        kernel = _BlockKernel(problem.features, *values)
        gram = kernel.gram(size)
        unit = gram.diagonal()[:count][problem.labels > 0].mean() + 1e-12
    rest = problem.labels, problem.folds, np.float32(settings.c / unit) * problem.weights
    solutions, score = jax.device_get(_solve(gram, *(pad_to(own, size) for own in rest)))
    warn_unless_converged(solutions.converged[0], label)
    votes = jax.device_get(kernel.votes(solutions.coefficients, solutions.bias))
    return FoldFits(votes, score[:, :count])


@jax.jit
def _solve(gram: svm.Gram, labels: Any, folds: Any, c: Any) -> tuple[svm.Solution, jax.Array]:
    def solve(start: jax.Array, fold: jax.Array) -> tuple[jax.Array, Any]:
        solution = svm.solve(gram, labels * (folds != fold), c=c, init=start)
        score = svm.multiply(gram, solution.coefficients) + solution.bias
        return solution.coefficients, (solution, score)

    return jax.lax.scan(solve, jnp.zeros_like(c), jnp.arange(-1, FOLDS))[1]


def fit_box_regression(examples: Examples, settings: KernelSettings, *, turns: bool) -> BoxVotes:
    """The coarse moves of a box's edges, and the fine moves of those and of any angle."""
    nearest = np.argsort(np.abs(examples.delta[:, :4]).max(axis=1))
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
    gains = gains * np.exp(settings.log_gain)
    kernel = _BlockKernel(examples.features, width * settings.bandwidth, gains)
    gram, deltas = kernel.gram(len(examples.label)), examples.delta[:, :outputs]
    return kernel.votes(*ridge_regression(gram, deltas, ridge * gram.diagonal().mean()))


def with_deltas(scores: BoxVotes, output: int, deltas: BoxVotes) -> BoxVotes:
    """One output of some SVMs, followed by the moves."""
    return jax.tree.map(lambda a, b: np.concatenate([a[output, None], b]), scores, deltas)


def held_out_loss(settings: KernelSettings, apart: Any, batch: tuple[Problem, Any]) -> jax.Array:
    """The `learning.Loss` of a problem with so many objects."""
    problem, objects = batch
    bandwidth, c, gains = map(jnp.exp, (settings.log_bandwidth, settings.log_c, settings.log_gain))
    loss = BoxKernel(problem.features, bandwidth, gains).held_out_loss(
        problem.labels,
        problem.folds,
        c=c * problem.weights,
        validated=problem.validated,
        num_folds=FOLDS,
    )
    return loss + _PRIOR / objects * apart
