"""The frames and the crops of the speed benchmarks, each drawn from a seed."""

import functools
import itertools
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

import jhough
from benchmarks import sets
from benchmarks.lookalike_scenes import font

FRAMES = {"640×480": (480, 640), "1080p": (1080, 1920), "12 Mpx": (3000, 4000)}
SIDES = (16, 24, 48, 128, 256)
KINDS = ("grey", "colour", "screenshot")
# The last photographs are in no frame. Absent targets are cut from them.
HELD_BACK = 20


class Cell(NamedTuple):
    """One input of the grid. A 3:1 template has the area of a square one of that side."""

    frame: str
    kind: str
    side: int
    aspect: int
    present: bool

    def __str__(self):
        height, width = self.shape
        target = "present" if self.present else "absent"
        return f"{self.frame}, {self.kind}, {width}×{height}, {target}"

    @property
    def shape(self):
        return round(self.side / self.aspect**0.5), round(self.side * self.aspect**0.5)

    def inputs(self, seed=0):
        """The frame, and a crop with a standard deviation above 10 grey levels."""
        image = frame(self.frame, self.kind, True)
        source = image if self.present else frame("1080p", self.kind, False)
        rng = np.random.default_rng([seed, len(image), KINDS.index(self.kind), *self[2:]])
        while True:
            y, x = rng.integers(np.subtract(source.shape[:2], self.shape) + 1)
            crop = source[y : y + self.shape[0], x : x + self.shape[1]]
            if crop.std(axis=(0, 1)).mean() > 10:
                return image, crop.copy()


def grid(frames=FRAMES, kinds=KINDS, sides=SIDES):
    return list(
        itertools.starmap(Cell, itertools.product(frames, kinds, sides, (1, 3), (True, False)))
    )


def photographs():
    return sorted(sets.folder().glob("formats/labels/images/*.jpg"))


def mosaic(shape, *, grey=True, paths=None):
    """Photographs side by side, so that a large image has the detail of a small one."""
    tiles = (cv2.resize(jhough.read_image(path), (500, 375)) for path in paths or photographs())
    rows, columns = -(-shape[0] // 375), -(-shape[1] // 500)
    whole = np.vstack([np.hstack([next(tiles) for _ in range(columns)]) for _ in range(rows)])
    whole = np.ascontiguousarray(whole[: shape[0], : shape[1]])
    return cv2.cvtColor(whole, cv2.COLOR_RGB2GRAY) if grey else whole


def screenshot(shape, seed):
    """Windows side by side, each with a title bar and lines of made-up words."""
    rng, canvas = np.random.default_rng(seed), Image.new("RGB", shape[::-1])
    pen, letters = ImageDraw.Draw(canvas), list("eeeettaaooiinnsshrdlucmfwypgbvk      ,.01")
    for y, x in itertools.product(range(0, shape[0], 360), range(0, shape[1], 480)):
        paper, ink = (
            ((250, 250, 248), (20, 20, 30))
            if rng.random() < 0.7
            else ((30, 32, 40), (215, 215, 200))
        )
        pen.rectangle((x, y, x + 479, y + 359), paper, (130, 130, 140))
        pen.rectangle((x, y, x + 479, y + 22), tuple(rng.integers(30, 200, 3).tolist()))
        size = int(rng.integers(11, 17))
        face = font(rng.choice(["DejaVuSans", "DejaVuSansMono", "DejaVuSerif"]), size)
        for top in range(y + 28, y + 340, round(1.4 * size)):
            text = "".join(rng.choice(letters, int(rng.uniform(0.7, 1) * 460 / (0.61 * size))))
            pen.text((x + 8, top), text, ink if rng.random() < 0.85 else (40, 110, 220), face)
    return np.asarray(canvas)


@functools.lru_cache(4)
def frame(name, kind, searched):
    if kind == "screenshot":
        return screenshot(FRAMES[name], int(searched))
    paths = photographs()[:-HELD_BACK] if searched else photographs()[-HELD_BACK:]
    return mosaic(FRAMES[name], grey=kind == "grey", paths=paths)
