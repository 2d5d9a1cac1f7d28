"""From the poses that a search found to the fields that say where its hits lie."""

from typing import Any

import numpy as np

from jhough.contrast import warps
from jhough.contrast.ranking import Row
from jhough.matcher import targets
from jhough.matcher.symmetry import nearest_upright, wrap
from jhough.matcher.template import Template
from jhough.ops.boxes import bounding_box
from jhough.ops.resample import transformed


def _product(a: Any, b: Any) -> Any:
    """The products of small matrices, in full precision on any device."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def from_centre(template: Template, sign: Any) -> Any:
    """The matrices that measure a template's points from its centre, with x times each sign."""
    x, y = template.size / 2
    along, across = np.zeros((2, 3, 3), sign.dtype)
    along[0], across[1:] = (1, 0, -x), ((0, 1, -y), (0, 0, 1))
    return sign[:, None, None] * along + across


def geometry(template: Template, hits: Row, size: Any) -> dict[str, Any]:
    """The fields that say where hits lie, in an image of this size. NumPy stays NumPy."""
    xp, kind = hits.pose.__array_namespace__(), hits.pose.dtype
    matrix = warps.homography(xp.concat([hits.pose[:2] + hits.offset, hits.pose[2:]]))
    degrees, sign = hits.pose[2] * (180 / np.pi), (1 - 2 * (hits.template % 2)).astype(kind)
    if template.turns:
        more = nearest_upright(degrees, template.analysis.order, template.angles)
        (x, y), zero = template.analysis.pivot, 0 * sign
        there, back = (
            warps.homography(xp.stack([way * sign * x, way * y + zero, turn, zero]))
            for way, turn in ((1, more * (np.pi / 180)), (-1, zero))
        )
        matrix, degrees = _product(matrix, _product(there, back)), degrees + more
    matrix = _product(matrix, from_centre(template, sign))
    matrix = matrix / matrix[:, 2:, 2:]
    own = [
        targets.outline_corners(template) + template.size / 2,
        template.origin[None],
        template.outline,
    ]
    points = xp.stack(transformed(matrix[:, None], *xp.concat(own).astype(kind).T), axis=-1)
    box = bounding_box(points[:, 5:])
    return {
        "xy": points[:, 4],
        "box": box.clip(0, np.tile(size, 2)) if template.clipped else box,
        "corners": points[:, :4],
        "angle": wrap(degrees),
        "scale": xp.exp(hits.pose[3]),
        "transform": matrix,
    }
