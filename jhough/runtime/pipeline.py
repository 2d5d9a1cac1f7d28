"""Keeps a device busy over a stream of frames."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn


def pipeline[Item, Result](
    start: Callable[[Item], Callable[[], Result]], items: Iterable[Item], *, ahead: int = 2
) -> Iterator[Result]:
    """Yields ``start(item)()`` for each item, with the next few already started.

    `start` hands an item to the device without waiting, and returns the function that reads the
    result back. An item's error is raised in its turn, after the results before it.
    """
    waiting: collections.deque[Callable[[], Result]] = collections.deque()
    for finish in _started(start, items):
        waiting.append(finish)
        if len(waiting) > ahead:
            yield waiting.popleft()()
    while waiting:
        yield waiting.popleft()()


def in_batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items, and a shorter one at the end or before an error."""
    batch: list[Item] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _started[Item, Result](
    start: Callable[[Item], Callable[[], Result]], items: Iterable[Item]
) -> Iterator[Callable[[], Result]]:
    try:
        yield from map(start, items)
    except Exception as error:
        yield functools.partial(_fail, error)


def _fail(error: Exception) -> NoReturn:
    raise error
