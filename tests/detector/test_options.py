"""The paper's settings, learning them, and front ends of the user's own."""

import dataclasses

import cv2
import jax.numpy as jnp
import numpy as np
import pytest

import jhough
from jhough import isk
from jhough.detector.windows.shapes import choose_shape, group_by_aspect
from tests.detector import scenes


@pytest.mark.parametrize(
    "options",
    [
        {"method": "ism"},
        {"method": "m2ht"},
        {"window": "epanechnikov"},
        {"window": "uniform", "bandwidth": (6, 11)},
    ],
    ids=str,
)
def test_each_method_and_window_finds_the_rings(options):
    model = scenes.train(scenes.scenes(range(6)), **options)
    assert scenes.held_out_ap(model) > 0.9
    assert not np.allclose(*(m.vote_tables()["ring"] for m in (model, scenes.ring_model())))


@dataclasses.dataclass(frozen=True)
class Patches:
    """A dense front end: the raw pixels of each cell."""

    stride: int = 5
    margin: int = 0
    power: float = 1

    def __call__(self, image):
        cells = len(image) // self.stride
        patches = image.reshape(cells, self.stride, cells, -1).swapaxes(1, 2)
        xy = (jnp.indices((cells, cells))[::-1].reshape(2, -1).T + 0.5) * self.stride
        return isk.LocalFeatures(xy, (jnp.abs(patches.reshape(cells**2, -1)) ** self.power,))


def test_a_front_end_of_the_users_own_trains_and_is_saved_by_name(tmp_path):
    jhough.save(tmp_path / "own.npz", scenes.train(scenes.scenes(range(6)), front_end=Patches()))
    assert scenes.held_out_ap(jhough.load(tmp_path / "own.npz", front_end=Patches())) > 0.9
    with pytest.raises(jhough.JhoughError, match="other descriptors"):
        jhough.load(tmp_path / "own.npz", front_end=Patches(power=1.1))


def test_keypoints_lie_on_a_blob_at_its_size():
    for radius in (4, 12):
        image = np.zeros((90, 130), np.float32)
        cv2.circle(image, (80, 40), radius, 1, -1)
        xy, (descriptors,), scale = jhough.detector.KeypointSift()(image[..., None])
        central = np.linalg.norm(xy - (80.5, 40.5), axis=1) < 0.5 * scale
        assert np.abs(np.log2(scale[central] / (1.4 * radius))).min() < 0.3
        np.testing.assert_allclose(np.linalg.norm(descriptors[central], axis=1), 1, atol=1e-3)


def test_training_learns_the_settings_that_were_not_given():
    component = scenes.train(scenes.scenes(range(6)), bandwidth=100, steps=4).components["ring"]
    assert len(component.loss_curve) == 5
    assert component.loss_curve.min() < component.loss_curve[0]
    assert component.settings.bandwidth == pytest.approx(100)
    assert component.settings.c != pytest.approx(1)


def test_tuning_mends_a_bad_bandwidth():
    data = scenes.scenes(range(6))
    bad = scenes.train(data, bandwidth=100.0)
    tuned = jhough.tune(bad, data, steps=6, progress=False)
    assert tuned.components["ring"].settings.bandwidth < 40
    scenes.assert_finds_the_rings(tuned)


def test_tuning_keeps_a_model_that_it_cannot_beat_on_new_images():
    (image, boxes), model = scenes.scene(200, rings=3), scenes.ring_model()
    # Only one image has rings. With it held out, a new fit learns slips.
    slips = [scenes.scene(seed, rings=0)[0] for seed in (1, 2, 3)]
    data = jhough.make_dataset([image, *slips], [boxes, *[[(36, 36, 68, 68)]] * 3], "ring")
    tuned = jhough.tune(model, data, steps=0, progress=False)
    assert tuned.categories[0] is model.categories[0]


def test_tuning_on_a_part_of_the_training_images_keeps_the_model():
    images, boxes = zip(*map(scenes.scene, range(3)), strict=True)
    data = jhough.make_dataset([image / 255 for image in images], boxes, "ring")
    with pytest.warns(jhough.JhoughWarning, match="only some of its training images"):
        tuned = jhough.tune(scenes.ring_model(), data, steps=0, progress=False)
    assert tuned.categories[0] is scenes.ring_model().categories[0]


def test_tuning_reaches_objects_of_a_new_size():
    images, boxes = zip(*map(scenes.scene, range(200, 207)), strict=True)
    large = [cv2.resize(image, None, fx=2, fy=2) for image in images]
    data = jhough.make_dataset(large, [2 * box for box in boxes], "ring")
    tuned = jhough.tune(scenes.ring_model(), data[:6], steps=0, progress=False)
    assert jhough.evaluate(tuned, data[6:], progress=False).ap == 1


def test_a_few_odd_boxes_change_neither_the_window_nor_its_scales():
    rng = np.random.default_rng(0)
    usual = rng.uniform(0.7, 1.3, (200, 1)) * rng.uniform(0.9, 1.1, (200, 2)) * (120, 60)
    sides = np.vstack([usual, (20, 15), (900, 20)])
    assert group_by_aspect(sides).max() == 0
    assert np.bincount(group_by_aspect(usual, 2)).min() > 80
    plain, odd = (choose_shape(s, stride=5, context=True) for s in (usual, sides))
    assert np.abs(np.subtract(plain.cells, odd.cells)).max() <= 1
    assert np.abs(np.subtract(plain.levels, odd.levels)).max() <= 1
