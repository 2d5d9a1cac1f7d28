"""Pure blocks that both papers use: gradients, correlation, resampling, peaks and boxes."""

from jhough.ops.boxes import bounding_box, box_area, box_corners, covered, iou
from jhough.ops.gradients import gradient_field
from jhough.ops.maxima import Peaks, peaks
from jhough.ops.suppression import suppress

__all__ = [
    "Peaks",
    "bounding_box",
    "box_area",
    "box_corners",
    "covered",
    "gradient_field",
    "iou",
    "peaks",
    "suppress",
]
