import dataclasses
import json

import numpy as np
import pytest

import jhough
from jhough import JhoughError, evaluate
from jhough.io import fingerprint
from tests.drawn import make_hits, ring, scenes
from tests.io.labels import rotated_hits

DATA = scenes(range(30, 33))


@pytest.fixture(scope="module")
def template():
    return jhough.make_template(ring(), label="ring")


def test_report_counts_the_images_that_served_for_training(template):
    seen = tuple(fingerprint(example.image / 255) for example in DATA[:2])
    report = evaluate(dataclasses.replace(template, trained_on=seen), DATA)
    assert report.trained_on == json.loads(report.to_json())["trained_on"] == 2
    assert "2 of these images served for training" in str(report)


def test_template_is_scored_on_its_own_label_or_the_one_chosen(template):
    report = evaluate(template, DATA, distance=1)
    assert list(report.labels) == ["ring"]
    assert (report.ap, report.count_error) == (1, 0)
    assert evaluate(template, DATA, labels="cross", distance=1).ap < 0.5


def test_threshold_changes_the_count_but_not_the_curve(template):
    report = evaluate(dataclasses.replace(template, min_score=2.0), DATA)
    assert (report.ap, report.count_error) == (1, 1)


def test_crowded_image_is_not_truncated(template, monkeypatch):
    corners = 32 * np.mgrid[:15, :10].reshape(2, -1).T
    hits = make_hits(np.hstack([corners, corners + 32]), label="ring")
    monkeypatch.setattr("jhough.evaluation.match", lambda *_, top: hits[:top])
    assert evaluate(template, jhough.make_dataset([ring()], [hits.box])).eer == 1


def test_rotated_labels_are_scored_by_their_corners(template, monkeypatch):
    hits = rotated_hits(label=np.array(["ring"]))
    monkeypatch.setattr("jhough.evaluation.match", lambda *_, top: hits)
    report = evaluate(template, jhough.make_dataset([ring()], [hits.corners[:, [2, 3, 0, 1]]]))
    assert (report.ap_coco, report.angle_error, report.direction_error) == pytest.approx(
        (1, 0, 180)
    )


def test_mistakes_are_refused_before_any_image_is_read(template):
    data = jhough.Dataset(tuple(dataclasses.replace(e, read=None) for e in DATA))
    empty = jhough.make_dataset([ring()], [[]])
    unnamed = dataclasses.replace(template, label="template")
    for arguments, options, cause in (
        ((template, empty), {}, "no boxes"),
        ((unnamed, data), {}, "cannot score cross, ring with hits named template.*labels="),
        ((template, data), {"labels": "cat"}, "no box of 'cat'"),
        ((template, data), {"iou": 50}, "iou"),
        ((data, template), {}, "takes a model or a template"),
    ):
        with pytest.raises(JhoughError, match=cause):
            evaluate(*arguments, **options)
