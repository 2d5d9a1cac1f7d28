"""The kernel over a mesh: each device takes some of the examples. Padding has weight 0."""

import functools

import jax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jhough.isk import gridded, pairwise
from jhough.isk.features import Features, Grid
from jhough.isk.windows import Window
from jhough.ops.sharding import everywhere, filled, shard

_jit = functools.partial(jax.jit, static_argnames=("num_words", "grid", "mesh"))


@_jit
def gram(
    a: Features, b: Features, window: Window, num_words: int, grid: Grid | None, mesh: Mesh
) -> Float[Array, "n_a n_b"]:
    """The Gram matrix, by rows."""

    def rows(some: Features, b: Features, window: Window) -> Float[Array, "some n_b"]:
        if grid is None:
            return pairwise.gram(some, b, window, num_words)
        # The columns' examples are the ones that are blurred, so this way round none is twice.
        return gridded.gram(b, some, window, num_words, grid).T

    return shard(rows, mesh)(filled(a, mesh), b, window)[: len(a.xy)]


@_jit
def product(
    a: Features,
    b: Features,
    coefficients: Float[Array, " n_b"],
    window: Window,
    num_words: int,
    grid: Grid | None,
    mesh: Mesh,
) -> Float[Array, " n_a"]:
    """Kβ. On a grid, only one table and the result pass between the devices."""
    if grid is None:
        pairs = functools.partial(pairwise.product, num_words=num_words)
        values = shard(pairs, mesh)(filled(a, mesh), b, coefficients, window)
    else:

        def counts(some: tuple[Features, Array]) -> Float[Array, "1 size"]:
            phi = gridded.slots(some[0], num_words, grid)
            return gridded.collect(phi, some[1], num_words, grid)[None]

        total = everywhere(shard(counts, mesh)(filled((b, coefficients), mesh)).sum(axis=0), mesh)
        read = functools.partial(gridded.read, num_words=num_words, grid=grid)
        values = shard(read, mesh)(filled(a, mesh), gridded.blur(total, window, grid))
    return everywhere(values, mesh)[: len(a.xy)]
