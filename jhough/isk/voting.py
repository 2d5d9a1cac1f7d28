"""The Hough vote: an SVM's decision values as sums of look-ups in its vote table."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def vote(
    word: Int[Array, "height width k"],
    weight: Float[Array, "height width k"],
    table: Float[Array, "words rows cols"],
) -> Float[Array, "height-rows+1 width-cols+1"]:
    """The Hough map of a grid of features with `k` words each.

    Zhang and Chen, Eq. 3. Entry ``[i, j]`` is the decision value, less the bias, of the window
    whose top-left cell is ``(i, j)``. Empty slots have weight 0. Differentiable in the weights and
    the table.
    """
    chex.assert_equal_shape([word, weight])
    chex.assert_rank([word, table], 3)
    word, weight, table = jnp.asarray(word), jnp.asarray(weight), jnp.asarray(table)
    _, rows, cols = table.shape
    height, width = word.shape[0] - rows + 1, word.shape[1] - cols + 1

    # A feature fetches a whole row of its word's table at once, which vectorises; look-ups of
    # single entries take twice as long. Only then does each column move to the window it is for.
    def add_row(row: Array, votes: Array) -> Array:
        words, weights = (jax.lax.dynamic_slice_in_dim(a, row, height) for a in (word, weight))
        entries = table[:, row]
        for slot in range(word.shape[2]):
            votes += weights[..., slot, None] * jnp.take(entries, words[..., slot], 0, mode="clip")
        return votes

    empty = jnp.zeros((height, word.shape[1], cols), jnp.result_type(weight, table))
    votes = jax.lax.fori_loop(0, rows, add_row, empty)
    return sum((votes[:, col : col + width, col] for col in range(1, cols)), votes[:, :width, 0])


def feature_votes(
    word: Int[Array, "rows cols k"],
    weight: Float[Array, "rows cols k"],
    table: Float[Array, "words rows cols"],
) -> Float[Array, "rows cols"]:
    """What each cell of one window gives to that window's score."""
    row, col, _ = jnp.indices(word.shape, sparse=True)
    return jnp.sum(weight * jnp.asarray(table)[word, row, col], axis=-1)
