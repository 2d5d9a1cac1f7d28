"""Runs one function on many small items, in programs that do not depend on how many there are.

A CPU is fastest on one item at a time, which stays in its cache, with a thread for each core. An
accelerator is fastest on many at once.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jhough.runtime.devices import on_cpu
from jhough.runtime.sizes import bucket, pad_to
from jhough.runtime.threads import THREADS, in_threads

# Items in one call, on a CPU and elsewhere.
_CPU_CHUNK, _MIN_CAPACITY = 64, 256
# Fewer items are not worth another thread's start.
_MIN_SHARE = 4

# Takes a chunk of items and how many of them are real.
OnChunk = Callable[[Any, Any], Any]


def capacity_for(count: int) -> int:
    """The padded length of so many items: one of a few while that is cheap, then a tight one."""
    few = (_MIN_CAPACITY * 4**step for step in range(3))
    return next((capacity for capacity in few if count <= capacity), bucket(count, steps=4))


def map_first(function: Callable[[Any], Any], items: Any, count: Any, *, sequential: bool) -> Any:
    """`vmap`, for when only the first `count` results matter. `sequential` computes just those."""
    if not sequential:
        return jax.vmap(function)(items)
    one = jax.jit(lambda index: function(jax.tree.map(lambda leaf: leaf[index], items)))
    size = len(jax.tree.leaves(items)[0])
    start = jnp.zeros_like(count)
    empty = jax.tree.map(lambda s: jnp.zeros((size, *s.shape), s.dtype), one.eval_shape(start))

    def add(index: jax.Array, results: Any) -> Any:
        put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, results, one(index))

    return jax.lax.fori_loop(start, count, add, empty)


def in_chunks(function: OnChunk, items: np.ndarray) -> Iterator[tuple[int, int, Any]]:
    """Yields the start and the end of each chunk of the items, and its padded results."""
    size, count = _chunk_size(), len(items)
    threads = int(np.clip(count // _MIN_SHARE, 1, THREADS)) if on_cpu() else 1
    ends = np.linspace(0, count, max(-(-count // (size * threads)), 1) * threads + 1).astype(int)

    def run(bounds: tuple[int, int]) -> tuple[int, int, Any]:
        start, end = bounds
        results = function(pad_to(items[start:end], size), np.int32(end - start))
        return start, end, jax.block_until_ready(results) if threads > 1 else results

    return (in_threads if threads > 1 else map)(run, list(pairwise(ends.tolist())))


def spread(function: OnChunk, items: Any, count: Any) -> Any:
    """The results for the first `count` of some items that are padded to `capacity_for` them.

    The results are on the device, and padded alike. Also works under `jit`.
    """
    if isinstance(count, jax.Array):
        size = _chunk_size()
        chunks = items.reshape(-1, size, *items.shape[1:])
        counts = (count - size * jnp.arange(len(chunks))).clip(0, size)
        results = jax.lax.map(lambda pair: function(*pair), (chunks, counts))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), results)
    results = None
    for start, end, chunk in in_chunks(function, items[:count]):
        if results is None:
            results = chunk if len(items) == _chunk_size() else _padded(chunk, len(items))
        else:
            results = _with_chunk(results, chunk, start, end)
    return results


def _chunk_size() -> int:
    return _CPU_CHUNK if on_cpu() else _MIN_CAPACITY


@functools.partial(jax.jit, static_argnums=(1,))
def _padded(chunk: Any, size: int) -> Any:
    return jax.tree.map(lambda a: jnp.pad(a, [(0, size - len(a))] + [(0, 0)] * (a.ndim - 1)), chunk)


@functools.partial(jax.jit, donate_argnums=0)
def _with_chunk(results: Any, chunk: Any, start: jax.Array, end: jax.Array) -> Any:
    def put(whole: jax.Array, part: jax.Array) -> jax.Array:
        index = start + jnp.arange(len(part))
        return whole.at[jnp.where(index < end, index, len(whole))].set(part, mode="drop")

    return jax.tree.map(put, results, chunk)
