import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from jhough import ops
from jhough.ops import boxes


def test_prewitt_equals_scipy_on_each_channel():
    image = np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)
    field = jax.jit(ops.gradient_field)(image)
    for channel in range(3):
        for component, axis in enumerate((1, 0)):
            wanted = ndimage.prewitt(image[..., channel] / 6, axis, mode="nearest")
            np.testing.assert_allclose(field[..., channel, component], wanted, atol=1e-4)


def test_gaussian_derivative_equals_scipy():
    image = np.random.default_rng(0).random((19, 23))
    field = jax.jit(ops.gradient_field)(image, scale=1.3)
    wanted = ndimage.gaussian_filter(image, 1.3, order=(0, 1), mode="nearest", radius=6)
    np.testing.assert_allclose(field[..., 0], wanted, atol=1e-4)


def test_tiny_scale_gives_the_central_difference():
    image = np.random.default_rng(0).random((19, 23))
    field = jax.jit(ops.gradient_field)(image, scale=0.01)
    np.testing.assert_allclose(field[1:-1, :, 1], (image[2:] - image[:-2]) / 2, atol=1e-6)


def test_peaks_are_the_local_maxima_best_first():
    score = np.random.default_rng(0).random((20, 31)).astype(np.float32)
    found = jax.jit(lambda s: ops.peaks(s, count=700))(score)
    wanted = np.sort(score[score == ndimage.maximum_filter(score, 3)])[::-1]
    np.testing.assert_array_equal(found.score[: len(wanted)], wanted)
    assert np.all(found.score[len(wanted) :] == -np.inf)
    x, y = np.asarray(found.xy[: len(wanted)]).T
    np.testing.assert_array_equal(score[y, x], wanted)


def test_a_plateau_of_any_shape_gives_one_peak_and_nan_none():
    y, x = np.mgrid[:40, :60]
    score = np.zeros((40, 60), np.float32)
    score[np.hypot(x - 15, y - 20) < 12] = 2
    score[5:30, 35:55] = 1
    score[5:25, 40:50] = 0
    score[35, 5] = np.nan
    found = jax.jit(lambda s: ops.peaks(s, count=4))(score)
    np.testing.assert_array_equal(found.score, [2, 1, -np.inf, -np.inf])


def test_overlaps_of_upright_boxes_stay_in_numpy():
    a, b = np.array([[0.0, 0, 4, 2], [1, 1, 1, 5]]), np.array([[2.0, 0, 10, 2]])
    assert isinstance(ops.iou(a, b), np.ndarray)
    np.testing.assert_allclose(ops.iou(a, b), [[0.2], [0]])
    np.testing.assert_allclose(ops.covered(jnp.array(a), jnp.array(b)), [[0.5], [0]])
    np.testing.assert_array_equal(ops.bounding_box(ops.box_corners(a)), a)


def random_corners(count, turn):
    rng = np.random.default_rng(1)
    rectangles = [
        (rng.integers(0, 60, 2), rng.integers(2, 15, 2) * 2, turn * rng.uniform(0, 360))
        for _ in range(count)
    ]
    return np.array([cv2.boxPoints((xy * 1.0, wh * 1.0, a)) for xy, wh, a in rectangles])


def common_area(a, b):
    return cv2.intersectConvexConvex(a, b)[0]


def test_polygon_intersection_equals_opencv():
    corners = random_corners(80, turn=True)
    found = jax.jit(boxes.polygon_intersection)(corners, corners[0])
    wanted = [cv2.contourArea(corners[0])] + [common_area(c, corners[0]) for c in corners[1:]]
    np.testing.assert_allclose(found, wanted, atol=1e-2)


@pytest.mark.parametrize("turn", [False, True])
@pytest.mark.parametrize("rule", ["iou", "covered"])
def test_suppress_equals_a_greedy_loop(rule, turn):
    corners = random_corners(150, turn)
    scores = np.random.default_rng(2).random(150)
    scores[:10], scores[10] = -np.inf, np.nan
    kept = []
    for i in sorted(range(11, 150), key=lambda i: -scores[i]):
        overlaps = []
        for k in kept:
            common, own = common_area(corners[i], corners[k]), cv2.contourArea(corners[i])
            union = own + cv2.contourArea(corners[k]) - common
            overlaps.append(common / (union if rule == "iou" else own))
        if max(overlaps, default=0) < 0.313:
            kept.append(i)
    given = corners if turn else ops.bounding_box(corners)
    keep = jax.jit(lambda b, s: ops.suppress(b, s, threshold=0.313, rule=rule))(given, scores)
    assert set(np.flatnonzero(keep)) == set(kept)
