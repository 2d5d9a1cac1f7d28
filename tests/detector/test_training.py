"""Labels as people really make them."""

import dataclasses

import cv2
import jax
import numpy as np
import pytest

import jhough
from jhough import JhoughError, JhoughWarning, ops
from jhough.detector.folds import Folds
from jhough.detector.inventory import take_inventory
from jhough.detector.windows import corpus
from jhough.detector.windows.mining import Miner
from tests.detector import scenes


def changed(data, change):
    return jhough.Dataset(tuple(dataclasses.replace(e, **change(e)) for e in data))


def test_the_same_seed_gives_the_same_model_on_a_cpu():
    first, (again, other) = scenes.train_on_a_cpu(), (scenes.train_on_a_cpu(seed=s) for s in (0, 1))
    jax.tree.map(np.testing.assert_array_equal, again, first)
    assert not np.array_equal(*(m.components["ring"].table for m in (again, other)))


def test_three_box_shapes_in_one_class_are_all_found():
    def scene(seed):
        rng = np.random.default_rng(seed)
        image = rng.integers(60, 90, (120, 170), np.uint8)
        corner = np.array([(15, 12), (20, 60), (100, 55)]) + rng.integers(-8, 9, (3, 2))
        box = np.hstack([corner, corner + np.array([(130, 10), (24, 8), (40, 40)])])
        for x0, y0, x1, y1 in box:
            image[y0:y1, x0:x1] = rng.integers(180, 250)
        cv2.circle(image, rng.integers((30, 90), (70, 105)), 8, 220, 2)
        return image, box

    model = scenes.train(jhough.make_dataset(*zip(*map(scene, range(6)), strict=True)))
    assert len(model.components) == 3
    image, truth = scene(100)
    found = jhough.detect(image, model)
    assert len(found) == 3
    assert ops.iou(truth.astype(float), found.box).max(axis=1).min() > 0.5


def test_boxes_that_show_nothing_are_skipped_with_the_images_name():
    images, boxes = map(list, zip(*map(scenes.scene, range(6)), strict=True))
    boxes[1] = np.vstack([boxes[1], (40, 40, 40, 70)])
    boxes[2] = np.vstack([boxes[2], (200, 10, 232, 42)])
    boxes[4] = np.vstack([boxes[4], (40, 40, 42, 42)])
    cut = int(boxes[3][:, 0].min()) + 6  # a box past the edge is padded, not skipped
    images[3], boxes[3] = images[3][:, cut:], boxes[3] - [cut, 0, cut, 0]
    data = jhough.make_dataset([*images, np.zeros((60, 60))], [*boxes, [(9, 9, 41, 41)]])
    with pytest.warns(JhoughWarning) as warned:
        model = scenes.train(data)
    assert [str(warning.message) for warning in warned] == [
        f"skipped a box with no area, in image {data[1].name}",
        f"skipped a box mostly outside the image, in image {data[2].name}",
        f"skipped a box over 8 times off the usual size of the class, in image {data[4].name}",
        f"skipped a box on a blank region, in image {data[6].name}",
    ]
    assert not model.categories[0].clipped
    scenes.assert_finds_the_rings(model)


def test_tight_crops_are_enough():
    rng, crops, boxes = np.random.default_rng(0), [], []
    for seed in range(10):
        image, truth = scenes.scene(seed)
        crops += [image[y0:y1, x0:x1] for x0, y0, x1, y1 in truth.astype(int)]
        clutter = scenes.scene(seed, rings=0)[0]
        crops += [clutter[y : y + 32, x : x + 32] for x, y in rng.integers(0, 72, (9, 2))]
        boxes += [[(0, 0, 32, 32)]] * 3 + [[]] * 9
    assert scenes.held_out_ap(scenes.train(jhough.make_dataset(crops, boxes))) > 0.95
    with pytest.raises(JhoughError, match="no background"):
        scenes.train(jhough.make_dataset(crops[:3], boxes[:3]))


def test_many_crops_and_one_image_of_background_are_enough():
    pairs = map(scenes.scene, range(14))
    crops = [image[y0:y1, x0:x1] for image, boxes in pairs for x0, y0, x1, y1 in boxes.astype(int)]
    clutter = np.hstack([scenes.scene(seed, rings=0)[0] for seed in range(4)])
    model = scenes.train(jhough.make_dataset([*crops, clutter], [[(0, 0, 32, 32)]] * 42 + [[]]))
    assert scenes.held_out_ap(model) > 0.95
    assert not np.isnan(model.categories[0].calibration.slope)


def test_one_crowded_image_is_shared_among_the_folds():
    (tile, box), others = scenes.scene(0, rings=6), [scenes.scene(seed, rings=1) for seed in (1, 2)]
    crowd = (
        np.hstack([tile] * 3),
        np.vstack([box + np.array([156, 0, 156, 0]) * i for i in range(3)]),
    )
    data = jhough.make_dataset(*zip(crowd, *others, strict=True))
    inventory = take_inventory(data, ["object"], progress=False)
    folds = Folds.of(inventory, "object", np.random.default_rng(0))
    assert np.bincount(folds(0, crowd[1])).tolist() == [6, 6, 6]


def test_boxes_in_shares_of_the_image_are_refused():
    image, box = scenes.scene(0)
    with pytest.raises(JhoughError, match="give them in pixels"), pytest.warns(JhoughWarning):
        jhough.train(jhough.make_dataset([image], [box / 156]))


def test_five_boxes_in_one_image_are_enough():
    model = scenes.train(scenes.scenes([0], rings=5))
    assert scenes.held_out_ap(model) > 0.9
    assert not np.isnan(model.categories[0].calibration.slope)


def test_one_box_is_enough():
    with pytest.warns(JhoughWarning, match="no probability"):
        model = scenes.train(scenes.scenes([0], rings=1), steps=2)
    image, truth = scenes.scene(0, rings=1)
    assert ops.iou(truth, jhough.detect(image, model).box[:1]).item() > 0.6


def test_unlabelled_objects_do_not_wreck_the_model():
    images, boxes = zip(*(scenes.scene(seed, rings=4) for seed in range(9)), strict=True)
    half, quarter = (
        scenes.train(jhough.make_dataset(images, [b[:n] for b in boxes])) for n in (2, 1)
    )
    scenes.assert_finds_the_rings(half)
    assert scenes.held_out_ap(quarter) > 0.95


def test_difficult_and_crowd_boxes_are_neither_positives_nor_negatives(monkeypatch):
    flags = {"difficult": np.arange(4) == 2, "crowd": np.arange(4) == 3}
    data = changed(scenes.scenes(range(6), rings=4), lambda _: flags)
    overlaps, cut = [], Miner.cut

    def spy(miner, windows, *args):
        for image, box in zip(*miner.boxes(windows), strict=True):
            overlaps.append(ops.iou(box[None], data[image].box[2:]).max())
        return cut(miner, windows, *args)

    monkeypatch.setattr(Miner, "cut", spy)
    scenes.assert_finds_the_rings(scenes.train(data))
    assert 0 < max(overlaps) < 0.3


def test_mirror_images_are_used_only_for_objects_that_could_face_either_way():
    def scene(seed):
        image, truth = scenes.scene(seed)
        for x0, y0, x1, y1 in truth.astype(int):
            image[y0:y1, x0:x1] = image[0, 0]
            cv2.fillPoly(image, [np.array([(x0, y0), (x1, y1), (x0, y1)], np.int32)], 230)
        return image, truth

    one_way = scenes.train(jhough.make_dataset(*zip(*map(scene, range(6)), strict=True)))
    assert not one_way.components["object"].mirrored
    assert scenes.ring_model().components["ring"].mirrored


def test_classes_that_differ_only_in_colour_are_told_apart():
    def scene(seed):
        grey, truth = scenes.scene(seed, rings=4)
        image = np.dstack([grey] * 3)
        for index, (x0, y0, x1, y1) in enumerate(truth.astype(int)):
            image[y0:y1, x0:x1, index % 2] = np.minimum(grey[y0:y1, x0:x1], 90)
        return image, truth, ["cyan", "pink"] * 2

    model = scenes.train(jhough.make_dataset(*zip(*map(scene, range(6)), strict=True)))
    image, truth, labels = scene(100)
    found = jhough.detect(image, model)
    assert model.min_score.keys() == {"cyan", "pink"}
    assert len(found) == 4
    assert found.label[ops.iou(truth, found.box).argmax(axis=1)].tolist() == labels
    assert set(jhough.detect(image, model, labels="pink").label) == {"pink"}
    with pytest.raises(JhoughError, match="has 5 channels, but the model is for 3"):
        jhough.detect(np.ones((50, 50, 5)), model)


def test_words_beyond_the_memory_budget_are_not_kept(monkeypatch):
    monkeypatch.setattr(corpus, "_MAX_BYTES", 600_000)
    searched, gather = [], corpus.gather

    def spy(*args, **options):
        found = gather(*args, **options)
        searched.extend(found.searched)
        return found

    monkeypatch.setattr(jhough.detector.windows.training, "gather", spy)
    assert scenes.held_out_ap(scenes.train(scenes.scenes(range(8)))) > 0.95
    assert 0 < len(searched) < 8


def test_data_without_boxes_is_refused():
    with pytest.raises(JhoughError, match="no boxes"):
        jhough.train(scenes.scenes(range(2), rings=0))
    with pytest.raises(JhoughError, match="no boxes"):
        jhough.train(changed(scenes.scenes([0]), lambda e: {"difficult": np.ones(3, bool)}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["cat"]}, "has boxes of ring"),
        ({"front_end": "hog"}, "one of auto, dinov2, dense, sift"),
        ({"window": "box"}, "window must be one of"),
        ({"words": 10**6}, "from 1 to 4096"),
        ({"bandwidth": -1}, "bandwidth must be"),
        ({"bandwidth": "auto"}, "bandwidth must be"),
        ({"c": np.inf}, "c must be"),
        ({"seed": 0.5}, "seed must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(JhoughError, match=message):
        jhough.train(scenes.scenes([0]), **options)


def test_training_on_images_of_many_sizes_compiles_a_handful_of_programs(caplog):
    rng, images, boxes = np.random.default_rng(0), [], []
    for seed in range(18):
        image, box = scenes.scene(seed, rings=1)
        images.append(np.pad(image, [(0, n) for n in rng.integers(0, 200, 2)], "edge"))
        boxes.append(box)
    scenes.ring_model()
    with jax.log_compiles():
        scenes.train(jhough.make_dataset(images, boxes))
        jax.jit(lambda x: x + 1)(1)
    assert 1 <= sum("Finished XLA compilation" in line for line in caplog.messages) <= 6
