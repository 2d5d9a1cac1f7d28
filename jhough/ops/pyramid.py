"""An image and its halvings, each stored row after row in a flat array.

Their sizes are data and not shapes, so one compiled program serves every image that fits, at
whichever level a template needs.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from jhough.ops import loops
from jhough.ops.fusion import stored
from jhough.ops.resample import interpolate, take

# A field of a record that holds NumPy arrays on the host, and JAX's in a program.
type Values = Any
# The image and eleven halvings, the last of which brings 16,384 px to 8.
LEVELS = 12
# Rows are halved in runs of this many pixels, which a CPU reads at vector speed.
_RUN = 32
# The filter of a halving. Plain means would let thin lines come and go with their place.
HALVING = np.array([1, 3, 3, 1], np.float32) / 8


class Raster(NamedTuple):
    """An image in its own type, with the offset and the gain that bring it to about 0..1.

    Attributes:
        values: the pixels row after row, then padding up to `capacity`.
        size: the width and the height.
        low: the value that becomes 0.
        gain: the inverse of the range.
    """

    values: Shaped[Values, "capacity c"]
    size: Int[Values, " 2"]
    low: Float[Values, ""]
    gain: Float[Values, ""]

    @property
    def gaps(self) -> bool:
        """Whether the type can hold missing pixels."""
        return bool(jnp.issubdtype(self.values.dtype, jnp.floating))

    def unit(self, values: Array) -> Array:
        """Some of the values as floats, without the image's offset and range."""
        return (values.astype(self.low.dtype) - self.low) * self.gain

    def channel(self, channel: Any, index: Int[Array, "..."]) -> Float[Array, "..."]:
        """One channel of some pixels."""
        return self.unit(take(self.values.ravel(), index * self.values.shape[1] + channel))

    def read(self, index: Int[Array, "..."]) -> Float[Array, "c ..."]:
        """All channels of some pixels."""
        each = np.arange(self.values.shape[1], dtype=index.dtype)
        return self.channel(each.reshape(-1, *[1] * index.ndim), index)

    def read_colour(self, colour: ArrayLike, index: Int[Array, "..."]) -> Float[Array, "..."]:
        """A weighted sum of the channels of some pixels."""
        return project([self.channel(k, index) for k in range(self.values.shape[1])], colour)

    def sample(self, x: Array, y: Array) -> Float[Array, "c ..."]:
        """All channels at some points; NaN outside the frame."""
        return interpolate(self.read, self.size, x, y, gaps=self.gaps)

    def sample_colour(self, colour: Array, x: Array, y: Array, *, cubic: bool = False) -> Array:
        """A weighted sum of the channels at some points; NaN outside the frame."""
        read = functools.partial(self.read_colour, colour)
        return interpolate(read, self.size, x, y, cubic=cubic, gaps=self.gaps)

    def cut(self, corner: Any, rows: int, columns: int) -> Float[Array, "c rows columns"]:
        """The pixels of a box whose top-left corner is at (x, y); NaN outside the frame."""
        width, height = self.size
        x = corner[0] + np.arange(columns, dtype=np.int32)
        y = corner[1] + np.arange(rows, dtype=np.int32)[:, None]
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        values = self.read((y * width + x) * inside)
        return jnp.where(inside & lax.is_finite(values), values, jnp.nan)


def capacity(width: int, height: int, step: int) -> int:
    """The pixels that a raster needs, for a pyramid that is read `step` pixels at a time."""
    return (width + 3 * _RUN) * (height + 2) + step


def level_layout(size: Any) -> Any:
    """The ``[LEVELS, 4]`` start, width, height and row pitch of each level. NumPy stays NumPy."""
    xp, level = size.__array_namespace__(), np.arange(LEVELS, dtype=np.int32)
    width, height = size[0] >> level, size[1] >> level
    pitch = xp.where(level > 0, (width + _RUN - 1) & -_RUN, width)
    start = xp.sum(pitch * height * ((level > 0) & (level < level[:, None])), axis=1)
    return xp.stack([start, width, height, pitch], axis=1).astype(np.int32)


class Pyramid(NamedTuple):
    """One colour of an image, at its own size and at each half of it.

    Attributes:
        image: level 0, which is not copied.
        colour: the weights of its channels.
        layout: from `level_layout`.
        halves: the other levels, one after another.
    """

    image: Raster
    colour: Float[Array, " c"]
    layout: Int[Array, "levels 4"]
    halves: Float[Array, " n"]

    def runs(
        self,
        level: Array,
        starts: list[Array],
        length: int,
        combine: Callable[[list[Array]], Array],
    ) -> Array:
        """Reads ``[n, length]`` runs of pixels from each array of starts, and combines them."""
        channels = len(self.colour)

        def projected(values: Array) -> Array:
            pixels = values.reshape(*values.shape[:-1], length, channels)
            return project(jnp.moveaxis(pixels, -1, 0), self.colour)

        def of_image() -> Array:
            flat = self.image.values.ravel()
            each = [
                self.image.unit(_runs(flat, own * channels, length * channels)) for own in starts
            ]
            if self.image.gaps or channels == 1:
                return combine(list(map(projected, each)))
            return projected(stored(combine(each)))

        return loops.cond(
            level == 0,
            of_image,
            lambda: combine(
                [_runs(self.halves, own + self.layout[level, 0], length) for own in starts]
            ),
        )

    def sample(self, level: Array, x: Array, y: Array) -> Array:
        """A level at points in its own pixels; NaN outside the frame."""
        start, width, height, pitch = self.layout[level]
        gaps = self.image.gaps

        def of_image() -> Array:
            return self.image.sample_colour(self.colour, x, y)

        def of_halves() -> Array:
            size = jnp.maximum(width, 1), jnp.maximum(height, 1)
            return interpolate(
                lambda index: take(self.halves, jnp.uint32(start) + index),
                size,
                x,
                y,
                pitch=pitch,
                gaps=gaps,
            )

        return loops.cond(level == 0, of_image, of_halves)


def project(planes: Any, colour: Float[ArrayLike, " c"]) -> Float[Array, "..."]:
    """The weighted sum of the channels."""
    weights = jnp.asarray(colour)
    return sum((planes[k] * weights[k] for k in range(1, len(planes))), planes[0] * weights[0])


def build_pyramid(
    image: Raster, colour: ArrayLike, top: ArrayLike, *, step: int, taps: np.ndarray = HALVING
) -> Pyramid:
    """Halves an image `top` times through an even number of `taps`, passing over missing pixels.

    Each turn of its loop makes `step` pixels. With more than two taps, a level's first and last
    columns take a little of their value from the rows beside them. Not differentiable.
    """
    colour, layout = jnp.asarray(colour), level_layout(image.size)
    count, before = step // _RUN, len(taps) // 2 - 1

    def filtered(parts: list[Array]) -> Array:
        return functools.reduce(jnp.add, map(jnp.multiply, taps, parts, strict=True))

    def down(rows: list[Array]) -> Array:
        """The filtered values of some rows and, if some may be missing, the weight of the known."""
        if not image.gaps:
            return filtered(rows)[None]
        known = [lax.is_finite(row) for row in rows]
        values = [jnp.where(*pair, 0) for pair in zip(known, rows, strict=True)]
        return jnp.stack([filtered(values), filtered(known)])

    def add_level(level: Array, halves: Array) -> Array:
        (start, _, height, pitch), (*_, rows_above, above) = layout[level], layout[level - 1]

        def add_runs(turn: Array, halves: Array) -> Array:
            run, in_row = turn * count + np.arange(count, dtype=np.int32), pitch // _RUN
            row, column = 2 * lax.div(run, in_row), 2 * _RUN * lax.rem(run, in_row) - before
            rows = (jnp.clip(row + k - before, 0, rows_above - 1) for k in range(len(taps)))
            starts = [jnp.maximum(own * above + column, 0) for own in rows]
            so_far = Pyramid(image, colour, layout, halves)
            lines = so_far.runs(level - 1, starts, 2 * (_RUN + before), down)
            sums = filtered([lines[..., k : k + 2 * _RUN - 1 : 2] for k in range(len(taps))])
            means = sums[0] / sums[1] if image.gaps else sums[0]
            return lax.dynamic_update_slice(halves, means.ravel(), (start + turn * step,))

        return loops.fori_loop(
            0, lax.div(height * pitch + step - 1, np.int32(step)), add_runs, halves
        )

    halves = jnp.zeros(len(image.values) // 3 + 3 * step, jnp.float32)
    return Pyramid(image, colour, layout, loops.fori_loop(1, top + 1, add_level, halves))


def _runs(values: Array, starts: Array, length: int) -> Array:
    layout = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(values, starts[:, None], layout, (length,), mode="clip")
