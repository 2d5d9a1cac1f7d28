"""The dense search: every place and pose at a coarse level, for the places worth refining.

The coarse score is L's linear term on gradients of unit length, summed over a few of the template's
edge points: the share of its edges along which the image has an edge of the same direction. Neither
contrast nor clutter between the edges changes it. In a flat array each point is one shifted slice,
so a pose needs no spectrum, and costs the same for any template.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jhough.ops import loops
from jhough.ops.pyramid import Pyramid
from jhough.ops.resample import take, turn

# Pixels that a typical edge moves between two poses. Half way, its score is down by a fifth.
_POSE_STEP = 1.5
# The peaks wait in rows of this many places, each with its best score.
_ROW, _FOLDED = 256, 32
# A straight edge scores the same all along a ridge, which has a peak at least this often.
_ALONG_A_RIDGE = 32
# A place's score is raised as if at least this share of the template lay within the frame.
_MIN_IN_VIEW = 0.7
# A gradient's x and y are the two bytes of one integer, and a point's weights the bytes of another,
# swapped. The upper byte of their product is then the scalar product. With these lengths for a unit
# gradient and for the greatest weight, that byte holds the sum of so many points.
_UNIT, _WEIGHT, _IN_A_BYTE = 6, 4.45, 4
# A coarse score of 1, as an integer.
_ONE = 25_000
_NONE = np.int16(-(2**15))
# The energy of rounding errors in an image of range 1.
_TINY = 1e-12


class Batching(NamedTuple):
    """How much one step of a search does. Devices differ in this alone.

    Attributes:
        pixels: the pixels in one step of a pass over a level.
        points: the edge points that one step adds up.
        candidates: the peaks that are taken from the queue at a time.
        refined: how many of those are refined in one step.
        frames: the frames of a stream that are searched together.
    """

    pixels: int
    points: int
    candidates: int
    refined: int
    frames: int


def pose_counts(widths: Any, radius: Any) -> Any:
    """How many angles and scales span these radians and log scales. NumPy stays NumPy."""
    xp = widths.__array_namespace__()
    return xp.maximum(xp.ceil(widths * radius / _POSE_STEP), 1).astype(np.int32)


class PoseGrid(NamedTuple):
    """Evenly spaced angles and log scales: the first of each, their steps and their counts."""

    first: Float[Array, " 2"]
    step: Float[Array, " 2"]
    counts: Int[Array, " 2"]

    @classmethod
    def over(cls, ranges: Float[Array, "2 2"], radius: Array) -> "PoseGrid":
        """The poses between two rows of radians and log scale, for edges at a radius in pixels."""
        widths = ranges[1] - ranges[0]
        count = pose_counts(widths, radius)
        step = widths / count
        # The upright pose, if allowed, is one of them.
        first = ranges[0] + step / 2
        upright = jnp.round(first / jnp.maximum(step, 1e-9)) * step
        return cls(jnp.where((ranges[0] <= 0) & (ranges[1] >= 0), upright, first), step, count)

    def at(self, index: Array) -> tuple[Array, Array]:
        """The radians and the log scale of some poses."""
        index = lax.rem(index, self.counts[0] * self.counts[1])
        angle, scale = lax.rem(index, self.counts[0]), lax.div(index, self.counts[0])
        return self.first[0] + angle * self.step[0], self.first[1] + scale * self.step[1]

    def view(self, index: Array) -> Array:
        """The view that some poses belong to. Each view has the whole grid."""
        return lax.div(index, self.counts[0] * self.counts[1])


class Queue(NamedTuple):
    """The peaks of the coarse score that have not been taken yet.

    Attributes:
        peaks: the score of each peak as an integer; the least one at other places.
        pose: at each place, the best score in the high 16 bits and its pose in the low 16.
        best: the greatest score in each row; -inf if it has no peak left.
    """

    peaks: Int[Array, "rows length"]
    pose: Int[Array, " places"]
    best: Float[Array, " rows"]

    def pop(
        self, count: int, maximum: ArrayLike = np.inf
    ) -> tuple["Queue", Float[Array, " count"], Int[Array, " count"]]:
        """Takes the best peaks, and gives their scores and places; -inf for any beyond `maximum`.

        Of the peaks in a row that lie a multiple of `_FOLDED` places apart, it takes one at a time.
        """
        row = lax.top_k(self.best, count)[1]
        keys = self.peaks[row].astype(jnp.int32) * _ROW + np.arange(_ROW, dtype=np.int32)
        keys = functools.reduce(lax.max, jnp.split(keys, _ROW // _FOLDED, axis=1))
        key, at = lax.top_k(keys.ravel().astype(jnp.float32), count)
        own, column = divmod(key.astype(jnp.int32), _ROW)
        taken, place = np.arange(count) < maximum, row[at // _FOLDED] * _ROW + column
        peaks = self.peaks.ravel().at[place].set(jnp.where(taken, _NONE, own.astype(jnp.int16)))
        peaks = peaks.reshape(-1, _ROW)
        left = Queue(peaks, self.pose, self.best.at[row].set(_best(peaks[row])))
        return left, jnp.where(taken, _score(own), -jnp.inf), place

    def summits(self, place: Int[Array, " n"], pitch: Array) -> Float[Array, "2 n"]:
        """The x and y from some peaks' pixels to the tops of parabolas through their scores."""
        strides = jnp.stack([1, pitch])[:, None]
        before, own, after = (
            (take(self.pose, place + pitch + 1 + k * strides) >> 16).astype(np.float32)
            for k in (-1, 0, 1)
        )
        return (after - before) / (2 * jnp.maximum(2 * own - before - after, 1))


def _best(rows: Array) -> Array:
    return _score(functools.reduce(lax.max, jnp.split(rows, 16, axis=1)).max(axis=1))


def _score(whole: Array) -> Array:
    return jnp.where(whole > _NONE, whole * np.float32(1 / _ONE), -jnp.inf)


def _bytes(low: Array, high: Array) -> Array:
    return (jnp.round(low) + 256 * jnp.round(high)).astype(jnp.int16)


def scharr(at: Callable[[int, int], Any]) -> tuple[Any, Any]:
    """Scharr's gradient from ``at(dy, dx)``, the neighbours of some pixels."""
    falling, rising = at(1, 1) - at(-1, -1), at(-1, 1) - at(1, -1)
    x = 3 * (falling + rising) + 10 * (at(0, 1) - at(0, -1))
    return x / 32, (3 * (falling - rising) + 10 * (at(1, 0) - at(-1, 0))) / 32


def propose(
    pyramid: Pyramid,
    level: Int[Array, ""],
    points: Float[Array, "views 4 n"],
    poses: PoseGrid,
    *,
    either: Bool[Array, ""],
    bias: Callable[[Array], Array] | None,
    places: int,
    batching: Batching,
    axis_name: Any = None,
) -> Queue:
    """The peaks of the coarse score over one level, each at its best pose. Not differentiable.

    Args:
        pyramid: the image.
        level: which of its levels to search.
        points: for each view, x and y in that level's pixels at scale 1, and the weights of the
            two gradients. Padding comes last, with weights of 0.
        poses: the angles and scales to try.
        either: whether the negative counts too.
        bias: what to add to the score of some places.
        places: the size of the buffers; at least the level's, with the template's reach at each
            end and two steps more.
        batching: the sizes of the steps.
        axis_name: the axes of a `shard_map` whose devices share out the poses.
    """
    _, width, height, pitch = pyramid.layout[level]
    reach = (jnp.sqrt(2 * jnp.max(points[:, 0] ** 2 + points[:, 1] ** 2)) + 1).astype(jnp.int32)
    step, margin, end = batching.pixels, (reach + 1) * pitch, height * pitch
    zero, index = jnp.int32(0), np.arange(step, dtype=np.int32)
    steps = lax.div(end + step - 1, np.int32(step))

    def add_directions(block: Array, directions: Array) -> Array:
        starts = block * step + pitch * np.arange(3, dtype=np.int32)
        rows = pyramid.runs(level, [starts], step + 2, lambda runs: runs[0])
        x, y = scharr(lambda dy, dx: rows[1 + dy, 1 + dx : 1 + dx + step])
        energy = x * x + y * y
        real = lax.is_finite(energy) & (starts[2] + index + 2 < end)
        length = _UNIT * lax.rsqrt(energy + _TINY)
        unit = jnp.where(real, _bytes(x * length, y * length), 0)
        return lax.dynamic_update_slice(directions, unit, (margin + starts[1] + 1,))

    directions = loops.fori_loop(0, steps, add_directions, jnp.zeros(places, jnp.int16))
    views = points.reshape(len(points), 4, -1, batching.points)
    kind = np.int16 if points.shape[2] * _UNIT * _WEIGHT < 2**14 else np.int32
    strongest = jnp.sqrt(jnp.max(points[:, 2] ** 2 + points[:, 3] ** 2)) + _TINY
    used = jnp.sum(jnp.any(views[:, 2:] != 0, axis=(1, 3)), axis=1, dtype=jnp.int32)
    device, devices = (
        (0, 1) if axis_name is None else (lax.axis_index(axis_name), lax.axis_size(axis_name))
    )

    def add_pose(own_pose: Array, best: Array) -> Array:
        pose = own_pose * devices + device
        (radians, log_scale), view = poses.at(pose), poses.view(pose)
        groups = views[view]
        x, y = (
            jnp.round(v).astype(jnp.int32)
            for v in turn(groups[0], groups[1], radians, jnp.exp(log_scale))
        )
        offsets = (margin + y * pitch + x).astype(jnp.uint32)
        along = turn(groups[2], groups[3], radians, _WEIGHT / strongest)
        weights, (u, v) = _bytes(*along[::-1]), along
        # What a copy adds up to, after rounding.
        rounded = jnp.sum((u * jnp.round(u) + v * jnp.round(v)) * lax.rsqrt(u * u + v * v + _TINY))
        scale = (
            _ONE * jnp.sum(jnp.sqrt(groups[2] ** 2 + groups[3] ** 2)) / (_UNIT * rounded + _TINY)
        )

        def add_step(block: Array, best: Array) -> Array:
            def add_group(group: Array, total: Array) -> Array:
                at, own = (
                    jnp.unstack(lax.dynamic_index_in_dim(each, group, keepdims=False))
                    for each in (offsets + jnp.uint32(block * step), weights)
                )
                terms = [
                    lax.mul(weight, lax.dynamic_slice(directions, (start,), (step,)))
                    for start, weight in zip(at, own, strict=True)
                ]
                for k in range(0, len(terms), _IN_A_BYTE):
                    some = functools.reduce(lax.add, terms[k : k + _IN_A_BYTE]) + 128
                    total = lax.add(total, (some >> 8).astype(kind))
                return total

            total = loops.fori_loop(0, used[view], add_group, jnp.zeros(step, kind))
            # A score and a pose in one integer, whose order is the score's.
            own = (jnp.where(either, jnp.abs(total), total) * scale).astype(jnp.int32) << 16 | pose
            start = (pitch + 1 + block * step,)
            return lax.dynamic_update_slice(
                best, jnp.maximum(own, lax.dynamic_slice(best, start, (step,))), start
            )

        return loops.fori_loop(0, steps, add_step, best)

    count = poses.counts[0] * poses.counts[1] * jnp.sum(used > 0, dtype=jnp.int32)
    count = lax.div(count - device + devices - 1, np.int32(devices))
    best = loops.fori_loop(0, count, add_pose, jnp.zeros(places, jnp.int32))
    if axis_name is not None:
        best = lax.pmax(best, axis_name)

    per_pixel = 0.5 / (jnp.abs(points[0, :2]).max(axis=1) + 1)

    def add_peaks(block: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        def at(dy: int, dx: int) -> Array:
            return lax.dynamic_slice(
                best, ((block * step + (dy + 1) * pitch + dx + 1).astype(jnp.uint32),), (step,)
            )

        before = jnp.maximum(jnp.maximum(at(-1, -1), at(-1, 0)), jnp.maximum(at(-1, 1), at(0, -1)))
        after = jnp.maximum(jnp.maximum(at(1, 1), at(1, 0)), jnp.maximum(at(1, -1), at(0, 1)))
        own, place = at(0, 0), block * step + index
        row = jnp.floor((place + np.float32(0.5)) * (1 / pitch.astype(np.float32)))
        column = place.astype(np.float32) - row * pitch
        spaced = (column + 2 * row).astype(jnp.int32) & (_ALONG_A_RIDGE - 1) == 0
        ridge = spaced & (own == before) & (own > jnp.minimum(at(-1, 0), at(0, -1)))
        peak = ((own > before) | ridge) & (own >= after) & (place < end) & (column < width)
        peak &= own >> 16 > 0
        # Near the frame, the score is a share of the points that are in view.
        x, y = (
            jnp.minimum(jnp.minimum(at, size - 1 - at) * per + 0.5, 1)
            for at, size, per in zip((column, row), (width, height), per_pixel, strict=True)
        )
        score = jnp.minimum((own >> 16) / jnp.maximum(x * y, _MIN_IN_VIEW), 2**15 - 1)
        if bias is not None:
            score = jnp.maximum(score + bias(place) * _ONE, _NONE)
        rows = jnp.where(peak, score.astype(jnp.int16), _NONE).reshape(-1, _ROW)
        first = block * (step // _ROW)
        peaks = lax.dynamic_update_slice(found[0], rows, (first, zero))
        rows = lax.dynamic_slice_in_dim(peaks, first, len(rows))  # so that they are computed once
        return peaks, lax.dynamic_update_slice(found[1], _best(rows), (first,))

    rows = places // _ROW
    empty = jnp.full((rows, _ROW), _NONE), jnp.full(rows, -jnp.inf, jnp.float32)
    peaks, row_best = loops.fori_loop(0, steps, add_peaks, empty)
    return Queue(peaks, best, row_best)
