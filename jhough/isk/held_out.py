"""A smooth loss on held-out examples, for learning the bandwidth, C and the features."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jhough import svm
from jhough.isk import gridded, pairwise
from jhough.isk.features import Features, Grid, check_matrix_size, per_example
from jhough.isk.normalisation import local_weights
from jhough.isk.windows import SCALE_RATIO, ScaleWindowKind, Window, WindowKind, make_window
from jhough.ops.sharding import readable
from jhough.records import JhoughError
from jhough.svm.dual import mean
from jhough.svm.solver import check_values

# A pair counts as misranked, in the soft sense, until the positive leads by about one over this
# many standard deviations. On cars and horses the loss is then least where held-out AP is best.
_SHARPNESS = 3
# The classes count as at most this many standard deviations apart. That keeps the loss from
# underflow in float32, even where neither has any spread.
_MAX_SEPARATION = 12
# Examples whose local weights are computed at once.
_BATCH = 8

# For the logarithms of the bandwidth and C. The loss is nearly flat far from its minimum, so only
# the gradient's sign is used, and the shrinking steps close in as bisection would. Ten steps reach
# a factor of nine from the start, and the tenth is 3%.
HELD_OUT_OPTIMISER = optax.sign_sgd(optax.exponential_decay(0.7, 1, 0.7))


def kernel_size(features: Features, grid: Grid | None = None) -> Float[Array, ""]:
    """The part of K(x, x) that comes from each feature meeting itself, for the mean example.

    `held_out_loss` takes C in units of one over this. To train with the same C, give `svm.solve`
    ``c / kernel_size(features, grid)``, for the features with their local weights.
    """
    squares = jnp.sum(jnp.atleast_3d(features.weight).astype(features.dtype) ** 2, axis=2)
    if grid is not None:
        squares = jnp.where(grid.cell(features.xy)[1], squares, 0)
    size = squares.sum() / jnp.maximum((squares > 0).any(axis=1).sum(), 1)
    return jnp.where(size > 0, size, 1)


def held_out_loss(
    features: Features,
    labels: Int[ArrayLike, " n"],
    folds: Int[ArrayLike, " n"],
    *,
    num_words: int,
    bandwidth: ArrayLike,
    c: ArrayLike,
    window: WindowKind = "gaussian",
    grid: Grid | None = None,
    dense: bool = False,
    present: Bool[ArrayLike, "n f"] | None = None,
    num_folds: int = 3,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
    tol: float = 1e-3,
) -> Float[Array, ""]:
    """How badly SVMs rank the examples that they were not trained on. Lower is better.

    The log of a logistic loss over all pairs of a positive and a negative, on cross-validated
    decision values in units of their own spread. Neither the size of the kernel nor that of the
    decision values moves it. Differentiable, in reverse mode, in the bandwidth, `c`, the scale
    ratio, the weights and, without a grid, the positions. Learn the logarithms of the first two,
    from ``c=1``, with `HELD_OUT_OPTIMISER`.

    Args:
        features: without local weights, which are computed here from the bandwidth.
        labels: +1, -1, or 0 for padding.
        folds: a number for each example, such as its image's. Examples are held out together if
            their numbers agree modulo `num_folds`. A negative number is never held out.
        num_words: as for `gram`, like `bandwidth`, `window`, `scale_ratio` and `scale_window`.
        c: C in units of one over `kernel_size`; one number, or one for each example.
        grid: as for `gram`. Features outside it count toward the density, but not the kernel.
        dense: says that the features fill a grid. Their local weight is then the one constant
            `dense_weight`, which cancels. Also serves for no local normalisation at all. Static.
        present: the features that count toward the density; by default, those with a weight. Those
            outside the object's window can thus be present with weight 0.
        num_folds: how many SVMs are trained. Static.
        tol: the solver's tolerance.
    """
    labels = per_example(features, labels, num_words, "labels")
    folds = per_example(features, folds, num_words, "folds")
    check_matrix_size(features, features)
    check_values(labels, c)
    _check_folds(labels, folds, num_folds)
    k_w = make_window(bandwidth, window, scale_ratio, scale_window, dtype=features.dtype)
    c = jnp.asarray(c)
    return _loss(features, labels, folds, c, present, k_w, tol, num_words, grid, dense, num_folds)


@functools.partial(jax.jit, static_argnames=("num_words", "grid", "dense", "num_folds"))
def _loss(
    features: Features,
    labels: Array,
    folds: Array,
    c: Array,
    present: Array | None,
    window: Window,
    tol: float,
    num_words: int,
    grid: Grid | None,
    dense: bool,
    num_folds: int,
) -> Float[Array, ""]:
    if not dense:
        features = _normalised(features, present, window)
    features = _weighted(features, (labels != 0)[:, None])
    kernel = _kernel(features, window, num_words, grid)
    c = c / kernel_size(features, grid)
    values = held_out_decisions(kernel, labels, folds, c, num_folds=num_folds, tol=tol)
    return ranking_loss(values, labels * (folds >= 0))


def held_out_decisions(
    kernel: svm.Gram,
    labels: Int[Array, " n"],
    folds: Int[Array, " n"],
    c: Array,
    *,
    num_folds: int,
    tol: float,
) -> Float[Array, " n"]:
    """Each example's decision value by an SVM without its fold, less the negatives' mean there."""

    def decide(held_out: Bool[Array, " n"]) -> Float[Array, " n"]:
        solution = svm.solve(kernel, jnp.where(held_out, 0, labels), c=c, tol=tol)
        values = svm.multiply(kernel, solution.coefficients) + solution.bias
        # The folds' biases differ, by more than the values' whole spread when C is small.
        return jnp.where(held_out, values - mean(values, held_out & (labels < 0)), 0)

    held_out = (folds >= 0) & (folds % num_folds == jnp.arange(num_folds)[:, None])
    return jax.lax.map(decide, held_out).sum(axis=0)


def _weighted(features: Features, factor: Float[Array, "n f"]) -> Features:
    weight = jnp.atleast_3d(features.weight) * factor[..., None]
    return dataclasses.replace(features, weight=weight.reshape(features.weight.shape))


def _normalised(features: Features, present: Array | None, window: Window) -> Features:
    """Section 2.5, within each example."""
    if present is None:
        present = (jnp.atleast_3d(features.weight) != 0).any(axis=2)
    factor = jax.lax.map(
        lambda example: local_weights(*example, bandwidth=window.bandwidth, window=window.kind),
        (features.xy, present),
        batch_size=_BATCH,
    )
    return _weighted(features, factor)


def _kernel(features: Features, window: Window, num_words: int, grid: Grid | None) -> svm.Gram:
    """The Gram matrix that the folds share. On a grid its product gives the cheaper derivative."""
    if grid is None:
        return pairwise.symmetric_gram(features, window, num_words)

    def product(features: Features, window: Window, vector: Array) -> Array:
        return gridded.product(features, features, vector, window, num_words, grid)

    matrix = gridded.symmetric_gram(*jax.lax.stop_gradient((features, window)), num_words, grid)
    return svm.Precomputed(matrix, jax.tree_util.Partial(product, features, window))


def ranking_loss(values: Float[Array, " n"], labels: Int[Array, " n"]) -> Float[Array, ""]:
    """The log of the soft share of misranked pairs. The log keeps the gradient alive."""
    positive, negative = labels > 0, labels < 0
    variance = sum(mean((values - mean(values, m)) ** 2, m) for m in (positive, negative)) / 2
    variance += ((mean(values, positive) - mean(values, negative)) / _MAX_SEPARATION) ** 2
    z = values * _SHARPNESS * jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
    pairs = positive[:, None] & negative
    loss = mean(jax.nn.softplus(z - z[:, None]), pairs)
    return jnp.log(jnp.where(pairs.any(), loss, jnp.log(2)))


def _check_folds(labels: Array, folds: Array, num_folds: int) -> None:
    if num_folds < 1:
        raise JhoughError(f"num_folds must be 1 or more, not {num_folds}")
    if not readable(labels, folds):
        return
    y, number = np.asarray(labels), np.asarray(folds)
    for label, kind in ((1, "positives"), (-1, "negatives")):
        own = number[y == label]
        if not np.any(own >= 0) or np.ptp(np.where(own < 0, -1, own % num_folds)) == 0:
            raise JhoughError(f"the {kind} must lie in two folds or more: some held out, some not")
