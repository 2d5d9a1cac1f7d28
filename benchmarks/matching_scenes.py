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


def defocused(paths, side=33):
    """Views through a lens that is out of focus, each with a patch of the sharp photograph.

    The blur is a disc of radius 2 to 5 px, and the noise is 2 grey levels.
    """
    for seed, path in enumerate(paths):
        rng, sharp = np.random.default_rng(seed), grey(path)
        disc = np.float32(np.clip(rng.uniform(2, 5) + 0.5 - np.hypot(*np.mgrid[-6:7, -6:7]), 0, 1))
        view = cv2.filter2D(np.float32(sharp), -1, disc / disc.sum()) + rng.normal(
            0, 2, sharp.shape
        )
        for y, x in rng.integers(0, np.array(sharp.shape) - side + 1, (4, 2)):
            if (patch := sharp[y : y + side, x : x + side]).std() >= 5:
                yield np.uint8(view.clip(0, 255).round()), patch, np.array([x, y])


def crowded(photographs, seed):
    """A small photograph with nine copies of a crop, some faint, blurred or partly hidden."""
    rng = np.random.default_rng([seed, 1])
    side, turns, zooms = rng.integers(20, 57), rng.random() < 0.4, rng.random() < 0.3
    crop = cv2.resize(busy_crop(photographs, rng)[0], (side, side), interpolation=cv2.INTER_AREA)
    shape = (5 * side,) * 2
    image = np.float32(
        cv2.resize(photographs[rng.integers(len(photographs))], shape, interpolation=cv2.INTER_AREA)
    )
    for place in np.ndindex(3, 3):
        matrix = cv2.getRotationMatrix2D(
            (side / 2 - 0.5,) * 2, turns * rng.uniform(-180, 180), rng.uniform(0.85, 1.2) ** zooms
        )
        matrix[:, 2] += side * (0.35 + 1.65 * np.array(place)) + rng.uniform(-2, 2, 2)
        shown = cv2.GaussianBlur(np.float32(crop), (0, 0), rng.choice([0.1, rng.uniform(0.5, 1.5)]))
        opacity = np.ones_like(shown)
        np.rot90(opacity, rng.integers(4))[: rng.choice([0, side // 3]), : side // 2] = 0
        shown = cv2.warpAffine(
            128 + rng.uniform(0.3, 1) * (shown - 128),
            matrix,
            shape,
            borderMode=cv2.BORDER_REPLICATE,
        )
        image += cv2.warpAffine(opacity, matrix, shape) * (shown - image)
    poses = {"angles": (-180, 180) if turns else None, "scales": (0.8, 1.25) if zooms else None}
    return np.uint8(np.clip(image + rng.normal(0, 2, shape), 0, 255).round()), crop, poses
