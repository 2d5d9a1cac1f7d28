"""From scored candidates to the hits that a user sees."""

import numpy as np

from jhough.matcher import study
from jhough.matcher.candidates import CONTRAST, SCORE
from jhough.matcher.plan import wrap
from jhough.matcher.template import Template
from jhough.ops.boxes import bounding_box, box_corners
from jhough.records import Hits

# Degrees by which refinement's error may carry an angle past the end of its range.
_ANGLE_ERROR = 0.5


def place(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Where ``[k, 2]`` points, measured from the template's centre, lie for each candidate."""
    motion = np.exp(rows[:, 3] - 1j * rows[:, 2])[:, None]
    placed = (points @ [1, 1j]) * motion + (rows[:, :2] @ [1, 1j])[:, None]
    return np.stack([placed.real, placed.imag], axis=-1)


def corners_of(template: Template, rows: np.ndarray) -> np.ndarray:
    """The rotated box of each candidate."""
    outline = np.asarray(template.outline) - template.size / 2
    return place(box_corners(bounding_box(outline)), rows)


def nearest_upright(template: Template, symmetry: study.Symmetry, rows: np.ndarray) -> np.ndarray:
    """Of the poses in which a symmetric template looks the same, the allowed one nearest 0."""
    if symmetry.order in (1, study.ROUND):
        return rows
    low, high = template.angles
    choices = wrap(np.degrees(rows[:, 2:3]) + np.arange(symmetry.order) * 360 / symmetry.order)
    allowed = (choices - low + _ANGLE_ERROR) % 360 <= high - low + 2 * _ANGLE_ERROR
    # Between two that are as near, such as a bar at ±90, the positive one wins.
    cost = np.abs(choices - _ANGLE_ERROR) + 360 * ~allowed
    turned = rows.copy()
    turned[:, 2] = np.radians(choices[np.arange(len(rows)), cost.argmin(axis=1)])
    pivot = symmetry.pivot[None] - template.size / 2

    turned[:, :2] += (place(pivot, rows) - place(pivot, turned))[:, 0]
    return turned


def as_hits(template: Template, rows: np.ndarray, span: float, size: tuple[int, ...]) -> Hits:
    """Candidates in the frame of an image of this range, width and height, in the same order."""
    centre = template.size / 2
    box = bounding_box(place(np.asarray(template.outline) - centre, rows))
    return Hits(
        xy=place(np.asarray(template.origin)[None] - centre, rows)[:, 0],
        box=box.clip(0, np.tile(size, 2)) if template.clipped else box,
        corners=corners_of(template, rows),
        score=rows[:, SCORE],
        probability=template.calibration.probability(rows[:, SCORE]),
        angle=wrap(np.degrees(rows[:, 2])),
        scale=np.exp(rows[:, 3]),
        contrast=rows[:, CONTRAST] * span / float(template.span),
        label=np.full(len(rows), template.label),
    )
