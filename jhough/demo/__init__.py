"""The demo: both methods on drawn scenes, with what they find set against the truth."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from jhough import detector, matcher, ops, plot
from jhough.demo import scenes
from jhough.io import read_dataset
from jhough.io.files import replacing

# The fish in each pond.
_FISH = {"train": [2] * 12, "test": [2, 1, 2]}

Save = Callable[[str, Any], None]


def run(folder: Path, save: Save) -> None:
    """Writes the scenes into a folder, prints the results, and hands named figures to `save`."""
    write_scenes(folder)
    _match_keys(folder, save)
    _detect_fish(folder, save)


def write_scenes(folder: Path) -> None:
    """Writes a key, a scene of keys, and two sets of ponds with their labels."""
    folder.mkdir(parents=True, exist_ok=True)
    _write_image(folder / "key.png", np.round(255 * scenes.key_picture()).astype(np.uint8))
    _write_image(folder / "keys.png", _keys()[0])
    rng = np.random.default_rng(0)
    for split, counts in _FISH.items():
        lines = ["image,label,x0,y0,x1,y1"]
        for number, count in enumerate(counts, 1):
            image, boxes = scenes.pond_scene(rng, count)
            _write_image(folder / (name := f"{split}-{number}.png"), image[..., ::-1])
            lines += [",".join([name, "fish", *map(str, box)]) for box in boxes.astype(int)]
        with replacing(folder / f"{split}.csv") as file:
            file.write("\n".join([*lines, ""]).encode())


def _write_image(path: Path, pixels: np.ndarray) -> None:
    with replacing(path) as file:
        file.write(cv2.imencode(".png", pixels)[1].tobytes())


def _keys() -> tuple[np.ndarray, list[scenes.Pose]]:
    return scenes.keys_scene(np.random.default_rng(0))


def _match_keys(folder: Path, save: Save) -> None:
    print("Matching: one picture of a key, at any angle and any contrast", flush=True)
    image, poses = _keys()
    template = matcher.make_template(folder / "key.png", angles=(-180, 180))
    found = matcher.match(image, template)
    print(f"  {'true x, y, angle, contrast':<34}found")
    for pose in poses:
        near = found[np.linalg.norm(found.xy - pose[:2], axis=1) < 3]
        seen = _numbers(*near.xy[0], near.angle[0], near.contrast[0]) if len(near) else "missed"
        print(f"  {_numbers(*pose):<34}{seen}")
    print(f"  {len(found)} hits for {len(poses)} keys\n")
    save("match", plot.hits(image, found))


def _detect_fish(folder: Path, save: Save) -> None:
    print(f"Detection: training on {sum(_FISH['train'])} boxes of fish", flush=True)
    # Learning the settings would double the time, and these fish do not need it.
    model = detector.train(read_dataset(folder / "train.csv"), front_end="dense", steps=0)
    print(f"  {'true box in a new scene':<34}{'found':<34}IoU")
    for number, example in enumerate(read_dataset(folder / "test.csv"), 1):
        image, truth = example.image, example.box
        found = detector.detect(image, model)
        for box, overlap in zip(truth, ops.iou(truth, found.box), strict=True):
            best = _numbers(*found.box[overlap.argmax()]) if overlap.any() else "missed"
            print(f"  {_numbers(*box):<34}{best:<34}{overlap.max(initial=0):.2f}")
        print(f"  scene {number}: {len(found)} hits for {len(truth)} fish")
        save(f"detect-{number}", plot.hits(image, found, truth=truth))


def _numbers(*values: float) -> str:
    return " ".join(f"{value:7.2f}" for value in values)
