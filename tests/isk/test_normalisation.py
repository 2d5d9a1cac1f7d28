import jax
import numpy as np
import pytest

from jhough import JhoughError, isk
from tests import reference

every_window = pytest.mark.parametrize("window", ["gaussian", "epanechnikov", "uniform"])


@every_window
def test_local_weights_equal_loops_and_pass_over_padding(window):
    rng = np.random.default_rng(0)
    xy, present = rng.uniform(0, 40, (150, 2)), rng.random(150) < 0.7
    xy[~present] = np.nan
    found = isk.local_weights(xy, present, bandwidth=(6, 3), window=window)
    expected = reference.local_weights(xy[present], (6, 3), window)
    np.testing.assert_allclose(found[present], expected, rtol=1e-5)
    assert not found[~present].any()


@every_window
@pytest.mark.parametrize("bandwidth", [1.0, (9.0, 5.0)])
def test_dense_weight_is_the_local_weight_in_the_middle_of_a_grid(window, bandwidth):
    xy = isk.Grid((31, 33), stride=4).xy
    density = sum(reference.window_value(point, bandwidth, window) for point in xy)
    assert isk.dense_weight(4, bandwidth=bandwidth, window=window) == pytest.approx(
        1 / density, 1e-5
    )


def test_memory_is_linear_in_the_keypoints_even_for_the_gradient():
    gradient = jax.jit(jax.grad(lambda xy: isk.local_weights(xy, bandwidth=4.0).sum()))
    compiled = gradient.lower(np.zeros((20_000, 2), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6  # All pairs would fill 1.6 GB.


def test_an_image_without_features_has_no_weights():
    assert isk.local_weights(np.zeros((0, 2)), bandwidth=4.0).shape == (0,)


def test_a_batch_is_refused_with_the_way_to_map_it():
    with pytest.raises(JhoughError, match="vmap"):
        isk.local_weights(np.zeros((3, 5, 2)), bandwidth=4.0)
