"""The same two labelled images in every format."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from tests.drawn import make_hits

# Every format below says this of two images, 200 wide and 100 high.
TRUTH = {"a.png": [("red cell", 10, 20, 50.5, 60), ("blé", -5, 0, 20, 30)], "b.png": []}
YOLO = "0 0.15125 0.4 0.2025 0.4\n1 0.0375 0.15 0.125 0.3\n"
NAMES = "red cell\nblé\n"
CSV = "image,label,xmin,ymin,xmax,ymax\na.png,red cell,10,20,50.5,60\na.png,blé,-5,0,20,30\nb.png\n"


def coco(a="a.png", b="b.png", **second):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": a}, {"id": 9, "file_name": b}],
            "categories": [{"id": 3, "name": "red cell"}, {"id": 1, "name": "blé"}],
            "annotations": [
                {"id": 1, "image_id": 7, "category_id": 3, "bbox": [10, 20, 40.5, 40]},
                {"id": 2, "image_id": 7, "category_id": 1, "bbox": [-5, 0, 25, 30], **second},
            ],
        }
    )


def voc(name, filename=None):
    objects = "".join(
        f"<object><name>{label}</name><difficult>{index}</difficult><part><name>eye</name></part>"
        f"<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"
        "</object>"
        for index, (label, x0, y0, x1, y1) in enumerate(TRUTH[name])
    )
    return f"<annotation><filename>{filename or name}</filename>{objects}</annotation>"


# Files by path, None for an image. The path to read comes first.
LAYOUTS = {
    "coco": ("l.json", {"l.json": coco(), "a.png": None, "b.png": None}),
    "coco tree": (
        ".",
        {"annotations/l.json": coco(), "images/val/a.png": None, "images/val/b.png": None},
    ),
    "coco from another computer": (
        "l.json",
        {"l.json": coco(r"C:\Users\x\A.PNG", "/home/x/b.png"), "a.png": None, "b.png": None},
    ),
    "coco 2017": (
        "annotations/instances_val2017.json",
        {
            "annotations/instances_val2017.json": coco(
                bbox=[], segmentation=[[-5, 0, 3, 9, 0, 30], [20, 5, 9, 9, 9, 5]]
            ),
            "val2017/a.png": None,
            "val2017/b.png": None,
        },
    ),
    "voc tree with subfolders": (
        ".",
        {
            "Annotations/day 1/a.xml": voc("a.png"),
            "Annotations/b.xml": voc("b.png"),
            "JPEGImages/day 1/a.png": None,
            "JPEGImages/b.png": None,
        },
    ),
    "xml in subfolders": (
        ".",
        {"1/a.xml": voc("a.png"), "2/b.xml": voc("b.png"), "1/a.png": None, "2/b.png": None},
    ),
    "csv": ("l.csv", {"l.csv": CSV, "a.png": None, "b.png": None}),
    "labelImg xml": (
        ".",
        {"a.xml": voc("a.png", "b.png"), "b.xml": voc("b.png"), "a.png": None, "b.png": None},
    ),
    "voc tree": (
        ".",
        {
            "Annotations/a.xml": voc("a.png"),
            "Annotations/b.xml": voc("b.png", "b.jpg"),
            "ImageSets/Main/train.txt": "a\n",
            "ImageSets/Main/test.txt": "b\n",
            "ImageSets/Main/cell_test.txt": "a  1\nb -1\n",
            "JPEGImages/a.png": None,
            "JPEGImages/b.png": None,
        },
    ),
    "labelImg yolo": (".", {"a.txt": YOLO, "classes.txt": NAMES, "a.png": None, "b.png": None}),
    "darknet": (
        ".",
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
            "obj.names": NAMES,
            "train.txt": "data/obj/a.png\ndata/obj/b.png\n",
            "obj/a.txt": YOLO,
            "obj/a.png": None,
            "obj/b.png": None,
        },
    ),
    "ultralytics": (
        "data.yaml",
        {
            "data.yaml": "path: /home/x/set\ntrain: images/train\nval: images/val\ntest:\n"
            "names:\n  0: red cell\n  1: blé\n",
            "labels/train/a.txt": YOLO,
            "images/train/a.png": None,
            "images/val/b.png": None,
        },
    ),
    "ultralytics by split": (
        ".",
        {
            "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [red cell, blé]\n",
            "train/labels/a.txt": YOLO,
            "train/images/a.png": None,
            "valid/labels/b.txt": "",
            "valid/images/b.png": None,
        },
    ),
    "yolo without a configuration": (
        ".",
        {
            "classes.txt": NAMES,
            "notes.json": "{}",
            "labels/train/a.txt": YOLO,
            "labels/test/b.txt": "",
            "images/train/a.png": None,
            "images/test/b.png": None,
        },
    ),
}


def contents(data):
    return {
        Path(e.name).name: [(n, *box) for n, box in zip(e.label, e.box.round(6), strict=True)]
        for e in data
    }


def rotated_hits(order=(0, 1, 2, 3), **fields):
    """One hit of 50 by 20 that is turned clockwise, with its corners in this order."""
    corners = np.float32([[[86, 17], [126, 47], [114, 63], [74, 33]]])[:, order]
    fields = {"corners": corners, "transform": None} | fields
    return dataclasses.replace(make_hits([74, 17, 126, 63]), **fields)
