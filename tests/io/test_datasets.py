"""What holds for every label format, and how a format is recognised."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jhough import JhoughError, JhoughWarning, read_dataset, write_hits
from jhough.io import list_splits
from tests.drawn import damaged, lay_out, make_hits, write
from tests.io.labels import CSV, LAYOUTS, TRUTH, YOLO, coco, contents, voc

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_gives_the_same_unclipped_boxes(tmp_path, monkeypatch, layout, relative):
    path, files = LAYOUTS[layout]
    monkeypatch.chdir(lay_out(tmp_path / "my sét", files))
    data = read_dataset(path if relative else Path(path).absolute())
    assert len(data) == 2
    assert contents(data) == TRUTH
    assert data[0].image.shape == (100, 200)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_images_elsewhere_are_found_under_images(tmp_path, layout):
    path, files = LAYOUTS[layout]
    folder = lay_out(tmp_path / "deep/set", {k: v for k, v in files.items() if v is not None})
    (folder / "images/val").mkdir(parents=True)
    with pytest.raises(JhoughError, match=r"lists the image .*missing.*images="):
        read_dataset(folder / path)
    elsewhere = lay_out(tmp_path / "photos", {"day 1/a.png": None, "b.png": None})
    assert contents(read_dataset(folder / path, images=elsewhere))["a.png"] == TRUTH["a.png"]


@pytest.mark.parametrize(
    ("layout", "splits"),
    [
        ("voc tree", {"train": ["a.png"], "test": ["b.png"], "cell_test": ["a.png", "b.png"]}),
        ("ultralytics", {"train": ["a.png"], "val": ["b.png"]}),
        ("yolo without a configuration", {"train": ["a.png"], "test": ["b.png"]}),
    ],
)
def test_splits_are_chosen_by_name(tmp_path, layout, splits):
    lay_out(tmp_path, LAYOUTS[layout][1])
    read = {s: list(contents(read_dataset(tmp_path, split=s))) for s in list_splits(tmp_path)}
    assert read == splits
    with pytest.raises(JhoughError, match=r"no split 'dev'.*train"):
        read_dataset(tmp_path, split="dev")


def test_names_with_accents_are_found_under_an_ascii_locale(tmp_path):
    files = {
        "é.csv": "image,x0,y0,x1,y1\nété/é.png,1,2,3,4",
        "coco.json": coco("été/é.png", r"C:\été\è.png"),
        "d.yaml": "path: été\ntrain: .",
        "list.txt": "été/é.png",
        "été/é.png": None,
        "été/è.png": None,
        "voc/ImageSets/val.txt": "é",
        "voc/Annotations/é.xml": voc("a.png", "é.png"),
        "voc/JPEGImages/é.png": None,
    }
    paths = ["é.csv", "coco.json", "d.yaml", "list.txt", "voc/ImageSets/val.txt"]
    code = (
        f"import jhough; sets = list(map(jhough.read_dataset, {paths!a}));"
        f"sets += [jhough.make_dataset({['été/é.png']!a}, [[]])];"
        "print(*(sum(len(example.image) for example in data) for data in sets))"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    rows = subprocess.check_output(
        [sys.executable, "-c", code], cwd=lay_out(tmp_path, files), env=os.environ | locale
    )
    assert rows.split() == [b"100", b"200", b"200", b"100", b"100", b"100"]


def test_crops_are_whole_objects_and_backgrounds(tmp_path):
    lay_out(tmp_path, {"positive/a.png": None, "positive/.a.png": None, "negative/b.png": None})
    assert contents(read_dataset(tmp_path)) == {"a.png": [("object", 0, 0, 200, 100)], "b.png": []}
    write(tmp_path / "positive/a.xml", voc("a.png"))
    assert contents(read_dataset(tmp_path)) == TRUTH


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"l.json": coco(), "m.json": coco()}, r"l.json, m.json\): name one"),
        ({"l.csv": CSV, "a.txt": YOLO}, "both l.csv and YOLO labels such as a.txt"),
        ({}, "holds no labels"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, files, cause):
    with pytest.raises(JhoughError, match=cause):
        read_dataset(lay_out(folder, files))


@pytest.mark.parametrize("name", ["l.json", "l.csv", "l.xml", "l.yaml"])
def test_label_file_past_the_limit_is_refused_unread(tmp_path, name):
    os.truncate(write(tmp_path / name, ""), 2**30)
    with pytest.raises(JhoughError, match="limit"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize("layout", ["coco", "csv", "voc tree", "darknet", "ultralytics"])
@settings(max_examples=60)
@given(data=st.data())
def test_damaged_labels_give_only_the_librarys_error(tmp_path_factory, layout, data):
    path, files = LAYOUTS[layout]
    name = data.draw(st.sampled_from([name for name in files if files[name]]))
    folder = tmp_path_factory.mktemp("damaged") / "deep/set"
    lay_out(folder, files | {name: data.draw(damaged(files[name].encode()))})
    try:
        assert all(np.isfinite(example.box).all() for example in read_dataset(folder / path))
    except JhoughError as error:
        assert "\n" not in str(error)
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["hits.csv", "hits.json", "train/hits.csv"])
@pytest.mark.parametrize("layout", ["labelImg yolo", "csv", "coco"])
def test_results_in_a_folder_are_never_taken_for_its_labels(tmp_path, layout, name):
    lay_out(tmp_path / "train", LAYOUTS[layout][1])
    write(tmp_path / "train/counts.csv", '"image";"label";"count"\na.png;x;1'.encode("utf-16"))
    write_hits(tmp_path / name, {str(tmp_path / "train/a.png"): make_hits([1, 2, 30, 40])})
    assert contents(read_dataset(tmp_path)) == TRUTH


def test_folder_of_results_alone_says_how_to_use_them(folder):
    write_hits(folder / "hits.csv", {"a.png": make_hits([1, 2, 30, 40])})
    with pytest.raises(JhoughError, match=r"hits.csv holds results.*only if named"):
        read_dataset(folder)


@pytest.mark.parametrize(
    ("layout", "extra", "line"),
    [
        ("labelImg yolo", {"c.txt": YOLO}, "image is missing.*c.txt"),
        ("labelImg xml", {"c.xml": voc("a.png")}, "image is missing.*c.xml"),
        (
            "ultralytics by split",
            {"data.yaml": "train: train\nval: valid\ntest: gone\nnames: [red cell, blé]"},
            "'gone', which is missing.*'test' is left out",
        ),
    ],
)
def test_absent_split_or_image_is_passed_over_with_one_line(tmp_path, layout, extra, line):
    with pytest.warns(JhoughWarning, match=line):
        data = read_dataset(lay_out(tmp_path, LAYOUTS[layout][1] | extra))
    assert (len(data), contents(data)) == (2, TRUTH)


def assert_same_boxes(data, reference):
    expected = contents(reference)
    assert contents(data).keys() == expected.keys()
    for name, objects in contents(data).items():
        assert len(objects) == len(expected[name])
        for label, *box in objects:
            others = np.array([other for kind, *other in expected[name] if kind == label])
            assert np.abs(others - box).max(axis=1).min() <= 1, name


@pytest.mark.parametrize("form", ["coco", "coco2", "yolo", "openimages"])
def test_public_label_forms_give_the_same_273_boxes(public_data, form):
    reference = read_dataset(public_data / "formats/labels/voc")
    assert sum(len(example.box) for example in reference) == 273
    assert sum(example.difficult.sum() for example in reference) == 38
    assert_same_boxes(read_dataset(public_data / "formats/labels" / form), reference)


def test_public_blood_cell_forms_agree(public_data):
    tree = public_data / "bccd"
    assert_same_boxes(read_dataset(tree / "boxes.csv"), read_dataset(tree))
    assert_same_boxes(read_dataset(tree / "test.json"), read_dataset(tree, split="test"))
