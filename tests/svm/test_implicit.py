import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from jhough import svm
from tests import reference

N = 30
RNG = np.random.default_rng(0)
POINTS, MIX = RNG.normal(size=(N, 12)), RNG.normal(size=N)
LABELS = np.where(POINTS[:, 0] + RNG.normal(size=N) > 0, 1, -1) * (np.arange(N) < N - 3)
TWIN = np.arange(N) // 2


def factored(x, vector):
    return x @ (x.T @ vector)


def summary(x, c, labels, form="matrix", tol=1e-12, max_steps=None):
    """One number that depends on all the decision values."""
    matrix, product = x @ x.T, Partial(factored, x)
    gram = {"matrix": matrix, "product": product}.get(form)
    gram = svm.Precomputed(jax.lax.stop_gradient(matrix), product) if gram is None else gram
    solution = svm.solve(gram, labels, c=c, tol=tol, max_steps=max_steps)
    return jnp.sum(MIX * jnp.tanh(matrix @ solution.coefficients + solution.bias))


value_and_grad = jax.jit(jax.value_and_grad(summary, (0, 1)), static_argnames="form")


@pytest.mark.parametrize(
    ("form", "case"),
    [
        ("matrix", "plain"),
        ("matrix", "no free support vector"),
        ("matrix", "duplicates"),
        ("product", "plain"),
        ("both", "plain"),
    ],
)
def test_gradients_equal_finite_differences(form, case):
    rng = np.random.default_rng(1)
    rows, labels, c = np.arange(N), LABELS, rng.uniform(0.1, 0.5, N)
    along_c = rng.normal(size=N)
    if case == "duplicates":
        rows, labels = TWIN, LABELS[TWIN]
    if case == "no free support vector":
        labels, c, along_c = np.resize([1, -1], N), np.full(N, 1e-3), np.full(N, 0.01)
    point = POINTS[rows], c
    with jax.enable_x64():
        _, (d_x, d_c) = value_and_grad(*point, labels, form)
        for direction in (rng.normal(size=POINTS.shape)[rows], 0), (0, along_c):
            expected = reference.slope(
                lambda *p: value_and_grad(*p, labels, form)[0], point, direction
            )
            found = np.sum(d_x * direction[0]) + np.sum(d_c * direction[1])
            assert abs(expected) > 1e-3
            assert found == pytest.approx(expected, rel=1e-4)


def test_forward_mode_equals_reverse_mode():
    with jax.enable_x64():
        c = np.full(N, 0.2)
        forward = jax.jit(lambda c: jax.jvp(lambda c: summary(POINTS, c, LABELS), (c,), (MIX,)))
        _, (_, d_c) = value_and_grad(POINTS, c, LABELS, "matrix")
        np.testing.assert_allclose(forward(c)[1], d_c @ MIX, rtol=1e-6)


@jax.jit
def coefficient_gradients(gram, c, labels):
    """Unlike the decision values, one duplicate's coefficient has no unique derivative."""

    def mixed(gram, c):
        solution = svm.solve(gram, labels, c=c)
        return MIX @ solution.coefficients + solution.bias

    return jax.grad(mixed, (0, 1))(gram, c)


@pytest.mark.parametrize(
    ("x", "c", "labels"),
    [
        (POINTS, 1e-3, np.resize([1, -1], N)),
        (POINTS[TWIN], 1.0, LABELS[TWIN]),
        (POINTS[:, :2], 1.0, LABELS),
        (POINTS * 0, 1.0, LABELS),
        (POINTS, 1.0, LABELS * 0),
    ],
    ids=["no free support vector", "duplicates", "low rank", "zero matrix", "all padding"],
)
def test_gradients_are_finite_in_float32(x, c, labels):
    assert all(np.isfinite(g).all() for g in coefficient_gradients(x @ x.T, c, labels))


def test_what_the_backward_pass_keeps_does_not_grow_with_the_steps():
    def kept(max_steps):
        def pull_back(x):
            return jax.vjp(lambda x: summary(x, 1.0, LABELS, max_steps=max_steps), x)[1]

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pull_back, POINTS)))

    assert kept(10) == kept(100_000) < 10 * N * N
