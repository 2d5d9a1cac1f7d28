"""How often the default `match` gives a hit in photographs that do not hold the target.

    python -m benchmarks.false_alarms [rates] [sizes] [fit]

`rates` and `sizes` use the Pascal VOC photographs under formats/labels, on which nothing was
chosen. `fit` prints the curve of `jhough.matcher.chance`, from training photographs.
"""

import itertools
import sys

import cv2
import numpy as np

import jhough
from benchmarks import frames, sets
from jhough.matcher import analysis, chance

POSES = {
    "upright": {},
    "all angles": {"angles": (-180, 180)},
    "scales 0.25 to 2": {"scales": (0.25, 2)},
    "all angles, scales 0.25 to 4": {"angles": (-180, 180), "scales": (0.25, 4)},
    "tilt 40": {"tilt": 40},
    "all angles, tilt 60, mirror": {"angles": (-180, 180), "tilt": 60, "mirror": True},
}
SEARCHES = 100


def resized(paths):
    images = (np.atleast_3d(jhough.read_image(path)) * np.ones(3, np.uint8) for path in paths)
    return [cv2.resize(image, (640, 480), interpolation=cv2.INTER_CUBIC) for image in images]


def unrelated(photographs, side, seed):
    """A crop with a standard deviation above 10, and another photograph; three in four are grey."""
    rng = np.random.default_rng([seed, side])
    while True:
        source, other = (photographs[k] for k in rng.choice(len(photographs), 2, replace=False))
        y, x = rng.integers(np.array(source.shape[:2]) - side + 1)
        pair = source[y : y + side, x : x + side], other
        if pair[0].std(axis=(0, 1)).mean() > 10:
            return [cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) if seed % 4 else one for one in pair]


def rates():
    photographs = resized(frames.photographs())
    sets.heading("poses, in 640×480", "32 px", "64 px")
    for name, poses in POSES.items():

        def rate(side, poses=poses):
            pairs = (unrelated(photographs, side, seed) for seed in range(SEARCHES))
            hits = [
                len(jhough.match(image, jhough.make_template(crop, **poses))) > 0
                for crop, image in pairs
            ]
            return f"{np.mean(hits):.1%}"

        sets.row(name, rate(32), rate(64))


def sizes():
    photographs = resized(frames.photographs()[-frames.HELD_BACK :])
    sets.heading("upright, in", "32 px", "64 px")
    for name in ("1080p", "12 Mpx"):

        def rate(side, name=name):
            crops = (unrelated(photographs, side, 4 * seed + 1)[0] for seed in range(SEARCHES))
            image = frames.frame(name, "grey", True)
            hits = [len(jhough.match(image, jhough.make_template(crop))) > 0 for crop in crops]
            return f"{np.mean(hits):.1%}"

        sets.row(name, rate(32), rate(64))


def fit():
    """The threshold, beside what the best unrelated window reaches, by degrees of freedom."""
    folders = "few/voc", "few/raccoon", "few/aquarium", "horses"
    photographs = resized(example.name for name in folders for example in sets.read(name, "train"))
    sets.heading(
        "poses", "degrees of freedom", "searches", "threshold", "98% of the best scores", "hits"
    )
    for name in ("upright", "all angles"):
        rows = []
        for side, seed in itertools.product((16, 24, 32, 48, 64, 96), range(SEARCHES)):
            crop, image = unrelated(photographs, side, seed)
            template = jhough.make_template(crop, **POSES[name])
            freedom = chance.degrees_of_freedom(analysis.on_grid(template.pixels))[0]
            rows.append((freedom, template.min_score, *jhough.match(image, template, top=1).score))
        freedom, threshold, best = np.transpose([row for row in rows if len(row) == 3])
        for low, high in itertools.pairwise((0, 3, 5, 8, 12, 20, 35, 1000)):
            own = (low <= freedom) & (freedom < high)
            figures = (
                threshold[own].mean(),
                np.quantile(best[own], 0.98),
                np.mean(best[own] >= threshold[own]),
            )
            sets.row(name, f"{low} to {high}", int(own.sum()), *figures)


if __name__ == "__main__":
    sets.run({"rates": rates, "sizes": sizes, "fit": fit}, sys.argv[1:] or ["rates", "sizes"])
