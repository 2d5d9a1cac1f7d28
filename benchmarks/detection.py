"""Accuracy of `train` and `detect` with their default settings, beside dlib.

python -m benchmarks.detection [dense] [uiuc] [horses] [bccd] [boxes]

`dense` trains the window detector in place of the default, and `boxes` always does.
"""

import sys

import numpy as np

import jhough
from benchmarks import peer_dlib, sets

SEEDS = (0, 1, 2)
BOX_COUNTS = (5, 10, 20, 50)


def models(name):
    data, front_end = sets.read(name, "train"), "dense" if "dense" in sys.argv else "auto"
    return [jhough.train(data, front_end=front_end, seed=seed, progress=False) for seed in SEEDS]


def rows(name, measures, ours, theirs=None):
    for text, read in measures.items():
        values = [read(report) for report in ours]
        each = ", ".join(f"{value:.3f}" for value in values)
        sets.row(f"{name}, {text}", np.median(values), each, read(theirs) if theirs else "")


def heading():
    sets.heading("measure", "jhough, median", "each seed", "dlib")


def uiuc():
    heading()
    rows("uiuc", {"EER": lambda r: r.eer}, [sets.test(model, "uiuc") for model in models("uiuc")])


def horses():
    heading()
    ours, theirs = models("horses"), peer_dlib.train(sets.read("horses", "train"), "horse")
    for iou in (0.5, 0.2):
        measures = {
            f"AP, IoU {iou}": lambda r: r.ap,
            f"recall at 1 FPPI, IoU {iou}": lambda r: r.recall_at_1_fppi,
            f"recall at 0.1 FPPI, IoU {iou}": lambda r: r.recall_at_01_fppi,
        }
        peer = peer_dlib.test(theirs, sets.read("horses", "test"), "horse", iou=iou)
        rows("horses", measures, [sets.test(model, "horses", iou=iou) for model in ours], peer)


def bccd():
    heading()
    ours = [sets.test(model, "bccd") for model in models("bccd")]
    labels = {"white cells": "WBC", "red cells": "RBC", "platelets": "Platelets"}
    rows("bccd", {f"{k}, AP": lambda r, v=v: r[v].ap for k, v in labels.items()}, ours)
    rows("bccd", {"mean AP": lambda r: r.ap}, ours)


def boxes():
    """The first images of horses, with as many of the first without."""
    sets.heading("training boxes", "jhough, AP", "dlib, AP")
    data = sets.read("horses", "train")
    with_horses = np.array([len(example.box) > 0 for example in data])
    for count in BOX_COUNTS:
        some = data[
            np.r_[np.flatnonzero(with_horses)[:count], np.flatnonzero(~with_horses)[:count]]
        ]
        ours = sets.test(jhough.train(some, front_end="dense", progress=False), "horses")
        theirs = peer_dlib.test(
            peer_dlib.train(some, "horse"), sets.read("horses", "test"), "horse"
        )
        sets.row(sum(len(example.box) for example in some), ours.ap, theirs.ap)


if __name__ == "__main__":
    names = [name for name in sys.argv[1:] if name != "dense"]
    sets.run({"uiuc": uiuc, "horses": horses, "bccd": bccd, "boxes": boxes}, names)
