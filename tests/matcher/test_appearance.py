"""What tuning keeps in a template beside its picture must reach `match`, and the file."""

import dataclasses

import numpy as np
from numpy.testing import assert_allclose

import jhough
from jhough.contrast.appearance import AppearancePrior
from tests.matcher.drawn import disc

SHAPE = (64, 160)
# A small disc, a large one, and a faint one; a bright speck far from them sets the range.
IMAGE = 0.5 * disc(SHAPE, (20, 30), 7) + 0.5 * disc(SHAPE, (60, 30), 10)
IMAGE += 0.1 * disc(SHAPE, (100, 30), 10)
IMAGE[-1, -1] = 1
CIRCLE = jhough.make_template(jhough.circle(8), scales=(0.8, 1.3))


def liking(weights):
    limits = np.float32([[-1] * 5, [1] * 5])
    looks = AppearancePrior(
        usual=np.zeros(5, np.float32), limits=limits, weights=np.float32(weights), offset=0.0
    )
    return dataclasses.replace(CIRCLE, settings=dataclasses.replace(CIRCLE.settings, looks=looks))


def from_left(template, **options):
    found = jhough.match(IMAGE, template, **{"top": 3} | options)
    return found[np.argsort(found.xy[:, 0])]


def test_a_prior_over_size_adds_its_nats_to_the_score(tmp_path):
    jhough.save(tmp_path / "large.npz", liking([10, 0, 0, 0, 0]))
    plain, found = from_left(CIRCLE), from_left(jhough.load(tmp_path / "large.npz"))
    nats = -np.logaddexp(0, 5 - 10 * np.log(found.scale))
    assert_allclose(found.scale, [7 / 8, 10 / 8, 10 / 8], atol=0.02)
    assert_allclose(found.score, plain.score + nats / 20, atol=2e-3)


def test_contrast_is_measured_in_the_whole_images_range():
    template = liking([0, 0, 0, 10, -10])
    found = from_left(template)
    assert found.score[2] < found.score[1] - 0.05
    alone = from_left(template, top=1, region=(56, 26, 64, 34))
    assert_allclose(alone.score, found.score[1], atol=5e-3)


def test_a_clipped_template_stops_its_boxes_at_the_frame():
    whole, cut = (
        jhough.match(IMAGE[:36, :80], dataclasses.replace(CIRCLE, clipped=clipped), top=2).box
        for clipped in (False, True)
    )
    assert whole[:, 3].max() > 38
    assert_allclose(cut, np.minimum(whole, [80, 36, 80, 36]))
