import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jhough import JhoughError, isk, svm
from tests import reference
from tests.reference import random_features

WORDS = 4
GRID = isk.Grid((4, 7), stride=3)
SCALED = isk.Grid((4, 7), stride=3, scales=(1, 1.4, 2, 3))
both_paths = pytest.mark.parametrize("grid", [None, GRID], ids=["general", "grid"])
gram = functools.partial(isk.gram, num_words=WORDS)
A = random_features(0, 5, 20, num_words=WORDS, k=2, grid=GRID)
B = random_features(1, 7, 13, num_words=WORDS, grid=GRID)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@both_paths
@pytest.mark.parametrize("window", ["gaussian", "epanechnikov", "uniform"])
def test_gram_equals_loops_over_equation_9(grid, window):
    for bandwidth in 3.0, (7.0, 3.5):  # The first puts neighbours exactly on the uniform's edge.
        expected = reference.gram(A, B, bandwidth, window)
        assert_close(gram(A, B, bandwidth=bandwidth, window=window, grid=grid), expected)


@pytest.mark.parametrize("grid", [None, SCALED], ids=["general", "grid"])
@pytest.mark.parametrize("scale_window", ["gaussian", "gate"])
def test_scales_meet_as_their_window_says(grid, scale_window):
    a = random_features(2, 6, 15, num_words=WORDS, k=2, grid=SCALED, scales=SCALED.scales)
    settings = {"bandwidth": 4.0, "scale_ratio": 2.0, "scale_window": scale_window}
    assert_close(gram(a, a, grid=grid, **settings), reference.gram(a, a, **settings))


@both_paths
@pytest.mark.parametrize("n", [64, 70])
def test_one_set_against_itself_equals_loops(grid, n):
    a = random_features(3, n, 5, num_words=WORDS, grid=GRID)
    assert_close(gram(a, a, bandwidth=4.0, grid=grid), reference.gram(a, a, 4.0))


@both_paths
@given(seed=st.integers(0, 2**32 - 1), bandwidth=st.floats(0.1, 100), used=st.integers(1, WORDS))
def test_gaussian_gram_is_symmetric_and_positive_semi_definite(grid, seed, bandwidth, used):
    a = random_features(seed, 70, 5, num_words=used)
    matrix = np.float64(gram(a, a, bandwidth=bandwidth, grid=grid))
    np.testing.assert_array_equal(matrix, matrix.T)
    least, *_, most = np.linalg.eigvalsh(matrix)
    assert least >= -1e-6 * most


@both_paths
def test_padding_may_hold_anything(grid):
    blank = B.weight == 0
    xy = np.where(blank[..., None], np.nan, B.xy)
    word = np.where(blank, [[-1]] * 4 + [[99]] * 3, B.word)
    dirty = isk.Features(xy, np.int32(word), B.weight)
    assert_close(gram(A, dirty, bandwidth=4.0, grid=grid), reference.gram(A, B, 4.0))


def test_a_grid_rounds_features_and_drops_those_outside():
    rng = np.random.default_rng(0)
    far = rng.random(B.word.shape) < 0.3
    away = np.where(
        far[..., None], rng.choice([[21, 0], [-21, 0], [0, 12], [0, -12]], far.shape), 0
    )
    moved = dataclasses.replace(B, xy=np.float32(B.xy + rng.uniform(-1.4, 1.4, B.xy.shape) + away))
    expected = reference.gram(A, dataclasses.replace(B, weight=B.weight * ~far), 4.0)
    assert_close(gram(A, moved, bandwidth=4.0, grid=GRID), expected)


def test_a_grid_is_centred_and_rounds_scales_in_ratio():
    grid = isk.Grid([2, 3], 4, [1, 4])
    assert grid.xy.tolist() == [[-4, -2], [0, -2], [4, -2], [-4, 2], [0, 2], [4, 2]]
    assert grid.scale_bin(jnp.array([0.1, 1.9, 2.1, 50])).tolist() == [0, 0, 1, 1]
    assert hash(grid) == hash(isk.Grid((2, 3), 4.0, (1.0, 4.0)))


@both_paths
def test_gram_maps_over_features_and_bandwidths_under_jit(grid):
    sets = [random_features(seed, 7, 13, num_words=seed, grid=GRID) for seed in (1, 4)]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *sets)
    found = jax.jit(jax.vmap(lambda b, width: gram(A, b, bandwidth=width, grid=grid)))(
        batch, np.float32([2, 5])
    )
    assert_close(found, [reference.gram(A, b, w) for b, w in zip(sets, (2, 5), strict=True)])


@both_paths
@pytest.mark.parametrize("symmetric", [False, True])
def test_gradients_equal_finite_differences(grid, symmetric):
    rng = np.random.default_rng(0)
    mix = rng.normal(size=(5, 5 if symmetric else 7))

    def total(bandwidth, xy, weight, matrix):
        a = isk.Features(xy, A.word, weight)
        return (mix * matrix(*((a, a) if symmetric else (a, B)), bandwidth=bandwidth)).sum()

    point = [np.array([4.0, 3.0]), np.float64(A.xy), np.float64(A.weight)]
    with jax.enable_x64():
        ours = functools.partial(total, matrix=functools.partial(gram, grid=grid))
        gradients = jax.jit(jax.grad(ours, (0, 1, 2)))(*point)
    for which in (0, 2) if grid else (0, 1, 2):
        direction = [rng.normal(size=p.shape) * (i == which) for i, p in enumerate(point)]
        loops = functools.partial(total, matrix=reference.gram)
        expected = reference.slope(loops, point, direction)
        assert np.sum(np.asarray(gradients[which]) * direction[which]) == pytest.approx(
            expected, 1e-5
        )


@pytest.mark.parametrize("window", ["gaussian", "epanechnikov"])
def test_gradients_with_scales_equal_finite_differences(window):
    rng = np.random.default_rng(0)
    mix = rng.normal(size=(5, 5))

    def total(bandwidth, xy, weight, scale, ratio, matrix=reference.gram):
        a = isk.Features(xy, A.word, weight, scale)
        return (mix * matrix(a, a, bandwidth=bandwidth, window=window, scale_ratio=ratio)).sum()

    scale = rng.uniform(1, 2, A.xy.shape[:2])
    point = [np.array([7.1, 5.3]), np.float64(A.xy), np.float64(A.weight), scale, np.array(1.6)]
    with jax.enable_x64():
        gradients = jax.jit(jax.grad(functools.partial(total, matrix=gram), range(5)))(*point)
    for which, gradient in enumerate(gradients):
        direction = [rng.normal(size=p.shape) * (i == which) for i, p in enumerate(point)]
        expected = reference.slope(total, point, direction)
        assert np.sum(np.asarray(gradient) * direction[which]) == pytest.approx(expected, 1e-5)


def test_the_general_path_holds_no_array_of_all_pairs():
    a = random_features(0, 300, 100, num_words=WORDS)

    def total(xy):
        moved = dataclasses.replace(a, xy=xy)
        return gram(moved, moved, bandwidth=4.0).sum()

    memory = jax.jit(jax.grad(total)).lower(a.xy).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 10e6  # All pairs would fill 3.6 GB.


@both_paths
def test_product_equals_the_matrix_times_the_vector(grid):
    vector = np.linspace(-1, 2, 7, dtype=np.float32)
    found = isk.product(A, B, vector, num_words=WORDS, bandwidth=(5.0, 2.0), grid=grid)
    assert_close(found, reference.gram(A, B, (5.0, 2.0)) @ vector)


@both_paths
def test_the_solver_takes_the_product_and_differentiates_through_it(grid):
    x, labels = random_features(5, 24, 8, num_words=WORDS, grid=GRID), np.resize([1, -1, -1], 24)
    multiply = functools.partial(isk.product, num_words=WORDS, grid=grid)

    def bias(bandwidth):
        operator = jax.tree_util.Partial(multiply, x, x, bandwidth=bandwidth)
        return svm.solve(operator, labels, c=0.5, tol=1e-5).bias

    def expected(bandwidth):
        return reference.libsvm(reference.gram(x, x, bandwidth), labels, 0.5)[1]

    value, slope = jax.jit(jax.value_and_grad(bias))(3.0)
    assert value == pytest.approx(expected(3.0), abs=1e-4)
    assert slope == pytest.approx(reference.slope(expected, [3.0], [1], 1e-3), rel=1e-2)


@pytest.mark.parametrize("window", ["gaussian", "epanechnikov"])
def test_look_ups_in_the_vote_table_sum_to_the_decision_value(window):
    make = functools.partial(random_features, num_words=WORDS, grid=SCALED, scales=SCALED.scales)
    support, test, beta = make(0, 7, 13), make(1, 3, 20), np.linspace(-1, 2, 7, dtype=np.float32)
    table = isk.vote_table(
        support, beta, num_words=WORDS, bandwidth=5.0, window=window, grid=SCALED
    )
    assert table.shape == (WORDS * 4, 4, 7)
    expected = reference.gram(test, support, 5.0, window) @ beta
    assert_close(reference.look_ups(table, test, SCALED), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": "box"}, "window must be one of"),
        ({"scale_window": "box"}, "scale_window must be one of"),
        ({"bandwidth": 0}, "bandwidth must be finite and above 0"),
        ({"bandwidth": (1, 2, 3)}, r"one number or \(x, y\)"),
        ({"scale_ratio": 1}, "scale_ratio must be finite and above 1"),
        ({"num_words": 3}, "word 3 is not among num_words=3"),
        ({"grid": SCALED}, "both the features and the grid"),
        ({"b": dataclasses.replace(B, scale=B.weight)}, "both sets of features"),
        ({"b": dataclasses.replace(B, scale=B.weight[0])}, "scale must have shape"),
        ({"b": dataclasses.replace(B, word=B.weight)}, "words must be integers"),
        ({"b": dataclasses.replace(B, xy=B.xy[0])}, r"xy \[n, f, 2\]"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(JhoughError, match=message):
        gram(**{"a": A, "b": B, "bandwidth": 4.0} | change)


def test_bad_sizes_are_named():
    many = random_features(0, 50_000, 1, num_words=WORDS)
    with pytest.raises(JhoughError, match="too large"):
        gram(many, many, bandwidth=4.0)
    with pytest.raises(JhoughError, match="7 examples need as many coefficients"):
        isk.product(A, B, np.ones(5), num_words=WORDS, bandwidth=4.0)
    with pytest.raises(JhoughError, match="positive"):
        isk.Grid((3, 0), 2)
