"""The three forms in which the solver takes a Gram matrix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jhough.ops.sharding import everywhere, filled, shard

Vector = Float[Array, " n"]


class Precomputed(NamedTuple):
    """A Gram matrix, and a function that multiplies by the same matrix.

    Values come from the matrix and derivatives from the function. The solution's derivative needs
    the matrix's only times one vector, which is often far cheaper than the matrix's own.
    """

    matrix: Float[Array, "n n"]
    product: jax.tree_util.Partial


Gram = Float[Array, "n n"] | jax.tree_util.Partial | Precomputed


def plain(gram: Gram) -> Float[Array, "n n"] | jax.tree_util.Partial:
    """The matrix if there is one, or else the function."""
    return gram.matrix if isinstance(gram, Precomputed) else gram


def multiply(gram: Gram, vector: Vector) -> Vector:
    """Kv, whichever form K has."""
    if isinstance(gram, Precomputed):
        return _multiply_precomputed(gram, vector)
    if callable(gram):
        return gram(vector).astype(vector.dtype)
    # K is symmetric, and from this side JAX 0.12 multiplies four times as fast on a CPU.
    return jnp.matmul(vector, gram, precision="highest")


def by_rows(gram: Float[Array, "n n"], mesh: Mesh) -> jax.tree_util.Partial:
    """The product with a matrix of which each device of a mesh reads only its own rows."""

    def own_share(part: tuple[Array, Vector]) -> Float[Array, "1 n"]:
        return multiply(*part)[None]

    def product(rows: Array, vector: Vector) -> Vector:
        return everywhere(shard(own_share, mesh)((rows, filled(vector, mesh))).sum(axis=0), mesh)

    return jax.tree_util.Partial(product, filled(gram, mesh))


@jax.custom_jvp
def _multiply_precomputed(gram: Precomputed, vector: Vector) -> Vector:
    return multiply(gram.matrix, vector)


@_multiply_precomputed.defjvp
def _multiply_precomputed_jvp(primals: tuple, tangents: tuple) -> tuple[Vector, Vector]:
    (gram, vector), (d_gram, d_vector) = primals, tangents
    _, drift = jax.jvp(lambda f: multiply(f, vector), (gram.product,), (d_gram.product,))
    return multiply(gram, vector), drift + multiply(gram.matrix, d_vector)
