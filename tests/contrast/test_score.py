"""The default score, stage by stage, against float64 loops."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jhough import contrast
from jhough.contrast.cells import Cells, pool_cells
from jhough.contrast.verification import score_cells
from jhough.ops.pyramid import Raster
from jhough.ops.resample import sample
from tests import reference
from tests.matcher.drawn import disc, noisy, texture

SHAPE = (14, 18)
CHANCE = np.float32([0.6, 0.65, 0.72, 0.85])
window_score = jax.jit(contrast.window_score)


def planes(seed, shape=SHAPE, channels=3, smooth=1.2):
    return np.moveaxis(texture(seed, (*shape, channels), smooth), 2, 0)


PICTURE = planes(0)
WORN = noisy(0.4 * PICTURE + 0.3, 0.02)
MASKED = np.where(disc(SHAPE, (10, 7), 7) > 0.5, PICTURE, np.nan)
CUT = np.where(np.arange(SHAPE[1]) < 13, WORN, np.nan)


@pytest.mark.parametrize(
    ("window", "picture"),
    [
        (WORN, PICTURE),
        (planes(1), PICTURE),
        (1 - WORN, PICTURE),
        (np.roll(WORN, 2, axis=2), PICTURE),
        (WORN + 0 * MASKED, MASKED),
        (CUT, PICTURE),
    ],
    ids=["worn", "unrelated", "negative", "shifted", "masked", "cut by the frame"],
)
def test_broad_score_equals_its_definition(window, picture):
    found = window_score(window, picture, contrast.Settings())
    assert_allclose(found, reference.broad_score(window, picture), atol=2e-4)


def test_broad_score_of_equal_channels_is_that_of_one_grey_channel():
    found = window_score(WORN[[0, 0, 0]], PICTURE[[0, 0, 0]], contrast.Settings())
    assert_allclose(found, reference.broad_score(WORN[:1], PICTURE[:1]), atol=2e-4)


def test_broad_score_follows_each_of_its_settings():
    logged = {"alpha_a": 0.4, "alpha_beta": 2.0, "scale": 1.4, "weights": [0.6, 0.1, 0.2]}
    settings = contrast.Settings(mu_a=9.0, **{f"log_{k}": np.log(v) for k, v in logged.items()})
    window = noisy(WORN, 0.06, 1)
    wanted = reference.broad_score(window, PICTURE, mu_a=9.0, **logged)
    assert_allclose(window_score(window, PICTURE, settings), wanted, atol=2e-4)


def test_cells_hold_the_means_and_moments_of_every_pixel_at_a_pose():
    image, picture = planes(2, (130, 140), 2), planes(3, (64, 90), 2)
    picture[:, 10:21, 31:50] = np.nan
    pose = np.float32([70.3, 64.6, 0.4, -0.1])

    @jax.jit
    def pooled(image, pixels, pose):
        raster = Raster(pixels, jnp.array([90, 64]), *jnp.arange(2.0))
        return pool_cells(
            lambda x, y: sample(image, x, y), raster, jnp.array([3.0, 2.0]), (3, 2), pose
        )

    found = pooled(image, picture.reshape(2, -1).T, pose)
    wanted = reference.cells(
        reference.window_at(image, (64, 90), np.float64(pose)), picture, (3, 2)
    )
    for own, expected in zip((found.window, found.picture, found.detail), wanted, strict=True):
        assert_allclose(own, expected, atol=1e-5)


SQUARE = planes(4, (32, 32), 1, 2.5)


@jax.jit
def final_score(window, picture, settings):
    """Of a window whose cells are its pixels."""
    cells = Cells(window, picture, jnp.zeros((3, 32, 32)), jnp.ones(2), jnp.zeros(()))
    return score_cells(cells, CHANCE, settings, 0.0).score


def test_tolerance_leads_from_the_broad_score_to_the_blurred_one_of_a_grainy_copy():
    window = noisy(SQUARE, 0.1)
    sharp = reference.broad_score(window, SQUARE)
    blurred = reference.grain_score(window, SQUARE, CHANCE)
    assert blurred > sharp + 0.05
    for tolerance in (0.0, 0.4, 1.0):
        found = final_score(window, SQUARE, contrast.Settings(tolerance=tolerance, strictness=0.0))
        assert_allclose(found, sharp + tolerance * (blurred - sharp), atol=2e-4)


def test_strictness_presses_a_lookalike_to_just_under_the_threshold():
    window, settings = SQUARE.copy(), contrast.Settings(tolerance=0.0)
    window[:, 14:18, 12:17] += 0.4
    broad = reference.broad_score(window, SQUARE)
    pressed = np.interp(broad, [0.92 * CHANCE[0], 1], [0.92 * CHANCE[0], 0.98 * CHANCE[0]])
    assert broad > CHANCE[0] > pressed
    for strictness in (0.0, 0.4, 1.0):
        found = final_score(window, SQUARE, dataclasses.replace(settings, strictness=strictness))
        assert_allclose(found, broad + strictness * (pressed - broad), atol=2e-4)
