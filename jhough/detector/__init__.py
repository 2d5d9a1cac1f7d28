"""Whole jobs of the trained detector: from labelled images to a model, and from pixels to hits."""

from jhough.detector.detection import detect, detect_each, explain
from jhough.detector.front_ends import DenseSift, FrontEnd
from jhough.detector.keypoints import KeypointSift
from jhough.detector.mined import MinedBoxes, mine
from jhough.detector.model import Model, Validation
from jhough.detector.training import train
from jhough.detector.tuning import tune_model

__all__ = [
    "DenseSift",
    "FrontEnd",
    "KeypointSift",
    "MinedBoxes",
    "Model",
    "Validation",
    "detect",
    "detect_each",
    "explain",
    "mine",
    "train",
    "tune_model",
]
