import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jhough import JhoughError
from jhough.runtime import rasters
from jhough.runtime.images import Pixels, as_pixels, check_image, prepare_image

SCENE = np.random.default_rng(0).integers(3, 250, (7, 9))
UNIT = (SCENE - SCENE.min()) / np.ptp(SCENE)


@pytest.mark.parametrize(
    "image",
    [
        SCENE.astype(np.uint8),
        (SCENE * 16).astype(">u2"),
        (SCENE - 128).astype(np.int8),
        SCENE + 2**62,
        (SCENE - 128) * 2**56,
        SCENE.astype(np.float32) + 30000,
        SCENE.astype(np.float16),
        SCENE * 1e-200,
        SCENE + 1e12,
        jnp.asarray(SCENE, jnp.bfloat16),
    ],
)
def test_type_and_range_leave_no_trace(image):
    pixels, _ = prepare_image(image)
    np.testing.assert_allclose(jax.jit(Pixels.unit)(pixels)[..., 0], UNIT, atol=1e-6)
    array = check_image(image)
    raster = rasters.as_raster(array, None, *rasters.robust_range(array), SCENE.size)
    np.testing.assert_allclose(raster.unit(raster.values).reshape(UNIT.shape), UNIT, atol=1e-6)


def test_wide_integers_below_the_range_stay_below_it():
    image = np.array([[[2**62 - 4], [2**62], [2**62 + 2]]], np.uint64)
    assert as_pixels(image, image[0, 1, 0], 2.0).values.ravel().tolist() == [-2, 0, 1]


def test_bytes_are_not_copied():
    image = SCENE.astype(np.uint8)
    pixels, span = prepare_image(image)
    assert np.shares_memory(pixels.values, image)
    assert span == np.ptp(SCENE)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_pixels_that_are_not_finite_become_nan(kind):
    pixels, _ = prepare_image(np.array([[1, 3, np.nan, np.inf, -np.inf]], kind))
    np.testing.assert_array_equal(pixels.unit().ravel(), [0, 1, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("a.png", "read_image"),
        (None, "NoneType"),
        (np.zeros(5), "shape"),
        (np.zeros((3, 600, 800)), "channels"),
        (np.zeros((0, 5)), "empty"),
        (np.zeros((5, 5), complex), "complex"),
        ([[1, 2], [3]], "rectangular"),
        (np.broadcast_to(np.uint8(0), (40000, 40000)), "limit"),
    ],
)
def test_bad_images_are_refused_with_the_cause(image, message):
    with pytest.raises(JhoughError, match=message):
        prepare_image(image)
