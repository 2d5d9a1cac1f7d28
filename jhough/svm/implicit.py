"""The derivative of the solution, from the optimality conditions and not from the steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jhough.svm.dual import Bounds, centred, probe
from jhough.svm.matrix import Gram, Vector, multiply, plain

# Duplicate support vectors make the free block singular. This many roundings of its typical
# diagonal entry, added to the diagonal, keep the derivative finite and barely change it.
_RIDGE = 100
# Conjugate gradients need about the root of the condition number in steps.
_MAX_STEPS = 1000


def tangents(
    gram: Gram, bounds: Bounds, beta: Vector, d_gram: Gram, d_bounds: Bounds
) -> tuple[Vector, Vector]:
    """How the optimal β, and Kβ, move with the Gram matrix and the box.

    Coefficients on a bound move with it. The free ones keep Σβ = 0 and keep their examples on the
    margin, so that dK β + K dβ is the same for them all: the fall of the bias.
    """
    free = bounds.free(beta)
    carried = jnp.where(free | (beta == 0), 0, jnp.where(beta > 0, d_bounds.upper, d_bounds.lower))
    balanced = carried - free * carried.sum() / jnp.maximum(free.sum(), 1)
    _, drift = jax.jvp(multiply, (gram, beta), (d_gram, balanced))
    correction = _solve_free_block(plain(gram), free, drift)
    # K times the correction, as a derivative: a product need not be transposable to have one.
    _, undone = jax.jvp(lambda vector: multiply(plain(gram), vector), (beta,), (correction,))
    return balanced - correction, drift - undone


def _solve_free_block(gram: Gram, free: Array, target: Vector) -> Vector:
    """The free vector of zero sum whose product with K equals the target, up to a constant."""
    eps = jnp.finfo(target.dtype).eps

    def block(vector: Vector) -> Vector:
        return centred(multiply(gram, centred(vector, free)), free)

    sample = centred(probe(target), free)
    typical = jnp.abs(jnp.sum(sample * block(sample))) / jnp.maximum(jnp.sum(sample**2), 1)
    typical = jax.lax.stop_gradient(jnp.where(typical > 0, typical, 1))

    def conjugate_gradients(matvec: Callable[[Vector], Vector], b: Vector) -> Vector:
        return jax.scipy.sparse.linalg.cg(matvec, b, tol=eps**0.5, maxiter=_MAX_STEPS)[0]

    # On its own, cg cannot be transposed in its right-hand side, which reverse mode needs here.
    solution = jax.lax.custom_linear_solve(
        lambda vector: block(vector) / typical + _RIDGE * eps * vector,
        centred(target, free),
        conjugate_gradients,
        symmetric=True,
    )
    return centred(solution, free) / typical
