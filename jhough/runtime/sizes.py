"""Size buckets: every new shape compiles again, so sizes are rounded up to a few."""

import math
from collections.abc import Iterator

import numpy as np


def bucket(size: int, *, minimum: int = 16, steps: int = 2) -> int:
    """Rounds a size up to one of `steps` evenly spaced sizes in each doubling.

    With two steps the sizes run 16, 24, 32, 48, 64 and so on.
    """
    if size <= minimum:
        return minimum
    step = max(1, 2 ** int(math.log2(size)) // steps)
    return -(-size // step) * step


def pad_to(array: np.ndarray, *sizes: int, fill: float = 0) -> np.ndarray:
    """Pads the leading axes of an array at their ends, up to `sizes`."""
    padded = np.full((*sizes, *array.shape[len(sizes) :]), fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def batches(size: int, *arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Cuts arrays of one length into batches of one size, padded with zeros; at least one."""
    for start in range(0, max(len(arrays[0]), 1), size):
        yield tuple(pad_to(array[start : start + size], size) for array in arrays)
