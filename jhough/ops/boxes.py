"""Areas and overlaps of upright boxes ``(x0, y0, x1, y1)`` and of rotated ones, by their corners.

Each function answers in the array library that it is given, so NumPy boxes stay in float64.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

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


def polygon_area(corners: Float[Any, "... k 2"]) -> Float[Any, "..."]:
    """The area of each polygon, whose corners may run either way round."""
    start, end = _edges(corners - corners[..., :1, :])
    return abs(((end - start)[..., 0] * (start + end)[..., 1]).sum(-1)) / 2


def polygon_intersection(a: Float[Any, "... k 2"], b: Float[Any, "... k 2"]) -> Float[Any, "..."]:
    """The area common to paired polygons.

    A polygon is the signed sum of the regions under its edges. The intersection is therefore a
    signed sum, over pairs of edges f and g, of the integral of min(f, g) = (f + g - |f - g|) / 2,
    in which the terms f + g cancel. Shared edges and corners need no special case.
    """
    xp = a.__array_namespace__()
    f, g = [own[..., None, :] for own in _edges(a)], [own[..., None, :, :] for own in _edges(b)]
    left = xp.maximum(xp.minimum(*f), xp.minimum(*g))[..., 0]
    right = xp.minimum(xp.maximum(*f), xp.maximum(*g))[..., 0]
    d0, d1 = (_edge_y(f, x) - _edge_y(g, x) for x in (left, right))
    total = abs(d0) + abs(d1)
    mean_gap = xp.where(d0 * d1 < 0, share(d0**2 + d1**2, total), total) / 2
    sign = xp.sign((f[1] - f[0])[..., 0] * (g[1] - g[0])[..., 0])
    return abs((sign * (right - left).clip(0) * mean_gap).sum((-2, -1))) / 2


def _edges(corners: Any) -> tuple[Any, Any]:
    return corners, corners.__array_namespace__().roll(corners, -1, axis=-2)


def _edge_y(ends: list[Any], x: Any) -> Any:
    start, step = ends[0], ends[1] - ends[0]
    return start[..., 1] + step[..., 1] * share(x - start[..., 0], step[..., 0]).clip(0, 1)
