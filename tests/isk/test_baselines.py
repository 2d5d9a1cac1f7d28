import numpy as np
import pytest

from jhough import isk
from tests import reference

WORDS = 6
GRID = isk.Grid((3, 5), stride=2, scales=(1, 2))
SETTINGS = {"num_words": WORDS, "bandwidth": 2.0, "grid": GRID}
LABELS = np.resize([1, -1, -1, 1, -1, 0], 36)


@pytest.fixture(scope="module")
def features():
    """Word 0 is more common on positives, word 1 on negatives, and the last on negatives alone."""
    x = reference.random_features(0, 36, 9, num_words=WORDS - 1, grid=GRID, scales=(1, 2))
    x.word[LABELS > 0, :2], x.word[LABELS < 0, :3], x.word[LABELS < 0, 3] = 0, 1, WORDS - 1
    return x


@pytest.fixture(scope="module")
def activations(features):
    return reference.shape_model_activations(features, LABELS, WORDS, 2.0)


def test_implicit_shape_model_equals_loops(features, activations):
    table, bias = isk.implicit_shape_model(features, LABELS, **SETTINGS)
    score = activations.sum(axis=1)
    np.testing.assert_allclose(reference.look_ups(table, features, GRID), score, rtol=1e-5)
    assert -bias == pytest.approx((score[LABELS > 0].mean() + score[LABELS < 0].mean()) / 2, 1e-5)


@pytest.mark.parametrize("c", [3.0, 30.0])
def test_max_margin_hough_equals_a_general_solver_of_the_primal(features, activations, c):
    table, bias = isk.max_margin_hough(features, LABELS, c=c, **SETTINGS)
    real = LABELS != 0
    absolute = c / np.mean(np.sum(activations[real] ** 2, axis=1))
    weights, offset = reference.non_negative_svm(activations[real], LABELS[real], absolute)
    assert weights.min() < 1e-6 < weights.max()
    assert table.min() >= 0
    found = reference.look_ups(table, features, GRID) + bias
    np.testing.assert_allclose(found, activations @ weights + offset, atol=1e-2)
