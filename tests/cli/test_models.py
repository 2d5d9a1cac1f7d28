"""The commands on a detector."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import jhough
from tests.cli.scenes import assert_refused, is_picture
from tests.detector import scenes as rings
from tests.drawn import MODEL_FILE, scene, scenes, write, write_image


@pytest.fixture(autouse=True)
def model(run):
    return jhough.load(shutil.copy(MODEL_FILE, "model.npz"))


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_train_saves_a_model_that_works_and_draws_it(run):
    # With the scenes and the settings of the detector's own tests, nothing new is compiled.
    lines = ["image,label,x0,y0,x1,y1"]
    for seed in range(6):
        image, boxes = rings.scene(seed)
        write_image(Path(f"rings/{seed}.png"), image)
        lines += [",".join([f"{seed}.png", "ring", *map(str, box)]) for box in boxes]
    write(Path("rings/labels.csv"), "\n".join(lines))
    result = run(f"train rings -o new.npz --words {rings.WORDS} --steps 0 --plot votes.png -q")
    assert (result.code, "a detector of ring in new.npz" in result.err) == (0, True)
    rings.assert_finds_the_rings(jhough.load("new.npz"))
    assert is_picture("votes.png")


def test_detect_writes_the_librarys_hits_as_csv(run, model):
    assert run("detect model.npz scenes/20.png --label ring --top 1 -o hits.csv").out == ""
    (row,) = rows("hits.csv")
    found = jhough.detect(scene(20)[0], model, labels=["ring"], top=1)
    assert float(row["score"]) == pytest.approx(found.score[0], rel=1e-6)
    np.testing.assert_allclose(found.box[0], scene(20)[1][0], atol=4)


def test_counts_have_every_label_but_no_image_that_failed(run):
    write(Path("bad.png"), "text")
    assert run("detect model.npz scenes/20.png bad.png --top 1 --counts counts.csv").code == 1
    images, labels, counts = zip(*(row.values() for row in rows("counts.csv")), strict=True)
    assert (set(images), labels) == ({"scenes/20.png"}, ("cross", "ring"))
    assert sorted(counts) == ["0", "1"]


def test_pycocotools_scores_detect_as_evaluate_does(run):
    report = json.loads(run("evaluate model.npz labels.json --json --plot out").out)
    results = json.loads(run("detect model.npz labels.json --format coco --top 200").out)
    labelled = COCO("labels.json")
    peer = COCOeval(labelled, labelled.loadRes(results), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    assert (report["ap_coco50"] > 0.9, report["trained_on"]) == (True, 4)
    assert [report["ap_coco"], report["ap_coco50"]] == pytest.approx(peer.stats[:2])
    assert is_picture("out/curves.png")


def test_model_is_scored_on_each_of_its_labels_in_new_images(model):
    report = jhough.evaluate(model, scenes(range(30, 33)), progress=False)
    assert list(report.labels) == ["cross", "ring"]
    assert report.ap > 0.9
    assert "training" not in str(report)
    assert all(one.curve.fppi[-1] > 1 for one in report.labels.values())


@pytest.mark.parametrize("option", ["", "--image scenes/20.png"])
def test_show_draws_the_votes(run, option):
    assert run(f"show model.npz {option} -o shown.png").code == 0
    assert is_picture("shown.png")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("match scenes --template model.npz", "holds a model"),
        ("detect model.npz scenes --label cat", "knows cross, ring"),
        ("train labels.json --label cat --front-end dense -o m.npz", "cat"),
    ],
)
def test_mistake_gets_one_line_that_names_its_cause(run, command, cause):
    assert_refused(run(command), cause)
