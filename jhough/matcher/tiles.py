"""Overlap-save tiles for the dense searches, and the kernels that slide over them."""

from collections.abc import Callable, Iterator
from typing import Any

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


def tile_side(margin: int, least: int) -> int:
    """The side of a tile with this margin: one of a few that transform fast."""
    return bucket(_MARGINS * margin, least=least)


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
                # This waits for what was queued before, so that kernels do not pile up.
                made = jax.block_until_ready(self._make(batch))
                if (index + 1) * sum(leaf.nbytes for leaf in jax.tree.leaves(made)) <= _KEPT_BYTES:
                    self._kept[index] = made
            yield made
