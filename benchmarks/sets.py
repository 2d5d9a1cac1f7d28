"""The public detection sets, their protocols, and Markdown tables."""

import os
import warnings
from pathlib import Path

import jhough

# A UIUC car is found if the centre is within this ellipse.
CRITERIA = {"uiuc": {"distance": (25, 10)}, "horses": {"iou": 0.5}, "bccd": {"iou": 0.5}}

# Two of bccd's boxes have no area.
warnings.simplefilter("ignore", jhough.JhoughWarning)


def folder():
    if "JHOUGH_DATA" not in os.environ:
        raise SystemExit("set JHOUGH_DATA to the folder of data sets; see docs/benchmarks.md")
    return Path(os.environ["JHOUGH_DATA"])


def read(name, split):
    return jhough.read_dataset(folder() / name / f"{split}.json")


def test(model, name, **criterion):
    criterion = criterion or CRITERIA[name]
    return jhough.evaluate(model, read(name, "test"), progress=False, **criterion)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    texts = (cell if isinstance(cell, str | int) else f"{cell:.3f}" for cell in cells)
    print("|", " | ".join(map(str, texts)), "|", flush=True)


def run(parts, names, *args):
    """Runs the parts that were named on the command line, or all."""
    for name in names or parts:
        parts[name](*args)
