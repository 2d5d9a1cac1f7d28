"""The box detector, on a small network with random weights."""

import dataclasses

import cv2
import huggingface_hub.constants
import jax
import numpy as np
import pytest

import jhough
from jhough import isk, svm
from jhough.detector import explain, mine
from jhough.detector.boxes import layout, training
from jhough.detector.boxes.scenes import _described, copies
from jhough.detector.boxes.training import new_encoder
from jhough.detector.inventory import take_inventory
from jhough.isk.box_search import pose_corners
from tests.detector import networks, scenes

IMAGE, TRUTH = scenes.scene(100)


def test_it_finds_the_rings_and_knows_how_well():
    model = networks.ring_model()
    scenes.assert_finds_the_rings(model)
    validation = model.validation["ring"]
    assert min(validation.ap, validation.precision, validation.recall) > 0.9
    assert len(model.curves()["ring"]) == 3
    assert not len(jhough.detect(scenes.scene(7, rings=0)[0], model))


def test_the_votes_add_up_to_the_score_and_lie_round_the_hit():
    model = networks.ring_model()
    hit = jhough.detect(IMAGE, model)[1]
    xy, votes = explain(IMAGE, model, hit)
    assert votes.sum() + model.components["ring"].bias == pytest.approx(hit.score[0], abs=1e-4)
    assert np.abs(xy - hit.xy).max() < 32


def test_the_score_is_the_decision_value_of_your_own_solution():
    mined = mine(scenes.scenes(range(6)), weights=networks.folder(), progress=False)
    kernel = mined.kernel(bandwidth=9.0)
    solution = svm.solve(kernel.operator(), mined.labels, c=1 / kernel.size(mined.labels > 0))
    model = mined.model(kernel, solution)
    scenes.assert_finds_the_rings(model)

    search = jhough.detector.detection.prepare_search(model)
    found = jhough.detect(IMAGE, model, top=8)
    (seen,) = search.see(search.conform(IMAGE))
    maps = model.encoder.frame(seen.maps, seen.view, 0).maps
    boxes = found.box / [156, 104, 156, 104]
    shape = isk.box_search.shape_features(
        *(found.box[:, 2:] - found.box[:, :2]).T, seen.grids.usual[0]
    )
    own = isk.BoxFeatures(
        tuple(isk.pool_boxes(m, boxes, cells=6) for m in maps), np.transpose(shape)
    )
    both = jax.tree.map(lambda *parts: np.concatenate(parts, dtype="f"), own, mined.features)
    gram = np.asarray(kernel._replace(features=both).gram(), float)[:8, 8:]
    np.testing.assert_allclose(found.score, gram @ solution.coefficients + solution.bias, atol=1e-4)

    votes = kernel.votes(solution.coefficients[None], solution.bias[None])
    plain = jhough.detect(IMAGE, mined.model_of_table(votes), top=3)
    np.testing.assert_allclose(plain.score, found.score[:3], atol=1e-5)
    assert np.isnan(plain.probability).all()


def test_objects_in_views_beyond_the_memory_budget_do_not_count_as_missed(monkeypatch):
    images, boxes = zip(*map(scenes.scene, range(10)), strict=True)
    boxes = np.vstack([own + 156 * np.array([k, 0, k, 0]) for k, own in enumerate(boxes)])
    shares, draw = [], training.Training._draw

    def keep_half(self, made):
        made = list(made)
        size = sum(part.nbytes for scene in made for part in scene.maps)
        monkeypatch.setattr(training, "_MAX_BYTES", 0.6 * size)
        draw(self, made)
        shares.append(len(self.scenes) / len(made))

    monkeypatch.setattr(training.Training, "_draw", keep_half)
    model = networks.train(jhough.make_dataset([np.hstack(images)], [boxes]), mirror=False)
    assert 0 < shares[0] <= 0.6
    assert model.validation["object"].recall > 0.9


def test_a_large_image_is_searched_in_views_and_gives_each_object_once():
    tiles = np.array([(x, y) for y in range(2) for x in range(4)]) * [156, 104]
    truth = (TRUTH + np.tile(tiles, 2)[:, None]).reshape(-1, 4)
    found = jhough.detect(np.tile(IMAGE, (2, 4)), networks.ring_model())
    assert len(found) == len(truth)
    assert jhough.ops.iou(truth, found.box).max(axis=1).min() > 0.6


@pytest.mark.parametrize("seed", range(20))
def test_some_view_holds_and_answers_for_every_box(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(300, 6000, 2)
    sides = np.exp(rng.uniform(2.5, rng.uniform(3, 5.6), (200, 2)))
    zoom, sizes = layout.Zoom(pitch=0.01, sides=(800, 800)), layout.Sizes.of(sides / 800)
    poses = np.hstack([rng.uniform(sides / 2, size - sides / 2), sides, np.zeros((200, 1))])
    held, corners = np.zeros(200, bool), pose_corners(poses)
    for view in layout.views(size.tolist(), 800, zoom, [sizes]):
        assert max(view.tokens) <= 64
        inside = (corners >= view.box[:2] - 0.01) & (corners <= view.box[2:] + 0.01)
        held |= view.answers_for(poses) & inside.all(axis=(1, 2))
    assert held.all()


def test_only_images_of_scarce_classes_are_copied_and_few_boxes_are_enlarged(monkeypatch):
    image = np.random.default_rng(0).integers(0, 255, (120, 180), np.uint8)
    boxes = [[[10, 10, 50, 40], [60, 20, 170, 110]], np.tile([20, 30, 70, 90], (200, 1))]
    data = jhough.make_dataset([image, image[::-1]], boxes, [["rare"] * 2, ["common"] * 200])
    inventory = take_inventory(data, ["rare", "common"], progress=False)
    encoder = new_encoder(inventory, None, None)
    sizes = [layout.Sizes.of(np.array([[0.3, 0.3]]))]
    monkeypatch.setattr(type(encoder), "describe", lambda *_: ())

    def seen(index, one_size):
        made = copies(inventory, encoder, mirror=True, one_size=one_size)
        return [
            (s.mirrored, s.view.tokens) for s in _described(inventory, index, encoder, sizes, made)
        ]

    assert seen(0, one_size=False) == [(False, (24, 20)), (True, (40, 24))]
    assert seen(0, one_size=True) == [(False, (24, 20)), (True, (24, 20))]
    assert seen(1, one_size=False) == [(False, (24, 20))]


def test_scales_reach_objects_of_other_sizes():
    large = cv2.resize(IMAGE, None, fx=3, fy=3)
    found = jhough.detect(large, networks.ring_model(), scales=(2.7, 3.3))
    assert len(found) == 3
    assert jhough.ops.iou(3 * TRUTH, found.box).max(axis=1).min() > 0.6


def test_a_file_keeps_the_checksum_of_the_weights_and_not_the_weights(tmp_path):
    model, path = networks.ring_model(), tmp_path / "rings.npz"
    jhough.save(path, model)
    assert not any("embeddings" in name or "network" in name for name in np.load(path))
    again = jhough.load(path, weights=networks.folder())
    np.testing.assert_array_equal(*(jhough.detect(IMAGE, one).score for one in (model, again)))
    assert (again.validation, again.trained_on) == (model.validation, model.trained_on)
    with pytest.raises(jhough.JhoughError, match="other weights"):
        jhough.load(path, weights=networks.folder(1))


def test_a_file_keeps_weights_that_were_changed(tmp_path):
    model = networks.ring_model()
    network = jax.tree.map(lambda leaf: 1.01 * leaf, model.encoder.network)
    model = dataclasses.replace(model, encoder=dataclasses.replace(model.encoder, network=network))
    jhough.save(tmp_path / "rings.npz", model)
    again = jhough.load(tmp_path / "rings.npz")
    np.testing.assert_array_equal(*(jhough.detect(IMAGE, one).score for one in (model, again)))


def test_without_the_network_training_says_so_and_goes_on(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(jhough.detector.training, "WORDS", scenes.WORDS)
    with pytest.warns(jhough.JhoughWarning, match="cannot download .* hand-made features"):
        model = jhough.train(scenes.scenes(range(6)), steps=0, progress=False)
    scenes.assert_finds_the_rings(model)
    with pytest.raises(jhough.JhoughError, match="cannot download"):
        jhough.train(scenes.scenes(range(6)), front_end="dinov2")


def test_the_network_is_dropped_where_it_gains_nothing(monkeypatch):
    monkeypatch.setattr(jhough.detector.training, "WORDS", scenes.WORDS)
    model = networks.train(scenes.scenes(range(6)), front_end="auto")
    assert isinstance(model.encoder.front_end, jhough.detector.DenseSift)


@pytest.mark.parametrize("one_size", [True, False])
def test_a_near_tie_drops_the_network_only_for_objects_of_one_size(monkeypatch, one_size):
    training, boxes, windows = jhough.detector.training, networks.ring_model(), scenes.ring_model()
    monkeypatch.setattr(training._Job, "train_boxes", lambda *_: (boxes, True))
    monkeypatch.setattr(training._Job, "train_windows", lambda *_, **__: windows)
    monkeypatch.setattr(training, "_held_out_ap", lambda model: 1 if model is boxes else 0.995)
    monkeypatch.setattr(training, "of_one_size", lambda _: one_size)
    kept = networks.train(scenes.scenes([0]), front_end="auto")
    assert kept is (windows if one_size else boxes)


def from_three(rings, **options):
    """The F1 in a mosaic of scenes, of a model that was shown three of its rings."""
    parts = [scenes.scene(seed, rings) for seed in range(8)]
    image = np.block([[part[0] for part in parts[k : k + 4]] for k in (0, 4)])
    shifts = [[156 * (k % 4), 104 * (k // 4)] * 2 for k in range(8)]
    truth = np.vstack([box + shift for (_, box), shift in zip(parts, shifts, strict=True)])
    with pytest.warns(jhough.JhoughWarning, match="without a label look like the 3"):
        model = networks.train(jhough.make_dataset([image], [truth[[0, 9, 30]]]), **options)
    found = jhough.detect(image, model)
    right = np.count_nonzero(jhough.ops.iou(truth, found.box).max(axis=1) > 0.5)
    return 2 * right / (len(truth) + len(found))


def test_three_boxes_among_many_objects_find_the_rest():
    assert from_three(rings=6) > 0.95


def test_the_pretrained_network_tells_them_from_other_things_too(public_data):
    assert from_three(rings=4, weights=None) > 0.95


def test_twenty_boxes_find_raccoons(public_data):
    train, val = (
        jhough.read_dataset(public_data / f"few/raccoon/{s}.json") for s in ("train", "val")
    )
    assert jhough.evaluate(jhough.train(train, progress=False), val, progress=False).ap > 0.8


def hooks(seed, turned=False):
    """Hooks that open to the right among their mirror images; or turned, among crosses."""
    rng, poses = np.random.default_rng(seed), []
    image = rng.integers(60, 90, (104, 156), np.uint8)
    for k, spot in enumerate(rng.permutation(scenes.SPOTS) + rng.integers(-4, 5, (6, 2))):
        pose = np.array([*spot, 36, 18, rng.uniform(-np.pi, np.pi) * turned])
        a, b, c, d = pose_corners(pose * [1, 1, 0.9, 0.8, 1]) - 0.5
        if k < 3 or not turned:
            line = [b, a, d, (c + d) / 2] if k < 3 else [a, b, c, (c + d) / 2]
            cv2.polylines(image, [np.int32(np.array(line) * 16)], False, 230, 2, cv2.LINE_AA, 4)
        else:
            cv2.drawMarker(image, spot, 230, cv2.MARKER_CROSS, 24, 2)
        poses.append(pose)
    corners = pose_corners(np.array(poses[:3]))
    return image, corners if turned else jhough.ops.bounding_box(corners)


def hook_data(seeds, turned=False):
    return jhough.make_dataset(*zip(*(hooks(seed, turned) for seed in seeds), strict=True), "hook")


def test_mirror_images_are_not_learned_where_they_are_another_thing(monkeypatch):
    mined, mine_scenes = [], training.Training._mine
    monkeypatch.setattr(
        training.Training, "_mine", lambda own, some: mined.append(some) or mine_scenes(own, some)
    )
    model = networks.train(hook_data(range(6)))
    assert [scene.original for some in mined for scene in some] == [True] * 18
    monkeypatch.undo()
    assert not model.components["hook"].mirrored
    assert networks.ring_model().components["ring"].mirrored
    assert jhough.evaluate(model, hook_data(range(50, 54)), progress=False).ap > 0.95


@pytest.mark.parametrize("turned_labels", [True, False])
def test_turned_objects_are_found_with_their_angles(turned_labels):
    data = hook_data(range(5), True)
    if not turned_labels:
        images, boxes = zip(*map(hooks, range(5)), strict=True)
        data = jhough.make_dataset(images, boxes, "hook")
    model = networks.train(data, angles=None if turned_labels else (-180, 180), mirror=False)
    report = jhough.evaluate(model, hook_data(range(50, 54), True), progress=False)["hook"]
    assert report.ap > 0.9
    assert max(report.angle_error, report.direction_error) < 4


def test_tuning_mends_a_bad_bandwidth():
    data = scenes.scenes(range(6))
    tuned = jhough.tune(networks.train(data, bandwidth=200.0), data, steps=4, progress=False)
    assert tuned.components["ring"].settings.bandwidth < 100


def test_the_devices_of_a_mesh_find_what_one_does():
    frames, model = [scenes.scene(seed)[0] for seed in range(100, 103)], networks.ring_model()
    mesh = jax.sharding.Mesh(jax.devices()[:2], "devices")
    for frame, found in zip(frames, jhough.detect_each(frames, model, mesh=mesh), strict=True):
        np.testing.assert_allclose(found.box, jhough.detect(frame, model).box, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"angles": (0, np.nan)}, "angles must be"),
        ({"angles": (-30, 30), "front_end": "dense"}, "need the box detector"),
        ({"front_end": "dinov2", "words": 8}, "need the box detector"),
    ],
)
def test_options_that_cannot_hold_are_refused(options, message):
    with pytest.raises(jhough.JhoughError, match=message):
        jhough.train(scenes.scenes([0]), **options)
