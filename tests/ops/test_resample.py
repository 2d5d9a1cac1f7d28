import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from jhough.ops import gradients, resample

IMAGE = np.random.default_rng(0).random((14, 18)).astype(np.float32)


def test_sampling_is_exact_on_cubics_and_missing_outside():
    def surface(x, y):
        return 0.1 * x * y - 0.003 * x**3 + y

    row, column = np.indices(IMAGE.shape) + 0.5
    x, y = np.array([3.3, 9.5, 14.9, -0.5, 9, 1e9]), np.array([7.7, 2.5, 10.1, 5, 14.6, 3])
    found = jax.jit(resample.sample)(surface(column, row)[None], x, y)[0]
    assert_allclose(found[:3], surface(x, y)[:3], atol=1e-5)
    assert np.isnan(found[3:]).all()


def test_sampling_stays_exact_up_to_the_outermost_centres():
    row, column = np.indices(IMAGE.shape) + 0.5
    x, y = np.array([0.5, 0.9, 17.3, 17.5]), np.array([13.1, 0.7, 13.5, 1.2])
    found = jax.jit(resample.sample)((0.002 * column**3 - 0.01 * row**2)[None], x, y)[0]
    assert_allclose(found, 0.002 * x**3 - 0.01 * y**2, atol=1e-5)


def test_an_image_too_small_for_a_cubic_gives_its_nearest_pixel():
    found = jax.jit(resample.sample)(
        IMAGE[None, :2, :3], np.array([0.2, 2.7]), np.array([1.6, 0.4])
    )
    assert_allclose(found[0], IMAGE[[1, 0], [0, 2]], atol=1e-6)


def test_blur_equals_scipy_inside_the_border():
    wanted = ndimage.gaussian_filter(IMAGE, 0.9, radius=4)
    assert_allclose(jax.jit(gradients.blur)(IMAGE, 0.9)[4:-4, 4:-4], wanted[4:-4, 4:-4], atol=1e-5)


def test_missing_pixels_make_no_edge():
    image = np.where(IMAGE > 0.8, np.nan, 3.0)
    assert not np.any(jax.jit(gradients.gradient_field)(image))
    assert not np.any(jax.jit(gradients.window_field)(image, 1.0))
