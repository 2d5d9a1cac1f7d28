import jax
import jax.numpy as jnp
import numpy as np
import optax
from hypothesis import given
from hypothesis import strategies as st

from jhough import svm
from tests import reference

project = jax.jit(svm.project)


@given(st.integers(0, 2**32 - 1), st.integers(-8, 8), st.integers(-2, 1), st.floats(-3, 3))
def test_projection_is_feasible_and_nearest(seed, size, spread, offset):
    rng = np.random.default_rng(seed)
    reach = np.float32(rng.choice([-1, 0, 1], 40) * rng.uniform(0.1, 2, 40) * 10.0**size)
    lower, upper = np.minimum(reach, 0), np.maximum(reach, 0)
    point = np.float32((rng.normal(size=40).round(1) + offset) * 10.0 ** (size + spread))
    found = np.float64(project(point, lower, upper))
    rounding = 1e-6 * np.abs(point).max()
    assert np.all((lower <= found) & (found <= upper))
    assert abs(found.sum()) <= 10 * rounding
    np.testing.assert_allclose(found, reference.projection(point, lower, upper), atol=rounding)


def test_a_feasible_point_stays_where_it_is():
    point = np.float32(np.r_[0.3, 0.7, -1.0, np.zeros(37)])
    lower, upper = np.float32([0, 0] + [-1] * 38), np.float32([1, 1] + [0] * 38)
    np.testing.assert_array_equal(project(point, lower, upper), point)


def test_the_transformation_works_in_an_optax_loop_and_outruns_plain_descent():
    curvature, target = np.geomspace(1e-3, 1, 20), np.linspace(-1, 1, 20)

    def error(optimiser):
        def step(_, carry):
            x, state = carry
            move, state = optimiser.update(curvature * (x - target), state, x)
            return optax.apply_updates(x, move), state

        x, _ = jax.lax.fori_loop(0, 400, step, (jnp.zeros(20), optimiser.init(jnp.zeros(20))))
        return np.abs(x - np.clip(target, -0.95, 0.5)).max()

    assert error(svm.accelerated_projected_gradient(1.0, lambda x: jnp.clip(x, -0.95, 0.5))) < 1e-3
    assert error(optax.sgd(1.0)) > 0.1
