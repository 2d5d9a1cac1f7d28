import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jhough import JhoughError, isk
from jhough.runtime.descent import descend
from tests import reference

GRID = isk.Grid((5, 7), stride=3)
N = 30
LABELS = np.int32(np.resize([1, -1, -1, -1, 1], N) * (np.arange(N) < N - 2))
FOLDS = np.arange(N, dtype=np.int32) // 2 - 1


def small_features(grid, dtype):
    """Positives share a few parts. The last three features lie outside the window."""
    x = reference.random_features(0, N, 12, num_words=4, grid=grid, dtype=dtype)
    x.word[LABELS > 0, :3], x.xy[LABELS > 0, :3] = x.word[0, :3], x.xy[0, :3]
    x.xy[:, -3:, 0] = 12
    present = x.weight != 0
    if grid is None:
        x.weight[:, -3:] = 0
    return x, present


def small_loss(bandwidth, c, xy, weight, word, present, grid, tol):
    settings = {"bandwidth": bandwidth, "c": c, "present": present, "grid": grid, "tol": tol}
    return isk.held_out_loss(isk.Features(xy, word, weight), LABELS, FOLDS, num_words=4, **settings)


value_and_grad = jax.jit(jax.value_and_grad(small_loss, (0, 1, 2, 3)), static_argnames="grid")


@pytest.mark.parametrize("grid", [None, GRID], ids=["general", "grid"])
def test_loss_equals_loops_with_libsvm_and_its_gradient_equals_finite_differences(grid):
    x, present = small_features(grid, np.float64)
    point = [np.array([4.0, 3.0]), np.array(0.7), x.xy, x.weight]
    inside = dataclasses.replace(x, weight=x.weight * (np.arange(12) < 9))
    expected = reference.held_out_loss(inside, present, LABELS, FOLDS, *point[:2])
    rng = np.random.default_rng(0)

    def loss(*point):
        with jax.enable_x64():
            return jax.device_get(value_and_grad(*point, x.word, present, grid, 1e-12))

    value, gradients = loss(*point)
    assert value == pytest.approx(expected, abs=1e-5)
    for which in (0, 1, 3) if grid else (0, 1, 2, 3):
        direction = [rng.normal(size=p.shape) * (i == which) for i, p in enumerate(point)]
        direction[3] *= x.weight != 0
        slope = reference.slope(lambda *p: loss(*p)[0], point, direction)
        assert abs(slope) > 1e-4
        assert np.sum(gradients[which] * direction[which]) == pytest.approx(slope, rel=1e-4)


def float32_loss(c=1.0, factor=1.0, flat=False):
    x, present = small_features(None, np.float32)
    xy = np.where(present[..., None], x.xy * (not flat), np.float32(np.nan))
    weight = np.float32(factor) * (present if flat else x.weight)
    word = x.word * (not flat)
    return jax.device_get(value_and_grad(4.0, c, xy, weight, word, present, None, 1e-5))


def test_neither_the_size_of_the_kernel_nor_of_the_decisions_moves_the_loss():
    assert float32_loss(factor=1000)[0] == pytest.approx(float32_loss()[0], abs=1e-3)
    assert float32_loss(c=0.001)[0] == pytest.approx(float32_loss(c=0.01)[0], abs=0.02)


@pytest.mark.parametrize("case", [{}, {"c": 1e-6}, {"c": 1e3}, {"factor": 0}, {"flat": True}])
def test_gradients_are_finite_in_float32(case):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(float32_loss(**case)))


WIDE = isk.Grid((24, 32), stride=1)
PARTS = 12


def jittered_objects(jitter):
    """A tenth are objects. The rest have the same words, in the wrong places."""
    rng = np.random.default_rng(0)
    labels = np.where(np.arange(500) % 10 == 0, 1, -1)
    xy = rng.uniform(-1, 1, (500, 4 * PARTS, 2)) * (16, 12)
    home = rng.uniform(-1, 1, (PARTS, 2)) * (10, 6)
    xy[labels > 0, :PARTS] = home + rng.normal(0, jitter, (50, PARTS, 2))
    word = np.broadcast_to(np.arange(4 * PARTS) % PARTS, xy.shape[:2])
    return isk.Features(np.float32(xy), word, np.ones(word.shape, np.float32)), labels


def objects_loss(logs, objects):
    settings = {"bandwidth": jnp.exp(logs[:2]), "c": jnp.exp(logs[2]), "grid": WIDE, "dense": True}
    return isk.held_out_loss(*objects, jnp.arange(500), num_words=PARTS, **settings)


def learned_bandwidth(jitter, start=2.0):
    logs, objects = jnp.log(jnp.array([start, start, 1.0])), [jittered_objects(jitter)]
    descent = descend(objects_loss, logs, objects, optimiser=isk.HELD_OUT_OPTIMISER, steps=10)
    return np.exp(descent.best[:2])


def test_learned_bandwidth_grows_with_the_jitter():
    tight, middling, loose = (learned_bandwidth(jitter).prod() ** 0.5 for jitter in (0.6, 1.2, 2.4))
    assert tight * 1.3 < middling < loose / 1.3


def test_each_axis_learns_its_own_bandwidth():
    across, down = learned_bandwidth((2.4, 0.6))
    assert across > 2 * down


def test_starts_four_times_too_small_and_too_large_end_together():
    best = learned_bandwidth(1.5).mean()
    np.testing.assert_allclose(
        learned_bandwidth(1.5, best / 4), learned_bandwidth(1.5, best * 4), 0.15
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": np.zeros(N, int)}, "positives must lie in two folds"),
        ({"folds": np.where(LABELS < 0, -1, FOLDS)}, "negatives must lie in two folds"),
        ({"folds": FOLDS[1:]}, "as many folds"),
        ({"labels": LABELS * 2}, "labels must be"),
        ({"num_folds": 0}, "num_folds"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"labels": LABELS, "folds": FOLDS, "num_words": 4, "bandwidth": 3, "c": 1} | change
    with pytest.raises(JhoughError, match=message):
        isk.held_out_loss(small_features(None, np.float32)[0], **arguments)
