import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from jhough import JhoughError, make_dataset, read_dataset, write_hits
from jhough.metrics import Boxes, score_hits
from tests.drawn import make_hits, write, write_image

CATEGORIES = {"a": 4, "b": 2}


def crowded_scene(rng):
    """Overlapping objects, some of them crowds, and more hits than COCO's hundred."""
    corner = rng.uniform(0, 60, (rng.integers(0, 25), 2))
    truth = np.hstack([corner, corner + rng.uniform(20, 40, corner.shape)])
    label = rng.choice(list(CATEGORIES), len(truth))
    copies = rng.integers(1, 14)
    box = np.repeat(truth, copies, axis=0) + rng.normal(0, 3, (len(truth) * copies, 4))
    hits = make_hits(box, rng.random(len(box)), np.repeat(label, copies))
    return truth, label, hits[np.argsort(-hits.score)]


@pytest.mark.parametrize("seed", range(3))
def test_coco_ap_equals_pycocotools_on_the_written_results(tmp_path, seed):
    rng = np.random.default_rng(seed)
    images, annotations, found = [], [], []
    for number in (30, 10, 20, 50, 40, 60):
        truth, labels, hits = crowded_scene(rng)
        found.append(hits)
        images.append({"id": number, "file_name": write_image(tmp_path / f"{number}.png").name})
        for (x0, y0, x1, y1), label in zip(truth, labels, strict=True):
            record = {"id": len(annotations) + 1, "image_id": number, "area": 1}
            record |= {"category_id": CATEGORIES[label], "iscrowd": int(rng.random() < 0.1)}
            annotations.append(record | {"bbox": [x0, y0, x1 - x0, y1 - y0]})
    categories = [{"id": number, "name": name} for name, number in CATEGORIES.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    path = write(tmp_path / "labels.json", json.dumps(document))
    data = read_dataset(path)
    write_hits(tmp_path / "hits.json", zip((e.name for e in data), found, strict=True), data=data)

    labelled = COCO(path)
    peer = COCOeval(labelled, labelled.loadRes(str(tmp_path / "hits.json")), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    report = score_hits(found, data)
    assert 0.02 < report.ap_coco < 0.9
    assert [report.ap_coco, report.ap_coco50] == pytest.approx(peer.stats[:2], abs=1e-9)


@pytest.fixture
def data():
    boxes = [[[-10, 0, 10, 10], [20, 0, 30, 10]], [[0, 0, 10, 10]], []]
    return make_dataset([np.zeros((40, 50))] * 3, boxes, [["a", "b"], ["a"], []])


def test_labels_are_scored_apart_and_boxes_are_not_clipped(data):
    found = [
        Boxes([[20, 0, 30, 10], [-10, 0, 10, 10]], [0.2, 0.9], "a"),
        Boxes([], [], "a"),
        Boxes([[0, 0, 10, 10]] * 2, [0.95, 0.1], ["a", "b"]),
    ]
    report = score_hits(found, data, iou=0.9, min_score={"a": 0.5, "b": 0.5})
    assert (report["a"].ap, report["b"].ap, report.ap) == (0.25, 0, 0.125)
    assert (report["a"].recall_at_1_fppi, report["a"].recall_at_01_fppi) == (0.5, 0)
    assert (report["a"].count_error, report["b"].count_error) == (2 / 3, 1 / 3)
    assert json.loads(report.to_json())["labels"]["a"]["objects"] == 2
    assert str(report).splitlines()[-1].split()[:2] == ["mean", "0.125"]


def test_scoring_refuses_what_it_cannot_score(data):
    nothing = [Boxes([], [], "a")]
    with pytest.raises(JhoughError, match="no boxes"):
        score_hits(nothing, data[2:])
    with pytest.raises(JhoughError, match="hits for 1 images but labels for 3"):
        score_hits(nothing, data)
    with pytest.raises(JhoughError, match="no box of 'c', only of a, b"):
        score_hits(nothing * 3, data, labels=["c"])


ONE_CAR = make_dataset([np.zeros((9, 12))], [[[1, 1, 5, 6]]], "car")


def test_one_label_may_be_given_by_its_name():
    assert score_hits([Boxes([[1, 1, 5, 6]], [1], "car")], ONE_CAR, labels="car").ap == 1


@pytest.mark.parametrize(
    ("box", "score", "options", "cause"),
    [
        ([[1, 1, 5, 6, 0.9]] * 4, [1] * 4, {}, r"not of shape \(4, 5\)"),
        ([[1, 1, 5, 6]] * 2, [1], {}, "2 boxes but 1 scores"),
        ([[1, 1, 5, 6]], [1], {"min_score": {"bus": 0}}, "no threshold for 'car'"),
    ],
)
def test_malformed_hits_are_refused(box, score, options, cause):
    with pytest.raises(JhoughError, match=cause):
        score_hits([Boxes(box, score, "car")], ONE_CAR, **options)
