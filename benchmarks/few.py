"""Accuracy of `train` with its defaults from few boxes, and from turned ones.

    python -m benchmarks.few [sets] [voc400] [keypoints] [negatives] [marrow] [screws]

The defaults were chosen on the sets' val.json, and on the training images of marrow and screws.
"""

import sys
import time
from unittest import mock

import jax
import numpy as np

import jhough
from benchmarks import sets, timing
from jhough import metrics
from jhough.detector.boxes import encoder

NAMES = ("raccoon", "voc", "aquarium", "steel", "circuits", "thermal")
CELL, RIGHT_WITHIN = 20, 10


def mean_ap(model, data):
    """The protocol's figure, on the best 100 hits of all classes together."""
    found = [jhough.detect(example.image, model, top=100) for example in data]
    return metrics.score_hits(found, data)


def train_timed(data, **options):
    """The model, and the processor seconds in the network's program and outside it."""
    describe, network = encoder._describe, []

    def timed(*arguments):
        start = time.process_time()
        described = jax.block_until_ready(describe(*arguments))
        network.append(time.process_time() - start)
        return described

    start = time.process_time()
    with mock.patch.object(encoder, "_describe", timed):
        model = jhough.train(data, progress=False, **options)
    return model, (sum(network), time.process_time() - start - sum(network))


def measure(name, split, options):
    model, seconds = train_timed(sets.read(f"few/{name}", split), **options)
    peak, report = timing.peak_memory(), mean_ap(model, sets.read(f"few/{name}", "test"))
    each = ", ".join(f"{label} {own.ap:.3f}" for label, own in report.labels.items())
    return report.ap, each, str(model.encoder.front_end), *map(round, (*seconds, peak))


def row(name, split="train", **options):
    """Trains in a fresh process, so that its compiling and its memory are its own."""
    cells = timing.apart(measure, name, split, options)
    sets.row(f"{name}, {split}", *cells)
    return cells[0]


def heading():
    costs = "network, CPU-s", "the rest, CPU-s", "peak MB"
    sets.heading("set", "mean AP", "each class", "front end", *costs)


def all_sets():
    heading()
    sets.row("mean", np.mean([row(name) for name in NAMES]), *[""] * 5)


def voc400():
    heading()
    row("voc", "train-400")


def keypoints():
    heading()
    row("voc", "train-400", front_end="sift", words=2000, shapes=2)


def negatives():
    model = jhough.train(sets.read("few/raccoon", "train"), progress=False)
    paths = sorted((sets.folder() / "horses/neg").iterdir())
    hits = [jhough.detect(jhough.read_image(path), model) for path in paths]
    sets.heading("raccoon model on other photographs", "with a hit", "with one above 0.8")
    sure = [np.any(found.probability > 0.8) for found in hits]
    sets.row(len(paths), np.mean([len(found) > 0 for found in hits]), np.mean(sure))


def cells(split):
    return jhough.read_dataset(sets.folder() / f"marrow/{split}.csv", size=CELL)


def from_three(example, seed):
    """The F1 in an image of a model that was shown three of its cells."""
    image, box = example.image, example.box
    inner = np.all((box[:, :2] > CELL) & (box[:, 2:] < np.array(image.shape[1::-1]) - CELL), axis=1)
    shown = np.random.default_rng(seed).choice(box[inner], 3, replace=False)
    found = jhough.detect(
        image, jhough.train(jhough.make_dataset([image], [shown]), progress=False)
    )
    right = np.sum(metrics.mark_hits(found.box, box, distance=RIGHT_WITHIN) == metrics.RIGHT)
    return 2 * right / (len(found) + len(box))


def marrow():
    sets.heading("marrow", "figure", "each image")
    f1 = [from_three(example, seed) for seed, example in enumerate(cells("test"))]
    sets.row("from three examples, median F1", np.median(f1), ", ".join(f"{v:.2f}" for v in f1))
    model = jhough.train(cells("train"), progress=False)
    off = [len(jhough.detect(e.image, model)) / len(e.box) - 1 for e in cells("test")]
    each = ", ".join(f"{v:+.0%}" for v in off)
    sets.row("from five images, mean error of the count", np.mean(np.abs(off)), each)


def screws():
    train, test = (
        jhough.read_dataset(sets.folder() / "screws", split=s) for s in ("train", "test")
    )
    report = jhough.evaluate(jhough.train(train, progress=False), test, progress=False)
    sets.heading("screws", "AP", "median angle error, degrees")
    for label, own in report.labels.items():
        sets.row(label, own.ap, own.angle_error)
    sets.row("mean", report.ap, "")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (voc400, keypoints, negatives, marrow, screws)}
    sets.run({"sets": all_sets} | parts, sys.argv[1:])
