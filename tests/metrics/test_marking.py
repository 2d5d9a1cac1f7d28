import numpy as np
import pytest

from jhough import JhoughError
from jhough.metrics import IGNORED, RIGHT, WRONG, curve, mark_hits

A, FAR = np.array([0, 0, 20, 10]), np.array([100, 100, 120, 110])


def test_an_object_is_found_once_and_by_the_best_hit():
    assert mark_hits([FAR, A + 1, A], [A]).tolist() == [WRONG, RIGHT, WRONG]


def test_overlap_of_exactly_the_threshold_is_right():
    assert mark_hits([[0, 0, 10, 10]], [A]).tolist() == [RIGHT]
    assert mark_hits([[0, 0, 10, 10]], [A], iou=0.51).tolist() == [WRONG]


def test_hits_on_difficult_boxes_and_inside_crowds_are_ignored():
    truth, flags = [A, [90, 90, 200, 200]], {"difficult": [True, False], "crowd": [False, True]}
    for rule in ({}, {"distance": 5}):
        marks = mark_hits([A, A, FAR, FAR + 30, FAR - 50], truth, **flags, **rule)
        assert marks.tolist() == [IGNORED] * 4 + [WRONG]


def test_only_coco_gives_a_hit_its_second_choice():
    assert mark_hits([A, A], [A, A + 1]).tolist() == [RIGHT, WRONG]
    assert mark_hits([A, A], [A, A + 1], second_choice=True).tolist() == [RIGHT, RIGHT]


@pytest.mark.parametrize(
    ("shift", "mark"),
    [((25, 0), RIGHT), ((0, 10), RIGHT), ((15, 8), RIGHT), ((0, 11), WRONG), ((20, 8), WRONG)],
)
def test_distance_may_be_an_ellipse(shift, mark):
    assert mark_hits([A + np.tile(shift, 2)], [A], distance=(25, 10)).tolist() == [mark]


def test_thousands_of_hits_are_all_marked():
    box = A + 30 * np.arange(1000)[:, None]
    assert (mark_hits(box[::-1], box) == RIGHT).all()


def test_nothing_to_find_or_nothing_found():
    assert mark_hits([A], []).tolist() == [WRONG]
    empty = curve([], mark_hits([], [A]), objects=1)
    assert (empty.ap, empty.eer, empty.sampled_ap(11), empty.recall_at(1)) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    "rule", [{"iou": 0}, {"iou": 50}, {"distance": 0}, {"distance": (1, 2, 3)}]
)
def test_senseless_criterion_is_refused(rule):
    with pytest.raises(JhoughError, match=next(iter(rule))):
        mark_hits([A], [A], **rule)


def test_figures_of_a_curve_worked_out_on_paper():
    marks = np.array([RIGHT, WRONG, IGNORED, RIGHT, RIGHT, WRONG, WRONG])
    shuffle = np.random.default_rng(0).permutation(len(marks))
    result = curve(-shuffle, marks[shuffle], objects=4, images=2)
    assert result.ap == pytest.approx((1 + 3 / 4 + 3 / 4) / 4)
    assert result.sampled_ap(11) == pytest.approx((3 * 1 + 5 * 3 / 4) / 11)
    assert result.eer == 3 / 4
    assert (result.recall_at(0.1), result.recall_at(0.5)) == (1 / 4, 3 / 4)
