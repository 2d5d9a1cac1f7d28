"""The pose and the score that `match` reports, against the float64 references."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jhough import contrast, make_template, match
from tests import reference
from tests.matcher.drawn import noisy, paste, texture

PICTURE, GROUND = texture(2, (24, 32), 2.0), texture(1, (70, 90))
TEMPLATE = make_template(PICTURE, angles=(-30, 30), scales=(0.9, 1.2))
COPY = paste(GROUND, np.pad(PICTURE, 4, "edge"), (42.4, 33.7), 8, 1.06)
SHADED = COPY * np.interp(np.arange(90), [38, 48], [1, 0.3])


def best_hit(image, template):
    found = match(image, template, top=1)
    return np.array([*found.xy[0], np.radians(found.angle[0]), np.log(found.scale[0])]), found.score


def test_the_pose_of_a_hit_is_the_one_that_fits_best():
    image, pixels = noisy(COPY, 0.005), np.array([1, 1, 12, 12])
    wanted = reference.best_fitting_pose(image[None], PICTURE[None], [42, 34, 0.11, 0.03])
    assert_allclose(pixels * best_hit(image, TEMPLATE)[0], pixels * wanted, atol=0.02)


@pytest.mark.parametrize("image", [noisy(COPY, 0.05), noisy(SHADED)], ids=["noisy", "shaded"])
def test_without_tolerance_and_strictness_a_hit_has_the_broad_score_of_its_window(image):
    settings = contrast.Settings(tolerance=0.0, strictness=0.0)
    pose, score = best_hit(image, dataclasses.replace(TEMPLATE, settings=settings))
    window = reference.window_at(image[None], PICTURE.shape, pose, order=1)
    wanted = reference.broad_score(*reference.cells(window, PICTURE[None], (1, 1))[:2])
    assert 0.5 < wanted < 0.95
    assert_allclose(score, wanted, atol=5e-4)
