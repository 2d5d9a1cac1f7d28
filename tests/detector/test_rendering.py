"""The pixels of a tile, from the pyramid on the device."""

import functools

import jax
import numpy as np
import pytest

from jhough.detector.windows import rendering
from jhough.detector.windows.views import TILE, Views
from jhough.runtime.images import Pixels

render = jax.jit(functools.partial(rendering.render, stride=1, margin=2))


def uploaded(image):
    pixels = Pixels(values=np.float32(image), low=np.float32(0), gain=np.float32(1))
    return rendering.upload(pixels, Views.pyramid(pixels.size, np.arange(1), 99), 2).source


def rendered(image, corner, step):
    """The tile with its margin, in the image's units."""
    source = uploaded(image)
    return np.dstack(
        np.asarray(render(source, np.float32([*corner, step]))) / float(source.gain)
        + float(source.low)
    )


@pytest.mark.parametrize("step", [0.4, 1, 1.99, 2, 5.3, 17])
def test_an_image_of_coordinates_gives_the_coordinates_at_any_zoom(step):
    """The image goes up in two bands."""
    image = (np.dstack(np.meshgrid(np.arange(431), np.arange(397))) + 0.5) / 500
    x, y = np.array([[55.3], [54.0]]) + step * (np.arange(-2, TILE + 2) + 0.5)
    found = 500 * rendered(image, (55.3, 54), step)
    np.testing.assert_allclose(found, np.dstack(np.meshgrid(x, y)), atol=0.02)


def test_fine_stripes_do_not_alias():
    stripes = np.broadcast_to(np.arange(131)[:, None] % 2, (97, 131, 2))
    np.testing.assert_allclose(rendered(stripes, (0.5, 0), 4), 0.5, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 50), (50, 1), (7, 9), (131, 3)])
@pytest.mark.parametrize("step", [20, 200, 9000])
def test_the_padding_never_shows(shape, step):
    np.testing.assert_allclose(rendered(np.full((*shape, 2), 0.7), (-30, -30), step), 0.7, 1e-4)


def test_the_range_is_that_of_the_means_of_four_by_four_pixels():
    image = np.random.default_rng(0).random((203, 150, 2))
    source, means = uploaded(image), image[:200, :148].reshape(50, 4, 37, 4, 2).mean(axis=(1, 3))
    np.testing.assert_allclose([source.low, 1 / source.gain], [means.min(), np.ptp(means)], 1e-3)
