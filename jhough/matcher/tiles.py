"""Overlap-save tiles for the dense searches, and the kernels that slide over them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jhough.runtime.sizes import bucket

# Poses that one call correlates. Each such group proposes its own peaks, so a place keeps a
# candidate for each sixth or so of a turn, and a nearly symmetric object gets its right angle.
POSES_PER_CALL = 8
# A tile's transforms and temporaries stay within a core's cache at this size.
_LEAST_TILE = 128
# Pixels beyond the template's reach that the filters on a tile need.
_FILTER_REACH = 3
# Bytes of kernels that a template keeps between tiles and images; the rest are made anew.
_KEPT_BYTES = 2**28


class Tiling(NamedTuple):
    """Squares of `side` pixels, whose results hold inside a `margin`."""

    side: int
    margin: int

    @classmethod
    def for_reach(cls, reach: float) -> "Tiling":
        """The tiling for kernels that extend this far from their centre."""
        margin = math.ceil(reach) + _FILTER_REACH
        return cls(bucket(5 * margin, least=_LEAST_TILE), margin)

    @property
    def step(self) -> int:
        """The side of the part that holds."""
        return self.side - 2 * self.margin

    def corners(self, shape: tuple[int, int]) -> list[tuple[int, int]]:
        """The x and y at which each tile's inner part starts, to cover a map of this shape."""
        return [
            (x, y) for y in range(0, shape[0], self.step) for x in range(0, shape[1], self.step)
        ]


def pose_groups(poses: np.ndarray) -> np.ndarray:
    """The poses as ``[groups, size, 2]``, with the last one repeated to fill its group."""
    size = 1 if len(poses) < POSES_PER_CALL // 2 else POSES_PER_CALL
    return np.pad(poses, ((0, -len(poses) % size), (0, 0)), mode="edge").reshape(-1, size, 2)


def kernels(
    poses: np.ndarray, make: Callable[[np.ndarray], Any], kept: dict[int, Any]
) -> Iterator[tuple[np.ndarray, Any]]:
    """Each group of poses with its kernels, taken from `kept` or made and, if small, put there."""
    for index, group in enumerate(pose_groups(poses)):
        made = kept[index] if index in kept else make(group)
        if index not in kept and (index + 1) * _bytes(made) <= _KEPT_BYTES:
            kept[index] = made
        yield group, made


def _bytes(arrays: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(arrays))
