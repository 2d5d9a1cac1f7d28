"""The paper's settings, learning them, and front ends of the user's own."""

import dataclasses

import cv2
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jhough
from jhough import isk
from jhough.detector.shapes import choose_shape, group_by_aspect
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

    def __call__(self, image):
        cells = len(image) // self.stride
        patches = image.reshape(cells, self.stride, cells, -1).swapaxes(1, 2)
        xy = (jnp.indices((cells, cells))[::-1].reshape(2, -1).T + 0.5) * self.stride
        return isk.LocalFeatures(xy, (patches.reshape(cells**2, -1),))


def test_a_front_end_of_the_users_own_trains_and_is_saved_by_name(tmp_path):
    jhough.save(tmp_path / "own.npz", scenes.train(scenes.scenes(range(6)), front_end=Patches()))
    assert scenes.held_out_ap(jhough.load(tmp_path / "own.npz", front_end=Patches())) > 0.9


def test_keypoints_lie_on_a_blob_at_its_size():
    for radius in (4, 12):
        image = np.zeros((90, 130), np.float32)
        cv2.circle(image, (80, 40), radius, 1, -1)
        xy, (descriptors,), scale = jhough.detector.KeypointSift()(image[..., None])
        central = np.linalg.norm(xy - (80.5, 40.5), axis=1) < 0.5 * scale
        assert np.abs(np.log2(scale[central] / (1.4 * radius))).min() < 0.3
        np.testing.assert_allclose(np.linalg.norm(descriptors[central], axis=1), 1, atol=1e-3)


def test_training_learns_the_settings_that_were_not_given():
    component = scenes.train(scenes.scenes(range(6)), c=2.0, steps=4).components["ring"]
    assert len(component.loss_curve) == 5
    assert component.loss_curve.min() < component.loss_curve[0]
    assert component.settings.c == pytest.approx(2)
    assert component.settings.bandwidth != pytest.approx(5)


def test_tuning_mends_a_bad_bandwidth():
    data = scenes.scenes(range(6))
    bad = scenes.train(data, bandwidth=100.0)
    tuned = jhough.tune(bad, data, steps=6, progress=False)
    assert tuned.components["ring"].settings.bandwidth < 40
    scenes.assert_finds_the_rings(tuned)


def test_tuning_keeps_a_model_that_it_cannot_beat_on_new_images():
    noise = np.random.default_rng(0).integers(0, 255, (2, 104, 156), np.uint8)
    (image, boxes), model = scenes.scene(200), scenes.ring_model()
    # With the one real image held out, a new fit has only noise to learn from.
    data = jhough.make_dataset([image, *noise], [boxes] * 3, "ring")
    tuned = jhough.tune(model, data, optimiser=optax.sgd(0.0), steps=1, progress=False)
    assert tuned.categories[0] is model.categories[0]
    np.testing.assert_array_equal(tuned.seen, model.seen)


def test_a_few_odd_boxes_change_neither_the_window_nor_its_scales():
    usual = np.random.default_rng(0).uniform(0.9, 1.1, (200, 2)) * (120, 60)
    sides = np.vstack([usual, (3, 3), (900, 20)])
    assert group_by_aspect(sides).max() == 0
    assert np.bincount(group_by_aspect(usual, 2)).min() > 80
    plain, odd = (choose_shape(s, stride=5, context=True) for s in (usual, sides))
    assert plain.cells == odd.cells
    assert np.abs(np.subtract(plain.levels, odd.levels)).max() <= 1
