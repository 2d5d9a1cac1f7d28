"""`solve`: from a Gram matrix and labels to coefficients and a bias."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jhough.ops.sharding import automatic, check_mesh, readable
from jhough.records import JhoughError, JhoughWarning
from jhough.svm import implicit
from jhough.svm.dual import Bounds
from jhough.svm.iteration import Iterate, minimise
from jhough.svm.matrix import Gram, Precomputed, Vector, by_rows, multiply, plain
from jhough.svm.projection import project

# Kernels of images take a few hundred steps. A matrix of low rank with a large C takes tens of
# thousands, which are cheap on working sets, but not where each is a whole product.
_MAX_STEPS, _MAX_PRODUCTS = 200_000, 20_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Solution:
    """A trained SVM, whose decision values are ``gram @ coefficients + bias``.

    Attributes:
        coefficients: α times the label; exactly zero except for the support vectors.
        bias: the constant term.
        gap: the primal objective less the dual. It bounds the error of both if the Gram matrix is
            positive semi-definite.
        steps: how many gradient steps were taken.
        converged: whether the optimality conditions hold to the tolerance.
    """

    coefficients: Float[Array, " n"]
    bias: Float[Array, ""]
    gap: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]


def solve(
    gram: ArrayLike | Gram,
    labels: ArrayLike,
    *,
    c: ArrayLike,
    tol: float = 1e-3,
    max_steps: int | None = None,
    init: ArrayLike | Solution | None = None,
    mesh: Mesh | None = None,
) -> Solution:
    """Trains a soft-margin SVM with a bias, by accelerated projected gradient on its dual.

    The coefficients and the bias are differentiable in `c` and in the Gram matrix, or the
    parameters of its product, at a cost in memory that does not depend on the steps taken. The
    result is feasible whether or not it has converged.

    Args:
        gram: a symmetric ``[n, n]`` matrix, a `jax.tree_util.Partial` that multiplies a vector by
            one, or both as a `Precomputed`.
        labels: ``[n]``; +1, -1, or 0 for padding.
        c: libsvm's C; one number, or one for each example.
        tol: libsvm's tolerance: the largest violation of the optimality conditions, in decision
            values.
        max_steps: when to give up. By default after 200,000 steps, or 20,000 whole products.
        init: coefficients or a solution to start from. They need not be feasible.
        mesh: splits a matrix by rows over its devices. Each step is then a whole product. Static.
    """
    init = init.coefficients if isinstance(init, Solution) else init
    operator, labels, c, init = map(_array_for_list, (gram, labels, c, init))
    _check_shapes(plain(operator), labels, c, init)
    if check_values(labels, c) == {0, 1}:
        message = "there are no negatives: label them -1, since 0 marks padding"
        warnings.warn(message, JhoughWarning, stacklevel=2)
    if (mesh := check_mesh(mesh)) and (callable(operator) or isinstance(operator, Precomputed)):
        raise JhoughError("mesh= splits a plain matrix; give a product's mesh to the product")
    if max_steps is None:
        max_steps = _MAX_PRODUCTS if mesh or callable(operator) else _MAX_STEPS
    problem = automatic((operator, labels, c, init), mesh) if mesh else (operator, labels, c, init)
    return _solve(*problem, tol, max_steps, mesh)


def _array_for_list(value: Any) -> Any:
    """Makes an array of a list, which jit would take for a tree."""
    return np.asarray(value) if type(value) in (list, tuple) else value


def _check_shapes(gram: Any, labels: Any, c: Any, init: Any) -> None:
    shape = np.shape(labels)
    if len(shape) != 1 or shape == (0,):
        raise JhoughError(f"labels must have one entry an example, but have shape {shape}")
    if callable(gram) and not isinstance(gram, jax.tree_util.Partial):
        raise JhoughError("wrap the function that multiplies by gram in jax.tree_util.Partial")
    if not callable(gram) and np.shape(gram) != shape * 2:
        raise JhoughError(f"gram must be {shape * 2} for these labels, but is {np.shape(gram)}")
    if np.shape(c) not in ((), shape):
        raise JhoughError(f"c must be one number or have shape {shape}, but has {np.shape(c)}")
    if init is not None and np.shape(init) != shape:
        raise JhoughError(f"init must have shape {shape}, but has {np.shape(init)}")


def check_values(labels: Any, c: Any) -> set[float]:
    """Refuses impossible labels and C, unless traced. Returns the labels known to occur."""
    if readable(c) and not np.all(np.asarray(c) >= 0):
        raise JhoughError(f"c must be 0 or more, but its least value is {np.min(np.asarray(c))}")
    if not readable(labels):
        return set()
    kinds = set(np.unique(np.asarray(labels)).tolist())
    if stray := kinds - {-1, 0, 1}:
        raise JhoughError(f"labels must be +1, -1, or 0 for padding, but one is {stray.pop()}")
    return kinds


@functools.partial(jax.jit, static_argnames="mesh")
def _solve(
    gram: Gram,
    labels: Array,
    c: Array,
    init: Array | None,
    tol: Array,
    max_steps: Array,
    mesh: Mesh | None,
) -> Solution:
    dtype = jnp.result_type(jnp.float32, c, *jax.tree.leaves(gram))
    if isinstance(gram, jax.Array):
        gram = by_rows(gram.astype(dtype), mesh) if mesh else gram.astype(dtype)
    labels, c = labels.astype(dtype), c.astype(dtype)
    bounds = Bounds.of(labels, c)
    init = None if init is None else init.astype(dtype)
    beta, gradient, steps = _optimum(gram, bounds, labels, init, tol, max_steps)
    gradient = jnp.where(labels != 0, gradient, 0)
    bias = bounds.bias(beta, gradient)
    gap = jax.lax.stop_gradient(bounds.gap(beta, gradient + bias))
    converged = (bounds.violation(beta, gradient) <= tol) & jnp.isfinite(gradient).all()
    return Solution(coefficients=beta, bias=bias, gap=gap, steps=steps, converged=converged)


@jax.custom_jvp
def _optimum(
    gram: Gram, bounds: Bounds, labels: Vector, init: Vector | None, tol: Array, max_steps: Array
) -> Iterate:
    if init is None:
        start = Iterate(jnp.zeros_like(labels), -labels, jnp.array(0))
    else:
        beta = project(jnp.clip(init, *bounds), *bounds)
        start = Iterate(beta, multiply(gram, beta) - labels, jnp.array(0))
    return minimise(gram, bounds, labels, start, tol, max_steps)


@_optimum.defjvp
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple[Iterate, Iterate]:
    end = _optimum(*primals)
    (gram, bounds, *_), (d_gram, d_bounds, *_) = primals, tangents
    d_beta, d_gradient = implicit.tangents(gram, bounds, end.beta, d_gram, d_bounds)
    no_steps: Any = np.zeros((), jax.dtypes.float0)
    return end, Iterate(d_beta, d_gradient, no_steps)
