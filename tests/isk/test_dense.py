import jax
import numpy as np
import pytest

import jhough
from jhough import isk

features = jax.jit(isk.dense_features, static_argnames="stride")


def edge_descriptor(image, x, y, stride):
    """The first descriptor of the feature at a point, pixel by pixel in float64."""
    histogram = np.zeros((4, 4, 6))
    for row, col in np.ndindex(image.shape[0] - 2, image.shape[1] - 2):
        gx = (image[row + 1, col + 2] - image[row + 1, col]) / 2
        gy = (image[row + 2, col + 1] - image[row, col + 1]) / 2
        best = np.argmax(np.hypot(gx, gy))
        length, angle = np.hypot(gx[best], gy[best]), np.arctan2(gy[best], gx[best])
        reach = np.cos(np.pi / 6)
        share = np.maximum(np.abs(np.cos(angle - np.arange(6) * np.pi / 6)) - reach, 0) / (
            1 - reach
        )
        down, across = (
            np.maximum(1 - np.abs(offset / stride - (np.arange(4) - 1.5)), 0) / stride
            for offset in (row + 1.5 - y, col + 1.5 - x)
        )
        histogram += length * np.einsum("i,j,o->ijo", down, across, share)
    return np.sqrt(histogram / (histogram.sum() + 0.02 * 16)).ravel()


def test_edge_descriptors_equal_loops_over_pixels():
    image = np.random.default_rng(0).random((25, 32, 3))
    xy, (edges, _, _), _ = features(image, stride=3)
    assert len(xy) == 3 * 6
    for index in (0, 8, 17):
        np.testing.assert_allclose(
            edges[index], edge_descriptor(image, *np.array(xy[index]), 3), atol=1e-4
        )


def test_colour_descriptors_read_a_flat_colour():
    _, (edges, pattern, plain), _ = features(
        np.broadcast_to([0.7, 0.4, 0.1], (25, 32, 3)), stride=3
    )
    np.testing.assert_allclose(edges, 0, atol=1e-4)
    np.testing.assert_allclose(pattern, 0, atol=1e-4)
    np.testing.assert_allclose(plain[5], np.tile([0.4, 0.9, 0, -0.9], 4), atol=1e-5)


def test_gradients_are_finite_on_a_flat_image_under_vmap():
    def total(image):
        return sum(kind.sum() for kind in isk.dense_features(image, stride=2).descriptors)

    assert np.isfinite(jax.jit(jax.vmap(jax.grad(total)))(np.zeros((2, 14, 16), "f"))).all()


def test_a_tiny_image_is_refused():
    with pytest.raises(jhough.JhoughError, match="27 px"):
        isk.dense_features(np.zeros((20, 50)))


def test_a_codebook_gives_each_cluster_its_own_word():
    rng = np.random.default_rng(0)
    cluster = rng.integers(0, 2, 300)
    points = (rng.normal(size=(2, 9))[cluster] * 10 + rng.normal(size=(300, 9))).astype("f")
    book = isk.learn_codebook(jax.random.key(0), points, words=2, picks=1, dimensions=3)
    assert len(set(zip(cluster, np.asarray(book(points))[:, 0], strict=True))) == 2
    assert len(np.unique(book(points))) == 2


def test_features_and_votes_lower_for_accelerators():
    def hough(image, book, table):
        word = book(isk.dense_features(image, stride=3).descriptors[0]).reshape(3, 6, 2)
        return isk.vote(word, np.ones(word.shape, "f"), table)

    book = isk.Codebook(projection=np.ones((96, 4), "f"), centres=np.ones((5, 4), "f"), picks=2)
    export = jax.export.export(jax.jit(hough), platforms=("cuda", "tpu"))
    assert export(np.ones((25, 32), "f"), book, np.ones((5, 2, 2), "f")).out_avals[0].shape == (
        2,
        5,
    )
