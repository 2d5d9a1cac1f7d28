"""From a class's boxes to the fields of its hits. A pose is x, y, width, height and radians."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jhough import ops
from jhough.detector.model import Category
from jhough.isk.box_search import pose_corners
from jhough.records import Hits, box_transform


def box_poses(box: Float[Any, "n 4"]) -> Float[Any, "n 5"]:
    """The poses of upright boxes. NumPy stays NumPy."""
    parts = (box[:, :2] + box[:, 2:]) / 2, box[:, 2:] - box[:, :2], 0 * box[:, :1]
    return box.__array_namespace__().concat(parts, axis=1)


def pose_boxes(pose: Float[Any, "n 5"], *, turned: bool) -> Any:
    """The corners of some poses if they may be turned, and else their upright boxes."""
    return pose_corners(pose) if turned else ops.bounding_box(pose_corners(pose))


def pose_fields(pose: Float[Any, "n 5"], size: Any) -> dict[str, Any]:
    """The fields that say where hits lie, for a class of this size. NumPy stays NumPy."""
    xp, corners = pose.__array_namespace__(), pose_corners(pose)
    return {
        "xy": pose[:, :2],
        "box": ops.bounding_box(corners),
        "corners": corners,
        "angle": 180 - (180 - pose[:, 4] * (180 / np.pi)) % 360,
        "scale": xp.sqrt(pose[:, 2] * pose[:, 3]) / size,
        "contrast": xp.full(len(pose), np.nan),
        "transform": box_transform(corners),
    }


def class_hits(category: Category, pose: np.ndarray, score: np.ndarray) -> Hits:
    """The hits of one class."""
    score = score.astype(float)
    return Hits(
        **pose_fields(pose.astype(float), category.size),
        score=score,
        probability=np.asarray(category.calibration.probability(score)),
        label=np.full(len(score), category.label),
    )
