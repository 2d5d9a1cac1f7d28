"""Examples as sets of local features, and the grid on which they may lie."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jhough.ops.sharding import readable
from jhough.records import JhoughError

# The most entries that a 32-bit index reaches: 46,340 examples squared, which fill 8 GiB.
_MAX_ENTRIES = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Features:
    """The local features of n examples, each padded to f.

    Attributes:
        xy: ``[n, f, 2]``, pixels from the object's centre.
        word: ``[n, f]``, or ``[n, f, k]`` for several words a feature.
        weight: shaped like `word`; used as given, and 0 for padding.
        scale: ``[n, f]``, the size of each feature, if only similar sizes are to meet.
    """

    xy: Float[Array, "n f 2"]
    word: Int[Array, "n f *k"]
    weight: Float[Array, "n f *k"]
    scale: Float[Array, "n f"] | None = None

    @property
    def dtype(self) -> np.dtype:
        """The precision in which the kernel is computed."""
        return jnp.result_type(jnp.float32, self.xy, self.weight)


@dataclasses.dataclass(frozen=True)
class Grid:
    """Cells centred on the object's centre. Hashable, so it can be a static argument.

    A feature is rounded to the nearest cell, and counts for nothing outside the grid.

    Attributes:
        shape: rows and columns.
        stride: pixels from one cell to the next.
        scales: the feature scales that occur, if features have one. Each is rounded to the
            nearest of these in ratio.
    """

    shape: tuple[int, int]
    stride: float
    scales: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if np.shape(self.shape) != (2,) or min(self.shape) < 1 or not self.stride > 0:
            raise JhoughError(f"a grid needs a positive (rows, columns) and stride, not {self}")
        if self.scales is not None and not min(self.scales, default=0) > 0:
            raise JhoughError(f"a grid's scales must be positive, or None, not {self.scales}")
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "stride", float(self.stride))
        if self.scales is not None:
            object.__setattr__(self, "scales", tuple(map(float, self.scales)))

    @property
    def num_cells(self) -> int:
        """Rows times columns."""
        return self.shape[0] * self.shape[1]

    @property
    def num_scales(self) -> int:
        """How many rows of a vote table each word has."""
        return 1 if self.scales is None else len(self.scales)

    @property
    def xy(self) -> np.ndarray:
        """``[rows * columns, 2]``, the centres of the cells, row by row."""
        y, x = ((np.arange(size) - (size - 1) / 2) * self.stride for size in self.shape)
        return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    def cell(self, xy: Float[Array, "*n 2"]) -> tuple[Int[Array, "*n"], Array]:
        """The index of each point's cell, and whether the point is inside the grid at all."""
        rows, columns = self.shape
        i = jnp.floor(xy[..., 1] / self.stride + rows / 2)
        j = jnp.floor(xy[..., 0] / self.stride + columns / 2)
        inside = (i >= 0) & (i < rows) & (j >= 0) & (j < columns)
        return jnp.where(inside, i * columns + j, 0).astype(jnp.int32), inside

    def scale_bin(self, scale: Float[Array, "*n"] | None) -> Int[Array, "*n"]:
        """The index of the nearest of the grid's scales; 0 where there are none."""
        if (scale is None) != (self.scales is None):
            raise JhoughError("give scales to both the features and the grid, or to neither")
        if scale is None:
            return jnp.zeros((), jnp.int32)
        distance = jnp.abs(jnp.log(scale[..., None] / np.array(self.scales)))
        return jnp.argmin(distance, axis=-1).astype(jnp.int32)


def check_features(features: Features, num_words: int) -> None:
    """Refuses shapes that disagree and, where their values are known, words out of range."""
    xy, word, weight = map(np.shape, (features.xy, features.word, features.weight))
    if len(word) not in (2, 3) or weight != word or xy != (*word[:2], 2) or 0 in word:
        raise JhoughError(
            "features need xy [n, f, 2], and word and weight both [n, f] or [n, f, k], none empty, "
            f"but have {xy}, {word} and {weight}"
        )
    if features.scale is not None and np.shape(features.scale) != word[:2]:
        raise JhoughError(f"scale must have shape {word[:2]}, but has {np.shape(features.scale)}")
    if not jnp.issubdtype(features.word.dtype, jnp.integer):
        raise JhoughError(f"words must be integers, not {features.word.dtype}")
    if readable(features.word, features.weight):
        words = np.asarray(features.word)
        stray = words[((words < 0) | (words >= num_words)) & (np.asarray(features.weight) != 0)]
        if stray.size:
            raise JhoughError(
                f"word {stray[0]} is not among num_words={num_words}; padding needs weight 0"
            )


def check_matrix_size(a: Features, b: Features) -> None:
    """Refuses a Gram matrix that is past the limit, before any of it is allocated."""
    if len(a.xy) * len(b.xy) > _MAX_ENTRIES:
        raise JhoughError(
            f"a Gram matrix of {len(a.xy)} by {len(b.xy)} examples is too large; "
            "take fewer, or use isk.product"
        )


def per_example(features: Features, values: ArrayLike, num_words: int, name: str) -> Array:
    """Checks features together with one number for each of their examples."""
    check_features(features, num_words)
    values = jnp.asarray(values)
    if values.shape != (len(features.xy),):
        raise JhoughError(f"{len(features.xy)} examples need as many {name}, not {values.shape}")
    return values
