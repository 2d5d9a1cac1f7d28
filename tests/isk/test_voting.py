import jax
import numpy as np

from jhough import isk


def test_vote_equals_loops_over_every_window():
    rng = np.random.default_rng(0)
    word, weight = rng.integers(0, 7, (2, 9, 12, 3)), rng.random((2, 9, 12, 3), np.float32)
    table = rng.normal(size=(7, 3, 5)).astype(np.float32)
    expected = np.zeros((2, 7, 8))
    for (n, y, x), (i, j, k) in ((a, b) for a in np.ndindex(2, 7, 8) for b in np.ndindex(3, 5, 3)):
        expected[n, y, x] += (
            float(weight[n, y + i, x + j, k]) * table[word[n, y + i, x + j, k], i, j]
        )
    found = jax.jit(jax.vmap(isk.vote, (0, 0, None)))(word, weight, table)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    one = isk.feature_votes(word[1, 2:5, 4:9], weight[1, 2:5, 4:9], table)
    np.testing.assert_allclose(one.sum(), expected[1, 2, 4], atol=1e-5)


def test_the_gradient_in_the_table_counts_the_words():
    word = np.array([[[0], [1], [1]]])
    grad = jax.grad(lambda t: isk.vote(word, np.ones(word.shape), t).sum())(
        np.zeros((2, 1, 2), "f")
    )
    np.testing.assert_array_equal(grad[:, 0], [[1, 0], [1, 2]])


def test_the_full_map_is_that_of_the_grid_among_empty_cells():
    rng = np.random.default_rng(1)
    word, weight = rng.integers(0, 7, (4, 6, 2)), rng.random((4, 6, 2), np.float32)
    table = rng.normal(size=(7, 5, 3)).astype(np.float32)
    padded = (np.pad(array, [(4, 4), (2, 2), (0, 0)]) for array in (word, weight))
    full = isk.vote(word, weight, table, full=True)
    np.testing.assert_allclose(full, isk.vote(*padded, table), atol=1e-5)
