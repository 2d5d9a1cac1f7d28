"""Runs independent pieces of one job side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this, threads wait for the interpreter's lock rather than for the device.
_MOST_THREADS = 4


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[function(item) for item in items]``, with one item's host work behind another's program.

    The first item runs alone, so whatever it compiles or caches is made once.
    """
    first = [function(item) for item in items[:1]]
    device = jax.default_device.value  # this setting belongs to the calling thread

    def on_device(item: Item) -> Result:
        with jax.default_device(device):
            return function(item)

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return first + list(pool.map(on_device, items[1:]))
