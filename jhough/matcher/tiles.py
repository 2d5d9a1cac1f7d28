"""Overlap-save tiles for the dense searches, and the kernels that slide over them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jhough.runtime.sizes import bucket

# Each group of this many poses proposes its own peaks, so a place keeps a candidate for each sixth
# or so of a turn, and a nearly symmetric object gets its right angle.
_POSES_PER_GROUP = 8
# A tile is at least this many margins wide, so that a third of it or more is not margin.
_MARGINS = 5
# Bytes of kernels that are kept from one image to the next; the rest are made anew.
_KEPT_BYTES = 2**28


class Tiling(NamedTuple):
    """Squares of `side` pixels, whose results hold inside a `margin`."""

    side: int
    margin: int

    @classmethod
    def with_margin(cls, margin: float, least_side: int) -> "Tiling":
        """A tiling with at least this margin, in one of a few sizes that transform fast."""
        return cls(bucket(_MARGINS * math.ceil(margin), least=least_side), math.ceil(margin))

    @property
    def step(self) -> int:
        """The side of the part that holds."""
        return self.side - 2 * self.margin

    def corners(self, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        """The x and y at which each tile's inner part starts, to cover a map of this shape."""
        rows, columns = (range(0, size, self.step) for size in shape)
        return [(x, y) for y in rows for x in columns]


def in_groups(poses: np.ndarray) -> np.ndarray:
    """``[groups, size, 2]`` poses, the last group filled up by repeating."""
    size = 1 if len(poses) <= _POSES_PER_GROUP // 2 else _POSES_PER_GROUP
    return np.pad(poses, ((0, -len(poses) % size), (0, 0)), mode="edge").reshape(-1, size, 2)


class Kernels:
    """Iterates over what `make` gives for each batch of poses, and keeps the first of them."""

    def __init__(self, batches: np.ndarray, make: Callable[[np.ndarray], Any]) -> None:
        self._batches, self._make = batches, make
        self._kept: dict[int, Any] = {}

    def __iter__(self) -> Iterator[Any]:
        for index, batch in enumerate(self._batches):
            if (made := self._kept.get(index)) is None:
                # Waiting keeps a long search from queueing more kernels than memory holds.
                made = jax.block_until_ready(self._make(batch))
                if (index + 1) * sum(leaf.nbytes for leaf in jax.tree.leaves(made)) <= _KEPT_BYTES:
                    self._kept[index] = made
            yield made
