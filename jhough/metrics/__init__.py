"""Scores hits against labelled boxes. Plain NumPy, never traced."""

from jhough.metrics.curves import Curve, curve
from jhough.metrics.marking import IGNORED, RIGHT, WRONG, mark_hits
from jhough.metrics.report import LabelReport, Report
from jhough.metrics.scoring import Boxes, score_hits

__all__ = [
    "IGNORED",
    "RIGHT",
    "WRONG",
    "Boxes",
    "Curve",
    "LabelReport",
    "Report",
    "curve",
    "mark_hits",
    "score_hits",
]
