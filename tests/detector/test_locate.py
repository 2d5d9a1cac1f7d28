"""`locate` and `score_map` with both detectors, and what the range of an image may not change."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import jhough
from jhough.detector.inventory import take_inventory
from jhough.detector.pixels import conform, unit_values
from tests.detector import networks, scenes
from tests.drawn import quick_jit
from tests.test_formats import FORMATS

IMAGE, TRUTH = scenes.scene(100)


@pytest.fixture(params=[networks.ring_model, scenes.ring_model], ids=["boxes", "windows"])
def model(request):
    return request.param()


def test_locate_under_jit_and_vmap_gives_the_hits_of_detect(model):
    images = np.stack([IMAGE, scenes.scene(101, rings=6)[0]])
    found = quick_jit(jax.vmap(functools.partial(jhough.locate, count=5), (0, None)))(images, model)
    for k, image in enumerate(images):
        wanted = jhough.detect(image, model, top=5)
        for field in ("box", "score", "corners", "scale", "transform"):
            np.testing.assert_allclose(getattr(found, field)[k], getattr(wanted, field), atol=5e-3)
    assert found.accepted.sum(axis=1).tolist() == [3, 5]
    assert found.complete.tolist() == [True, False]


def test_gradients_reach_the_pixels_and_every_part_of_the_model(model):
    @quick_jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def measure(image, model):
        found = jhough.locate(image, model, count=1)
        return found.score[0] + found.xy[0].sum() / 32

    is_box_detector = model is networks.ring_model()
    # Arrays of one type and place share one program.
    image, model = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), (IMAGE, model))
    value, (to_pixels, to_model) = jax.device_get(measure(image, model))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((to_pixels, to_model)))
    x0, y0, x1, y1 = (jhough.detect(IMAGE, model).box[0] + [-16, -16, 16, 16]).clip(0).astype(int)
    assert np.sum(to_pixels[y0:y1, x0:x1] ** 2) > 0.5 * np.sum(to_pixels**2)

    def slope(part, step):
        """Of the measure along the gradient in one part, over what the gradient says."""
        own = getattr(to_model, part)
        size = step / sum(np.sum(np.square(leaf)) for leaf in jax.tree.leaves(own))
        moved = jax.tree.map(lambda a, b: a + size * b, getattr(model, part), own)
        return (measure(image, dataclasses.replace(model, **{part: moved}))[0] - value) / step

    assert slope("categories", 0.01) == pytest.approx(1, abs=0.05)
    step = 0.01 if is_box_detector else 0.3
    # An image of whole numbers lies on kinks of maxima, where the gradient is between two slopes.
    move = step * to_pixels / np.sum(to_pixels**2)
    in_pixels = (measure(image + move, model)[0] - measure(image - move, model)[0]) / (2 * step)
    if is_box_detector:
        assert (slope("encoder", step), in_pixels) == pytest.approx((1, 1), abs=0.1)
    else:  # The surrogate points the right way, and no more can be asked of it.
        assert in_pixels > 0.1
        assert np.abs(to_model.encoder.codebooks[0].centres).max() > 0


def test_the_score_map_peaks_on_the_objects(model):
    scores = jhough.score_map(IMAGE, model)
    assert scores.shape == IMAGE.shape
    assert np.isfinite(scores).all()
    y, x = np.nonzero(scores > scores.max() - 0.5)
    centres = (TRUTH[:, :2] + TRUTH[:, 2:]) / 2
    assert np.abs(np.c_[x, y][:, None] + 0.5 - centres).max(axis=2).min(axis=1).max() < 11
    assert all(scores[int(y), int(x)] > model.min_score - 0.3 for x, y in centres)


def test_a_model_on_keypoints_says_that_it_cannot_be_traced():
    with pytest.raises(jhough.JhoughError, match="cannot be traced"):
        jhough.locate(IMAGE, jhough.load(FORMATS / "1/sift.npz"), count=3)


@pytest.mark.parametrize("spot", [np.s_[50, 3], np.s_[:8, :8], np.s_[-16:, -16:], np.s_[:, 0]])
def test_hot_pixels_and_glare_lose_no_hits(model, spot):
    image = IMAGE.astype(np.uint16) * 16
    wanted = jhough.detect(image, model)
    image[spot] = 65535
    found = jhough.detect(image, model)
    if image[spot].shape == (16, 16):  # a network of random weights may take this for an object
        found = found[np.any(found.xy < np.array(image.shape[::-1]) - 16, axis=1)]
    assert len(found) == 3
    assert jhough.ops.iou(wanted.box, found.box).max(axis=1).min() > 0.9


def inventory(images):
    data = jhough.make_dataset(images, [TRUTH] * len(images), "ring")
    return take_inventory(data, ["ring"], progress=False)


def test_a_lone_bright_object_is_no_outlier():
    image = np.random.default_rng(0).normal(100, 3, (512, 512))
    image += 900 * np.exp(-np.sum((np.indices(image.shape) - 200) ** 2, axis=0) / 50)
    assert np.median(unit_values(conform(image, inventory([IMAGE])), 1)) < 0.05


@pytest.mark.parametrize("stains", [2, 3, 4])
def test_the_balance_of_stains_changes_nothing_and_colours_keep_theirs(stains):
    image = np.dstack([scenes.scene(100 + k)[0] for k in range(stains)]).astype(np.float32)
    wanted, dimmed = inventory([image]), image * np.float32([0.5, 2, 2, 2][:stains])
    np.testing.assert_allclose(
        *(unit_values(conform(one, wanted), stains) for one in (image, dimmed)), atol=1e-6
    )
    assert not inventory([IMAGE[..., None] * [1, 0.5, 0.2]]).balanced
