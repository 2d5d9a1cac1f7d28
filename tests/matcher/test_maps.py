"""`score_map`, and ranking by the paper's L."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jhough
from jhough import contrast, make_template, match, ops, score_map
from jhough.contrast import score
from jhough.ops.gradients import window_field
from tests import reference
from tests.matcher.drawn import noisy, paste, texture

pytestmark = pytest.mark.unoptimised

PATCH = texture(0)
TEMPLATE = make_template(PATCH)
# The copy lies where four tiles meet.
IMAGE = paste(texture(5, (440, 400)), PATCH, (352, 399))
CONSTANTS = {"alpha_a": 0.7, "alpha_beta": 0.02, "mu_a": 1.3}


def peak(heat):
    return np.unravel_index(np.argmax(heat), heat.shape)


def test_the_map_is_the_accumulator_of_the_normalised_fields_across_tiles():
    heat = score_map(IMAGE, TEMPLATE)
    assert peak(heat) == (399, 352)

    @jax.jit
    def whole(image, picture, settings):
        b = window_field(image[None], 1.0)
        fields = score.normalised(b, score.local_energy(b)), score.mean_field(picture, settings)
        fields = (jnp.stack([part[0] for part in field], -1) for field in fields)
        return contrast.accumulator(*fields, mu_a=settings.mu_a, **settings.alphas)

    picture = np.pad(PATCH, ((0, 10), (0, 8)), constant_values=np.nan)[None]
    wanted = whole(IMAGE, picture, TEMPLATE.settings)[10:-10, 10:-10]
    assert_allclose(heat[21:-30, 22:-29], wanted, atol=0.02 * np.ptp(wanted))
    assert_allclose(score_map(IMAGE, [TEMPLATE, TEMPLATE]), [heat, heat], atol=1e-3)


def test_the_map_is_pure_and_its_gradient_equals_finite_differences():
    image, direction = np.float32(IMAGE[370:, 320:]), np.float32(texture(7, (70, 80)) - 0.5)
    both = jax.jit(jax.vmap(lambda pixels: score_map(pixels, TEMPLATE)))(
        np.stack([image, 3 * image])
    )
    assert_allclose(both, [score_map(image, TEMPLATE)] * 2, atol=0.5)
    gradient = jax.jit(jax.grad(lambda pixels, t: score_map(pixels, t)[27, 30]))(image, TEMPLATE)
    wanted = reference.slope(
        lambda pixels: score_map(pixels, TEMPLATE)[27, 30], [image], [direction], 1e-2
    )
    assert_allclose(np.sum(gradient * direction), wanted, rtol=0.05)


def test_under_either_polarity_the_map_peaks_at_a_negative():
    either = make_template(PATCH, polarity="either")
    assert_allclose(score_map(1 - IMAGE, either), score_map(IMAGE, either), atol=0.01)
    assert peak(score_map(1 - IMAGE, either)) == (399, 352)


def test_the_map_takes_the_best_pose():
    scene = paste(texture(5, (70, 80)), PATCH, (40, 31), 115)
    assert peak(score_map(scene, make_template(PATCH, angles=(-180, 180)))) == (31, 40)


def test_likelihood_ranks_by_the_papers_l_in_the_arrays_own_units():
    picture, scene = 100 * PATCH, 100 * texture(5, (70, 120), 3)
    for k, gain in enumerate((0.2, 1, 0.5)):
        scene = paste(scene, noisy(gain * picture, 1, k), (20 + 40 * k, 31))
    template = make_template(picture, score="likelihood", constants=CONSTANTS)
    fields = (np.float64(ops.gradient_field(array)) for array in (scene, picture))
    field, mean_field = fields
    wanted = [
        reference.accumulator(field[20:42, x : x + 24], mean_field, **CONSTANTS).item()
        for x in (48, 88, 8)
    ]
    found = match(scene, template, top=3)
    assert_allclose(found.xy, [[60, 31], [100, 31], [20, 31]], atol=0.2)
    assert_allclose(found.score, wanted, rtol=1e-3, atol=1e-2)
    assert_allclose(found.contrast, [1, 0.5, 0.2], atol=0.05)
    assert_allclose(score_map(scene, template)[31, [60, 100, 20]], wanted, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("gain", [1, 4000])
def test_likelihood_has_defaults_that_suit_any_range(gain):
    template = make_template(PATCH, score="likelihood")
    assert_allclose(match(gain * IMAGE, template).xy, [[352, 399]], atol=0.01)
    assert len(match(gain * (1 - IMAGE), template)) == 0


def test_the_marginal_posterior_finds_a_turned_copy_under_the_manuals_constants():
    scene = noisy(paste(texture(5, (70, 80), 3), PATCH, (40, 31), 64), 0.04)
    fields = (ops.gradient_field(array) for array in (scene, PATCH))
    posterior = jhough.contrast.marginal_log_posterior(
        *fields, alpha_a=1.0, alpha_beta=200.0, angles=np.arange(0, 360, 15)
    )
    assert np.abs(np.subtract(peak(posterior), (31, 40))).max() <= 1
