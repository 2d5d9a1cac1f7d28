import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jhough import Frame, JhoughError, JhoughWarning, read_dataset, write_hits
from tests.drawn import lay_out, make_hits
from tests.io.labels import rotated_hits

HITS = make_hits([[-1, 2, 11.1, 22], [150, 5, 199, 90]], label=["blé # 1", "=007"])


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def all_files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("destination", [".", "out/new"])
def test_upright_hits_read_back_as_the_same_boxes(destination):
    write_hits(destination, {"a.png": HITS, "b.png": HITS[:0]}, format="yolo")
    first, second = read_dataset(destination, images=".")
    np.testing.assert_allclose(first.box, HITS.box, atol=1e-4)
    assert (first.label.tolist(), first.corners) == (HITS.label.tolist(), None)
    assert (len(second.box), Path(destination, "b.txt").read_text()) == (0, "")


def test_one_rotated_hit_makes_every_row_oriented():
    found = {"a.png": HITS, "b.png": rotated_hits()}
    write_hits(".", found, format="yolo")
    for example, hits in zip(read_dataset("."), found.values(), strict=True):
        np.testing.assert_allclose(example.corners, hits.corners, atol=1e-4)
    assert [len(line.split()) for line in Path("a.txt").read_text().splitlines()] == [9, 9]


def test_mirrored_hit_reads_back_with_its_top_edge_first():
    mirrored = rotated_hits((1, 0, 3, 2), transform=np.diag([-1.0, 1, 1])[None])
    write_hits("out", {"a.png": mirrored}, format="yolo")
    example = read_dataset("out", images=".")[0]
    np.testing.assert_allclose(example.corners, rotated_hits().corners, atol=1e-4)


def test_rows_are_fractions_of_the_upright_image():
    exif = Image.Exif()
    exif[274] = 6
    Image.new("L", (200, 100)).save("c.jpg", exif=exif)
    write_hits("out", {"c.jpg": make_hits([10, 20, 30, 80])}, format="yolo", labels=["x", "cell"])
    assert np.loadtxt("out/c.txt").tolist() == [0, 0.2, 0.25, 0.2, 0.3]
    assert Path("out/classes.txt").read_text() == "cell\nx\n"


@pytest.mark.parametrize(
    ("files", "destination", "label"),
    [
        ({"classes.txt": "wasp\r\ncell\r\n", "a.txt": "0 .5 .5 .1 .1"}, ".", "cell"),
        ({"a.txt": "0 .5 .5 .1 .1"}, ".", "1"),
        (
            {"d.yaml": "train: .\nnames: [wasp, cell]", "labels/train/a.txt": "0 .5 .5 .1 .1"},
            "labels/train",
            "cell",
        ),
    ],
    ids=["class list", "numbers", "configuration"],
)
def test_existing_labels_and_class_numbers_are_kept(files, destination, label):
    lay_out(Path(), files)
    before, hits = all_files(), make_hits([1, 2, 3, 4], label=label)
    with pytest.warns(JhoughWarning, match=r"kept as they are: 1, which is .*a.txt"):
        write_hits(destination, {"a.png": hits, "b.png": hits}, format="yolo")
    assert before.items() < all_files().items()
    assert Path(destination, "b.txt").read_text().startswith("1 ")


@pytest.mark.parametrize(
    ("files", "destination", "images", "cause"),
    [
        ({"a.txt": "", "classes.txt": "cell"}, ".", ["a.png"], "none is overwritten"),
        ({"classes.txt": "wasp"}, ".", ["a.png"], r"'cell' is not among the classes.*\(wasp\)"),
        ({"d.yaml": "names: n", "n": "wasp\n\ncell"}, "labels", ["a.png"], "line 2 is blank"),
        ({"b.txt": "0 .5 .5 .1 .1"}, ".", ["a.png"], "b.txt, but no classes.txt"),
        ({"x/A.jpg": None}, "out", ["a.png", "x/A.jpg"], "would both be written"),
        ({"classes.png": None}, "out", ["classes.png"], "the list of classes"),
        (
            {"images/c.png": None, "labels/d.txt": ""},
            "images",
            ["images/c.png"],
            "belong in labels",
        ),
        ({}, "out", [Frame("clip.mp4", 3)], "a video's frame"),
        ({}, "out", ["a.png", "gone.png"], "cannot read gone.png"),
        ({}, "hits.txt", ["a.png"], "must be a folder"),
        ({}, "b.png", ["a.png"], "cannot make the folder b.png"),
        ({}, io.StringIO(), ["a.png"], "the path of a folder"),
    ],
)
def test_what_cannot_be_written_is_refused_and_changes_no_file(files, destination, images, cause):
    lay_out(Path(), files)
    before = all_files()
    with pytest.raises(JhoughError, match=cause):
        write_hits(destination, dict.fromkeys(images, make_hits([1, 2, 3, 4])), format="yolo")
    assert all_files() == before
