"""Seeded scenes of two families: look-alikes that must not be found, and variants that must."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral")
WORDS = "Accept Reject Erase Cancel Apply Open Save Close Print Retry Load Reload Upload Next Back"
# Parts are drawn this many times larger, and then shrunk.
FINE = 4


class Scene(NamedTuple):
    """A template, an image, the centres of its true copies, and the scales to search."""

    picture: np.ndarray
    image: np.ndarray
    centres: np.ndarray
    scales: tuple | None = None


@functools.cache
def font(name, size):
    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/{name}.ttf", size)


class Theme(NamedTuple):
    ground: tuple
    face: tuple
    border: tuple
    ink: tuple
    font: str
    size: int
    radius: int

    @classmethod
    def drawn(cls, rng):
        light, tint = rng.random() < 0.7, rng.integers(-12, 13, 3)
        greys = (232, 243, 140, 25) if light else (40, 62, 120, 230)
        ground, face, border, ink = (tuple(np.clip(g + tint, 0, 255).tolist()) for g in greys)
        if rng.random() < 0.3:
            face, ink = tuple(rng.permutation([20, 110, 200]).tolist()), (255, 255, 255)
        name = FONTS[rng.integers(len(FONTS))]
        return cls(ground, face, border, ink, name, rng.integers(12, 19), rng.integers(0, 6))


def widget(kind, content, theme, zoom=1.0):
    """One control, drawn as a toolkit would at this zoom: on whole pixels, with hinted text."""
    em = theme.size
    width, height = {
        "captions": (6 * em, 2.4 * em),
        "digits": (3 * em, 2.6 * em),
        "ticks": (6.5 * em, 2 * em),
        "rows": (16 * em, 2 * em),
        "icons": (2.8 * em, 2.8 * em),
    }[kind]
    width, height, unit = round(round(width) * zoom), round(round(height) * zoom), em * zoom
    canvas = Image.new("RGB", (width, height), theme.ground)
    pen, face, line = ImageDraw.Draw(canvas), font(theme.font, unit), max(1, round(zoom))
    margin, middle = round(3 * zoom), (width / 2, height / 2)
    frame = (margin, margin, width - 1 - margin, height - 1 - margin)
    if kind == "ticks":
        x, y, side = round(0.5 * unit), round(height / 2 - unit / 2), round(unit)
        pen.rectangle((x, y, x + side, y + side), theme.face, theme.border, line)
        marks = {
            "tick": [(0.22, 0.52), (0.42, 0.75), (0.8, 0.25)],
            "dash": [(0.25, 0.5), (0.75, 0.5)],
            "cross": [(0.25, 0.25), (0.75, 0.75), (0.5, 0.5), (0.25, 0.75), (0.75, 0.25)],
        }
        ink = theme.ink if abs(theme.ink[0] - theme.ground[0]) > 90 else theme.border
        if content in marks:
            pen.line([(x + u * side, y + v * side) for u, v in marks[content]], theme.ink, 2 * line)
        pen.text((2 * unit, middle[1]), "Enable", ink, face, "lm")
    elif kind == "rows":
        pen.rectangle((0, line, width, height - 1 - line), theme.face)
        pen.text((0.7 * unit, middle[1]), f"report-{content}.pdf", theme.ink, face, "lm")
        pen.text((width - 0.7 * unit, middle[1]), "Shared", theme.ink, face, "rm")
    else:
        pen.rounded_rectangle(frame, theme.radius * zoom, theme.face, theme.border, line)
        face = font("DejaVuSans", 1.3 * unit) if kind == "icons" else face
        pen.text(middle, content, theme.ink, face, "mm")
    return np.asarray(canvas)


def contents(kind, rng):
    """Different things that one kind of control may show."""
    pools = {
        "captions": WORDS.split(),
        "digits": list("0123456789") if rng.random() < 0.5 else [str(n) for n in range(10, 40)],
        "ticks": ["tick", "dash", "cross", "none"],
        "rows": [str(n) for n in range(2010, 2030)],
        "icons": list("▶◀▲▼■●★♥♦✚✖✓☰♪⚑"),
    }
    return rng.permutation(pools[kind]).tolist()


def laid_out(pictures, ground, gap, columns):
    """The pictures in a grid, and their centres."""
    height, width = pictures[0].shape[:2]
    rows = -(-len(pictures) // columns)
    shape = (rows * (height + gap) + 40, columns * (width + gap) + 40, *pictures[0].shape[2:])
    image, centres = np.full(shape, ground, pictures[0].dtype), []
    for k, picture in enumerate(pictures):
        y, x = 20 + k // columns * (height + gap), 20 + k % columns * (width + gap)
        image[y : y + height, x : x + width] = picture
        centres.append((x + width / 2, y + height / 2))
    return image, np.array(centres)


LOOKALIKES = ("captions", "digits", "ticks", "rows", "icons")
CONDITIONS = ("clean", "jpeg", "dpi")


def lookalikes(kind, condition, seed):
    """A screen of eight controls of one kind, of which none, one or two are the template's."""
    rng = np.random.default_rng([seed, LOOKALIKES.index(kind), CONDITIONS.index(condition)])
    theme, (wanted, *others) = Theme.drawn(rng), contents(kind, rng)
    copies = rng.choice([0, 1, 1, 2])
    shown = rng.permutation([wanted] * copies + (others * 3)[: 8 - copies])
    zoom = rng.choice([1.25, 1.5, 2.0]) if condition == "dpi" else 1.0
    pictures = [widget(kind, content, theme, zoom) for content in shown]
    image, centres = laid_out(pictures, theme.ground, rng.integers(0, 12), 2)
    if condition == "jpeg":
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 91))]
        image = cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR)
    scales = (1, 2) if condition == "dpi" else None
    return Scene(widget(kind, wanted, theme), image, centres[shown == wanted], scales)


def outline(shape, side, rng):
    """A part's coverage, 0 to 1, in a square with a margin of a tenth."""
    canvas = np.zeros((FINE * side,) * 2, np.uint8)
    centre = FINE * side // 2
    radius = 0.4 * FINE * side

    def points(xy):
        return np.round(centre + radius * np.asarray(xy)).astype(np.int32)

    def disc(xy, size, value):
        cv2.circle(canvas, points(xy).tolist(), round(radius * size), value, -1)

    def box(x, y):
        cv2.rectangle(canvas, points((-x, -y)).tolist(), points((x, y)).tolist(), 255, -1)

    if shape in ("disc", "washer"):
        disc((0, 0), 1, 255)
        if shape == "washer":
            disc((0, 0), rng.uniform(0.4, 0.6), 0)
    elif shape == "cross":
        arm = rng.uniform(0.25, 0.4)
        box(1, arm), box(arm, 1)
    elif shape == "plate":
        box(1, rng.uniform(0.6, 1))
        disc((-0.5, -0.15), 0.22, 0), disc((0.5, 0.2), 0.22, 0)
    else:
        count = rng.integers(5, 9)
        angle, reach = np.arange(2 * count) * np.pi / count, np.resize([1, 0.55], 2 * count)
        cv2.fillPoly(canvas, [points(np.c_[reach * np.cos(angle), reach * np.sin(angle)])], 255)
    return cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA) / 255


def smooth_noise(shape, sigma, rng):
    noise = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), sigma)
    return noise / noise.std()


SHAPES = ("disc", "washer", "cross", "plate", "star")
VARIANTS = ("grain", "defocus", "stains", "lines", "neighbours", "cover")


def variants(kind, seed):
    """Six copies of a part, all worse for wear in one way, and two parts of other shapes."""
    rng = np.random.default_rng([seed, VARIANTS.index(kind)])
    side, shapes = int(rng.integers(28, 110)), rng.permutation(SHAPES)
    ground, metal = rng.permutation([rng.uniform(20, 70), rng.uniform(160, 235)])
    covers = [outline(shape, side, rng) for shape in shapes[:3]]
    grain = rng.uniform(0.04, 0.12) * (kind == "grain"), rng.uniform(0.7, 2)

    def surface():
        return 1 + grain[0] * smooth_noise((side, side), grain[1], rng)

    pitch = round(0.8 * side) + rng.integers(2, 4) if kind == "neighbours" else round(1.6 * side)
    layer, centres = np.zeros((2 * pitch + 2 * side, 4 * pitch + 2 * side)), []
    for k, which in enumerate(rng.permutation([0] * 6 + [1, 2])):
        x, y = side // 2 + k % 4 * pitch, side // 2 + k // 4 * pitch
        own = np.zeros(layer.shape)
        own[y : y + side, x : x + side] = covers[which] * surface()
        shift = rng.uniform(-0.5, 0.5, 2)
        own = cv2.warpAffine(own, np.c_[np.eye(2), shift], own.shape[::-1])
        centre = np.array([x, y]) + side / 2 + shift
        if kind == "defocus":
            own = cv2.GaussianBlur(own, (0, 0), side * rng.uniform(0.015, 0.045))
        if kind == "stains":
            stain = smooth_noise(own.shape, side * rng.uniform(0.05, 0.12), rng)
            own *= np.clip(0.8 + 0.2 * stain, 0.2, 1)
        layer = np.maximum(layer, own)
        if kind in ("lines", "cover"):
            direction = np.exp(1j * rng.uniform(0, 2 * np.pi))
            rows, columns = np.indices(layer.shape) + 0.5
            at = (columns - centre[0] + 1j * (rows - centre[1])) / direction / side
            if kind == "lines":
                half, level = rng.uniform(0.012, 0.03), rng.choice([1, 0.5, -0.1])
                depth = np.minimum(
                    half - np.abs(at.real - rng.uniform(-0.3, 0.3)), 0.75 - np.abs(at.imag)
                )
            else:
                level = rng.uniform(0.25, 0.75) + 0.08 * smooth_noise(layer.shape, 2, rng)
                depth = 0.35 - np.abs(at - rng.uniform(0.5, 0.62))
            layer += (level - layer) * np.clip(depth * side + 0.5, 0, 1)
        if which == 0:
            centres.append(centre)

    def photographed(values):
        values = cv2.GaussianBlur(ground + (metal - ground) * values, (0, 0), 0.6)
        return np.uint8(np.clip(values + rng.normal(0, 2, values.shape), 0, 255))

    return Scene(photographed(covers[0] * surface()), photographed(layer), np.array(centres))
