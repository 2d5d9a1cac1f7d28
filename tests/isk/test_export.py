import jax
import numpy as np
import pytest

from jhough import isk
from tests.reference import random_features

GRID = isk.Grid((4, 7), stride=3, scales=(1, 2))
LABELS = np.resize([1, -1], 200)


def everything(x, bandwidth, grid):
    """Between them these call every pure function of the kernel and the solver."""
    settings = {"num_words": 4, "bandwidth": bandwidth, "grid": grid}

    def loss(bandwidth):
        return isk.held_out_loss(
            x, LABELS, np.arange(200), c=1, **settings | {"bandwidth": bandwidth}
        )

    few = jax.tree.map(lambda a: a[:5], x)
    results = [jax.grad(loss)(bandwidth), isk.gram(few, x, **settings)]
    results += [isk.product(few, x, LABELS, **settings), isk.dense_weight(3, bandwidth=bandwidth)]
    if grid is not None:
        tables = isk.vote_table, isk.implicit_shape_model, isk.max_margin_hough
        results += [table(x, LABELS, **settings) for table in tables]
    return results


@pytest.mark.parametrize("grid", [None, GRID], ids=["general", "grid"])
def test_pure_functions_lower_for_accelerators_with_products_in_full_precision(grid):
    x = random_features(0, 200, 6, num_words=4, k=2, scales=(1, 2))
    function = jax.jit(everything, static_argnums=2)
    text = jax.export.export(function, platforms=["cuda", "tpu"])(x, 3.0, grid).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
