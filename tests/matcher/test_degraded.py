"""Copies that are out of focus, or faint and partly hidden, are found where they are."""

import cv2
import numpy as np
import pytest
from skimage import data

from jhough import make_template, match
from tests.matcher.drawn import noisy, paste, texture


def busy_corners(image, side, count, least):
    """The top-left corners (x, y) of seeded crops with at least this standard deviation."""
    corners = np.random.default_rng(0).integers(8, np.array(image.shape) - side - 8, (500, 2))
    return [(x, y) for y, x in corners if image[y : y + side, x : x + side].std() > least][:count]


@pytest.fixture(scope="module")
def defocused():
    """A photograph, and the same through a lens whose blur is a disc of radius 4."""
    sharp = data.astronaut()[:300, :400, 1] / 255
    disc = np.clip(4.5 - np.hypot(*np.mgrid[-5:6, -5:6]), 0, 1)
    return sharp, noisy(cv2.filter2D(sharp, -1, disc / disc.sum()), 0.008)


def test_small_patches_are_located_in_a_defocused_view(defocused):
    sharp, view = defocused
    errors = []
    for x, y in busy_corners(sharp, 33, 40, 0.12):
        best = match(view, make_template(sharp[y : y + 33, x : x + 33]), top=1)
        errors.append(np.hypot(*(best.box[0, :2] - (x, y))))
    assert np.mean(np.less(errors, 3)) >= 0.9
    assert np.median(errors) < 0.6


def test_faint_covered_copies_pass_on_a_ground_of_another_brightness():
    """The step at a copy's border is many times as strong as any edge within it."""
    photograph, rng, found = data.astronaut()[..., 1] / 255, np.random.default_rng(1), []
    for k, (x, y) in enumerate(busy_corners(photograph, 96, 30, 0.18)):
        crop, ground = photograph[y : y + 96, x : x + 96], 0.5 * texture(k, (180, 200), 6) - 0.1
        shown = 0.75 + 0.2 * (crop - crop.mean())
        shown[:48, :48] = ground[:48, :48]
        xy = rng.uniform(80, 100, 2)
        image = noisy(paste(ground, shown, xy, rng.uniform(-180, 180)), 0.008, k)
        hits = match(image, make_template(crop, angles=(-180, 180)))
        found.append(len(hits) == 1 and np.hypot(*(hits.xy[0] - xy)) < 2)
    assert np.mean(found) >= 0.6
