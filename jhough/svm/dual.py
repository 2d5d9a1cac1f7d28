"""The dual problem and its optimality conditions.

In signed coefficients β = α·y, the dual minimises ½ βᵀKβ − yᵀβ over a box cut by Σβ = 0. Its
gradient is Kβ − y: each example's decision value, less the bias, less its label.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jhough.svm.matrix import Vector


def centred(vector: Vector, among: Bool[Array, " n"]) -> Vector:
    """The nearest vector that sums to zero and is zero outside `among`."""
    return jnp.where(among, vector - mean(vector, among), 0)


def probe(like: Vector) -> Vector:
    """A fixed vector with no pattern that a matrix is likely to share. Quick to compile."""
    return jnp.sin(jnp.arange(1, len(like) + 1, dtype=like.dtype) ** 2)


class Bounds(NamedTuple):
    """The bounds of the signed coefficients. Both are zero for padding."""

    lower: Vector
    upper: Vector

    @classmethod
    def of(cls, labels: Array, c: Array) -> Self:
        """0 ≤ α ≤ C, for labels of +1, -1, or 0 for padding."""
        return cls(jnp.where(labels < 0, -c, 0), jnp.where(labels > 0, c, 0))

    def add(self, beta: Vector, move: Vector) -> Vector:
        """β + move, exactly on a bound wherever the move was cut to reach it."""
        moved = jnp.where(move <= self.lower - beta, self.lower, jnp.clip(beta + move, *self))
        return jnp.where(move >= self.upper - beta, self.upper, moved)

    def free(self, beta: Vector) -> Bool[Array, " n"]:
        """Which examples are free support vectors, and so lie on the margin."""
        return (self.lower < beta) & (beta < self.upper)

    def descent_rates(self, beta: Vector, gradient: Vector) -> Float[Array, "2 n"]:
        """The objective's fall per unit rise and per unit fall of each β; -inf at a bound."""
        can = jnp.stack([beta < self.upper, beta > self.lower])
        return jnp.where(can, jnp.stack([-gradient, gradient]), -jnp.inf)

    def bias_range(self, beta: Vector, gradient: Vector) -> tuple[Array, Array]:
        """The least and the most bias that the optimality conditions allow.

        Short of the optimum the least exceeds the most. The excess is libsvm's measure of error.
        """
        minimum, maximum = self.descent_rates(beta, gradient).max(axis=1)
        return minimum, -maximum

    def violation(self, beta: Vector, gradient: Vector) -> Array:
        """How far the optimality conditions are from holding, in decision values."""
        minimum, maximum = self.bias_range(beta, gradient)
        return minimum - maximum

    def centred_gradient(self, beta: Vector, gradient: Vector) -> Vector:
        """The gradient plus a guess at the bias, which changes no projection but shortens it."""
        minimum, maximum = self.bias_range(beta, gradient)
        return gradient + (minimum + maximum) / 2

    def bias(self, beta: Vector, gradient: Vector) -> Array:
        """The mean over the free support vectors or, with none, the middle of the range."""
        free, ends = self.free(beta), jnp.stack(self.bias_range(beta, gradient))
        return jnp.where(free.any(), mean(-gradient, free), mean(ends, jnp.isfinite(ends)))

    def gap(self, beta: Vector, residual: Vector) -> Array:
        """The primal objective less the dual, where `residual` is decision value less label."""
        slack = jnp.where(residual > 0, beta - self.lower, beta - self.upper)
        return jnp.sum(slack * residual, where=residual != 0)


def mean(values: Array, among: Array) -> Array:
    """The mean of the chosen values; 0 if there are none, and whatever the others hold."""
    return jnp.where(among, values, 0).sum() / jnp.maximum(among.sum(), 1)
