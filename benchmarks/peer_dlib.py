"""dlib's HOG detector, trained and scored on jhough's data sets."""

import os
import tempfile
from pathlib import Path

import dlib
import numpy as np

from jhough import metrics

# Its margin; hits down to here make the curves whole.
MIN_SCORE = -1.0


def pixels(example):
    return np.ascontiguousarray(example.image)


def train(data, label):
    """The saved detector's bytes. C is that of dlib's own example; no set faces both ways."""
    options = dlib.simple_object_detector_training_options()
    options.C, options.num_threads = 5, os.cpu_count()
    boxes = [[dlib.rectangle(*map(int, b)) for b in e.box[e.label == label]] for e in data]
    detector = dlib.train_simple_object_detector([pixels(e) for e in data], boxes, options)
    with tempfile.TemporaryDirectory() as scratch:
        detector.save(path := f"{scratch}/detector.svm")
        return Path(path).read_bytes()


def load(saved):
    with tempfile.TemporaryDirectory() as scratch:
        Path(path := f"{scratch}/detector.svm").write_bytes(saved)
        return dlib.fhog_object_detector(path)


def test(saved, data, label, **criterion):
    detector, found = load(saved), []
    for example in data:
        boxes, scores, _ = detector.run(pixels(example), 0, MIN_SCORE)
        corners = [(b.left(), b.top(), b.right(), b.bottom()) for b in boxes]
        found.append(metrics.Boxes(corners, scores, label))
    return metrics.score_hits(found, data, labels=[label], **criterion)
