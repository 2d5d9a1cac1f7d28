"""Planes seen at a slant, with the homographies that they are seen under. Each has a seed."""

from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.matching_scenes import grey

PATCH, FRAME = 128, (800, 640)
# The camera's focal length in pixels, and how many samples each way make one of its pixels.
FOCAL, FINE = 1000, 3


class Case(NamedTuple):
    """A picture, an image that shows it, and the matrix from the one's frame to the other's."""

    picture: np.ndarray
    image: np.ndarray
    transform: np.ndarray

    @property
    def corners(self):
        return mapped(self.transform, corners_of(self.picture))


def corners_of(picture):
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float) * picture.shape[1::-1]


def mapped(matrix, points):
    return cv2.perspectiveTransform(np.array([points], float), matrix)[0]


def shift(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def patches(source, image, homography, seed, count):
    """Random patches of a source that stay in view."""
    rng, cases = np.random.default_rng(seed), []
    while len(cases) < count:
        y, x = rng.integers(0, np.array(source.shape[:2]) - PATCH + 1)
        case = Case(source[y : y + PATCH, x : x + PATCH], image, homography @ shift(x, y))
        if np.all((case.corners >= 0) & (case.corners <= image.shape[1::-1])):
            cases.append(case)
    return cases


def graf(data, view, seed, count):
    """Patches of image 1, in image 2, 3 or 4."""
    source, image = (grey(data / f"graf/img{n}.png") for n in (1, view))
    storage = cv2.FileStorage(str(data / f"graf/H1to{view}p.xml"), cv2.FILE_STORAGE_READ)
    of_centres = storage.getFirstTopLevelNode().mat()
    return patches(source, image, shift(0.5, 0.5) @ of_centres @ shift(-0.5, -0.5), seed, count)


def camera(picture, xy, tilt, axis, angle=0.0, scale=1.0, focal=FOCAL):
    """The homography of a pinhole that looks at a picture's centre, and shows it at `xy`.

    The picture is tilted about an axis in its plane, and then turned. All angles are degrees.
    """
    axis, tilt = np.radians(axis), np.radians(tilt)
    rotation = cv2.Rodrigues(tilt * np.array([np.cos(axis), np.sin(axis), 0]))[0]
    seen = np.column_stack([rotation[:, :2] / [[1], [1], [focal]], [0, 0, 1]])
    turned = np.vstack([cv2.getRotationMatrix2D((0, 0), angle, scale), [0, 0, 1]])
    return shift(*xy) @ turned @ seen @ shift(*-np.array(picture.shape[1::-1]) / 2)


def photographed(picture, homography, ground, rng):
    """A picture in front of a ground, with each pixel the mean over its area, and some noise."""
    fine = shift(-0.5, -0.5) @ np.diag([FINE, FINE, 1]) @ homography @ shift(0.5, 0.5)
    size = ground.shape[1::-1]
    shown, opacity = (
        cv2.resize(
            cv2.warpPerspective(np.float32(plane), fine, tuple(FINE * np.array(size)), **options),
            size,
            interpolation=cv2.INTER_AREA,
        )
        for plane, options in (
            (picture, {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REPLICATE}),
            (np.ones_like(picture), {"flags": cv2.INTER_NEAREST}),
        )
    )
    image = ground + opacity * (shown - ground) + rng.normal(0, 2, ground.shape)
    return np.uint8(image.round().clip(0, 255))


def fine_texture(rng, shape):
    """Grain of 1 to 4 px, like gravel or brickwork from afar."""
    layers = (cv2.GaussianBlur(rng.normal(size=shape), (0, 0), sigma) for sigma in (1, 2, 4))
    total = sum(
        layer / layer.std() / weight for layer, weight in zip(layers, (1, 2, 4), strict=True)
    )
    return np.uint8(np.clip(128 + 40 * total / total.std(), 0, 255))


def plane(tilt, seed, count, source=None):
    """Patches of a plane that fills the frame at a tilt; a finely textured one by default."""
    rng = np.random.default_rng([seed, tilt])
    source = fine_texture(rng, FRAME[::-1]) if source is None else source
    centre, axis, angle = np.array(FRAME) / 2, rng.uniform(0, 360), rng.uniform(-25, 25)
    # From this far, each patch's scale is within 0.8 and 1.25.
    homography = camera(source, centre, tilt, axis, angle, focal=3 * FOCAL)
    image = photographed(source, homography, np.full(FRAME[::-1], 128.0), rng)
    return patches(source, image, homography, seed, count)


def label(rng):
    """A bright label with a frame, a word and a number."""
    width, height = rng.integers(110, 170), rng.integers(64, 100)
    picture = np.full((height, width), 230, np.uint8)
    cv2.rectangle(picture, (5, 5), (width - 6, height - 6), 40, 2)
    for line, letters in enumerate(("ABCEFGHKLMPRSTUZ", "0123456789")):
        text, place = "".join(rng.choice(list(letters), 4)), (14, height * (2 + 2 * line) // 5)
        cv2.putText(picture, text, place, 0, width / 170, 30, 2, cv2.LINE_AA)
    return picture


def part(rng):
    """A plain bracket with two holes, bright on a dark belt."""
    width, height = rng.integers(90, 150, 2)
    x, y = np.int32(rng.uniform(0.4, 0.6, 2) * (width, height))
    right, bottom = width - 10, height - 10
    outline = np.array([(10, 10), (x, 10), (x, y), (right, y), (right, bottom), (10, bottom)])
    fine = np.full((4 * height, 4 * width), 60, np.uint8)
    cv2.fillPoly(fine, [4 * outline], 200)
    for centre, radius in (((x + 10) / 2, y / 2), 7), (((x + right) / 2, (y + bottom) / 2), 5):
        cv2.circle(fine, tuple(np.int32(4 * np.array(centre)).tolist()), 4 * radius, 60, -1)
    return cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)


def drawn(kind, tilt, seed, photographs):
    """A label or a part at a tilt about any axis, and at any angle, in front of a photograph."""
    rng = np.random.default_rng([seed, tilt])
    picture = kind(rng)
    ground = cv2.resize(photographs[rng.integers(len(photographs))], (640, 480))
    xy, axis, angle = rng.uniform((130, 130), (510, 350)), *rng.uniform(-180, 180, 2)
    homography = camera(picture, xy, tilt, axis, angle)
    return Case(picture, photographed(picture, homography, np.float32(ground), rng), homography)
