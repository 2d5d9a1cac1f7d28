"""Runs independent pieces of one job side by side."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

# Beyond this, threads wait for the interpreter's lock rather than for the device.
THREADS = min(4, os.cpu_count() or 1)
_POOL = ThreadPoolExecutor(THREADS, "jhough")


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map` over brief calls that start no threads themselves, with a thread for each core."""
    return _POOL.map(_on_this_device(function), items) if len(items) > 1 else map(function, items)


def side_by_side[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map` over long calls, of which one can compile while another computes."""
    if len(items) < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(THREADS + 1)  # so that three calls on two cores end together
    try:
        yield from pool.map(_on_this_device(function), items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_this_device[Item, Result](function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    device = jax.default_device.value  # this setting belongs to the calling thread

    def on_device(item: Item) -> Result:
        with jax.default_device(device):
            return function(item)

    return on_device
