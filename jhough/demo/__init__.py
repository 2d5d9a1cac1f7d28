"""The demo: both methods on drawn scenes, with what they find set against the truth."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jhough import detector, matcher, ops, plot
from jhough.demo import scenes
from jhough.io import make_dataset

_TRAINING_SCENES, _TEST_SCENES = 12, 4

Save = Callable[[str, Any], None]


def run(save: Save) -> None:
    """Prints the results, and hands each figure to `save` with a name for it."""
    _match_keys(save)
    _detect_fish(save)


def _match_keys(save: Save) -> None:
    print("Matching: one picture of a key, at any angle and any contrast", flush=True)
    image, poses = scenes.keys_scene(np.random.default_rng(0))
    template = matcher.make_template(255 * scenes.key_picture(), angles=(-180, 180), label="key")
    found = matcher.match(image, template)
    print(f"  {'true x, y, angle, contrast':<34}found")
    for pose in poses:
        near = found[np.linalg.norm(found.xy - pose[:2], axis=1) < 3]
        seen = _numbers(*near.xy[0], near.angle[0], near.contrast[0]) if len(near) else "missed"
        print(f"  {_numbers(*pose):<34}{seen}")
    print(f"  {len(found)} hits for {len(poses)} keys\n")
    save("match", plot.hits(image, found))


def _detect_fish(save: Save) -> None:
    rng = np.random.default_rng(0)
    images, boxes = zip(*(scenes.pond_scene(rng) for _ in range(_TRAINING_SCENES)), strict=True)
    print(f"Detection: training on {sum(map(len, boxes))} boxes of fish", flush=True)
    model = detector.train(make_dataset(images, boxes, "fish"), steps=0)
    print(f"  {'true box in a new scene':<34}{'found':<34}IoU")
    for number in range(1, _TEST_SCENES + 1):
        image, truth = scenes.pond_scene(rng, fish=(number + 1) % 3)
        found = detector.detect(image, model)
        for box, overlap in zip(truth, ops.iou(truth, found.box), strict=True):
            best = _numbers(*found.box[overlap.argmax()]) if overlap.any() else "missed"
            print(f"  {_numbers(*box):<34}{best:<34}{overlap.max(initial=0):.2f}")
        print(f"  scene {number}: {len(found)} hits for {len(truth)} fish")
        save(f"detect-{number}", plot.hits(image, found, truth=truth))


def _numbers(*values: float) -> str:
    return " ".join(f"{value:7.2f}" for value in values)
