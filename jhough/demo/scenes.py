"""Drawn scenes with known answers: keys under uneven light, and fish among weeds and stones."""

from typing import NamedTuple

import cv2
import numpy as np

# Shapes are drawn this many times larger and then shrunk, which softens their edges.
_FINE = 4
KEY_SIZE = (72, 36)
POND_SIZE = (224, 160)


class Pose(NamedTuple):
    """Where a key lies, how it is turned, and its contrast relative to the template's."""

    x: float
    y: float
    angle: float
    contrast: float


def key_picture() -> np.ndarray:
    """A bright key on black, in 0..1."""
    fine = np.zeros(np.multiply(KEY_SIZE[::-1], _FINE), np.float32)
    cv2.circle(fine, (17 * _FINE, 18 * _FINE), 10 * _FINE, 1, 5 * _FINE)
    for x0, y0, x1, y1 in np.array([(28, 16, 67, 21), (52, 20, 56, 28), (61, 20, 65, 30)]) * _FINE:
        fine[y0:y1, x0:x1] = 1
    return cv2.resize(fine, KEY_SIZE, interpolation=cv2.INTER_AREA)


def keys_scene(rng: np.random.Generator) -> tuple[np.ndarray, list[Pose]]:
    """Four keys, from bright to faint, on wood in uneven light, among brighter rings and pins."""
    size = (600, 280)
    grain = cv2.resize(rng.random((60, 9), np.float32), size, interpolation=cv2.INTER_CUBIC)
    image = np.linspace(0.15, 0.35, size[0], dtype=np.float32) + 0.1 * _clouds(rng, size)[..., 0]
    image += 0.04 * grain
    places = [(x, y) for x in range(60, 600, 96) for y in (52, 140, 228)]
    spots = rng.permutation(places) + rng.integers(-12, 12, (len(places), 2))
    poses = []
    for spot, contrast in zip(spots, (0.5, 0.35, 0.2, 0.1), strict=False):
        x, y = spot + rng.uniform(-1, 1, 2)
        pose = Pose(x, y, rng.uniform(-180, 180), contrast)
        # OpenCV counts from pixels' centres, and jhough from their corners.
        centre = np.divide(KEY_SIZE, 2) - 0.5
        motion = cv2.getRotationMatrix2D(centre.tolist(), pose.angle, 1)
        motion[:, 2] += np.array(pose[:2]) - 0.5 - centre
        image += contrast * cv2.warpAffine(key_picture(), motion, size)
        poses.append(pose)
    for index, spot in enumerate(spots[len(poses) :]):
        if index % 2:
            cv2.circle(image, spot, int(rng.integers(10, 24)), rng.uniform(0.6, 1), 4)
        else:
            reach = rng.integers(12, 36, 2) * (1, rng.choice([-1, 1]))
            cv2.line(image, spot - reach, spot + reach, rng.uniform(0.6, 1), 5)
    return _photographed(image, rng), poses


def pond_scene(rng: np.random.Generator, fish: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Up to two fish, no two alike, among stones and weeds; and their ``[n, 4]`` boxes."""
    image = np.array([0.15, 0.3, 0.35], np.float32) + 0.25 * _clouds(rng, POND_SIZE)
    for _ in range(4):
        spot, start, end = rng.integers(0, POND_SIZE, (3, 2)).tolist()
        axes = rng.integers(6, 24, 2)
        cv2.ellipse(image, spot, axes.tolist(), rng.uniform(0, 180), 0, 360, _colour(rng), -1)
        cv2.line(image, start, end, _colour(rng), 2)
    boxes = []
    for half in rng.permutation(2)[:fish]:
        centre = np.array([56 + 112 * half, 80]) + rng.uniform(-1, 1, 2) * (8, 50)
        boxes.append(_draw_fish(image, centre, rng))
    return _photographed(image, rng), np.reshape(boxes, (-1, 4)).astype(float)


def _draw_fish(image: np.ndarray, centre: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    turn = np.linspace(0, 2 * np.pi, 24)
    body = np.stack([0.25 + 0.75 * np.cos(turn), rng.uniform(0.33, 0.45) * np.sin(turn)], axis=1)
    tail = np.array([(-0.4, 0), (-1, -0.45), (-0.9, 0), (-1, 0.45)]) + rng.normal(0, 0.04, (4, 2))
    fin = np.array([(-0.1, -0.3), (0, -0.65), (0.5, -0.3)]) + rng.normal(0, 0.04, (3, 2))
    size, colour = rng.uniform(30, 42) * np.array([rng.choice([-1, 1]), 1]), _colour(rng)
    parts = [np.round(centre + size * part).astype(np.int32) for part in (body, tail, fin)]
    for part in parts:
        cv2.fillPoly(image, [part], colour)
    cv2.circle(image, np.round(centre + size * (0.65, -0.08)).astype(int), 3, (0, 0, 0), -1)
    points = np.concatenate(parts)
    return np.concatenate([points.min(axis=0), points.max(axis=0) + 1])


def _colour(rng: np.random.Generator) -> list[float]:
    return rng.uniform(0.45, 1, 3).tolist()


def _clouds(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(rng.random((5, 7, 3), np.float32), size, interpolation=cv2.INTER_CUBIC)


def _photographed(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noisy = cv2.GaussianBlur(image, (0, 0), 0.5) + rng.normal(0, 0.008, image.shape)
    return np.round(255 * noisy.clip(0, 1)).astype(np.uint8)
