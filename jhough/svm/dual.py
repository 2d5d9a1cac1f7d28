"""The dual problem and its optimality conditions.

In signed coefficients β = α·y, the dual minimises ½ βᵀKβ − yᵀβ over a box cut by Σβ = 0. Its
gradient is Kβ − y: each example's decision value, less the bias, less its label.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Vector = Float[Array, " n"]
Gram = Float[Array, "n n"] | jax.tree_util.Partial


def multiply(gram: Gram, vector: Vector) -> Vector:
    """Kv, for a matrix or for a function that multiplies by one."""
    if callable(gram):
        return gram(vector).astype(vector.dtype)
    return jnp.matmul(gram, vector, precision="highest")


def centred(vector: Vector, among: Bool[Array, " n"]) -> Vector:
    """The nearest vector that sums to zero and is zero outside `among`."""
    vector = jnp.where(among, vector, 0)
    return jnp.where(among, vector - vector.sum() / jnp.maximum(among.sum(), 1), 0)


def probe(like: Vector) -> Vector:
    """A fixed vector with no pattern that a matrix is likely to share. Quick to compile."""
    return jnp.sin(jnp.arange(1, len(like) + 1, dtype=like.dtype) ** 2)


class Box(NamedTuple):
    """The bounds of the signed coefficients. Both are zero for padding."""

    lower: Vector
    upper: Vector

    def free(self, beta: Vector) -> Bool[Array, " n"]:
        """Which examples are free support vectors, and so lie on the margin."""
        return (self.lower < beta) & (beta < self.upper)

    def bias_range(self, beta: Vector, gradient: Vector) -> tuple[Array, Array]:
        """The least and the most bias that the optimality conditions allow.

        Short of the optimum the least exceeds the most. The excess is libsvm's measure of error.
        """
        least = jnp.where(beta < self.upper, -gradient, -jnp.inf).max()
        most = jnp.where(beta > self.lower, -gradient, jnp.inf).min()
        return least, most

    def violation(self, beta: Vector, gradient: Vector) -> Array:
        """How far the optimality conditions are from holding, in decision values."""
        least, most = self.bias_range(beta, gradient)
        return least - most

    def bias(self, beta: Vector, gradient: Vector) -> Array:
        """The mean over the free support vectors or, with none, the middle of the range."""
        free, ends = self.free(beta), jnp.stack(self.bias_range(beta, gradient))
        return jnp.where(free.any(), _mean(-gradient, free), _mean(ends, jnp.isfinite(ends)))

    def gap(self, beta: Vector, residual: Vector) -> Array:
        """The primal objective less the dual, where `residual` is decision value less label."""
        room = jnp.where(residual > 0, beta - self.lower, beta - self.upper)
        return jnp.sum(room * residual, where=residual != 0)


def _mean(values: Array, among: Array) -> Array:
    return jnp.where(among, values, 0).sum() / jnp.maximum(among.sum(), 1)
