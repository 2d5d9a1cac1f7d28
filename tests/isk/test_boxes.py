"""The kernel on soft words, against quadrature and sums in float64."""

import jax
import numpy as np
import pytest

from jhough import isk, svm
from jhough.isk import box_kernel, box_search
from jhough.isk.box_search import corner_poses, pose_corners

RNG = np.random.default_rng(0)
MAP = RNG.normal(size=(7, 11, 3)).astype(np.float32)
EDGES = np.array([-0.25, 0, 0.25, 0.5, 0.75, 1, 1.25])
CELLS = tuple(RNG.normal(size=(30, 6, 6, d)).astype(np.float32) for d in (3, 2))
FEATURES = isk.BoxFeatures(CELLS, RNG.normal(size=(30, 4)).astype(np.float32))
LABELS = np.where(CELLS[0][:, 2:4, 2:4].sum(axis=(1, 2, 3)) > 1, 1, -1)
GAINS = np.array([1, 0.5, 0.2], np.float32)


def by_quadrature(box):
    """The mean of the interpolated map, which is 0 outside, over many points of each cell."""

    def weights(start, end, length):
        edges, points = (start + (end - start) * EDGES) * length, (np.arange(400) + 0.5) / 400
        at = edges[:-1, None] + np.diff(edges)[:, None] * points
        return (1 - np.abs(at[..., None] - np.arange(length) - 0.5)).clip(0).mean(axis=1)

    return np.einsum("iy,yxd,jx->ijd", weights(*box[1::2], 7), MAP, weights(*box[::2], 11))


def test_the_votes_for_every_box_are_the_table_times_its_pooled_features():
    xs = np.array([[0, 1], [0.3, 0.42], [0.7, 0.99]], np.float32)
    ys = np.array([[0.1, 0.6], [0, 0.2]], np.float32)
    boxes = np.array([[x[0], y[0], x[1], y[1]] for y in ys for x in xs])
    pooled, table = np.array(list(map(by_quadrature, boxes))), CELLS[0][:2]
    np.testing.assert_allclose(isk.pool_boxes(MAP, boxes, cells=6), pooled, atol=1e-4)
    votes, wanted = isk.vote_maps(MAP, table), np.einsum("nijd,oijd->no", pooled, table)
    np.testing.assert_allclose(isk.score_boxes(votes, boxes), wanted, atol=1e-3)
    np.testing.assert_allclose(
        isk.score_all_boxes(votes[0], xs, ys).ravel(), wanted[:, 0], atol=1e-3
    )


def test_the_grid_scores_the_boxes_within_its_limits_and_no_others():
    rng, extent = np.random.default_rng(1), np.array([90, 60], np.float32)
    xs, ys = (np.sort(rng.random((n, 2), np.float32)) for n in (23, 17))
    xs[-1] = ys[-1] = 0
    usual = np.array([[3, 0.2], [0.4, 0.7]], np.float32)
    limits = np.array([[2.2, -0.8, 2.8], [3.4, 1.2, 3.8]], np.float32)
    frame = box_search.MapFrame((MAP,), extent / 2, extent, 0.0, None)
    votes = isk.BoxVotes((CELLS[0][:1],), rng.normal(size=(1, 4)).astype("f"), np.ones(1, "f"))
    found = jax.jit(box_search.score_grid)(
        frame, votes, box_search.BoxGrid(xs, ys, limits, usual, 1)
    )
    x, y = np.log(np.diff(xs[:-1]).T * 90.0), np.log(np.diff(ys[:-1]) * 60.0)
    values = np.stack([(x + y) / 2, x - y, np.maximum(x, y)], axis=-1)
    size, aspect = np.moveaxis((values[..., :2] - usual[0]) / usual[1], -1, 0)
    wanted = np.stack([size, aspect, size**2 / 2, aspect**2 / 2], axis=-1) @ votes.shape[0] + 1
    wanted += isk.score_all_boxes(isk.vote_maps(MAP, CELLS[0][:1])[0], xs[:-1], ys[:-1])
    allowed = np.all((values >= limits[0]) & (values <= limits[1]), axis=-1)
    assert 0.1 < allowed.mean() < 0.9
    wanted = np.pad(np.where(allowed, wanted, -np.inf), (0, 1), constant_values=-np.inf)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_gram_is_the_sum_over_pairs_of_cells():
    centres, bandwidth = 30 * (EDGES[1:] + EDGES[:-1]), np.array([9, 14], np.float32)
    wanted = GAINS[2] ** 2 * FEATURES.shape.astype(float) @ FEATURES.shape.T
    centred = [cells - cells.mean(axis=(1, 2), keepdims=True) / 2 for cells in CELLS]
    for i, j, k, m in np.ndindex(6, 6, 6, 6):
        apart = np.array([centres[j] - centres[m], centres[i] - centres[k]]) / bandwidth
        for gain, cells in zip(GAINS, centred, strict=False):
            wanted += gain**2 * np.exp(-apart @ apart / 2) / 36 * cells[:, i, j] @ cells[:, k, m].T
    kernel = isk.BoxKernel(FEATURES, bandwidth, GAINS)
    np.testing.assert_allclose(kernel.gram(), wanted, atol=1e-4)
    np.testing.assert_allclose(kernel.product(LABELS.astype("f")), wanted @ LABELS, atol=1e-3)
    assert kernel.size(LABELS > 0) == pytest.approx(wanted.diagonal()[LABELS > 0].mean(), 1e-4)


def test_many_boxes_are_solved_alike_without_their_matrix(monkeypatch):
    kernel = isk.BoxKernel(FEATURES, np.float32(9), GAINS)
    wanted = svm.solve(kernel.operator(), LABELS, c=0.1)
    monkeypatch.setattr(box_kernel, "MAX_IN_MATRIX", 10)
    assert callable(kernel.operator())
    found = svm.solve(kernel.operator(), LABELS, c=0.1)
    np.testing.assert_allclose(found.coefficients, wanted.coefficients, atol=3e-3)


def test_the_held_out_loss_has_the_gradient_of_finite_differences():
    @jax.jit
    @jax.value_and_grad
    def loss(logs):
        bandwidth, c, gain = jax.numpy.exp(logs)
        kernel = isk.BoxKernel(FEATURES, bandwidth, GAINS * gain ** np.array([0, 1, 0]))
        return kernel.held_out_loss(LABELS, np.arange(30), c=c, tol=1e-6)

    logs = np.log(np.array([9, 1.5, 1], np.float32))
    slopes = [(loss(logs + h)[0] - loss(logs - h)[0]) / 0.01 for h in 0.005 * np.eye(3, dtype="f")]
    assert np.abs(slopes).min() > 1e-3
    np.testing.assert_allclose(loss(logs)[1], slopes, rtol=0.1, atol=3e-3)


def test_a_pose_turns_its_box_counter_clockwise_on_screen():
    pose = np.array([[10, 20, 8, 2, np.pi / 2]])
    np.testing.assert_allclose(pose_corners(pose)[0], [[9, 24], [9, 16], [11, 16], [11, 24]])
    np.testing.assert_allclose(corner_poses(pose_corners(pose)), pose)
