import functools

import jax
import numpy as np
import pytest

from jhough.ops.mipmap import BLOCK, add_band, empty_mipmap, sample_mipmap, value_range

add = jax.jit(add_band)
sample = jax.jit(functools.partial(sample_mipmap, size=6))


def built(image):
    """In bands of one block's height, padded with white."""
    height, width, _ = image.shape
    mipmap = empty_mipmap(height, width, channels=2, capacity=2**18)
    for top in range(0, height, BLOCK):
        rows = np.pad(image[top : top + BLOCK], [(0, 0), (0, -width % BLOCK), (0, 0)], "edge")
        band = np.ones((2**16, 2), "f")
        band[: rows[..., 0].size] = rows.reshape(-1, 2)
        mipmap = add(mipmap, band, top)
    return mipmap


def sampled(image, origin, step):
    return np.dstack(sample(built(image), np.float32(origin), np.float32(step)))


@pytest.mark.parametrize("step", [0.4, 1, 1.99, 2, 5.3, 24])
def test_an_image_of_coordinates_gives_the_coordinates_at_any_zoom(step):
    image = (np.dstack(np.meshgrid(np.arange(331), np.arange(297))) + 0.5) / 400
    x, y = np.array([[125.3], [124.0]]) + step * (np.arange(6) + 0.5)
    found = 400 * sampled(image, (125.3, 124), step)
    np.testing.assert_allclose(found, np.dstack(np.meshgrid(x, y)), atol=0.02)


def test_fine_stripes_do_not_alias():
    stripes = np.broadcast_to(np.arange(131)[:, None] % 2, (97, 131, 2))
    np.testing.assert_allclose(sampled(stripes, (0.5, 0), 4), 0.5, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 50), (50, 1), (7, 9), (131, 3)])
@pytest.mark.parametrize("step", [20, 200])
def test_the_padding_never_shows(shape, step):
    np.testing.assert_array_equal(sampled(np.zeros((*shape, 2)), (-30, -30), step), 0)


def test_the_range_of_an_octave_is_that_of_its_means():
    image = np.random.default_rng(0).random((203, 150, 2))
    means = image[:200, :148].reshape(50, 4, 37, 4, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(value_range(built(image), 2), (means.min(), means.max()), atol=1e-4)
