"""Areas and overlaps of upright boxes ``(x0, y0, x1, y1)`` and of rotated ones, by their corners.

The functions on upright boxes answer in the array library that they are given, so NumPy boxes
stay in NumPy and in float64.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Labels go past the frame if this share of them does, by more than a pixel.
_PAST_THE_FRAME = 0.02


def box_area[Boxes: (np.ndarray, jax.Array)](box: Boxes) -> Boxes:
    """The area of each of ``[..., 4]`` boxes; 0 for one turned inside out."""
    return (box[..., 2] - box[..., 0]).clip(0) * (box[..., 3] - box[..., 1]).clip(0)


def stop_at_frame(box: np.ndarray, size: np.ndarray) -> bool:
    """Whether ``[n, 4]`` labelled boxes were cut to their images' ``[n, 2]`` widths and heights."""
    past = (box[:, :2] < -1).any(axis=1) | (box[:, 2:] > size + 1).any(axis=1)
    return bool(past.mean() < _PAST_THE_FRAME)


def box_corners[Boxes: (np.ndarray, jax.Array)](box: Boxes) -> Boxes:
    """The ``[..., 4, 2]`` corners of ``[..., 4]`` boxes, clockwise from the top left."""
    return box[..., np.array([[0, 1], [2, 1], [2, 3], [0, 3]])]


def bounding_box[Boxes: (np.ndarray, jax.Array)](corners: Boxes) -> Boxes:
    """The upright ``[..., 4]`` boxes around ``[..., k, 2]`` points."""
    xp: Any = corners.__array_namespace__()
    return xp.concat([corners.min(axis=-2), corners.max(axis=-2)], axis=-1)


def intersection[Boxes: (np.ndarray, jax.Array)](a: Boxes, b: Boxes) -> Boxes:
    """The ``[n, m]`` areas common to ``[n, 4]`` and ``[m, 4]`` boxes."""
    width = a[:, None, 2].clip(max=b[:, 2]) - a[:, None, 0].clip(min=b[:, 0])
    height = a[:, None, 3].clip(max=b[:, 3]) - a[:, None, 1].clip(min=b[:, 1])
    return width.clip(0) * height.clip(0)


def share[Boxes: (np.ndarray, jax.Array)](part: Boxes, whole: Boxes) -> Boxes:
    """A ratio of areas, which is 0 where the whole has no area."""
    return part / (whole + (whole == 0))


def iou[Boxes: (np.ndarray, jax.Array)](a: Boxes, b: Boxes) -> Boxes:
    """The ``[n, m]`` intersections over unions of ``[n, 4]`` and ``[m, 4]`` boxes."""
    common = intersection(a, b)
    return share(common, box_area(a)[:, None] + box_area(b) - common)


def covered[Boxes: (np.ndarray, jax.Array)](a: Boxes, b: Boxes) -> Boxes:
    """The ``[n, m]`` shares of each box of `a` that each box of `b` covers."""
    return share(intersection(a, b), box_area(a)[:, None])


def _cross(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def rotated_area(corners: Float[Array, "... 4 2"]) -> Float[Array, "..."]:
    """The area of each rotated box."""
    first = corners[..., 0, :]
    return jnp.abs(_cross(corners[..., 1, :] - first, corners[..., 3, :] - first))


def rotated_intersection(a: Float[Array, "n 4 2"], b: Float[Array, "4 2"]) -> Float[Array, " n"]:
    """The area common to each rotated box of `a` and the one box `b`.

    In the frame where `b` is the unit square, Green's theorem gives the area as the integral of
    clip(x) d clip(y) round the other box. Shared edges and corners need no special case.
    """
    across, down = b[1] - b[0], b[3] - b[0]
    area = _cross(across, down)
    x, y = share(_cross(a - b[0], down), area), share(_cross(across, a - b[0]), area)
    dx, dy = jnp.roll(x, -1, axis=1) - x, jnp.roll(y, -1, axis=1) - y

    def crossings(start: Array, step: Array) -> tuple[Array, Array]:
        at_0, at_1 = share(-start, step), share(1 - start, step)
        return jnp.minimum(at_0, at_1), jnp.maximum(at_0, at_1)

    # Along an edge, clip(x) is linear between these four times.
    enter, leave = (t.clip(0, 1) for t in crossings(y, dy))
    times = [enter, *(t.clip(enter, leave) for t in crossings(x, dx)), leave]
    pieces = [(t1 - t0) * (x + dx * (t0 + t1) / 2).clip(0, 1) for t0, t1 in pairwise(times)]
    return jnp.abs(area * jnp.sum(dy * sum(pieces), axis=1))
