import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from jhough.contrast.proposals import Batching, PoseGrid, propose
from jhough.ops.pyramid import Raster, build_pyramid

BATCHING = Batching(pixels=512, points=8, candidates=8, refined=1, frames=1)
SCHARR = np.outer([3, 10, 3], [-1, 0, 1])
HEIGHT, WIDTH = 40, 52


@jax.jit
def coarse_scores(image, points):
    values = jax.numpy.pad(image.reshape(-1, 1), ((0, 4096), (0, 0)))
    raster = Raster(values, jax.numpy.array([WIDTH, HEIGHT]), np.float32(0), np.float32(1))
    pyramid = build_pyramid(raster, np.ones(1, np.float32), 0, step=512)
    poses = PoseGrid.over(jax.numpy.zeros((2, 2)), 1.0)
    options = {"either": False, "bias": None, "places": 8192, "batching": BATCHING}
    queue = propose(pyramid, 0, points[None], poses, **options)
    return (queue.pose[WIDTH + 1 :][: image.size] >> 16).reshape(image.shape), queue.pop(1)[1:]


@pytest.mark.parametrize("degrees", [None, 0, 31, 45, 152, 239])
def test_the_coarse_score_is_the_mean_cosine_of_the_edges(degrees):
    """On a ramp all points agree at once, which is the most that a byte must hold."""
    rng, (rows, columns) = np.random.default_rng(0), np.indices((HEIGHT, WIDTH))
    image = ndimage.gaussian_filter(rng.random((HEIGHT, WIDTH)), 1.5)
    if degrees is not None:
        image = (np.cos(np.radians(degrees)) * columns + np.sin(np.radians(degrees)) * rows) / 64
    gradient = ndimage.correlate(image, SCHARR) + 1j * ndimage.correlate(image, SCHARR.T)
    unit, (x, y) = gradient / abs(gradient), rng.integers(-6, 7, (2, 64))
    weights = unit[18 + y, 30 + x] * (rng.uniform(0.3, 1, 64) if degrees is None else 1)
    weights /= abs(weights).sum()
    wanted = sum(
        (np.roll(unit, (-i, -j), (0, 1)) * w.conj()).real
        for j, i, w in zip(x, y, weights, strict=True)
    )
    points = np.float32([x, y, weights.real, weights.imag])
    found, (best, place) = coarse_scores(np.float32(image), points)
    assert_allclose(found[8:-8, 8:-8] / 25_000, wanted[8:-8, 8:-8].clip(0), atol=0.08)
    if degrees is None:
        assert divmod(int(place[0]), WIDTH) == (18, 30)
        assert_allclose(best, 1, atol=0.03)
