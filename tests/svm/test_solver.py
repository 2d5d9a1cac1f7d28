import jax
import numpy as np
import pytest
from jax.tree_util import Partial

from jhough import JhoughError, JhoughWarning, svm
from tests import reference

# One size is solved whole and the other by working sets. Tests share them, and so compile once.
SMALL, LARGE = 60, 300
both_sizes = pytest.mark.parametrize("n", [SMALL, LARGE])


def problem(n, kernel="gaussian", seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 5))
    labels = np.where(x[:, 0] + x[:, 1] ** 2 / 2 + rng.normal(0, 0.6, n) > 0.8, 1, -1)
    gram = x @ x.T if kernel == "linear" else np.exp(-((x[:, None] - x) ** 2).sum(axis=2) / 6)
    return np.float32(gram), labels


def solve(gram, labels, c, **options):
    return svm.solve(gram, labels, c=np.full(len(labels), c, np.float32), **options)


def dual(gram, labels, beta):
    beta = np.float64(beta)
    return labels @ beta - beta @ gram @ beta / 2


def assert_feasible(solution, labels, c):
    beta = np.float64(solution.coefficients)
    assert np.all((beta * labels >= 0) & (np.abs(beta) <= np.float32(c) * np.abs(labels)))
    assert abs(beta.sum()) <= 1e-5 * np.abs(beta).sum()
    assert np.isfinite(solution.bias)


def assert_equals_libsvm(solution, gram, labels, c):
    real = labels != 0
    c = np.broadcast_to(c, len(labels))
    beta, bias = reference.libsvm(gram[real][:, real], labels[real], c[real])
    assert solution.converged
    assert_feasible(solution, labels, c)
    best = dual(gram[real][:, real], labels[real], beta)
    assert dual(gram, labels, solution.coefficients) == pytest.approx(best, rel=1e-4)
    decisions = gram @ solution.coefficients + solution.bias
    np.testing.assert_allclose(decisions, gram[:, real] @ beta + bias, atol=1e-2)


@both_sizes
@pytest.mark.parametrize(
    ("kernel", "c"), [("gaussian", 0.1), ("gaussian", 1), ("gaussian", 100), ("linear", 1)]
)
def test_solution_equals_libsvm(n, kernel, c):
    gram, labels = problem(n, kernel)
    assert_equals_libsvm(solve(gram, labels, c), gram, labels, c)


@both_sizes
def test_padding_and_a_c_for_each_example_equal_libsvm_under_vmap(n):
    rng = np.random.default_rng(1)
    gram, labels = problem(n)
    labels = labels * (rng.random((3, n)) < [[1], [0.7], [0.3]])
    c = np.float32(rng.uniform(0.2, 3, (3, n)))
    solutions = jax.jit(jax.vmap(lambda y, c: svm.solve(gram, y, c=c)))(labels, c)
    for i in range(3):
        assert_equals_libsvm(jax.tree.map(lambda a, i=i: a[i], solutions), gram, labels[i], c[i])


def test_a_product_serves_for_the_matrix():
    gram, labels = problem(LARGE)
    solution = svm.solve(Partial(jax.numpy.matmul, gram), labels, c=2)
    assert_equals_libsvm(solution, gram, labels, 2)


@pytest.mark.parametrize("max_steps", [3, 1000])
def test_gap_is_primal_less_dual(max_steps):
    gram, labels = problem(SMALL)
    solution = solve(gram, labels, 2, max_steps=max_steps)
    beta = np.float64(solution.coefficients)
    hinge = np.maximum(0, 1 - labels * (gram @ beta + float(solution.bias)))
    primal = beta @ gram @ beta / 2 + 2 * hinge.sum()
    assert solution.gap == pytest.approx(primal - dual(gram, labels, beta), abs=1e-4)
    assert solution.converged == (solution.steps < max_steps) == (max_steps > 3)


def test_a_warm_start_saves_steps_and_need_not_be_feasible():
    gram, labels = problem(LARGE)
    cold = solve(gram, labels, 5)
    assert solve(gram, labels, 5, init=cold).steps == 0
    assert solve(gram, labels, 5.02, init=cold.coefficients).steps < cold.steps
    assert_equals_libsvm(solve(gram, labels, 5, init=gram[0] * 50), gram, labels, 5)


@both_sizes
@pytest.mark.parametrize("factor", [1e8, 1e-8])
def test_the_size_of_the_matrix_trades_against_c(n, factor):
    gram, labels = problem(n)
    gram *= factor
    assert_equals_libsvm(solve(gram, labels, 1 / factor), gram, labels, 1 / factor)


def spoil(kind, gram, labels):
    if kind == "equal rows with opposite labels":
        twin = np.arange(len(labels)) // 2
        return gram[twin][:, twin], np.resize([1, -1], len(labels))
    if kind == "a zero row":
        gram[3] = gram[:, 3] = 0
    factor = {"times 1e8": 1e8, "all zero": 0}.get(kind, 1)
    return np.float32(gram * factor - (kind == "indefinite") * 0.7 * np.eye(len(gram))), labels


@both_sizes
@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
@pytest.mark.parametrize(
    "kind", ["times 1e8", "equal rows with opposite labels", "a zero row", "indefinite", "all zero"]
)
def test_solver_stops_stays_feasible_and_says_whether_it_converged(n, kernel, kind):
    gram, labels = spoil(kind, *problem(n, kernel))
    solution = solve(gram, labels, 1, max_steps=10_000)
    assert_feasible(solution, labels, 1)
    beta = np.float64(solution.coefficients)
    wanted = labels - np.float64(gram) @ beta
    violation = wanted[beta < (labels > 0)].max() - wanted[beta > -1.0 * (labels < 0)].min()
    assert violation < 2e-3 if solution.converged else violation > 5e-4
    assert solution.converged or kind == "times 1e8"


@both_sizes
def test_with_no_free_support_vector_the_bias_is_libsvms(n):
    gram, labels = problem(n)[0], np.resize([1, -1], n)
    solution = solve(gram, labels, 0.01)
    np.testing.assert_array_equal(solution.coefficients, np.float32(0.01 * labels))
    assert solution.bias == pytest.approx(reference.libsvm(gram, labels, 0.01)[1], abs=1e-5)


@both_sizes
def test_a_nan_is_reported_and_stops_the_solver(n):
    gram, labels = problem(n)
    gram[:, 0] = gram[0] = np.nan
    solution = solve(gram, labels, 1)
    assert not solution.converged
    assert solution.steps < 100


def test_one_class_or_none_gives_a_constant():
    gram, _ = problem(SMALL)
    for label in (-1, 0, 1):
        solution = solve(gram, np.full(SMALL, label), 1)
        assert (solution.bias, solution.gap, np.any(solution.coefficients)) == (label, 0, False)


def test_labels_of_zero_and_one_are_warned_of():
    gram, labels = problem(SMALL)
    with pytest.warns(JhoughWarning, match="no negatives"):
        solve(gram, np.maximum(labels, 0), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gram": np.ones((3, 2))}, r"gram must be \(3, 3\)"),
        ({"gram": lambda v: v}, "Partial"),
        ({"labels": [1, 2, -1]}, "one is 2"),
        ({"labels": [[1, 1, -1]]}, "one entry an example"),
        ({"c": -1}, "c must be 0 or more"),
        ({"c": np.nan}, "c must be 0 or more"),
        ({"c": [1, 1]}, "c must be one number"),
        ({"init": [0.0]}, "init must have shape"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(JhoughError, match=message):
        svm.solve(**{"gram": np.eye(3), "labels": [1, 1, -1], "c": 1} | change)
