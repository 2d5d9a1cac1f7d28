"""The learned bandwidth against a grid search. Also draws bandwidth.png in this folder.

python -m benchmarks.bandwidth
"""

import dataclasses
import time
from unittest import mock

import jax
import numpy as np
from matplotlib.figure import Figure

from benchmarks import sets
from benchmarks.variations import NAMES, Bench
from jhough import isk, svm
from jhough.detector import DenseSift, training
from jhough.detector.folds import FOLDS
from jhough.detector.tuning import STEPS as TUNING_STEPS
from jhough.detector.windows import fitting
from jhough.runtime.sizes import pad_to

STARTS = {"small": 1 / 4, "large": 4}


def watched(bench, **options):
    """Trains, and also gives its descent with the seconds, and the problems that it solved last."""
    descents, problems, fitter, learn = [], [], fitting.fitter, fitting.learn_settings

    def timed(*args, **kwargs):
        start = time.process_time()
        descent = learn(*args, **kwargs)
        descents.append((args, descent, time.process_time() - start))
        return descent

    def recording(cells, size, settings, kernel):
        fit, labellings = fitter(cells, size, settings, kernel), []
        problems[:] = kernel.features(cells, size), kernel, labellings
        return lambda labels: labellings.append(labels) or fit(labels)

    with mock.patch.multiple(fitting, fitter=recording, learn_settings=timed):
        return *bench.train(**options), *descents, problems


def search(bench, recipe, category, features, kernel, labellings):
    """Each point of the grid, on the windows that were mined last, with its three folds."""
    (component,), (labels, *folds) = category.components, labellings[-FOLDS - 1 :]
    for bandwidth in np.geomspace(2, 30, 10, dtype="f"):
        start = time.process_time()
        settings = dataclasses.replace(component.settings, log_bandwidth=np.log(bandwidth))
        gram, unit = fitting.gram_and_size(features, settings, kernel)
        for c in np.geomspace(0.03, 8, 5):
            for some in (*folds, labels):
                solution = svm.solve(gram, pad_to(some, len(gram)), c=float(c / unit))
            table = fitting.vote_table(features, solution.coefficients, settings, kernel)
            voting = component.voting_with(isk.Votes(table.block_until_ready(), solution.bias))
            seconds = time.process_time() - start
            accuracy = bench.test(recipe, dataclasses.replace(category, components=(voting,)))
            yield bandwidth, c, accuracy, seconds
            start = time.process_time()


def draw(axes, name, arguments, best):
    """The loss over the bandwidth on one sample of windows, and descents in it alone."""
    *windows, _, kernel, learning = arguments
    only = learning._replace(free=jax.tree.map(np.zeros_like, learning.free))
    only = only._replace(free=dataclasses.replace(only.free, log_bandwidth=np.array(True)))

    def descend(bandwidth, steps):
        start = dataclasses.replace(best, log_bandwidth=np.log(np.float32(bandwidth)))
        return fitting.learn_settings(
            *windows, start, kernel, only._replace(steps=steps), counts=None, progress=False
        )

    widths = best.bandwidth * np.geomspace(1 / 5, 5, 13)
    axes.plot(widths, [descend(width, 0).loss[0] for width in widths], color="0.6")
    for text, factor in STARTS.items():
        descent = descend(best.bandwidth * factor, 8)
        path = [settings.bandwidth for settings in descent.path]
        axes.plot(path, descent.loss, "o--", markersize=4, label=f"from 4 times too {text}")
    axes.set(title=name, xscale="log", xlabel="bandwidth, model pixels", ylabel="held-out loss")
    axes.set_xticks(ticks := [2, 5, 10, 20, 40], ticks)
    axes.minorticks_off()
    axes.legend()


def compare(name, axes):
    """Only the search is timed: neither compiling, nor mining, nor scoring on the test split."""
    bench = Bench(name, DenseSift())
    bench.train(steps=1)

    def learned(text, **options):
        recipe, category, (arguments, descent, seconds), problems = watched(bench, **options)
        best, accuracy = descent.best, bench.test(recipe, category)
        sets.row(name, text, best.bandwidth, best.c, accuracy, f"{seconds:.1f}")
        return best, arguments, (recipe, category, *problems)

    best, arguments, trained = learned("descent, as in `train`", steps=training.STEPS)
    for text, factor in STARTS.items():
        learned(f"from 4 times too {text}", bandwidth=best.bandwidth * factor, steps=TUNING_STEPS)
    table = np.array(list(search(bench, *trained)))
    winner = table[table[:, 2].argmax()]
    sets.row(name, "best on the test split of 10 × 5", *winner[:3], f"{table[:, 3].sum():.1f}")
    draw(axes, name, arguments, best)


if __name__ == "__main__":
    sets.heading("data", "search", "bandwidth, px", "C", "accuracy", "processor time, s")
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for name, axes in zip(NAMES, figure.subplots(1, 2), strict=True):
        compare(name, axes)
    figure.savefig("bandwidth.png", dpi=90)
