"""Every gradient against finite differences in float64, and on flat images in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jhough import contrast, ops
from tests.matcher.drawn import noisy, paste, texture

SHAPE = (9, 11)
START = {
    "alpha_a": 0.8,
    "alpha_beta": 20.0,
    "mu_a": 1.2,
    "scale": 0.9,
    "absence": 0.3,
    "radius": 3.1,
    "size": np.array([6.2, 4.3]),
    "points": np.array([[-3.1, -2.2], [3.3, -1.1], [0.2, 3.4]]),
    "pixels": texture(0, SHAPE) - 0.5,
}


def position_loss(p, image):
    picture = p["pixels"] + contrast.soft_circle(p["radius"], shape=SHAPE)
    picture += contrast.soft_rectangle(*p["size"], shape=SHAPE)
    picture += contrast.soft_polygon(p["points"], shape=SHAPE)
    fields = (ops.gradient_field(a, scale=p["scale"], radius=2) for a in (image, picture))
    log_odds = contrast.accumulator(*fields, **{k: p[k] for k in ("alpha_a", "alpha_beta", "mu_a")})
    xy, present = jnp.array([[3, 4], [9, 2], [0, 0]]), jnp.array([True, True, False])
    return contrast.position_loss(log_odds, xy, present=present, absence=p["absence"])


def ranking_score(p, image):
    picture = jnp.asarray(p["pixels"]).at[0, :3].set(jnp.nan)[None]
    window = contrast.cut_window(image[None], picture, jnp.array([5.5, 4.5]), p["pose"])
    return contrast.window_score(window, picture, p["settings"])


CASES = {
    "position_loss": (position_loss, START),
    "window_score": (
        ranking_score,
        {
            "pixels": START["pixels"],
            "pose": np.array([4.3, 8.6, 0.2, 0.1]),
            "settings": contrast.Settings(log_scale=-0.1),
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient_equals_finite_differences(name):
    function, start = CASES[name]
    with jax.enable_x64():
        flat, unravel = ravel_pytree(jax.tree.map(np.float64, start))
        both = jax.jit(jax.value_and_grad(lambda v: function(unravel(v), texture(1, (16, 22)))))
        flat = np.asarray(flat)
        steps = 1e-6 * np.eye(len(flat))
        wanted = [(float(both(flat + d)[0]) - float(both(flat - d)[0])) / 2e-6 for d in steps]
        np.testing.assert_allclose(both(flat)[1], wanted, rtol=1e-4, atol=1e-7)
    assert np.count_nonzero(wanted) > len(flat) / 2


@pytest.mark.parametrize("name", CASES)
def test_gradient_is_finite_on_flat_and_missing_images(name):
    function, start = CASES[name]
    gradient = jax.jit(jax.grad(function))
    for level in (0, 0.5, np.nan):
        leaves = jax.tree.leaves(gradient(start, jnp.full((16, 22), level, jnp.float32)))
        assert all(np.isfinite(leaf).all() for leaf in leaves)


def test_the_aligned_pose_has_the_gradient_of_finite_differences():
    picture, bounds = texture(2, (17, 19), 1.5), np.array([[-99, -99, -1, -1], [99, 99, 1, 1.0]])
    image = noisy(paste(texture(1, (36, 40)), picture, (20.4, 17.7), 6, 1.04), 0.01)

    def pose(image, picture):
        start, centre = jnp.array([20, 18, 0.05, 0]), jnp.array([9.5, 8.5])
        return contrast.align(
            image[None], picture[None], centre, start, bounds=bounds, steps=200
        ).pose

    with jax.enable_x64():
        steps = texture(3, image.shape) - 0.5, texture(4, picture.shape) - 0.5
        found, slope = jax.jit(lambda *inputs: jax.jvp(pose, inputs, steps))(image, picture)
        ends = [
            jax.jit(pose)(image + by * steps[0], picture + by * steps[1]) for by in (1e-5, -1e-5)
        ]
        np.testing.assert_allclose(found, [20.4, 17.7, np.radians(6), np.log(1.04)], atol=0.04)
        np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-5, rtol=1e-3)
