from pathlib import Path

import pytest

from jhough import JhoughError, JhoughWarning, read_dataset
from tests.drawn import lay_out, write
from tests.io.labels import NAMES, TRUTH, YOLO, contents

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


def test_yolo_polygon_gives_its_box_and_unnamed_classes_their_number(folder):
    write(folder / "classes.txt", "of another data set")
    folder = lay_out(folder / "set", {"a.png": None})
    write(folder / "a.txt", "4 0.1 0.2 0.5 0.1 0.3 0.9\n")
    assert contents(read_dataset(folder))["a.png"] == [("4", 20, 10, 100, 90)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 2 .55 .6 1"}, "line 1 reads as a pose"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 2"}, "line 1 reads as a pose"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 .55 .6 0 0"}, "line 1 reads as a pose"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 .55 .6"}, "line 1 reads as a pose"),
        ({"a.txt": "0 30 40 10 10"}, "line 1.*fractions"),
        ({"a.txt": "2 .5 .5 .1 .1", "classes.txt": NAMES}, "class 2 is not among"),
        ({"a.txt": ".5 .5 .2 .2 .9"}, "line 1: a row starts with its class's number"),
        ({"d.yaml": "train: .\nnames: [a, '']"}, "class 1: a label is empty"),
        ({"a.txt": YOLO, "classes.txt": "a\n \nb\nc"}, "classes.txt, line 2 is blank"),
        ({"d.data": "train = .\nnames = n", "n": "\na\nb"}, "n, line 1 is blank"),
        ({"d.yaml": "train: gone"}, "'gone', which is missing"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, files, cause):
    with pytest.raises(JhoughError, match=cause):
        read_dataset(lay_out(folder, files))


@pytest.mark.parametrize(
    ("path", "options"),
    [
        (".", {"split": "train"}),
        ("labels", {}),
        ("labels/train", {}),
        ("images/train", {}),
        ("labels", {"images": "images"}),
    ],
)
def test_yolo_images_without_labels_are_counted_background(tmp_path, monkeypatch, path, options):
    files = {"classes.txt": NAMES, "labels/train/a.txt": YOLO, "images/train/a.png": None}
    monkeypatch.chdir(lay_out(tmp_path, files | {"images/train/b.png": None}))
    with pytest.warns(JhoughWarning, match="count as background.*: 1, which is .*b.png"):
        assert contents(read_dataset(path, **options)) == TRUTH


def test_class_list_may_end_in_blank_lines_and_its_path_be_quoted(folder):
    files = {"a.txt": YOLO, "d.data": 'train = "."\nnames = "n"', "n": NAMES + " \r\n\n"}
    assert contents(read_dataset(lay_out(folder, files))) == TRUTH


@pytest.mark.parametrize("stem", ["train.1", "test", "license", "classes"])
@pytest.mark.parametrize("places", [("", ""), ("labels", "images")])
def test_yolo_label_file_may_have_any_name(tmp_path, places, stem):
    files = {Path(places[0], f"{stem}.txt"): YOLO, Path(places[1], f"{stem}.png"): None}
    (example,) = read_dataset(lay_out(tmp_path, files | {"README.txt": "Cells"}))
    assert example.box[0].tolist() == pytest.approx([10, 20, 50.5, 60])


@pytest.mark.parametrize("config", ["path: ../v2\ntrain: images", "train: ../v2/images"])
def test_yolo_configuration_may_point_to_a_neighbour(tmp_path, config):
    files = {"v1/data.yaml": config, "v1/images/a.png": None, "v2/images/b.png": None}
    assert list(contents(read_dataset(lay_out(tmp_path, files) / "v1/data.yaml"))) == ["b.png"]


def test_yolo_oriented_box_and_declared_polygon_are_no_poses(folder):
    write(folder / "a.txt", "0 .5 .4 .6 .5 .5 .6 .4 .5")
    assert contents(read_dataset(folder))["a.png"] == [("0", 80, 40, 120, 60)]
    lay_out(folder, {"a.txt": "0 .5 .4 .6 .5 .4 .6", "data.yaml": "train: ."})
    assert contents(read_dataset(folder))["a.png"] == [("0", 80, 40, 120, 60)]


def test_linked_folders_are_read_once(tmp_path):
    files = {"set/images/train/a.png": None, "set/labels/train/a.txt": "0 .5 .5 .2 .2"}
    files |= {"pictures/b.png": None, "pictures/empty.png": None, "texts/b.txt": "1 .5 .5 .2 .2"}
    lay_out(tmp_path, files)
    links = {"set/images/val": "pictures", "set/labels/val": "texts", "pictures/again": "pictures"}
    for link, target in (links | {"set/images/up": ".", "texts/back": "set/labels"}).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = [(Path(one.name).name, one.label.tolist()) for one in read_dataset(tmp_path / "set")]
    assert found == [("a.png", ["0"]), ("b.png", ["1"]), ("empty.png", [])]
