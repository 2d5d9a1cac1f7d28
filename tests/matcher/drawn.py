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


def camera(size, xy, tilt, axis, angle=0.0, scale=1.0, focal=500.0):
    """The homography of a pinhole that shows a picture of this size with its centre at `xy`.

    The picture is tilted about an axis in its plane and then turned, all in degrees.
    """
    about = np.radians(tilt) * np.array([np.cos(np.radians(axis)), np.sin(np.radians(axis)), 0])
    seen = np.column_stack([cv2.Rodrigues(about)[0][:, :2] / [[1], [1], [focal]], [0, 0, 1]])
    placed = np.vstack([cv2.getRotationMatrix2D((0, 0), angle, scale), [0, 0, 1]])
    placed[:2, 2] = xy
    return placed @ seen @ [[1, 0, -size[0] / 2], [0, 1, -size[1] / 2], [0, 0, 1]]


def mapped(homography, points):
    return cv2.perspectiveTransform(np.array([points], float), homography)[0]


def project(ground, picture, homography):
    """The ground with a picture under a homography, each pixel the mean of 3 × 3 samples."""
    y, x = (np.indices(3 * np.array(ground.shape)) + 0.5) / 3
    u, v = mapped(np.linalg.inv(homography), np.column_stack([x.ravel(), y.ravel()])).T
    inside = (u >= 0) & (u < picture.shape[1]) & (v >= 0) & (v < picture.shape[0])
    fine = np.kron(ground, np.ones((3, 3))).ravel()
    fine[inside] = ndimage.map_coordinates(
        picture, [v[inside] - 0.5, u[inside] - 0.5], mode="nearest"
    )
    return fine.reshape(len(ground), 3, -1, 3).mean(axis=(1, 3))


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
