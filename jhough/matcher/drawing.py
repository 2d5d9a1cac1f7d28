"""Pictures of circles, rectangles and polygons that remember their outline."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jhough.contrast.shapes import soft_circle, soft_polygon, soft_rectangle
from jhough.ops.boxes import box_corners
from jhough.records import JhoughError

# Background around a shape: this share of its size, so that coarse levels see its edge from both
# sides, and at least the reach of the edge's gradient.
_MARGIN_SHARE, _LEAST_MARGIN = 0.08, 3
# Limits on a shape's width and height in pixels, and on a polygon's points.
_SIZES = (1, 4096)
_MAX_POINTS = 10_000
# A polygon measures each pixel against each side: this many times takes a few seconds.
_MAX_WORK = 2**28


class Drawing(np.ndarray):
    """A picture whose `outline` gives the shape's ``[n, 2]`` points, measured from its centre.

    The outline lasts through arithmetic such as ``1 - picture``, but not through cropping.
    """

    outline: np.ndarray | None

    def __array_finalize__(self, source: Any) -> None:
        same = getattr(source, "shape", None) == self.shape and self.flags.c_contiguous
        self.outline = getattr(source, "outline", None) if same else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)


def circle(radius: float) -> np.ndarray:
    """A soft-edged disc, 1 on 0, with a margin that a hit's box leaves out."""
    return _draw(soft_circle, (radius,), _box_outline(2 * radius, 2 * radius))


def rectangle(width: float, height: float) -> np.ndarray:
    """A soft-edged rectangle, 1 on 0, with a margin that a hit's box leaves out."""
    return _draw(soft_rectangle, (width, height), _box_outline(width, height))


def polygon(points: Any) -> np.ndarray:
    """A soft-edged polygon through points ``(x, y)``, centred on the middle of their box."""
    outline = np.asarray(points, float)
    if outline.ndim != 2 or outline.shape[1] != 2 or not 3 <= len(outline) <= _MAX_POINTS:
        raise JhoughError(
            f"a polygon needs 3 to {_MAX_POINTS} points (x, y), not an array of {outline.shape}"
        )
    outline = outline - (outline.min(0) + outline.max(0)) / 2
    if len(outline) * np.ptp(outline, axis=0).prod() > _MAX_WORK:
        raise JhoughError(
            f"a polygon's points times its pixels must be under {_MAX_WORK:,}; use fewer points, "
            "or draw it yourself and pass the picture"
        )
    return _draw(soft_polygon, (outline,), outline)


def _box_outline(width: float, height: float) -> np.ndarray:
    return box_corners(np.array([-width, -height, width, height], float) / 2)


def _draw(shape: Callable[..., jax.Array], lengths: tuple, outline: np.ndarray) -> Drawing:
    size = np.ptp(outline, axis=0) if shape is soft_polygon else outline[2] - outline[0]
    if not np.all((size >= _SIZES[0]) & (size <= _SIZES[1])):
        raise JhoughError(
            f"a shape must be {_SIZES[0]} to {_SIZES[1]} px wide and high, "
            f"not {size[0]:g}x{size[1]:g}"
        )
    margin = max(_LEAST_MARGIN, round(_MARGIN_SHARE * math.sqrt(size.prod())))
    width, height = (math.ceil(length) + 2 * margin for length in size)
    picture = jax.jit(shape, static_argnames="shape")(*lengths, shape=(height, width))
    drawing = np.array(picture, np.float32).view(Drawing)
    drawing.outline = outline
    return drawing
