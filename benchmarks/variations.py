"""The paper's comparisons, each on one set of words so that only the learning differs.

    python -m benchmarks.variations [baselines] [windows]

`baselines` is its Tables 1 and 2, and `windows` its Fig. 6.
"""

import contextlib
import dataclasses
import sys
from unittest import mock

import jax
import numpy as np
import scipy.sparse

from benchmarks import sets
from jhough import isk, metrics, svm
from jhough.detector import DenseSift, KeypointSift
from jhough.detector.inventory import take_inventory
from jhough.detector.model import Learning, TrainingConfig, free_settings
from jhough.detector.pixels import conform
from jhough.detector.windows import fitting, training
from jhough.detector.windows.regression import Limits, best_boxes
from jhough.detector.windows.searching import scan_category
from jhough.detector.windows.shapes import pyramid_levels
from jhough.runtime.sizes import pad_to

NAMES = ("uiuc", "horses")
WORDS, HITS = 512, 100
# Bins along each side, and the weight of that level, as in Lazebnik, Schmid and Ponce.
BAG, PYRAMID = {1: 1.0}, {1: 0.25, 2: 0.25, 4: 0.5}


class Bench:
    """The words of one data set's training and test images."""

    def __init__(self, name, front_end):
        data, rng = sets.read(name, "train"), np.random.default_rng(0)
        self.name, (self.label,), self.data = name, data.labels, sets.read(name, "test")
        inventory = take_inventory(data, [self.label], progress=False)
        self.corpus = training.prepare(
            inventory, [self.label], front_end, words=WORDS, rng=rng, progress=False
        )
        self.encoder = self.corpus.encoder
        levels = pyramid_levels([target.shape for target in self.corpus.targets])
        images = (conform(example.image, self.encoder) for example in self.data)
        self.words = [self.encoder.encode(image, levels) for image in images]

    def train(self, *, bandwidth=None, c=None, steps=0, **changes):
        recipe, given = TrainingConfig(**changes), {"log_bandwidth": bandwidth, "log_c": c}
        start = dataclasses.replace(
            fitting.Kernel.of(self.encoder, (1, 1), recipe).usual_settings(),
            **{key: np.log(np.float32(value)) for key, value in given.items() if value},
        )
        learning = Learning(
            free_settings(start, bandwidth=True, c=True), steps, isk.HELD_OUT_OPTIMISER
        )
        starts, rng = {self.label: [start] * len(self.corpus.targets)}, np.random.default_rng(0)
        learned = training.learn_categories(
            self.corpus, recipe, starts, learning, rng=rng, progress=False
        )
        return recipe, learned[0][0]

    def test(self, recipe, category):
        """EER on uiuc, and AP on horses."""
        found, limits = [], Limits.of(category, -np.inf, HITS)
        for words in self.words:
            scanned = scan_category(words, self.encoder, recipe, category)
            found.append(
                metrics.Boxes(*best_boxes(scanned, category.edges, limits, HITS), self.label)
            )
        report = metrics.score_hits(found, self.data, **sets.CRITERIA[self.name])
        return report.eer if self.name == "uiuc" else report.ap


def linear_fitter(levels):
    """Stands in for the kernel: a linear SVM on the words' counts in fixed bins."""

    def fitter(cells, size, settings, kernel):
        features = kernel.features(cells, size)
        grid, words = kernel.grid, sum(kernel.kind_sizes)
        row, col = np.indices(grid.shape).reshape(2, -1)
        bins = [(row * n // grid.shape[0]) * n + col * n // grid.shape[1] for n in levels]
        pool = np.hstack(
            [w**0.5 * np.eye(n * n)[b] for b, (n, w) in zip(bins, levels.items(), strict=True)]
        ).astype("f")
        word, weight = np.asarray(features.word, int), np.asarray(features.weight, "f")
        cell = np.asarray(grid.cell(features.xy)[0])
        key = (np.arange(len(word))[:, None] * words + word).ravel()
        counts = scipy.sparse.csr_array(
            (weight.ravel(), (key, cell.ravel())), (len(word) * words, len(pool))
        )
        pooled = (counts @ pool).reshape(len(word), -1)
        gram = jax.device_put(pooled) @ pooled.T
        c = settings.c / np.mean(np.sum(weight**2, axis=1), where=weight.any(axis=1))

        def fit(labels):
            solution = svm.solve(gram, pad_to(labels, len(gram)), c=float(c))
            table = (np.asarray(solution.coefficients) @ pooled).reshape(words, -1) @ pool.T
            table = np.repeat(table.reshape(-1, *grid.shape), grid.num_scales, axis=0)
            score = np.asarray(gram @ solution.coefficients + solution.bias)[: len(labels)]
            return fitting.Fit(isk.Votes(jax.device_put(table), solution.bias), score)

        return fit

    return fitter


def baselines():
    sets.heading("method", "uiuc, EER", "horses, AP")
    benches = [Bench(name, KeypointSift()) for name in NAMES]
    for text, options, levels in [
        ("ISM", {"method": "ism", "normalise": False}, None),
        ("ISM, normalised", {"method": "ism"}, None),
        ("M²HT", {"method": "m2ht", "normalise": False}, None),
        ("M²HT, normalised", {"method": "m2ht"}, None),
        ("ISK, not normalised", {"normalise": False}, None),
        ("ISK", {}, None),
        ("linear bag of words", {}, BAG),
        ("linear spatial pyramid", {}, PYRAMID),
    ]:
        patch = mock.patch.object(fitting, "fitter", linear_fitter(levels))
        with patch if levels else contextlib.nullcontext():
            sets.row(text, *(bench.test(*bench.train(**options)) for bench in benches))


def windows():
    bench, bandwidths = Bench("horses", DenseSift()), (3, 8, 20)
    sets.heading("horses, AP at a bandwidth of", *(f"{b} px" for b in bandwidths))
    for window in ("gaussian", "epanechnikov", "uniform"):
        sets.row(
            window, *(bench.test(*bench.train(window=window, bandwidth=b)) for b in bandwidths)
        )


if __name__ == "__main__":
    sets.run({"baselines": baselines, "windows": windows}, sys.argv[1:])
