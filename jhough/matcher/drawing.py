"""Pictures of circles, rectangles, polygons and filled outlines, which remember their outline."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import jax
import numpy as np

from jhough.contrast.shapes import SOFTNESS, soft_circle, soft_polygon, soft_rectangle
from jhough.io import read_picture
from jhough.ops.boxes import box_corners
from jhough.records import JhoughError
from jhough.runtime.forks import check_not_forked
from jhough.runtime.images import check_image

# Background around a shape: this share of its size, so that coarse levels see its edge from both
# sides, and at least the reach of the edge's gradient.
_MARGIN_SHARE, _MIN_MARGIN = 0.08, 3
# Limits on a shape's width and height in pixels, and on a polygon's points.
_SIZES = (1, 4096)
_MAX_POINTS = 10_000
# A polygon measures each pixel against each side: this many times takes a few seconds.
_MAX_WORK = 2**28
# A round hole is a polygon of this many sides, which stray by a 3,000th of its radius.
_ROUND_SIDES = 128
# A line drawing is filled at up to this many times its size, and up to this many pixels.
_FINER, _MAX_FINE_PIXELS = 4, 2**22
# A pixel is ink from this share of the darkest line's difference from the paper.
_INK = 0.3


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


def circle(radius: float, *, holes: Sequence[Any] = ()) -> np.ndarray:
    """A soft-edged disc, 1 on 0, with a margin that a hit's box leaves out.

    `holes` are as in `polygon`, measured from the centre: ``holes=[(0, 0, 5)]`` makes a washer.
    """
    return _draw(soft_circle, (radius,), _box_outline(2 * radius, 2 * radius), holes)


def rectangle(width: float, height: float, *, holes: Sequence[Any] = ()) -> np.ndarray:
    """A soft-edged rectangle, 1 on 0, with a margin that a hit's box leaves out.

    `holes` are as in `polygon`, measured from the centre.
    """
    return _draw(soft_rectangle, (width, height), _box_outline(width, height), holes)


def polygon(points: Any, *, holes: Sequence[Any] = ()) -> np.ndarray:
    """A soft-edged polygon through points ``(x, y)``, centred on the middle of their box.

    Each of the `holes` is ``(x, y, radius)`` or a list of points, in the frame of `points`.
    """
    outline = _points(points)
    middle = (outline.min(0) + outline.max(0)) / 2
    return _draw(soft_polygon, (outline - middle,), outline - middle, holes, middle)


def filled(drawing: Any) -> np.ndarray:
    """The solid shape, 1 on 0, whose outline a line drawing shows; an array or a path.

    Its edges run along the middle of the lines. Whatever lies within two outlines is a hole. The
    lines may be dark or light. The result has the drawing's frame, so `origin=` means the same.
    """
    pixels, alpha = (
        read_picture(drawing) if isinstance(drawing, str | os.PathLike) else (drawing, None)
    )
    pixels = np.nan_to_num(check_image(pixels, "drawing").astype(np.float32))
    if alpha is not None:
        opacity = alpha[..., None] / alpha.max()
        pixels = np.dstack([pixels * opacity, pixels.max() * opacity + opacity]).astype(np.float32)
    ink = np.abs(pixels - np.median(pixels, axis=(0, 1))).max(axis=2)
    finer = int(np.clip(math.sqrt(_MAX_FINE_PIXELS / ink.size), 1, _FINER))
    lines = (
        cv2.resize(ink, None, fx=finer, fy=finer, interpolation=cv2.INTER_LINEAR) > _INK * ink.max()
    )
    # Each pixel of a line joins the nearest region of paper.
    _, labels = cv2.distanceTransformWithLabels(
        np.pad(lines, 1).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_CCOMP
    )
    region = labels.astype(np.int32)
    borders = [
        np.stack([a[a != b], b[a != b]])
        for a, b in ((region[1:], region[:-1]), (region[:, 1:], region[:, :-1]))
    ]
    touching = np.unique(np.hstack([*borders, *(pair[::-1] for pair in borders)]), axis=1)
    depth = np.full(region.max() + 1, -1)
    depth[region[0, 0]] = 0
    while (next_to := (depth[touching[0]] >= 0) & (depth[touching[1]] < 0)).any():
        depth[touching[1, next_to]] = depth.max() + 1
    solid = (depth[region] % 2 == 1)[1:-1, 1:-1]
    if solid.sum() <= lines.sum() / 2:
        raise JhoughError("the drawing has no closed outline to fill; close the gaps in its lines")
    rows, columns = np.nonzero(solid)
    hull = cv2.convexHull(np.column_stack([columns, rows]).astype(np.int32))[:, 0]
    soft = cv2.GaussianBlur(solid.astype(np.float32), (0, 0), 0.8 * SOFTNESS * finer)
    picture = cv2.resize(soft, ink.shape[::-1], interpolation=cv2.INTER_AREA).view(Drawing)
    picture.outline = (hull + 0.5) / finer - np.array(ink.shape[::-1]) / 2
    return picture


def _points(points: Any) -> np.ndarray:
    outline = np.asarray(points, float)
    if outline.ndim != 2 or outline.shape[1] != 2 or not 3 <= len(outline) <= _MAX_POINTS:
        raise JhoughError(
            f"a polygon needs 3 to {_MAX_POINTS} points (x, y), not an array of {outline.shape}"
        )
    return outline


def _hole(hole: Any) -> np.ndarray:
    if np.shape(hole) != (3,):
        return _points(hole)
    turns = np.arange(_ROUND_SIDES) * 2 * np.pi / _ROUND_SIDES
    return np.asarray(hole[:2], float) + hole[2] * np.column_stack([np.cos(turns), np.sin(turns)])


def _box_outline(width: float, height: float) -> np.ndarray:
    return box_corners(np.array([-width, -height, width, height], float) / 2)


def _draw(
    shape: Callable[..., jax.Array],
    lengths: tuple,
    outline: np.ndarray,
    holes: Sequence[Any],
    middle: Any = 0,
) -> Drawing:
    check_not_forked()
    size = np.ptp(outline, axis=0) if shape is soft_polygon else outline[2] - outline[0]
    if not np.all((size >= _SIZES[0]) & (size <= _SIZES[1])):
        raise JhoughError(
            f"a shape must be {_SIZES[0]} to {_SIZES[1]} px wide and high, "
            f"not {size[0]:g}x{size[1]:g}"
        )
    cut_out = [_hole(hole) - middle for hole in holes]
    if not all(np.all(np.abs(hole) <= size / 2) for hole in cut_out):
        raise JhoughError("a hole must lie within its shape; see which point it is measured from")
    if (len(outline) + sum(map(len, cut_out))) * size.prod() > _MAX_WORK:
        raise JhoughError(
            f"a shape's points times its pixels must be under {_MAX_WORK:,}; use fewer points, "
            "or draw it yourself and pass the picture"
        )
    margin = max(_MIN_MARGIN, round(_MARGIN_SHARE * math.sqrt(size.prod())))
    width, height = (math.ceil(length) + 2 * margin for length in size)
    picture = np.array(
        jax.jit(shape, static_argnames="shape")(*lengths, shape=(height, width)), np.float32
    )
    for hole in cut_out:
        picture *= 1 - np.asarray(
            jax.jit(soft_polygon, static_argnames="shape")(hole, shape=(height, width))
        )
    drawing = picture.view(Drawing)
    drawing.outline = outline
    return drawing
