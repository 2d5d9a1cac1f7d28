import cv2
import jax
import numpy as np
import pytest

import jhough
from jhough import JhoughError, ops
from tests.detector import scenes


@pytest.fixture(scope="module")
def model():
    return scenes.ring_model()


@pytest.fixture(scope="module")
def image():
    return scenes.scene(100)[0]


def test_it_finds_every_object_and_nothing_else(model):
    scenes.assert_finds_the_rings(model)


@pytest.mark.parametrize(
    "empty",
    [scenes.scene(7, rings=0)[0], np.full((90, 70), 9), np.arange(60)[None], np.ones((1, 1))],
    ids=["clutter", "flat", "one row", "one pixel"],
)
def test_an_image_without_objects_gives_no_hits(model, empty):
    found = jhough.detect(empty, model)
    assert len(found) == 0
    assert found.box.shape == (0, 4)


def test_the_fields_of_a_result_agree(model, image):
    found = jhough.detect(image, model, top=8)
    assert len(found) == 8
    assert np.all(np.diff(found.score) <= 0)
    assert np.all(np.diff(found.probability) <= 0)
    assert found.probability[2] > 0.5 > found.probability[3]
    np.testing.assert_allclose(found.xy, found.corners.mean(axis=1))
    np.testing.assert_allclose(found.scale[:3], 1, atol=0.1)
    assert set(found.label) == {"ring"}


def test_top_and_min_score_select_from_one_ranking(model, image):
    many = jhough.detect(image, model, top=12)
    for options, count in [
        ({"top": 5}, 5),
        ({"top": 0}, 0),
        ({"min_score": many.score[6]}, 7),
        ({"min_score": {"ring": many.score[6]}, "top": 4}, 4),
        ({"min_score": many.score[1], "top": 4}, 2),
        ({"min_score": model.min_score}, 3),
    ]:
        np.testing.assert_allclose(jhough.detect(image, model, **options).box, many.box[:count])


@pytest.mark.parametrize(("rule", "measure"), [("covered", ops.covered), ("iou", ops.iou)])
def test_no_hit_overlaps_a_better_one_too_much(model, image, rule, measure):
    box = jhough.detect(image, model, top=40, suppression=rule, overlap=0.25).box
    assert 0.1 < np.tril(measure(box, box), -1).max() < 0.25


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.uint16) * 16,
        lambda x: x / 255,
        lambda x: x.astype(np.float32) + 30_000,
        lambda x: np.dstack([x] * 3),
        jax.numpy.asarray,
    ],
    ids=["12 bits", "unit", "offset", "grey as colour", "jax"],
)
def test_hits_do_not_depend_on_type_or_range(model, image, convert):
    expected, found = jhough.detect(image, model), jhough.detect(convert(image), model)
    np.testing.assert_allclose(found.box, expected.box, atol=0.1)
    np.testing.assert_allclose(found.score, expected.score, atol=0.02)


def test_nan_pixels_leave_the_objects_found(model, image):
    holed = image.astype(float)
    holed[50:53, 50:53] = np.nan
    assert len(jhough.detect(holed, model)) == 3


def test_a_thousand_objects_across_many_tiles_are_each_found_once(model):
    tile, truth = scenes.scene(101, rings=6)
    found = jhough.detect(np.tile(tile, (13, 13)), model)
    assert len(found) == 13 * 13 * len(truth)


def test_an_object_cut_by_the_frame_is_found(model):
    image, truth = scenes.scene(102, rings=6)
    first = truth[truth[:, 0].argmin()]
    cut = int(first[0]) + 8
    found = jhough.detect(image[:, cut:], model)
    assert ops.iou((first - [cut, 0, cut, 0]).clip(0)[None], found.box).max() > 0.6
    assert found.box.min() >= 0


def test_scales_reach_beyond_the_training_boxes(model):
    image, truth = scenes.scene(103)
    found = jhough.detect(cv2.resize(image, None, fx=3, fy=3), model, scales=(2.5, 3.5))
    assert ops.iou(3 * truth, found.box).max(axis=1).min() > 0.6
    np.testing.assert_allclose(found.scale, 3, rtol=0.25)


def test_images_of_many_sizes_compile_a_handful_of_programs(model, image, caplog):
    rng, large = np.random.default_rng(0), np.tile(image, (3, 3))
    frames = [large[:height, :width] for height, width in rng.integers(60, 300, (40, 2))]
    jhough.detect(image, model)
    with jax.log_compiles():
        found = list(jhough.detect_each(iter(frames), model))
        jax.jit(lambda x: x + 1)(1)
    assert len(found) == len(frames)
    assert 1 <= sum("Finished XLA compilation" in line for line in caplog.messages) <= 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "cat"}, "knows ring"),
        ({"top": -1}, "top must be"),
        ({"min_score": np.nan}, "min_score"),
        ({"min_score": {"cat": 0}}, "knows ring"),
        ({"scales": (2, 1)}, "scales must be"),
        ({"scales": (1e-4, 1)}, "past the limit"),
        ({"suppression": "soft"}, "one of covered, iou"),
        ({"overlap": 0}, "overlap must be"),
    ],
)
def test_bad_options_are_named(model, image, options, message):
    with pytest.raises(JhoughError, match=message):
        jhough.detect(image, model, **options)


def test_swapped_arguments_are_named(model, image):
    with pytest.raises(JhoughError, match="an image and then a model"):
        jhough.detect(model, image)
    with pytest.raises(JhoughError, match="sequence of images"):
        jhough.detect_each(np.dstack([image] * 3), model)
