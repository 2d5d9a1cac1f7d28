"""The kernel and the solver on four virtual devices. tests/test_examples.py runs two processes."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

from jhough import JhoughError, isk, svm
from tests import reference
from tests.reference import random_features

GRID = isk.Grid((4, 7), stride=3, scales=(1, 2))
both_paths = pytest.mark.parametrize("grid", [None, GRID], ids=["general", "grid"])
MESH = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))
# Neither count divides among the devices, and the first leaves one of them only padding.
A = random_features(0, 3, 9, num_words=4, k=2, grid=GRID, scales=GRID.scales)
B = random_features(1, 22, 6, num_words=4, grid=GRID, scales=GRID.scales)
LABELS = np.resize([1, -1, -1], 22)
VECTOR = np.cos(np.arange(22, dtype=np.float32))
close = functools.partial(assert_allclose, rtol=1e-5, atol=1e-5)


@both_paths
def test_the_matrix_and_the_product_equal_loops(grid):
    options = {"num_words": 4, "bandwidth": 4.0, "grid": grid, "mesh": MESH}
    expected = reference.gram(A, B, 4.0)
    close(isk.gram(A, B, **options), expected)
    close(isk.product(A, B, VECTOR, **options), expected @ VECTOR)


@both_paths
def test_gradients_equal_one_devices(grid):
    def loss(bandwidth, weight, vector, mesh):
        b = isk.Features(B.xy, B.word, weight, B.scale)
        options = {"num_words": 4, "bandwidth": bandwidth, "grid": grid, "mesh": mesh}
        return (isk.gram(A, b, **options) ** 2).sum() + isk.product(b, b, vector, **options)[
            ::2
        ].sum()

    gradient = jax.jit(jax.grad(loss, (0, 1, 2)), static_argnums=3)
    jax.tree.map(close, *(gradient(4.0, B.weight, VECTOR, mesh) for mesh in (MESH, None)))


def test_each_device_keeps_its_rows_also_of_an_explicit_mesh():
    mesh = jax.make_mesh((4,), "x", (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu"))
    x = jax.tree.map(lambda array: array[:20], B)
    spread = jax.device_put(x, NamedSharding(mesh, PartitionSpec("x")))
    gram = isk.gram(spread, spread, num_words=4, bandwidth=4.0, grid=GRID, mesh=mesh)
    assert [part.data.shape for part in gram.addressable_shards] == [(5, 20)] * 4
    close(gram, reference.gram(x, x, 4.0))
    with jax.set_mesh(mesh), pytest.raises(JhoughError, match="set_mesh"):
        isk.gram(x, x, num_words=4, bandwidth=4.0, mesh=mesh)


def solved(bandwidth, form, mesh):
    """A number that depends on the whole solution, and the decision values."""
    options = {"num_words": 4, "grid": GRID, "mesh": mesh}
    multiply = functools.partial(isk.product, **options)
    product = jax.tree_util.Partial(multiply, B, B, bandwidth=bandwidth)
    if form == "product":
        solution = svm.solve(product, LABELS, c=0.3, tol=1e-5)
    else:
        gram = isk.gram(B, B, bandwidth=bandwidth, **options)
        solution = svm.solve(gram, LABELS, c=0.3, tol=1e-5, mesh=mesh)
    decisions = product(solution.coefficients) + solution.bias
    return decisions @ VECTOR, decisions


solved_with_gradient = jax.jit(jax.grad(solved, has_aux=True), static_argnums=(1, 2))


@pytest.mark.parametrize("form", ["product", "matrix"])
def test_the_solution_and_its_gradient_equal_one_devices(form):
    found = solved_with_gradient(4.0, form, MESH)
    expected = solved_with_gradient(4.0, "matrix", None)
    assert abs(expected[0]) > 0.01
    jax.tree.map(functools.partial(assert_allclose, atol=1e-3), found, expected)


def test_the_solver_never_gathers_a_sharded_matrix():
    gram = jax.device_put(np.eye(200, dtype="f"), NamedSharding(MESH, PartitionSpec(("x", "y"))))
    solve = jax.jit(lambda gram: svm.solve(gram, np.resize([1, -1], 200), c=1.0, mesh=MESH))
    program = solve.lower(gram).compile().as_text()
    assert "f32[50,200]" in program
    assert "f32[200,200]" not in program


def test_a_mesh_in_the_wrong_place_is_refused():
    with pytest.raises(JhoughError, match=r"jax\.sharding\.Mesh"):
        isk.gram(A, B, num_words=4, bandwidth=4.0, mesh=jax.devices())
    with pytest.raises(JhoughError, match="to the product"):
        svm.solve(jax.tree_util.Partial(lambda v: v), LABELS, c=1.0, mesh=MESH)
