"""Seeded pairs of a template and a view, of the same thing or of another, to fit the network on.

A thing is a ground, a body and some marks on it. Another thing has other marks. A view is the thing
at some pose, with any of the faults that cameras, screens and scanners add.
"""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from benchmarks.lookalike_scenes import FONTS, WORDS, font, smooth_noise

PHOTOGRAPHS = [
    np.atleast_3d(getattr(data, name)()) * np.ones(3, np.uint8)
    for name in [
        "astronaut",
        "camera",
        "chelsea",
        "coffee",
        "coins",
        "rocket",
        "brick",
        "grass",
        "gravel",
        "page",
        "text",
    ]
]
SIGNS = "0123456789ABCDEFGHKMNOPQRSabcdehnsuxy+-=×?!%&#▶◀▲▼■□●○★♥♦✚✖✓☰♪♯♭⚑→←"
MARGIN = 14
# From this seed on, things are of the kinds that are rare and hard: worn or hollow parts among
# their neighbours, and forms that differ in one small sign.
HARD = 13_000
# From this one on, worn parts are drawn and not photographed, and letters start on whole pixels.
DRAWN = 17_000


class View(NamedTuple):
    """An image, the pose of the thing in it, whether that is the template's thing, and a weight."""

    image: np.ndarray
    pose: tuple
    same: bool
    weight: float


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def photograph(rng, height, width):
    whole = PHOTOGRAPHS[rng.integers(len(PHOTOGRAPHS))]
    zoom = min(log_uniform(rng, 0.4, 3), len(whole) / height, whole.shape[1] / width)
    h, w = max(int(height * zoom), 2), max(int(width * zoom), 2)
    y, x = rng.integers(len(whole) - h + 1), rng.integers(whole.shape[1] - w + 1)
    return cv2.resize(whole[y : y + h, x : x + w], (width, height), interpolation=cv2.INTER_AREA)


class Thing:
    """A random design, which can be drawn at any zoom and with its own marks or others."""

    def __init__(self, rng, body=None):
        self.body = rng.choice(
            ["frame", "disc", "polygon", "none", "photo", "page"],
            p=[0.36, 0.12, 0.17, 0.13, 0.15, 0.07],
        )
        self.body, self.hollow, self.snapped = body or self.body, None, False
        self.boxes = body in ("frame", "none")
        height = log_uniform(rng, 70, 320) if self.body == "page" else log_uniform(rng, 16, 110)
        aspect = 1 if self.body == "disc" or rng.random() < 0.35 else log_uniform(rng, 0.7, 10)
        aspect = min(aspect, 1.4) if self.body in ("polygon", "page") else aspect
        self.size = np.array(
            [min(round(height * aspect), 440 if self.body == "page" else 300), round(height)]
        )
        light = rng.random() < 0.6
        greys = np.array(
            [rng.uniform(0.6, 1), rng.uniform(0.7, 1), rng.uniform(0.1, 0.7), rng.uniform(0, 0.3)]
        )
        if self.body in ("disc", "polygon") or rng.random() < 0.3:
            greys[0] = rng.uniform(0, 0.4)
        tints = rng.normal(0, rng.choice([0.02, 0.2]), (4, 3))
        colours = np.clip((greys if light else 1 - greys)[:, None] + tints, 0, 1)
        self.ground, self.face, self.border, self.ink = (
            tuple(int(255 * v) for v in c) for c in colours
        )
        self.ground = self.face if self.body in ("none", "page") else self.ground
        self.inset, self.line = rng.uniform(0, 0.14) * height, rng.choice([0, 1, 1, 2])
        self.radius, self.font = rng.uniform(0, 0.25) * height, FONTS[rng.integers(len(FONTS))]
        count = rng.integers(4, 15)
        turns = np.exp(2j * np.pi * (np.arange(count) + rng.uniform(0, 0.6, count)) / count)
        self.corners = turns * rng.uniform(rng.choice([0.45, 0.9]), 1, count)
        self.photo = photograph(rng, *self.size[::-1]) if self.body == "photo" else None
        most = 0.9 if self.body == "none" else 0.55
        self.em = (
            rng.uniform(10, 16) if self.body == "page" else max(9, height * rng.uniform(0.25, most))
        )
        self.em = min(self.em, rng.uniform(14, 60))
        self.marks = self._marks(rng)

    def _marks(self, rng):
        """Texts, each with its centre in shares of the size."""
        room = max(1, int(self.size[0] * 0.8 / (0.62 * self.em)))
        rows = int(self.size[1] / self.em / 1.5)

        def text(length):
            if length < 4:
                return "".join(rng.choice(list(SIGNS[: rng.choice([10, len(SIGNS)])]), length))
            return " ".join(rng.choice([*WORDS.split(), "2041", "37"], 12))[:length].strip()

        if self.body == "page":
            return [(text(room), (0.5, (k + 0.5) / rows)) for k in range(rows)]
        if self.body in ("disc", "polygon", "photo") and rng.random() < 0.7:
            holes = rng.integers(3) * (self.body != "photo")
            return [
                (rng.choice(list("●■")), tuple(rng.uniform(0.35, 0.65, 2))) for _ in range(holes)
            ]
        if room > 7 and rng.random() < 0.4:
            return [
                (rng.choice(list("☐☑☒○◉▶✓")), (1.2 / room, 0.5)),
                (text(room - 3), (0.5 + 1 / room, 0.5)),
            ]
        return [(text(rng.integers(max(1, room // 2), room + 1)), (0.5, 0.5))]

    def other_marks(self, rng):
        """Marks that differ in one sign, or in all."""
        marks = list(self.marks)
        if not marks or rng.random() < 0.08:
            return [*marks, (rng.choice(list(SIGNS)), tuple(rng.uniform(0.35, 0.65, 2)))]
        if rng.random() < 0.25:
            return self._marks(rng)
        text, at = marks[k := rng.integers(len(marks))]
        place = rng.choice([i for i, sign in enumerate(text) if sign != " "])
        kinds = (
            "☐☑☒",
            "□⊟⊞⊠▣■" * self.boxes,
            "○◉",
            "0123456789",
            "abcdehnsuxy",
            " " * (len(text) == 1) + SIGNS,
        )
        kind = next((kind for kind in kinds if text[place] in kind), kinds[-1])
        sign = rng.choice([sign for sign in kind if sign != text[place]])
        marks[k] = text[:place] + sign + text[place + 1 :], at
        return marks

    def drawn(self, marks, zoom=1.0):
        """The thing with a margin, on whole pixels as a toolkit draws it."""
        (width, height), margin = np.round(self.size * zoom).astype(int), round(MARGIN * zoom)
        canvas = Image.new("RGB", (width + 2 * margin, height + 2 * margin), self.ground)
        pen, inset = ImageDraw.Draw(canvas), round(self.inset * zoom) + margin
        box = (inset, inset, canvas.width - 1 - inset, canvas.height - 1 - inset)
        style = self.face, self.border, round(self.line * zoom)
        if self.body == "frame":
            pen.rounded_rectangle(box, self.radius * zoom, *style)
        elif self.body == "disc":
            pen.ellipse(box, *style)
        elif self.body == "polygon":
            half = (np.array(box[2:]) - box[:2]) / 2
            pen.polygon(
                [tuple(box[:2] + half * (1 + np.array([z.real, z.imag]))) for z in self.corners],
                *style,
            )
        elif self.body == "photo":
            canvas.paste(Image.fromarray(self.photo).resize((width, height)), (margin, margin))
        if self.hollow:
            share, gap = self.hollow
            wall = share * (box[2] - box[0]) / 2
            pen.ellipse(
                (
                    box[0] + wall,
                    box[1] + wall * height / width,
                    box[2] - wall,
                    box[3] - wall * height / width,
                ),
                self.ground,
            )
            pen.pieslice((0, 0, canvas.width, canvas.height), *gap, self.ground)
        for text, (x, y) in marks:
            face = font(self.font if text.isascii() else "DejaVuSans", round(self.em * zoom, 1))
            if not self.snapped:
                pen.text((margin + x * width, margin + y * height), text, self.ink, face, "mm")
                continue
            starts = np.cumsum([0, *(np.ceil(face.getlength(sign) + 0.5) for sign in text)])
            for sign, start in zip(
                text, starts + round(margin + x * width - starts[-1] / 2), strict=False
            ):
                pen.text((start, round(margin + y * height)), sign, self.ink, face, "lm")
        return np.float32(canvas)


def worn(image, thing, faults, rng):
    """An image with faults of the object and of its surroundings, each of a random strength."""
    shape = image.shape[:2]
    side = thing.size.prod() ** 0.5 * len(image) / (thing.size[1] + 2 * MARGIN)
    ground, span = np.float32(thing.ground), np.ptp(image, axis=(0, 1)).mean()
    rows, columns = np.indices(shape, np.float32) + 0.5
    at = columns - shape[1] / 2 + 1j * (rows - shape[0] / 2)
    half = (np.array(shape[::-1]) - 2 * MARGIN * len(image) / (thing.size[1] + 2 * MARGIN)) / 2

    def noise(sigma):
        return np.float32(smooth_noise(shape, sigma, rng))[..., None]

    def laid(depth, colour):
        return image + np.clip(np.float32(depth) + 0.5, 0, 1)[..., None] * (colour - image)

    def any_colour():
        known = thing.ink, thing.face, thing.ground, np.full(3, rng.uniform(0, 255))
        return np.float32(known[rng.choice(4, p=[0.25, 0.25, 0.2, 0.3])])

    if "bent" in faults:
        shifts = (
            noise(side * rng.uniform(0.15, 0.4))[..., 0] * rng.uniform(0.2, 0.4 + side / 70)
            for _ in "xy"
        )
        image = cv2.remap(
            image,
            *(v - 0.5 + s for v, s in zip((columns, rows), shifts, strict=True)),
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
    if "weight" in faults:
        image += rng.uniform(0.2, 0.7) * (
            rng.choice([cv2.dilate, cv2.erode])(image, np.ones((3, 3))) - image
        )
    if "grain" in faults:
        image = ground + (image - ground) * (1 + noise(faults["grain"][0]) * faults["grain"][1])
    if "stains" in faults:
        level, depth = (
            (rng.uniform(0.2, 0.5), 0.3) if rng.random() < 0.3 else (0.8, rng.uniform(0.1, 0.25))
        )
        stain = level + depth * noise(max(side * rng.uniform(0.025, 0.12), 2))
        image = ground + (image - ground) * np.clip(stain, 0.03, 1)
    if "blotches" in faults:
        stain = rng.uniform(0.2, 0.6) + 0.3 * noise(max(side * rng.uniform(0.02, 0.07), 1.5))
        image = ground + (image - ground) * np.clip(stain, 0.03, 1)
    for _ in range(faults.get("neighbours", 0)):
        matrix = cv2.getRotationMatrix2D(
            (shape[1] / 2, shape[0] / 2), rng.uniform(0, 360), rng.uniform(0.8, 1.1)
        )
        apart = (
            side
            * rng.uniform(0.25 if thing.hollow else 0.6, 0.95)
            * np.exp(2j * np.pi * rng.random())
        )
        matrix[:, 2] += apart.real, apart.imag
        other = cv2.warpAffine(thing.drawn([]) - ground, matrix, shape[::-1])
        image = np.where(np.abs(other) > np.abs(image - ground), other + ground, image)
    if "dust" in faults:
        for _ in range(rng.integers(1, 4)):
            far = np.abs(at - complex(*rng.uniform(-half, half))) / rng.uniform(
                0.5, 0.6 + side / 35
            )
            image += np.float32(np.exp(-(far**2)) * span * rng.uniform(-0.7, 0.7))[..., None]
    if "lines" in faults:
        direction = np.exp(
            0.5j * np.pi * (rng.integers(2) if rng.random() < 0.4 else rng.uniform(0, 4))
        )
        colour, width = any_colour(), rng.uniform(0.4, 0.6 + 0.03 * side)
        for _ in range(rng.integers(1, 3)):
            image = laid(
                width - np.abs(((at - complex(*rng.uniform(-half, half))) / direction).real), colour
            )
    if "cover" in faults:
        direction = np.exp(2j * np.pi * rng.random())
        rim = complex(*half * [direction.real, direction.imag]) / max(
            abs(direction.real), abs(direction.imag)
        )
        apart, reach = at - rim, rng.uniform(0.4, 1.0)
        distance = rng.choice([np.hypot, np.maximum])(
            np.abs(apart.real) / half[0], np.abs(apart.imag) / half[1]
        )
        colour = (
            any_colour()
            if rng.random() < 0.4
            else np.float32(photograph(rng, *shape)) * rng.choice([1, 1, 3])
        )
        image = laid((reach - distance) * half.min(), colour)
    if "clutter" in faults and thing.body != "none" and thing.ground != thing.face:
        outside = np.abs(image - ground).sum(2) < 1
        image = laid(
            outside - 0.5, ground + rng.uniform(0.2, 1) * (photograph(rng, *shape) - ground)
        )
    if "light" in faults:
        image = (
            255
            * (image.clip(0) / 255) ** rng.uniform(0.6, 1.6)
            * np.exp(0.2 * noise(side / 3))
            * 0.8
        )
    return image


def captured(image, blur, noise, quality, rng):
    """The image through a lens, a sensor and a JPEG encoder, of which any may be absent."""
    image = cv2.GaussianBlur(image, (0, 0), blur) if blur else image
    image = np.uint8(
        np.clip(
            image + noise * rng.standard_normal(image.shape[:2], np.float32)[..., None] + 0.5,
            0,
            255,
        )
    )
    if quality:
        image = cv2.imdecode(
            cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1],
            cv2.IMREAD_COLOR,
        )
    return image


def pairs(seed, count=6):
    """A template's picture, and views of it and of its look-alikes under one kind of capture."""
    rng = np.random.default_rng([seed, 1])
    hard = seed >= HARD and rng.choice(
        ["disc", "polygon", "polygon", "page" if seed < DRAWN else "frame", "frame", "none"]
    )
    thing = Thing(rng, hard)
    if hard in ("disc", "polygon"):
        thing.marks = thing.marks[: rng.integers(2)]
        if rng.random() < 0.4:
            start = rng.uniform(0, 360)
            thing.marks = []
            thing.hollow = (rng.uniform(0.15, 0.4), (start, start + rng.uniform(0, 110)))
    elif seed >= DRAWN and rng.random() < 0.5:
        thing.snapped = True
    elif hard in ("frame", "none") and (room := int(thing.size[0] / thing.em)) > 3:
        box, word = rng.choice(list("□⊟⊞⊠▣■☐☑☒")), rng.choice(WORDS.split())[: room + 1]
        thing.marks = [(box, (0.9 / room, 0.5)), (word, (0.5 + 0.7 / room, 0.5))]
    plain = thing.body in ("disc", "polygon", "photo")
    screen = rng.random() < (0.2 if plain else 0.7) if not hard else not plain
    zoom = rng.choice([1.25, 1.5, 1.75, 2]) if screen and rng.random() < 0.45 else 1
    lens, noise = (0, 0) if screen else (rng.uniform(0.4, 1.2), log_uniform(rng, 0.5, 7))
    if drawn := seed >= DRAWN and plain:
        lens, noise = 0, rng.choice([0, 2])
    quality = rng.uniform(45, 95) * (rng.random() < 0.3)
    grain = (
        {}
        if screen or rng.random() < 0.6
        else {"grain": (rng.uniform(0.6, 3), rng.uniform(0.03, 0.14))}
    )
    lined = {"lines": 1} if rng.random() < 0.08 else {}
    clean = thing.drawn(thing.marks)
    whole = captured(worn(clean.copy(), thing, grain | lined, rng), lens, noise, 0, rng)
    picture, views = whole[MARGIN:-MARGIN, MARGIN:-MARGIN], []
    resampled = not (screen or drawn) or (zoom == 1 and rng.random() < 0.3)
    for k in range(count):
        soft = np.hypot(
            lens, rng.uniform(0.5, 1 + len(picture) / 30) * (not screen and rng.random() < 0.25)
        )
        faint = rng.uniform(0.15, 1) if rng.random() < (0.1 if screen else 0.3) else 1
        marks = (
            thing.marks
            if k % 2 or (k and (thing.body == "photo" or (hard and plain)))
            else thing.other_marks(rng)
        )
        same = marks == thing.marks
        change = cv2.GaussianBlur((thing.drawn(marks) - clean)[..., 1], (0, 0), max(soft, 0.5))
        visible = max((0.25 if screen else 0.45) * np.ptp(clean[..., 1]), 6 * noise / faint)
        if not same and np.abs(change[MARGIN:-MARGIN, MARGIN:-MARGIN]).max() < visible:
            continue
        chances = {"lines": 0.2, "cover": 0.2, "clutter": 0.12}
        chances |= (
            {}
            if screen or drawn
            else {"bent": 0.3, "weight": 0.15, "stains": 0.25, "dust": 0.2, "light": 0.25}
        )
        if hard and plain:
            chances = {
                "lines": 0.3,
                "cover": 0.1,
                "stains": 0.2,
                "blotches": 0.25,
                "neighbours": 0.4,
            }
        # Faults hide a difference, so the look-alikes that teach have fewer.
        share = (0.35 if screen else 1) * (1 if same else 0.4)
        faults = (
            grain
            | {name: 1 for name, chance in chances.items() if rng.random() < chance * share}
            | lined
        )
        image = worn(thing.drawn(marks, zoom), thing, faults, rng)
        angle, scale, shift = 0.0, 1.0, np.zeros(2)
        if resampled:
            angle, shift = rng.uniform(-10, 10) * (rng.random() < 0.4), rng.uniform(-0.5, 0.5, 2)
            scale = log_uniform(rng, 0.65, 1.15) if rng.random() < 0.3 else 1.0
            matrix = cv2.getRotationMatrix2D(
                (image.shape[1] / 2 - 0.5, len(image) / 2 - 0.5), angle, scale
            )
            matrix[:, 2] += shift
            image = cv2.warpAffine(
                image,
                matrix,
                image.shape[1::-1],
                flags=rng.choice([1, 2]),
                borderMode=cv2.BORDER_REPLICATE,
            )
        image = captured(128 + faint * (image - 128), soft, noise, quality, rng)
        centre = np.array(image.shape[1::-1]) / 2 + shift
        if not same and rng.random() < 0.2:  # a search also meets a look-alike off its centre
            centre[0] += rng.uniform(-0.15, 0.15) * thing.size[0]
        # A screen has more look-alikes than copies, and a camera's scene more copies.
        weight = (1 if same else 2.5) if screen else (1.5 if same else 0.8)
        views.append(View(image, (*centre, np.radians(angle), np.log(scale * zoom)), same, weight))
    if rng.random() < 0.5:
        return picture[..., 1], [view._replace(image=view.image[..., 1]) for view in views]
    return picture, views
