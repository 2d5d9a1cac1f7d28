"""The Hough vote: an SVM's decision values as sums of look-ups in its vote table."""

import functools

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def vote(
    word: Int[Array, "height width k"],
    weight: Float[Array, "height width k"],
    table: Float[Array, "words rows cols"],
    *,
    full: bool = False,
) -> Float[Array, "_height _width"]:
    """The Hough map of a grid of features with `k` words each.

    Zhang and Chen, Eq. 3. Entry ``[i, j]`` is the decision value, less the bias, of the window
    whose top-left cell is ``(i, j)``. Empty slots have weight 0. Differentiable in the weights and
    the table.

    With `full`, the map also has the windows that reach past the grid, and starts with the one
    whose last cell is ``(0, 0)``. The full maps of neighbouring grids add up to that of both.
    """
    chex.assert_equal_shape([word, weight])
    chex.assert_rank([word, table], 3)
    word, weight, table = jnp.asarray(word), jnp.asarray(weight), jnp.asarray(table)
    (height, width, slots), (_, rows, cols) = word.shape, table.shape
    entries = table.reshape(len(table), -1)

    # A feature fetches all its word's votes at once, which vectorises. Each row of them then moves
    # to the row of windows that it is for, counted from the bottom, and at last each column.
    def add_row(row: Array, votes: Array) -> Array:
        words, weights = word[height - 1 - row], weight[height - 1 - row]
        cast = (
            weights[:, k, None] * entries.take(words[:, k], 0, mode="clip") for k in range(slots)
        )
        so_far = jax.lax.dynamic_slice_in_dim(votes, row, rows, axis=1)
        total = so_far + functools.reduce(jnp.add, cast).reshape(width, rows, cols)
        return jax.lax.dynamic_update_slice_in_dim(votes, total, row, axis=1)

    empty = jnp.zeros((width, height + rows - 1, cols), jnp.result_type(weight, table))
    votes = jax.lax.fori_loop(0, height, add_row, empty)
    moved = (jnp.pad(votes[..., col], ((cols - 1 - col, col), (0, 0))) for col in range(cols))
    hough = functools.reduce(jnp.add, moved).T[::-1]
    return hough if full else hough[rows - 1 : height, cols - 1 : width]


def feature_votes(
    word: Int[Array, "rows cols k"],
    weight: Float[Array, "rows cols k"],
    table: Float[Array, "words rows cols"],
) -> Float[Array, "rows cols"]:
    """What each cell of one window gives to that window's score."""
    row, col, _ = jnp.indices(word.shape, sparse=True)
    return jnp.sum(weight * jnp.asarray(table)[word, row, col], axis=-1)
