"""The kernel for features on a grid: scatter, blur, gather.

There K = Φ G Φᵀ, where Φ counts each example's words by cell and G is the window function between
cells. A table is laid out ``[cell, row]``, so that neighbouring features read neighbouring memory.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jhough.isk.features import Features, Grid
from jhough.isk.windows import Window

# Examples whose tables are built together, as the last axis, so that one look-up serves them all.
_BLOCK = 32
# Look-ups that are summed in one pass over a block of the Gram matrix.
_UNROLL = 8

_einsum = functools.partial(jnp.einsum, precision="highest")


class Slots(NamedTuple):
    """Φ, by its entries: where in a flat table each example's words fall, and their weights."""

    place: Int[Array, "n m"]
    weight: Float[Array, "n m"]


def slots(features: Features, num_words: int, grid: Grid) -> Slots:
    """Rounds features to the grid. Those outside it, or outside the codebook, get weight 0."""
    word = features.word.astype(jnp.int32).reshape(len(features.xy), -1)
    weight = features.weight.astype(features.dtype).reshape(word.shape)
    cell, inside = grid.cell(features.xy)
    first = jnp.where(
        inside, cell * num_words * grid.num_scales + grid.scale_bin(features.scale), -1
    )
    first = jnp.repeat(first, word.shape[1] // first.shape[1], axis=1)
    counts = (first >= 0) & (word >= 0) & (word < num_words)
    return Slots(jnp.where(counts, first + word * grid.num_scales, 0), jnp.where(counts, weight, 0))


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
    return read(a, table(b, coefficients, window, num_words, grid), num_words, grid)


def read(
    a: Features, votes: Float[Array, " size"], num_words: int, grid: Grid
) -> Float[Array, " n"]:
    """Φ times a flat table."""
    phi = slots(a, num_words, grid)
    return jnp.sum(phi.weight * look_up(votes, phi.place), axis=1)


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def gram(
    a: Features, b: Features, window: Window, num_words: int, grid: Grid
) -> Float[Array, "n_a n_b"]:
    """Φ_a G Φ_bᵀ, a block of columns at a time."""
    passes = _split(slots(a, num_words, grid), _UNROLL, axis=1)

    @jax.checkpoint
    def columns(block: Slots) -> Float[Array, "n_a block"]:
        return _sum_look_ups(_tables(block, window, num_words, grid), passes)

    blocks = jax.lax.map(columns, _split(slots(b, num_words, grid), _BLOCK, axis=0))
    return jnp.moveaxis(blocks, 0, 1).reshape(len(a.xy), -1)[:, : len(b.xy)]


@functools.partial(jax.jit, static_argnames=("num_words", "grid"))
def symmetric_gram(a: Features, window: Window, num_words: int, grid: Grid) -> Float[Array, "n n"]:
    """Φ G Φᵀ with half the look-ups.

    Each block of columns meets the half of the rows that follows it, wrapping round at the end, so
    that all blocks have one shape. The transpose has the rest.
    """
    blocks = _split(slots(a, num_words, grid), _BLOCK, axis=0)
    count = len(blocks.place)
    n, height = count * _BLOCK, (count // 2 + 1) * _BLOCK
    twice = jax.tree.map(lambda x: jnp.tile(x.reshape(n, -1), (2, 1))[: n + height], blocks)
    passes = _split(twice, _UNROLL, axis=1)

    @jax.checkpoint
    def columns(start_and_block: tuple[Array, Slots]) -> Float[Array, "height block"]:
        start, block = start_and_block
        return _sum_look_ups(_tables(block, window, num_words, grid), passes, start, height)

    halves = jax.lax.map(columns, (jnp.arange(0, n, _BLOCK), blocks))
    return _mirrored(halves.reshape(count, -1, _BLOCK, _BLOCK), len(a.xy))


def _mirrored(tiles: Float[Array, "count reach block block"], n: int) -> Float[Array, "n n"]:
    """The symmetric matrix in whose column j of tiles ``tiles[j, k]`` lies k below the diagonal.

    It is built a row of tiles at a time, which stays in the cache as a whole transpose would not.
    """
    count, reach = tiles.shape[:2]
    column = jnp.arange(count)

    def strip(row: Array) -> Float[Array, "block n"]:
        below, above = (row - column) % count, (column - row) % count
        direct = tiles[column, jnp.minimum(below, reach - 1)]
        turned = tiles[row, jnp.minimum(above, reach - 1)].mT
        # A tile that was computed both ways takes their mean, so that symmetry is exact.
        share = ((jnp.sign(above - below) + 1) / 2).astype(tiles.dtype)[:, None, None]
        return jnp.moveaxis(share * direct + (1 - share) * turned, 0, 1).reshape(_BLOCK, -1)[:, :n]

    return jax.lax.map(strip, column).reshape(-1, n)[:n]


def _tables(block: Slots, window: Window, num_words: int, grid: Grid) -> Float[Array, "size block"]:
    """The blurred table of each example in a block."""
    counts = jnp.zeros((grid.num_cells * num_words * grid.num_scales, _BLOCK), block.weight.dtype)
    counts = counts.at[block.place, jnp.arange(_BLOCK)[:, None]].add(block.weight)
    return blur(counts, window, grid)


def _sum_look_ups(
    tables: Float[Array, "size block"],
    passes: Slots,
    start: Array | int = 0,
    height: int | None = None,
) -> Float[Array, "height block"]:
    """The weighted look-ups of `height` examples from `start` on, summed a few slots at a time."""
    height = height or passes.place.shape[2]

    def add(total: Array, some: Slots) -> tuple[Array, None]:
        some = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, height, 1), some)
        for place, weight in zip(*some, strict=True):
            total += weight[:, None] * look_up(tables, place)
        return total, None

    empty = jnp.zeros((height, _BLOCK), jnp.result_type(tables, passes.weight))
    return jax.lax.scan(add, empty, passes)[0]


def _split(phi: Slots, size: int, *, axis: int) -> Slots:
    """Cuts one axis into ``[parts, size]``, in front of the other. The last part is padded."""

    def split(array: Array) -> Array:
        array = jnp.moveaxis(array, axis, 0)
        return jnp.pad(array, ((0, -len(array) % size), (0, 0))).reshape(-1, size, array.shape[1])

    return jax.tree.map(split, phi)
