import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.linear_model import LogisticRegression

from jhough.runtime.calibration import calibrate
from jhough.runtime.descent import descend
from jhough.runtime.sizes import bucket


def bowl(x, centre):
    return jnp.sum((x - centre) ** 2)


@pytest.mark.parametrize("optimiser", [optax.sgd(0.3), optax.lbfgs()], ids=["sgd", "lbfgs"])
def test_any_optimiser_reaches_the_bottom(optimiser):
    descent = descend(bowl, jnp.zeros(2), [jnp.array([3.0, -1])], optimiser=optimiser, steps=15)
    np.testing.assert_allclose(descent.best, [3, -1], atol=1e-3)


def test_the_start_wins_when_validation_prefers_it():
    options = {"optimiser": optax.sgd(0.3), "steps": 3, "validate": lambda x: float(bowl(x, 0))}
    np.testing.assert_array_equal(descend(bowl, jnp.zeros(2), [jnp.ones(2)], **options).best, 0)


def test_calibration_agrees_with_logistic_regression():
    rng = np.random.default_rng(0)
    score = rng.normal(size=5000)
    correct = rng.random(5000) < 1 / (1 + np.exp(1 - 2 * score))
    expected = LogisticRegression().fit(score[:, None], correct).predict_proba(score[:, None])
    np.testing.assert_allclose(
        calibrate(score, correct).probability(score), expected[:, 1], atol=5e-3
    )


def test_separable_scores_get_even_odds_in_the_gap_and_reversed_ones_no_calibration():
    score = np.array([-3.0, -2.9, -2.5, 1, 1.2])
    assert -2.5 < calibrate(score, score > 0).even_odds < 1
    assert np.isnan(calibrate(score, score < 0).slope)


def test_buckets_are_few_and_waste_little():
    sizes = np.arange(16, 5000)
    rounded = np.array([bucket(size) for size in sizes])
    assert np.all((sizes <= rounded) & (rounded <= 1.5 * sizes))
    assert len(set(rounded)) < 20
