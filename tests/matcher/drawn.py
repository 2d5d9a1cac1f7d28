"""Scenes with known truth, made without the library."""

import cv2
import numpy as np
from scipy import ndimage


def texture(seed, shape=(22, 24), smooth=1.2):
    """Random blobs with mean 0.5, within about 0..1."""
    noise = np.random.default_rng(seed).normal(size=shape)
    blobs = ndimage.gaussian_filter(noise, (smooth, smooth, 0)[: len(shape)])
    return 0.5 + 0.15 * blobs / blobs.std()


def paste(ground, picture, xy, angle=0.0, scale=1.0):
    """The ground with the picture's centre at `xy`, turned counter-clockwise, by cubic splines."""
    y, x = np.indices(ground.shape[:2]) + 0.5 - np.array(xy)[::-1, None, None]
    cos, sin = np.cos(np.radians(angle)) / scale, np.sin(np.radians(angle)) / scale
    height, width = picture.shape[:2]
    u, v = cos * x - sin * y + width / 2, sin * x + cos * y + height / 2
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    scene = ground.copy()
    scene[inside] = ndimage.map_coordinates(
        picture, [v[inside] - 0.5, u[inside] - 0.5], mode="nearest"
    )
    return scene


def noisy(image, sigma=0.004, seed=0):
    return image + np.random.default_rng(seed).normal(0, sigma, image.shape)


def disc(shape, xy, radius):
    y, x = np.indices(shape) + 0.5
    return np.clip(radius + 0.5 - np.hypot(x - xy[0], y - xy[1]), 0, 1)


def bar(shape, xy, size, angle):
    """A filled, area-sampled rectangle, turned counter-clockwise."""
    fine = np.zeros((8 * shape[0], 8 * shape[1]), np.uint8)
    corners = cv2.boxPoints(
        (tuple(8 * np.array(xy) - 0.5), tuple(8 * np.array(size) - 1.0), -angle)
    )
    cv2.fillConvexPoly(fine, np.round(16 * corners).astype(int), 1, shift=4)
    return fine.reshape(shape[0], 8, shape[1], 8).mean(axis=(1, 3))


def by_position(found):
    return found[np.lexsort(np.round(found.xy).T)]
