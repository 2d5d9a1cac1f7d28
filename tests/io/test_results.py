import csv
import io
import json

import numpy as np
import pytest

from jhough import JhoughError, JhoughWarning, read_dataset, write_hits
from tests.drawn import make_hits, write, write_image
from tests.io.labels import rotated_hits

HITS = make_hits([[1, 2, 11.1, 22], [5, 5, 9, 9]], [0.7, -0.25], ["blé", "=1+1"])


def test_json_lines_have_one_object_for_each_hit():
    stream = io.StringIO()
    write_hits(stream, {"a b.png": HITS, "empty.png": HITS[:0]})
    first, second = map(json.loads, stream.getvalue().splitlines())
    assert first == {
        "image": "a b.png",
        "label": "blé",
        "score": 0.7,
        "box": [1, 2, 11.1, 22],
        "x": 6.05,
        "y": 12,
        "angle": 0,
        "scale": 1,
        "contrast": 1,
    }
    assert second["label"] == "=1+1"


def test_csv_keeps_formulas_as_text_and_reads_back_as_labels(tmp_path):
    write_image(tmp_path / "=a.png")
    write_hits(tmp_path / "hits.csv", [("=a.png", HITS)])
    rows = list(csv.DictReader((tmp_path / "hits.csv").read_text("utf-8").splitlines()))
    assert [rows[1][key] for key in ("image", "label", "score")] == ["'=a.png", "'=1+1", "-0.25"]
    (example,) = read_dataset(tmp_path / "hits.csv")
    np.testing.assert_allclose(example.box, HITS.box, rtol=1e-6)
    assert example.label.tolist() == HITS.label.tolist()


def test_coco_results_without_numbers_come_with_a_warning(tmp_path):
    with pytest.warns(JhoughWarning, match="COCO label file"):
        write_hits(tmp_path / "hits.json", {"a.png": HITS})
    first = json.loads((tmp_path / "hits.json").read_text())[0]
    assert first == {
        "image_id": "a.png",
        "category_id": "blé",
        "bbox": [1, 2, 10.1, 20],
        "score": 0.7,
    }


def test_carriage_return_in_a_label_stays_in_its_row():
    write_hits(
        stream := io.StringIO(), {"a.png": make_hits([1, 2, 3, 4], label="a\rb")}, format="csv"
    )
    (row,) = csv.DictReader(io.StringIO(stream.getvalue(), newline=""))
    assert row["label"] == "a\rb"


@pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")
@pytest.mark.parametrize(
    ("categories", "found", "searched", "written"),
    [
        ({3: "dog"}, ["cat", "dog"], None, {1: 3}),
        ({3: "dog"}, ["cat", "cat"], ["cat", "dog"], {}),
        ({3: "dog", 4: "cat"}, ["cat", "dog"], None, {2: 4, 1: 3}),
        ({0: "pets", 3: "dog"}, ["template", "template"], None, {2: 3, 1: 3}),
        ({3: "dog", 9: "dog"}, ["dog", "dog"], None, {2: 3, 1: 3}),
    ],
)
def test_coco_categories_are_paired_as_in_evaluate(tmp_path, categories, found, searched, written):
    labels = {
        "images": [{"id": 1, "file_name": str(image := write_image(tmp_path / "a.png"))}],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4]}],
    }
    data = read_dataset(write(tmp_path / "l.json", json.dumps(labels)))
    hits = {image: make_hits([[1, 2, 3, 4]] * 2, label=found)}
    write_hits(stream := io.StringIO(), hits, format="coco", data=data, labels=searched)
    assert {hit["score"]: hit["category_id"] for hit in json.loads(stream.getvalue())} == written


def test_failure_midway_leaves_the_earlier_results(tmp_path):
    def results():
        yield "a.png", HITS
        raise KeyboardInterrupt

    path = write(tmp_path / "hits.jsonl", "earlier")
    with pytest.raises(KeyboardInterrupt):
        write_hits(path, results())
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_unknown_format_is_refused():
    with pytest.raises(JhoughError, match="jsonl, csv, coco or yolo"):
        write_hits(io.StringIO(), {}, format="xml")


def test_rotated_and_mirrored_hits_have_corners_and_transform_in_json():
    flip = np.array([[[-0.8, -0.6, 126], [-0.6, 0.8, 47], [0, 0, 1]]])
    found = {"a.png": rotated_hits(), "b.png": rotated_hits((1, 0, 3, 2), transform=flip)}
    write_hits(stream := io.StringIO(), found)
    records = list(map(json.loads, stream.getvalue().splitlines()))
    assert [record["mirrored"] for record in records] == [False, True]
    for record in records:
        outline = [[0, 0, 1], [50, 0, 1], [50, 20, 1], [0, 20, 1]] @ np.array(record["transform"]).T
        np.testing.assert_allclose(record["corners"], outline[:, :2], atol=1e-4)
    write_hits(stream := io.StringIO(), found, format="csv")
    assert [row["mirrored"] for row in csv.DictReader(stream.getvalue().splitlines())] == ["0", "1"]


def test_csv_reads_back_with_corners_only_if_a_hit_is_rotated(folder):
    found = {"a.png": HITS, "b.png": rotated_hits()}
    write_hits(folder / "hits.csv", found)
    for example, hits in zip(read_dataset(folder / "hits.csv"), found.values(), strict=True):
        np.testing.assert_allclose(example.corners, hits.corners, rtol=1e-6)
    write_hits(folder / "hits.csv", {"a.png": HITS})
    assert read_dataset(folder / "hits.csv")[0].corners is None
