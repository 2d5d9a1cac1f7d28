"""From scored candidates to the hits that a user sees.

Hits are the rows of an array: x, y, radians and log scale, then the score and the contrast.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.matcher import study
from jhough.matcher.plan import wrap
from jhough.matcher.template import Template
from jhough.ops.boxes import bounding_box, box_corners, intersection, rotated_area
from jhough.records import Hits

SCORE, CONTRAST = 4, 5
NO_HIT = np.array([0, 0, 0, 0, -np.inf, 0], np.float32)
# Degrees by which refinement's error may carry an angle past the end of its range.
_ANGLE_ERROR = 0.5


def place(points: Any, rows: Any) -> Any:
    """Where ``[k, 2]`` points, measured from the template's centre, lie for each of the poses."""
    xp = rows.__array_namespace__()
    motion = xp.exp(rows[..., 3:4] - 1j * rows[..., 2:3])
    placed = (points[:, 0] + 1j * points[:, 1]) * motion
    return xp.stack([placed.real, placed.imag], axis=-1) + rows[..., None, :2]


def _frame(template: Template) -> np.ndarray:
    """The corners of the upright box around the template's outline, from its centre."""
    return box_corners(bounding_box(np.asarray(template.outline) - template.size / 2))


class Shape(NamedTuple):
    """A template's corners and symmetry, as a program sees them.

    Attributes:
        corners: ``[4, 2]``, from its centre.
        pivot: ``[1, 2]``, the point about which it is symmetric.
        turns: the degrees after which it looks the same, filled up with 0.
        angles: the range that hits may report.
    """

    corners: Any
    pivot: Any
    turns: Any
    angles: Any

    @classmethod
    def of(cls, template: Template, symmetry: study.Symmetry) -> "Shape":
        """The arrays of a template with this symmetry."""
        order = 1 if symmetry.order == study.ROUND else symmetry.order
        turns = np.arange(study.ROUND) % order * 360 / order
        pivot = symmetry.pivot[None] - template.size / 2
        arrays = _frame(template), pivot, turns, template.angles
        return cls(*(np.asarray(array, np.float32) for array in arrays))

    def reported(self, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Of the poses that look the same, the allowed one nearest upright; and its corners."""
        (low, high), choices = self.angles, wrap(jnp.degrees(pose[2]) + self.turns)
        allowed = (choices - low + _ANGLE_ERROR) % 360 <= high - low + 2 * _ANGLE_ERROR
        # Between two that are as near, such as a bar at ±90, the positive one wins.
        cost = jnp.abs(choices - _ANGLE_ERROR) + 360 * ~allowed
        turned = pose + jnp.radians(self.turns[cost.argmin()]) * np.array([0, 0, 1, 0], np.float32)
        before, after = place(self.pivot, jnp.stack([pose, turned]))[:, 0]
        turned += jnp.pad(before - after, (0, 2))
        return turned, place(self.corners, turned)


class Kept(NamedTuple):
    """The hits so far, in a row for each candidate.

    Attributes:
        rows: with score -inf where there is no hit.
        corners: their rotated boxes.
        safe: which of them no better one can suppress.
        bar: the score that another needs.
    """

    rows: Any
    corners: Any
    safe: Any
    bar: Any

    @classmethod
    def none(cls, count: int, bar: jax.Array) -> "Kept":
        """Room for this many."""
        rows, corners = jnp.tile(NO_HIT, (count, 1)), jnp.zeros((count, 4, 2), np.float32)
        return cls(rows, corners, jnp.zeros(count, bool), bar)

    def added(self, index: Any, rows: Any, corners: Any, top: Any, overlap: Any) -> "Kept":
        """With those that beat the bar. Once `top` hits are safe, the last of them is the bar."""
        good = rows[:, SCORE] > self.bar
        index, new = jnp.where(good, index, len(self.rows)), rows[:, SCORE, None]
        all_rows = self.rows.at[index].set(rows, mode="drop")
        all_corners, score = self.corners.at[index].set(corners, mode="drop"), all_rows[:, SCORE]

        def raised() -> tuple[jax.Array, jax.Array]:
            # The upright boxes around two rotated ones have at least as much in common.
            common = intersection(bounding_box(corners), bounding_box(all_corners))
            union = rotated_area(corners)[:, None] + rotated_area(all_corners) - common
            others = good[:, None] & (index[:, None] != jnp.arange(len(score)))
            rivals = others & (common >= overlap * union)
            safe = self.safe & ~(rivals & (new > score)).any(0)
            safe = safe.at[index].set(~(rivals & (score >= new)).any(1), mode="drop")
            ranked = jnp.sort(jnp.where(safe, -score, np.inf))
            return safe, jnp.maximum(self.bar, -ranked[top.astype(np.int32) - 1])

        needed = (top <= len(score)) & good.any()
        return Kept(all_rows, all_corners, *jax.lax.cond(needed, raised, lambda: self[2:]))


def as_hits(template: Template, rows: np.ndarray, span: float, size: np.ndarray) -> Hits:
    """Candidates in the frame of an image of this range, width and height, in the same order."""
    centre = template.size / 2
    box = bounding_box(place(np.asarray(template.outline) - centre, rows))
    return Hits(
        xy=place(np.asarray(template.origin)[None] - centre, rows)[:, 0],
        box=box.clip(0, np.tile(size, 2)) if template.clipped else box,
        corners=place(_frame(template), rows),
        score=rows[:, SCORE],
        probability=template.calibration.probability(rows[:, SCORE]),
        angle=wrap(np.degrees(rows[:, 2])),
        scale=np.exp(rows[:, 3]),
        contrast=rows[:, CONTRAST] * span / float(template.span),
        label=np.full(len(rows), template.label),
    )
