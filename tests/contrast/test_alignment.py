"""Refinement against SciPy's minimiser and root finder, in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jhough import contrast
from tests import reference
from tests.matcher.drawn import noisy, paste, texture

PICTURE, CENTRE = texture(2, (24, 32), 2.0)[None], np.array([16.0, 12.0])
COPY = paste(texture(1, (56, 64)), np.pad(PICTURE[0], 4, "edge"), (32.4, 27.7), 8, 1.06)
SHADED = COPY * np.interp(np.arange(64), [28, 38], [1, 0.3])
COVERED = np.where((np.indices(COPY.shape) < 26).all(axis=0), texture(3, COPY.shape), COPY)
SCENES = {"plain": COPY, "shaded": SHADED, "covered": COVERED}
TRUTH = np.array([32.4, 27.7, np.radians(8), np.log(1.06)])
START = np.array([32.0, 28.0, 0.11, 0.03])
BOUNDS = np.array([[0, 0, -1, -1], [64, 56, 1, 1.0]])
# How far a unit of each number of a pose moves a typical pixel.
PIXELS = np.array([1, 1, 12, 12])
align = jax.jit(contrast.align)


@pytest.mark.parametrize("name", SCENES)
def test_aligned_pose_solves_the_normal_equations_and_fits_best(name):
    image = noisy(SCENES[name], 0.005)[None]
    found = align(image, PICTURE, CENTRE, START, bounds=BOUNDS)
    pose = np.float64(found.pose)
    best = reference.best_fitting_pose(image, PICTURE, START)
    # The steps take their slopes from the picture, not the image, and so end just off the minimum.
    assert_allclose(PIXELS * pose, PIXELS * best, atol=0.03)
    assert_allclose(PIXELS * pose, PIXELS * reference.settled_pose(image, PICTURE, best), atol=5e-4)
    assert_allclose(found.window, reference.window_at(image, (24, 32), pose), atol=1e-5)


def test_equal_bounds_hold_a_number_and_the_others_settle():
    image, bounds = noisy(COPY, 0.005)[None], np.where(np.arange(4) == 3, START, BOUNDS)
    found = align(image, PICTURE, CENTRE, START, bounds=bounds).pose
    wanted = reference.settled_pose(image, PICTURE, [*TRUTH[:3], START[3]], free=(0, 1, 2))
    assert_allclose(PIXELS * found, PIXELS * wanted, atol=5e-4)
