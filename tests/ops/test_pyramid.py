import cv2
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jhough.ops import pyramid
from jhough.runtime import rasters

COLOUR = np.float32([0.2, 0.5, 0.3])


@jax.jit
def third_level(image, x, y):
    return pyramid.build_pyramid(image, COLOUR, np.int32(3), step=256).sample(3, x, y)


@pytest.mark.parametrize("shape", [(41, 50), (67, 131), (40, 300)])
def test_a_level_is_the_binomial_filters_at_any_size_and_passes_over_a_dead_pixel(shape):
    image = np.random.default_rng(0).random((*shape, 3), np.float32)
    image[17:24, 17:24] = 0.4
    wanted, taps = image @ COLOUR, np.array([1, 3, 3, 1]) / 8
    for _ in range(3):
        wanted = cv2.sepFilter2D(wanted, -1, taps, taps, anchor=(1, 1))[:-1:2, :-1:2]
    image[20, 20] = np.nan
    y, x = np.float32(np.indices((9, 38)) + 0.5)
    found = third_level(rasters.as_raster(image, None, 0, 1.0, 2**15), x, y)
    rows, columns = wanted.shape
    assert_allclose(found[1 : rows - 1, 1 : columns - 1], wanted[1:-1, 1:-1], atol=1e-6)
    assert np.isnan(found[rows:]).all()
    assert np.isnan(found[:, columns:]).all()


@pytest.mark.parametrize("blank", [False, True])
def test_the_range_leaves_out_masked_pixels_and_outliers(blank):
    image = np.float32(np.random.default_rng(0).uniform(10, 30, (200, 300, 1)))
    if blank:
        image[5:], image[:, 9:] = 12, 12
    wanted = image.min(), np.ptp(image)
    image[50:100], image[150, :3], image[151, 7] = -3e38, 65535, np.nan
    valid = image[..., 0] > 0
    assert_allclose(rasters.robust_range(image, valid), wanted, atol=0.01)
    if not blank:
        assert_allclose(
            rasters.traced_range(np.where(valid[..., None], image, np.nan)), wanted, atol=0.01
        )
