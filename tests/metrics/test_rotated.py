import dataclasses
import json

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from jhough import make_dataset
from jhough.metrics import IGNORED, RIGHT, WRONG, Boxes, mark_hits, score_hits
from jhough.metrics.overlap import rotated_overlap
from tests.drawn import make_hits

IMAGE = np.zeros((100, 200))


def box(x, y, width, height, degrees=0):
    points = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
    points = (points.real * width + 1j * points.imag * height) * np.exp(-1j * np.radians(degrees))
    return np.stack([points.real + x, points.imag + y], axis=1)


def clipped_iou(a, b):
    """Sutherland and Hodgman's clipping of convex polygons, with Qhull's areas."""
    points = list(a)
    for *normal, offset in ConvexHull(b).equations:
        edges, points = zip(points, points[1:] + points[:1], strict=True), []
        for p, q in edges:
            dp, dq = p @ normal + offset, q @ normal + offset
            points += [p] * bool(dp <= 0)
            points += [p + (q - p) * dp / (dp - dq)] if dp * dq < 0 else []
    common = ConvexHull(points).volume if points else 0
    return common / (ConvexHull(a).volume + ConvexHull(b).volume - common)


def test_overlap_of_quadrilaterals_equals_that_by_clipping():
    rng = np.random.default_rng(0)
    poses = rng.uniform([0, 0, 20, 10, -180], [40, 30, 60, 20, 180], (27, 5))
    corners = np.array([box(*pose) for pose in poses]) + rng.uniform(-2, 2, (27, 4, 2))
    corners[::3] = corners[::3, ::-1]
    hits, truth = corners[:15], corners[15:]
    expected = np.array([[clipped_iou(a, b) for b in truth] for a in hits])
    assert (expected.min(), expected.max() > 0.4) == (0, True)
    np.testing.assert_allclose(
        rotated_overlap(hits, truth, np.zeros(12, bool)), expected, atol=1e-9
    )


@pytest.mark.parametrize("degrees", [0, 1e-9, 30, 90])
def test_overlap_is_exact_where_edges_are_shared(degrees):
    whole = box(900, 700, 40, 10, degrees)
    along = whole[1] - whole[0]
    hits = np.array([whole, whole + along / 2, whole + along, box(900, 700, 0, 0)])
    overlap = rotated_overlap(hits, whole[None], np.array([False]))
    np.testing.assert_allclose(overlap[:, 0], [1, 1 / 3, 0, 0], atol=1e-9)
    assert mark_hits(hits[:1], whole[None], iou=1).tolist() == [RIGHT]


def test_crossing_boxes_with_one_upright_box_are_told_apart():
    rising = box(50, 50, 60, 8, 45)
    falling = box(50, 50, 60, 8, -45)
    crowd = box(150, 50, 80, 30, 9)
    hits = [falling, rising, box(150, 50, 20, 8, 60)]
    marks = mark_hits(hits, [rising, crowd], crowd=[False, True])
    assert marks.tolist() == [WRONG, RIGHT, IGNORED]


def test_hits_count_as_rotated_only_where_the_labels_are():
    rotated = make_dataset([IMAGE], [[box(50, 50, 60, 8, 45)]], "cell")
    upright = make_dataset([IMAGE], [rotated[0].box], "cell")
    crossing = dataclasses.replace(make_hits(rotated[0].box), corners=box(50, 50, 60, 8, -45)[None])
    for found in (crossing, Boxes(crossing.corners, [1], "cell")):
        assert (score_hits([found], rotated).ap, score_hits([found], upright).ap) == (0, 1)
    assert "angle" not in str(score_hits([crossing], upright))


def test_report_has_the_median_angle_errors_of_the_right_hits():
    truth = [box(30 + 70 * i, 50, 60, 20, degrees) for i, degrees in enumerate([179, 20, -70, 0])]
    hits = [
        box(170, 50, 60, 20, -70 + 184),
        box(30, 50, 60, 20, -179),
        box(100, 50, 20, 60, 20 + 87),
        box(100, 50, 60, 20, 20),  # a second hit on that object
        box(30, 150, 60, 20, 40),
    ]
    data = make_dataset([IMAGE], [truth], [["a", "a", "a", "b"]])
    report = score_hits([Boxes(hits, [5, 4, 3, 2, 1], "a")], data)
    assert (report.ap, report.angle_error, report.direction_error) == pytest.approx((0.5, 3, 87))
    assert json.loads(report.to_json())["labels"]["b"]["angle_error"] is None
    heading, names, a, b, _ = str(report).splitlines()
    assert heading.endswith("IoU >= 0.5 of rotated boxes")
    assert names.endswith("angle error  direction error")
    assert (a.split()[-2:], b.split()[-2:]) == (["3.000", "87.000"], ["-", "-"])
