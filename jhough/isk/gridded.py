"""The kernel for features on a grid: scatter, blur, gather.

There K = Φ G Φᵀ, where Φ counts each example's words by cell and G is the window function between
cells. A table is laid out ``[cell, row]``, so that neighbouring features read neighbouring memory.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jhough.isk.features import Features, Grid, entries
from jhough.isk.windows import Window

# Examples whose tables are built together, as the last axis, so that one look-up serves them all.
_BLOCK = 32
# Look-ups that are summed in one pass over a block of the Gram matrix.
_UNROLL = 16

_einsum = functools.partial(jnp.einsum, precision="highest")


class Slots(NamedTuple):
    """Φ, by its entries: where in a flat table each example's words fall, and their weights."""

    place: Int[Array, "n m"]
    weight: Float[Array, "n m"]


def slots(features: Features, num_words: int, grid: Grid) -> Slots:
    """Rounds features to the grid. Those outside it get weight 0."""
    xy, word, weight, scale = entries(features, num_words)
    cell, inside = grid.cell(xy[:, :, None])
    row = grid.row(word, None if scale is None else scale[..., None])
    index = cell * (num_words * grid.num_scales) + row
    return Slots(index.reshape(len(xy), -1), jnp.where(inside, weight, 0).reshape(len(xy), -1))


def blur(counts: Float[Array, "size ..."], window: Window, grid: Grid) -> Float[Array, "size ..."]:
    """Multiplies flat tables by G. Nothing spreads beyond the grid."""
    (rows, columns), xy = grid.shape, jnp.asarray(grid.xy, counts.dtype)
    table = counts
    if grid.scales is not None:
        scales = jnp.asarray(grid.scales, counts.dtype)
        table = table.reshape(-1, len(scales), counts[0].size)
        table = _einsum("st,wtb->wsb", window.between_scales(scales, scales), table)
    if window.kind == "gaussian":  # It alone is a product of its two axes.
        across, down = (window.between(line, line) for line in (xy[:columns], xy[::columns]))
        table = _einsum("ik,km->im", down, table.reshape(rows, -1))
        across = jnp.broadcast_to(across, (rows, columns, columns))
        table = _einsum("ijl,ilm->ijm", across, table.reshape(rows, columns, -1))
    else:
        table = _einsum("cd,dm->cm", window.between(xy, xy), table.reshape(len(xy), -1))
    return table.reshape(counts.shape)


def collect(
    phi: Slots, coefficients: Float[Array, " n"], num_words: int, grid: Grid
) -> Float[Array, " size"]:
    """Φᵀβ: the examples' words, counted into one flat table."""
    amounts = phi.weight * coefficients[:, None]
    empty = jnp.zeros(grid.num_cells * num_words * grid.num_scales, amounts.dtype)
    return empty.at[phi.place].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(table: Float[Array, "size ..."], index: Int[Array, "*n"]) -> Float[Array, "..."]:
    """The entries of a flat table at slots, which are always within it."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def by_row(table: Float[Array, " size"], grid: Grid) -> Float[Array, "row rows columns"]:
    """A flat table in the layout of a vote table."""
    return table.reshape(grid.num_cells, -1).T.reshape(-1, *grid.shape)


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def table(
    features: Features, coefficients: Array, window: Window, num_words: int, grid: Grid
) -> Float[Array, " size"]:
    """G Φᵀβ, flat."""
    counts = collect(slots(features, num_words, grid), coefficients, num_words, grid)
    return blur(counts, window, grid)


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def product(
    a: Features, b: Features, coefficients: Array, window: Window, num_words: int, grid: Grid
) -> Float[Array, " n_a"]:
    """Φ_a G Φ_bᵀ β."""
    phi = slots(a, num_words, grid)
    votes = look_up(table(b, coefficients, window, num_words, grid), phi.place)
    return jnp.sum(phi.weight * votes, axis=1)


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def gram(
    a: Features, b: Features, window: Window, num_words: int, grid: Grid
) -> Float[Array, "n_a n_b"]:
    """Φ_a G Φ_bᵀ, a block of columns at a time."""
    phi_a, phi_b = slots(a, num_words, grid), slots(b, num_words, grid)
    passes = jax.tree.map(lambda x: _split(x.T, _UNROLL), phi_a)
    size = grid.num_cells * num_words * grid.num_scales
    dtype = jnp.result_type(phi_a.weight, phi_b.weight)

    @jax.checkpoint
    def columns(block: Slots) -> Float[Array, "n_a block"]:
        counts = jnp.zeros((size, _BLOCK), dtype)
        counts = counts.at[block.place, jnp.arange(_BLOCK)[:, None]].add(block.weight)
        tables = blur(counts, window, grid)

        def add(total: Array, some: Slots) -> tuple[Array, None]:
            for index, weight in zip(*some, strict=True):
                total += weight[:, None] * look_up(tables, index)
            return total, None

        return jax.lax.scan(add, jnp.zeros((len(phi_a.place), _BLOCK), dtype), passes)[0]

    blocks = jax.lax.map(columns, jax.tree.map(lambda x: _split(x, _BLOCK), phi_b))
    return jnp.moveaxis(blocks, 0, 1).reshape(len(phi_a.place), -1)[:, : len(phi_b.place)]


def _split(array: Float[Array, "n m"], size: int) -> Float[Array, "parts size m"]:
    """Cuts the first axis into equal parts, padding the last part with zeros."""
    return jnp.pad(array, ((0, -len(array) % size), (0, 0))).reshape(-1, size, array.shape[1])
