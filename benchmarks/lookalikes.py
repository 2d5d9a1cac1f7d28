"""Precision and recall of the default answer, beside OpenCV at its best single threshold.

    python -m benchmarks.lookalikes [FIRST_SEED]

The defaults were chosen on seeds below 100, and the figures come from seeds 100 to 119.
"""

import functools
import sys

import cv2
import numpy as np

import jhough
from benchmarks import lookalike_scenes as scenes
from benchmarks import sets

SEEDS = 20
GROUPS = {
    **{
        f"{kind}, {condition}": functools.partial(scenes.lookalikes, kind, condition)
        for condition in scenes.CONDITIONS
        for kind in scenes.LOOKALIKES
    },
    **{kind: functools.partial(scenes.variants, kind) for kind in scenes.VARIANTS},
}


def marked(scene, xy):
    """Which hits, taken best first, are the first within a fifth of the template of a copy."""
    left, right = list(scene.centres), []
    for point in xy:
        near = [
            k
            for k, centre in enumerate(left)
            if np.hypot(*(point - centre)) < 0.2 * min(scene.picture.shape[:2])
        ]
        right.append(bool(near))
        left = [centre for k, centre in enumerate(left) if k not in near[:1]]
    return np.array(right, bool)


def by_jhough(scene):
    found = jhough.match(scene.image, jhough.make_template(scene.picture, scales=scene.scales))
    return found.score, marked(scene, found.xy)


def by_opencv(scene):
    """Peaks of the normalised correlation, at each zoom that a screen may have, then suppressed."""
    boxes, scores = [], []
    for zoom in (1, 1.25, 1.5, 2) if scene.scales else (1,):
        picture = cv2.resize(scene.picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
        if np.all(np.less_equal(picture.shape, scene.image.shape)):
            heat = cv2.matchTemplate(scene.image, picture, cv2.TM_CCOEFF_NORMED)
            y, x = np.nonzero((heat == cv2.dilate(heat, np.ones((3, 3)))) & (heat > 0.5))
            boxes += [
                [*corner, *picture.shape[1::-1]]
                for corner in zip(x.tolist(), y.tolist(), strict=True)
            ]
            scores += heat[y, x].tolist()
    kept = list(cv2.dnn.NMSBoxes(boxes, scores, 0.5, 0.3))
    box = np.reshape(boxes, (-1, 4))[kept]
    return np.array(scores)[kept], marked(scene, box[:, :2] + box[:, 2:] / 2)


def counts(results, threshold=-np.inf):
    """The right hits, and all hits, from a threshold."""
    score, right = map(np.concatenate, zip(*results, strict=True))
    return right[score >= threshold].sum(), (score >= threshold).sum()


def main(first=100):
    copies, ours, theirs = {}, {}, {}
    for name, draw in GROUPS.items():
        drawn = [draw(seed) for seed in range(first, first + SEEDS)]
        copies[name] = sum(len(scene.centres) for scene in drawn)
        ours[name], theirs[name] = list(map(by_jhough, drawn)), list(map(by_opencv, drawn))

    def pooled(results, names):
        return [one for name in names for one in results[name]]

    def f1(threshold):
        right, hits = counts(pooled(theirs, GROUPS), threshold)
        return 2 * right / (hits + sum(copies.values()))

    threshold = max(np.arange(0.5, 1, 0.005), key=f1)
    sets.heading(
        "scenes", "copies", "precision", "recall", f"OpenCV at {threshold:.3f}: precision", "recall"
    )
    rows = {
        f"look-alikes, {c}": [name for name in GROUPS if name.endswith(c)]
        for c in scenes.CONDITIONS
    }
    rows |= {f"variants, {kind}": [kind] for kind in scenes.VARIANTS}
    rows |= {
        "all look-alikes": [name for name in GROUPS if "," in name],
        "all variants": scenes.VARIANTS,
        "all": GROUPS,
    }
    for title, names in rows.items():
        total = sum(copies[name] for name in names)
        both = counts(pooled(ours, names)), counts(pooled(theirs, names), threshold)
        sets.row(
            title,
            total,
            *(v for right, hits in both for v in (right / max(hits, 1), right / total)),
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
