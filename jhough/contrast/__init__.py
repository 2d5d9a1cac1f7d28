"""Contrast-marginalised gradient template matching, as pure functions."""

from jhough.contrast.alignment import Aligned, align, cut_window
from jhough.contrast.likelihood import accumulator
from jhough.contrast.posterior import log_posterior, marginal_log_posterior, position_loss
from jhough.contrast.score import Settings, window_score
from jhough.contrast.shapes import soft_circle, soft_polygon, soft_rectangle

__all__ = [
    "Aligned",
    "Settings",
    "accumulator",
    "align",
    "cut_window",
    "log_posterior",
    "marginal_log_posterior",
    "position_loss",
    "soft_circle",
    "soft_polygon",
    "soft_rectangle",
    "window_score",
]
