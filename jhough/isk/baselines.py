"""The paper's two baselines. Like the kernel's SVM, each ends in a vote table and a bias.

Both are linear in the features' weights, so with local weights they are the paper's "ISM+norm"
and "M²HT+norm", and without them the plain ones.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jhough import svm
from jhough.isk import gridded
from jhough.isk.features import Features, Grid, per_example
from jhough.isk.windows import SCALE_RATIO, ScaleWindowKind, Window, WindowKind, make_window
from jhough.svm.dual import Bounds, mean
from jhough.svm.iteration import step_size
from jhough.svm.solver import check_values

# When the max-margin transform gives up. On cars and horses it takes under 700 steps.
_MAX_STEPS = 20_000

_dot = functools.partial(jnp.matmul, precision="highest")


class Votes(NamedTuple):
    """A table in the layout of `vote_table`, and the bias to add to its look-ups."""

    table: Float[Array, "words_by_scales rows columns"]
    bias: Float[Array, ""]


def implicit_shape_model(
    features: Features,
    labels: Int[ArrayLike, " n"],
    *,
    num_words: int,
    bandwidth: ArrayLike,
    window: WindowKind = "gaussian",
    grid: Grid,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
) -> Votes:
    """The generative model of Leibe, Leonardis and Schiele, as Zhang and Chen's section 2.2 has it.

    Each word shares one vote among its occurrences on the positives. The negatives serve only for
    the bias, which lies midway between the two classes' mean scores. Labels are +1, -1, or 0 for
    padding, and the settings are those of `gram`.
    """
    labels = per_example(features, labels, num_words, "labels")
    check_values(labels, 1)
    k_w = make_window(bandwidth, window, scale_ratio, scale_window, dtype=features.dtype)
    return _implicit_shape_model(features, labels, k_w, num_words, grid)


def max_margin_hough(
    features: Features,
    labels: Int[ArrayLike, " n"],
    *,
    num_words: int,
    bandwidth: ArrayLike,
    c: ArrayLike = 1.0,
    window: WindowKind = "gaussian",
    grid: Grid,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
    tol: float = 1e-3,
) -> Votes:
    """Maji and Malik's max-margin Hough transform: the implicit shape model, with learned weights.

    An example's activations are the votes that it gets from each word. A linear SVM on them, held
    to weights of 0 or more, gives each word its weight. `c` is in units of one over the mean
    squared length of the activations, one number or one for each example. Not differentiable.
    """
    labels = per_example(features, labels, num_words, "labels")
    check_values(labels, c)
    k_w = make_window(bandwidth, window, scale_ratio, scale_window, dtype=features.dtype)
    return _max_margin_hough(features, labels, jnp.asarray(c), tol, k_w, num_words, grid)


def _shape_and_activations(
    features: Features, labels: Array, window: Window, num_words: int, grid: Grid
) -> tuple[Float[Array, "cells words scales"], Float[Array, "n words"]]:
    """Each word's blurred distribution on the positives, and the votes it gives each example."""
    phi = gridded.slots(features, num_words, grid)
    counts = gridded.collect(phi, labels > 0, num_words, grid)
    counts = counts.reshape(-1, num_words, grid.num_scales)
    total = counts.sum(axis=(0, 2), keepdims=True)
    shape = gridded.blur((counts / jnp.where(total > 0, total, 1)).ravel(), window, grid)
    word = phi.place // grid.num_scales % num_words
    by_word = jax.vmap(functools.partial(jax.ops.segment_sum, num_segments=num_words))
    activations = by_word(phi.weight * gridded.look_up(shape, phi.place), word)
    return shape.reshape(counts.shape), activations


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def _implicit_shape_model(
    features: Features, labels: Array, window: Window, num_words: int, grid: Grid
) -> Votes:
    shape, activations = _shape_and_activations(features, labels, window, num_words, grid)
    score = activations.sum(axis=1)
    middle = (mean(score, labels > 0) + mean(score, labels < 0)) / 2
    return Votes(gridded.by_row(shape, grid), -middle)


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def _max_margin_hough(
    features: Features,
    labels: Array,
    c: Array,
    tol: Array,
    window: Window,
    num_words: int,
    grid: Grid,
) -> Votes:
    shape, activations = _shape_and_activations(features, labels, window, num_words, grid)
    size = mean(jnp.sum(activations**2, axis=1), labels != 0)
    weights, bias = _non_negative_svm(activations, labels, c / jnp.where(size > 0, size, 1), tol)
    return Votes(gridded.by_row(shape * weights[:, None], grid), bias)


def _non_negative_svm(
    a: Float[Array, "n words"], labels: Array, c: Array, tol: Array
) -> tuple[Float[Array, " words"], Float[Array, ""]]:
    """The SVM's dual with weights max(Aᵀβ, 0) in place of Aᵀβ, which is quadratic by pieces."""
    bounds = Bounds.of(labels, c.astype(a.dtype))
    linear = jax.tree_util.Partial(lambda beta: _dot(a, _dot(beta, a)))
    optimiser = svm.accelerated_projected_gradient(
        step_size(linear, bounds), lambda beta: svm.project(beta, *bounds)
    )

    def weights(beta: Array) -> Array:
        return jnp.maximum(_dot(beta, a), 0)

    def step(carry: tuple) -> tuple:
        beta, gradient, state, steps = carry
        move, state = optimiser.update(bounds.centred_gradient(beta, gradient), state, beta)
        beta = bounds.add(beta, move)
        return beta, _dot(a, weights(beta)) - labels, state, steps + 1

    zero = jnp.zeros(len(a), a.dtype)
    beta, gradient, *_ = jax.lax.while_loop(
        lambda carry: (bounds.violation(*carry[:2]) > tol) & (carry[3] < _MAX_STEPS),
        step,
        (zero, zero - labels, optimiser.init(zero), 0),
    )
    return weights(beta), bounds.bias(beta, gradient)
