"""Finds objects in images by voting, in JAX.

Names load on first use, so that ``jhough --help`` does not wait for JAX.
"""

from jhough.runtime.forks import watch_forks
lazy from jhough import contrast, detector, features, io, isk, metrics, ops, plot, svm
lazy from jhough.detector import Model, detect, detect_each, train
lazy from jhough.evaluation import evaluate
lazy from jhough.io import make_dataset, read_dataset, read_image, read_video, write_hits
lazy from jhough.locating import locate, score_map
lazy from jhough.matcher import (
    Located,
    Template,
    circle,
    filled,
    make_template,
    match,
    match_each,
    polygon,
    rectangle,
    rectify,
)
lazy from jhough.records import Dataset, Example, Frame, Hits, JhoughError, JhoughWarning
lazy from jhough.storage import load, save
lazy from jhough.tuning import tune

__all__ = [
    "Dataset",
    "Example",
    "Frame",
    "Hits",
    "JhoughError",
    "JhoughWarning",
    "Located",
    "Model",
    "Template",
    "circle",
    "contrast",
    "detect",
    "detect_each",
    "detector",
    "evaluate",
    "features",
    "filled",
    "io",
    "isk",
    "load",
    "locate",
    "make_dataset",
    "make_template",
    "match",
    "match_each",
    "metrics",
    "ops",
    "plot",
    "polygon",
    "read_dataset",
    "read_image",
    "read_video",
    "rectangle",
    "rectify",
    "save",
    "score_map",
    "svm",
    "train",
    "tune",
    "write_hits",
]

watch_forks()
