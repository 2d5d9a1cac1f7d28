"""Scores hits against labelled boxes. Plain NumPy, never traced."""

from jhough.metrics.curves import Curve, curve
from jhough.metrics.marking import IGNORED, RIGHT, WRONG, mark_hits

__all__ = ["IGNORED", "RIGHT", "WRONG", "Curve", "curve", "mark_hits"]
