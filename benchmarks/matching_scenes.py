"""The scenes and patches that the matching benchmarks search, each drawn from a seed."""

import json
from typing import NamedTuple

import cv2
import numpy as np

import jhough

SIDE, CROP = 1024, 96
PATCH = 17


class Pasted(NamedTuple):
    """A crop, a photograph without it, and the same photograph with it at a known pose."""

    crop: np.ndarray
    without: np.ndarray
    scene: np.ndarray
    xy: np.ndarray
    angle: float
    scale: float


def grey(path):
    image = jhough.read_image(path)
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def busy_crop(photographs, rng):
    """A crop with a standard deviation above 45 grey levels, and which photograph it is from."""
    while True:
        index = rng.integers(len(photographs))
        photograph = photographs[index]
        if min(photograph.shape) >= CROP:
            y, x = rng.integers(0, np.array(photograph.shape) - CROP + 1)
            crop = photograph[y : y + CROP, x : x + CROP]
            if crop.std() > 45:
                return crop.copy(), index


def pasted(photographs, seed, *, hard=False, scales=(1, 1)):
    """Pastes a crop into another photograph, enlarged to 1024 px, and adds noise of 2 levels.

    A hard one has 15 to 60% of the contrast, and the photograph hides a quarter of it.
    """
    rng = np.random.default_rng(seed)
    crop, source = busy_crop(photographs, rng)
    other = (source + rng.integers(1, len(photographs))) % len(photographs)
    ground = cv2.resize(photographs[other], (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    xy, angle = rng.uniform(CROP, SIDE - CROP, 2), rng.uniform(-180, 180)
    scale = np.exp(rng.uniform(*np.log(scales)))
    noise = rng.normal(0, 2, (SIDE, SIDE))
    shown, opacity = crop.astype(np.float32), np.ones((CROP, CROP), np.float32)
    if hard:
        shown = shown.mean() + rng.uniform(0.15, 0.6) * (shown - shown.mean())
        rows, columns = [(CROP // 2, CROP // 2), (CROP // 4, CROP)][rng.integers(2)]
        np.rot90(opacity, rng.integers(4))[:rows, :columns] = 0
    matrix = cv2.getRotationMatrix2D((CROP / 2 - 0.5,) * 2, angle, scale)
    matrix[:, 2] += xy - CROP / 2
    shown = cv2.warpAffine(shown, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    opacity = cv2.warpAffine(opacity, matrix, (SIDE, SIDE))
    without, scene = (
        np.clip(np.round(image + noise), 0, 255).astype(np.uint8)
        for image in (ground, ground + opacity * (shown - ground))
    )
    return Pasted(crop, without, scene, xy, angle, scale)


def bbs_pairs(data):
    """Each template, the frame to search, and the labelled box in it."""
    for line in (data / "bbs/pairs.jsonl").read_text().splitlines():
        pair = json.loads(line)
        source, target = (jhough.read_image(data / "bbs" / pair[k]) for k in ("source", "target"))
        x0, y0, x1, y1 = np.round(pair["source_box"]).astype(int).clip(0)
        yield source[y0:y1, x0:x1], target, np.array(pair["target_box"])


def leuven(data, seed, count=150):
    """The darkest image, and patches of the brightest with where their centres belong in it."""
    bright, dark = (grey(data / f"leuven/img{n}.png") for n in (1, 6))
    storage = cv2.FileStorage(str(data / "leuven/H1to6p.xml"), cv2.FILE_STORAGE_READ)
    homography = storage.getNode("H16").mat()
    corners = np.random.default_rng(seed).integers(
        0, np.array(bright.shape) - PATCH + 1, (count, 2)
    )
    patches = []
    for y, x in corners:
        patch = bright[y : y + PATCH, x : x + PATCH]
        if patch.std() >= 2:
            mapped = homography @ [x + PATCH // 2, y + PATCH // 2, 1]
            patches.append((patch, mapped[:2] / mapped[2] + 0.5))
    return dark, patches
