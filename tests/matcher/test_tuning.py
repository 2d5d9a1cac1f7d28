import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jhough
from jhough import JhoughError
from jhough.matcher.tuning import tune_template
from tests.matcher.drawn import disc, noisy, texture


def rings(seed, count):
    """Rings are labelled. The plain discs beside them are not, and look more like a circle."""
    rng, images, boxes = np.random.default_rng(seed), [], []
    for k in range(count):
        ring, decoy = rng.permutation([[25, 30], [70, 35]]) + rng.uniform(-8, 8, (2, 2))
        shapes = disc((64, 96), ring, 8) - disc((64, 96), ring, 4) + disc((64, 96), decoy, 8)
        images.append(noisy(0.3 * texture(seed + k, (64, 96), 3) + 0.5 * shapes, 0.02, seed + k))
        boxes.append([[*(ring - 8), *(ring + 8)]])
    return jhough.make_dataset(images, boxes)


TRAINING, TEST = rings(0, 8), rings(100, 6)
CIRCLE = jhough.make_template(jhough.circle(8))


def test_tuning_teaches_match_what_the_labels_mean(tmp_path):
    tuned = tune_template(CIRCLE, TRAINING, steps=60, progress=False)
    assert jhough.evaluate(CIRCLE, TEST, progress=False).ap < 0.6
    assert len(tuned.loss_curve) == len(tuned.held_out_curve) > 60
    assert tuned.held_out_curve[-1] < tuned.held_out_curve[0] / 2
    jhough.save(tmp_path / "ring.npz", tuned)
    loaded = jhough.load(tmp_path / "ring.npz")
    for example in TEST:
        found = jhough.match(example.image, tuned)
        assert_allclose(found.box, example.box, atol=0.7)
        assert found.probability[0] > 0.5
        assert_allclose(jhough.match(example.image, loaded).score, found.score)


def spots(seed, count):
    """Strong discs of many sizes are labelled, as far as they are in view. Faint ones are not."""
    rng, images, boxes = np.random.default_rng(seed), [], []
    for k in range(count):
        spot, decoy = rng.permutation([[25, 52], [70, 35]]) + rng.uniform(-6, 6, (2, 2))
        radius = rng.uniform(6, 11)
        shapes = 0.6 * disc((64, 96), spot, radius) + 0.15 * disc((64, 96), decoy, 8)
        images.append(noisy(0.03 * texture(seed + k, (64, 96), 3) + shapes, 0.005, seed + k))
        boxes.append(np.clip([[*(spot - radius), *(spot + radius)]], 0, [96, 64, 96, 64]))
    return jhough.make_dataset(images, boxes)


def test_tuning_learns_the_contrast_the_sizes_and_the_frame():
    tuned, test = tune_template(CIRCLE, spots(0, 8), steps=1, progress=False), spots(100, 6)
    assert jhough.evaluate(CIRCLE, test, progress=False).ap < 0.7
    assert any(example.box[0, 3] == 64 for example in test)
    for example in test:
        assert_allclose(jhough.match(example.image, tuned).box, example.box, atol=0.7)


def test_a_harmful_optimiser_leaves_the_template_no_worse():
    start = tune_template(None, TRAINING, steps=0, progress=False)
    tuned = tune_template(start, TRAINING, optimiser=optax.sgd(-1e4), steps=4, progress=False)
    for template in (start, tuned):
        assert jhough.evaluate(template, TEST, progress=False).ap == 1


def test_the_mean_template_reports_the_labelled_box():
    template = tune_template(None, TRAINING, steps=0, progress=False)
    assert_allclose(jhough.match(TEST[0].image, template).box, TEST[0].box, atol=0.2)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TRAINING[:1], {}, "two images"),
        (TRAINING, {"label": "cat"}, "label="),
        (TRAINING, {"steps": -1}, "steps"),
        ("train.json", {}, "read_dataset"),
    ],
)
def test_bad_input_is_refused_with_the_cause(data, options, message):
    with pytest.raises(JhoughError, match=message):
        tune_template(CIRCLE, data, **options)
