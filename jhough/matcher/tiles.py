"""Overlap-save tiles for the dense searches, and the kernels that slide over them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jhough.runtime.sizes import bucket

# Poses that one call correlates. Each such group proposes its own peaks, so a place keeps a
# candidate for each sixth or so of a turn, and a nearly symmetric object gets its right angle.
_POSES_PER_CALL = 8
# A tile is at least this many margins wide, so that a third of it or more is not margin.
_MARGINS = 5
# Bytes of kernels that are kept from one tile to the next; the rest are made anew.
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


class Kernels:
    """Iterates over groups of poses of one size, each with the spectra that `make` gives it."""

    def __init__(self, poses: np.ndarray, make: Callable[[np.ndarray], Any]) -> None:
        size = 1 if len(poses) <= _POSES_PER_CALL // 2 else _POSES_PER_CALL
        filled = np.pad(poses, ((0, -len(poses) % size), (0, 0)), mode="edge")
        self._groups, self._make = filled.reshape(-1, size, 2), make
        self._kept: dict[int, Any] = {}

    def __iter__(self) -> Iterator[tuple[np.ndarray, Any]]:
        for index, group in enumerate(self._groups):
            if (made := self._kept.get(index)) is None:
                made = self._make(group)
                if (index + 1) * sum(leaf.nbytes for leaf in jax.tree.leaves(made)) <= _KEPT_BYTES:
                    self._kept[index] = made
            yield group, made
