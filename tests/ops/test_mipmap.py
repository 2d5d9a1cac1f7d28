import jax
import numpy as np
import pytest

from jhough.ops.mipmap import build_mipmap, sample_mipmap


@jax.jit
def sample(padded, height, width, origin, step):
    return sample_mipmap(build_mipmap(padded, height, width), origin, step, size=6)


def sampled(image, origin, step):
    padded = np.full((2**14, 2), 1e6, "f")
    padded[: image[..., 0].size] = image.reshape(-1, 2)
    return sample(padded, *image.shape[:2], np.float32(origin), np.float32(step))


@pytest.mark.parametrize("step", [0.4, 1, 1.7, 2, 5.3])
def test_an_image_of_coordinates_gives_the_coordinates_at_any_zoom(step):
    image = np.dstack(np.meshgrid(np.arange(131), np.arange(97))) + 0.5
    x, y = np.array([[20.3], [11.0]]) + step * (np.arange(6) + 0.5)
    np.testing.assert_allclose(
        sampled(image, (20.3, 11), step), np.dstack(np.meshgrid(x, y)), atol=1e-3
    )


def test_fine_stripes_do_not_alias():
    stripes = np.broadcast_to(np.arange(131)[:, None] % 2, (97, 131, 2))
    np.testing.assert_allclose(sampled(stripes, (0.5, 0), 4), 0.5)


@pytest.mark.parametrize("shape", [(1, 50), (50, 1), (7, 9)])
def test_the_padding_never_shows(shape):
    np.testing.assert_allclose(sampled(np.ones((*shape, 2)), (-30, -30), 20), 1)
