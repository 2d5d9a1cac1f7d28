import jax
import numpy as np
from sklearn.cluster import KMeans

from jhough.ops.kmeans import kmeans, nearest


def test_the_nearest_of_each_group_is_that_in_float64_even_far_from_the_origin():
    rng = np.random.default_rng(0)
    points, centres = (1000 + rng.normal(size=(n, 5)).astype("f") for n in (192, 37))
    points[0] = centres[20]
    squared = ((points[:, None].astype(float) - centres) ** 2).sum(axis=-1)
    index, distance = nearest(points, centres, groups=3)
    for group in range(3):
        own = squared[:, group::3]
        np.testing.assert_array_equal(index[:, group], group + 3 * own.argmin(axis=1))
        np.testing.assert_allclose(distance[:, group], own.min(axis=1), atol=1e-3)


def test_kmeans_ends_where_scikit_learn_would_stay():
    points = np.random.default_rng(1).random((400, 3), np.float32)
    centres = np.asarray(kmeans(jax.random.key(0), points, count=6, steps=60))
    np.testing.assert_allclose(
        KMeans(6, init=centres).fit(points).cluster_centers_, centres, atol=1e-4
    )


def test_with_fewer_points_than_centres_each_point_is_a_centre():
    points = np.eye(3, dtype="f")
    _, distance = nearest(points, kmeans(jax.random.key(0), points, count=8))
    assert distance.max() < 1e-5
