import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special

from jhough import contrast, ops
from tests import reference
from tests.matcher.drawn import paste, texture

RNG = np.random.default_rng(0)
FIELD, MEAN = RNG.normal(0, 0.5, (9, 13, 2)), RNG.normal(0, 0.5, (4, 3, 2))
CONSTANTS = {"alpha_a": 1.5, "alpha_beta": 4.0, "mu_a": 0.7}
accumulator = jax.jit(contrast.accumulator)


def test_accumulator_equals_quadrature():
    wanted = reference.accumulator(FIELD, MEAN, **CONSTANTS)
    assert_allclose(accumulator(FIELD, MEAN, **CONSTANTS), wanted, atol=2e-5)


def test_padded_and_masked_pixels_add_nothing_under_vmap():
    valid = RNG.random((2, 9, 13)) > 0.2
    valid[1, 7:] = False
    fields = np.where(valid[..., None], FIELD, np.nan)
    batch = jax.jit(jax.vmap(lambda f, v: accumulator(f, MEAN, valid=v, **CONSTANTS)))
    for found, mask in zip(batch(fields, valid), valid, strict=True):
        wanted = reference.accumulator(FIELD, MEAN, valid=mask, **CONSTANTS)
        assert_allclose(found, wanted, atol=2e-5)


def test_channels_add_up():
    field, mean = np.stack([FIELD, FIELD[::-1]], 2), np.stack([MEAN, -MEAN], 2)
    wanted = sum(accumulator(field[:, :, c], mean[:, :, c], **CONSTANTS) for c in range(2))
    assert_allclose(accumulator(field, mean, **CONSTANTS), wanted, atol=2e-5)


def test_accumulator_tends_to_the_filter_of_kerbyson_and_atherton():
    linear = signal.correlate(FIELD, MEAN, "valid")[..., 0]
    errors = []
    for alpha_a in (1.0, 1e2, 1e4):
        found = accumulator(FIELD, MEAN, alpha_a=alpha_a, alpha_beta=1.0, mu_a=1.0)
        errors.append(np.abs((found + np.sum(MEAN**2)) / 2 - linear).max())
    assert errors[0] > 20 * errors[1] > 400 * errors[2]
    assert errors[2] < 1e-3


def test_log_posterior_is_normalised_and_follows_its_prior():
    log_odds, prior = RNG.normal(0, 3, (2, 5, 7))
    prior[0] = -np.inf
    wanted = special.softmax(log_odds + prior)
    assert_allclose(np.exp(contrast.log_posterior(log_odds, log_prior=prior)), wanted, atol=1e-6)


def test_marginal_posterior_sums_the_accumulators_of_turned_templates():
    picture, image = texture(0, (5, 5)), texture(1, (14, 17))
    field = np.asarray(ops.gradient_field(image))
    padded = np.pad(field, ((2, 2), (2, 2), (0, 0)))
    constants = {"alpha_a": 1.0, "alpha_beta": 50.0}
    turned = [ops.gradient_field(np.rot90(picture, k)) for k in (0, 1)]
    each = [reference.accumulator(padded, mu, **constants) for mu in turned]
    marginal = jax.jit(
        lambda f, a: contrast.marginal_log_posterior(f, turned[0], angles=a, **constants)
    )
    wanted = special.log_softmax(np.logaddexp(*each))
    assert_allclose(marginal(field, np.array([0.0, 90.0])), wanted, atol=1e-3)


def test_marginal_posterior_finds_a_turned_and_scaled_copy():
    picture = texture(0, (21, 24), 1.5)
    image = paste(texture(1, (60, 70), 1.5), picture, (40, 25.5), 60, 1.4)

    @jax.jit
    def posterior(image, picture):
        fields = map(ops.gradient_field, (image, picture))
        poses = {"angles": (-60, 0, 60), "scales": (1, 1.4)}
        return contrast.marginal_log_posterior(*fields, alpha_a=1.0, alpha_beta=200.0, **poses)

    assert np.exp(posterior(image, picture))[25, 40] > 0.9


def test_position_loss_equals_its_definition():
    log_odds = RNG.normal(0, 2, (6, 8))
    odds, xy = np.exp(log_odds), np.array([[1, 2], [6, 4], [0, 0]])
    loss = jax.jit(
        lambda p: contrast.position_loss(log_odds, xy, present=p, absence=1.0, radius=0.8)
    )
    own = np.array([odds[2, 1], odds[4, 6]])
    rivals = odds.sum() - own.sum() + np.e
    assert_allclose(loss(np.array([1, 1, 0])), -np.log(own / (own + rivals)).mean(), rtol=1e-5)
    nothing = -np.log(np.e / (odds.sum() + np.e))
    assert_allclose(loss(np.zeros(3, int)), nothing, rtol=1e-5)
    assert_allclose(contrast.position_loss(log_odds, np.zeros((0, 2)), absence=1.0), nothing, 1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_pure_functions_lower_for_accelerators(platform):
    def everything(image, picture):
        log_odds = accumulator(*map(ops.gradient_field, (image, picture)), **CONSTANTS)
        best = ops.peaks(contrast.log_posterior(log_odds), count=3)
        corners = ops.box_corners(jnp.hstack([best.xy, best.xy + 5.0]))
        bounds = jnp.array([[-99.0] * 4, [99.0] * 4])
        found = contrast.align(image[None], picture[None], jnp.ones(2), jnp.ones(4), bounds=bounds)
        score = contrast.window_score(found.window, picture[None], contrast.Settings())
        keep = ops.suppress(corners, best.score, threshold=0.3)
        return contrast.position_loss(log_odds, best.xy), keep, score

    arrays = jnp.zeros((20, 30)), jnp.zeros((8, 9))
    assert jax.export.export(jax.jit(everything), platforms=[platform])(*arrays).platforms == (
        platform,
    )
