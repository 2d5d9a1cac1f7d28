"""Seeded searches of many kinds, whose candidates the forecast learns from.

The photographs are the training images of few, horses and bccd.
"""

import functools

import cv2
import numpy as np

import jhough
from benchmarks import few, frames, lookalike_scenes, sets, tilt_scenes
from benchmarks.lookalike_scenes import smooth_noise


@functools.cache
def training_sets():
    names = [f"few/{name}" for name in few.NAMES] + ["horses", "bccd"]
    return [sets.read(name, "train") for name in names] + [sets.read("few/voc", "train-400")] * 6


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def example(rng):
    data = training_sets()[rng.integers(len(training_sets()))]
    return data[rng.integers(len(data))]


def in_colour(image):
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)))


def photograph(rng):
    size = round(log_uniform(rng, 300, 800)), round(rng.uniform(300, 500))
    return cv2.resize(in_colour(example(rng).image), size, interpolation=cv2.INTER_AREA)


def text(rng):
    return frames.screenshot((360, 480), 100 + rng.integers(10**6))


def texture(rng):
    """Bricks, stripes, a grid or noise: much that is nearly the same, or lost by halving."""
    rows, columns = np.indices((360, 480))
    height, width = rng.integers(3, 30, 2)
    joints = (rows % height < 2) | ((columns + rows // height * rng.integers(width)) % width < 2)
    grain = log_uniform(rng, 0.03, 2) * smooth_noise(rows.shape, log_uniform(rng, 0.3, 4), rng)
    plane = joints * rng.choice([-1, 0, 1]) + grain
    return np.uint8(np.clip(128 + plane[..., None] / plane.std() * rng.uniform(20, 40, 3), 0, 255))


def crop(source, rng):
    side, aspect = log_uniform(rng, 12, 200), log_uniform(rng, 1, 4) ** rng.choice([-0.5, 0, 0.5])
    shape = np.clip(np.int32([side / aspect, side * aspect]), 8, np.subtract(source.shape[:2], 40))
    for _ in range(20):
        y, x = rng.integers(np.subtract(source.shape[:2], shape) + 1)
        picture = source[y : y + shape[0], x : x + shape[1]]
        if picture.std(axis=(0, 1)).mean() > 8:
            break
    return picture


def worn(picture, rng):
    """A copy that is worse in some ways, and its opacity."""
    shown, (height, width) = np.float32(picture), picture.shape[:2]
    side, (rows, columns) = np.sqrt(height * width), np.indices((height, width), np.float32)
    opacity, chance = np.ones((height, width), np.float32), rng.uniform(0.1, 0.4)

    def noise(sigma):
        return np.float32(smooth_noise((height, width), sigma, rng))

    if rng.random() < chance:  # bent
        x, y = (
            np.float32(at + side * rng.uniform(0, 0.04) * noise(side / 5)) for at in (columns, rows)
        )
        shown = cv2.remap(shown, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < chance:  # lit otherwise
        shown = 255 * (shown / 255) ** rng.uniform(0.6, 1.6) * rng.uniform(0.85, 1.15, 3)
    if rng.random() < chance:  # shaded
        shown = shown * (1 + rng.uniform(0, 0.3) * noise(side / 6))[..., None]
    if rng.random() < chance:  # grainy
        shown = shown + (shown.std() * rng.uniform(0, 0.7) * noise(rng.uniform(0.2, 2)))[..., None]
    if rng.random() < 1.5 * chance:  # defocused
        shown = cv2.GaussianBlur(shown, (0, 0), log_uniform(rng, 0.5, 1 + side / 15))
    if rng.random() < 2 * chance:  # faint
        shown = shown.mean() + log_uniform(rng, 0.12, 1) * (shown - shown.mean())
    if rng.random() < 1.5 * chance:  # hidden
        share, turned = rng.uniform(0.1, 0.45), np.rot90(opacity, rng.integers(4))
        across = rng.uniform(share**0.5, 1)
        turned[: round(len(turned) * share / across), : round(turned.shape[1] * across)] = 0
    return np.float32(shown), opacity


def pasted(picture, ground, poses, mask, rng):
    """The ground with some worn copies, which may cross the frame, through a camera."""
    image, size = np.float32(ground), ground.shape[1::-1]
    for _ in range(int(np.clip(ground.size / picture.size / 6, 1, 10))):
        shown, opacity = worn(picture, rng)
        off = rng.random() < 0.25
        angle = rng.uniform(*poses.get("angles", (0, 0))) + off * rng.normal(0, 3)
        scale = log_uniform(rng, *poses.get("scales", (1, 1))) * (1 + off * rng.normal(0, 0.04))
        tilt = rng.uniform(0, poses.get("tilt", 0)), rng.uniform(0, 180)
        xy = rng.uniform(0.03, 0.97, 2) * size
        xy = xy.round() + np.array(picture.shape[1::-1]) / 2 % 1 if rng.random() < 0.3 else xy
        matrix = tilt_scenes.camera(picture, xy, *tilt, angle, scale)
        matrix = tilt_scenes.shift(-0.5, -0.5) @ matrix @ tilt_scenes.shift(0.5, 0.5)
        shown = cv2.GaussianBlur(shown, (0, 0), max(0.4 / scale - 0.3, 0.01))
        shown = cv2.warpPerspective(shown, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        opacity = cv2.warpPerspective(opacity * (1 if mask is None else mask), matrix, size)
        image += opacity[..., None] * (shown - image)
    if rng.random() < 0.15:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2.5))
    image += rng.normal(0, rng.choice([0, 2, 2, 5]), (*image.shape[:2], 1))
    image = np.uint8(image.clip(0, 255).round())
    if rng.random() < 0.2:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 90))]
        image = cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR)
    return image


def some_poses(rng):
    poses = {"polarity": "either"} if rng.random() < 0.1 else {}
    if rng.random() < 0.3:
        poses["angles"] = (-180, 180) if rng.random() < 0.7 else (-20, 20)
    if rng.random() < 0.2:
        poses["scales"] = [(0.8, 1.25), (0.5, 1), (1, 2)][rng.integers(3)]
    return poses


def crops(rng, tilted=False):
    """A crop in its own source, or worn copies of it in another."""
    draw = [photograph, text, texture][rng.choice(3, p=[0.65, 0.28, 0.07])]
    source, poses, mask = draw(rng), some_poses(rng), None
    picture = crop(source, rng)
    if tilted:
        poses = {"angles": (-45, 45), "scales": (0.8, 1.25), "tilt": rng.choice([40, 65])}
    if rng.random() < 0.1:
        rows, columns = (np.linspace(-1, 1, side) for side in picture.shape[:2])
        mask = np.hypot(rows[:, None], columns) < 1
    image = source if rng.random() < 0.35 else draw(rng)
    if rng.random() > (0.6 if image is source else 0.1):
        image = pasted(picture, image, poses, mask, rng)
    return picture, image, poses | {"mask": mask}


def instances(rng):
    """One labelled object, and the image that holds the others of its kind."""
    while not len((own := example(rng)).box):
        pass
    x0, y0, x1, y1 = own.box[rng.integers(len(own.box))].round().astype(int).clip(0)
    image = in_colour(own.image)
    return image[y0:y1, x0:x1], image, some_poses(rng)


def shapes(rng):
    """A drawn shape, among cells and parts or pasted into a photograph."""
    size = log_uniform(rng, 6, 45)
    drawn = (
        jhough.circle(size)
        if rng.random() < 0.6
        else jhough.rectangle(*size * rng.uniform(1, 3, 2))
    )
    poses, plane = some_poses(rng), np.asarray(drawn, np.float32)
    plane = np.atleast_3d(plane / plane.max())[..., :1]
    low, high = np.sort(rng.uniform(0, 255, (2, 3)), axis=0)
    image = pasted(low + plane * (high - low), photograph(rng), poses, plane[..., 0], rng)
    return drawn, image, poses


def controls(rng):
    kind, condition = (
        rng.choice(names) for names in (lookalike_scenes.LOOKALIKES, lookalike_scenes.CONDITIONS)
    )
    scene = lookalike_scenes.lookalikes(kind, condition, 1000 + rng.integers(10**6))
    return scene.picture, scene.image, {"scales": scene.scales}


def parts(rng):
    kind = rng.choice(lookalike_scenes.VARIANTS)
    scene = lookalike_scenes.variants(kind, 1000 + rng.integers(10**6))
    return scene.picture, scene.image, some_poses(rng)


KINDS = {crops: 0.66, instances: 0.08, shapes: 0.08, controls: 0.04, parts: 0.06}
KINDS[functools.partial(crops, tilted=True)] = 0.08


def search(seed):
    """An image and a template."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(len(KINDS), p=list(KINDS.values()))
    picture, image, options = list(KINDS)[kind](rng)
    if image.ndim == 3 and ("tilt" in options or rng.random() < 0.45):
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if picture.ndim == 3 else picture
    return image, jhough.make_template(picture, **options)
