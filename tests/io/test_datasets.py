import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jhough import JhoughError, JhoughWarning, make_dataset, read_dataset
from jhough.io import list_splits
from tests.drawn import damaged, write, write_image

# Every format below says this of two images, 200 wide and 100 high.
TRUTH = {"a.png": [("red cell", 10, 20, 50.5, 60), ("blé", -5, 0, 20, 30)], "b.png": []}
YOLO = "0 0.15125 0.4 0.2025 0.4\n1 0.0375 0.15 0.125 0.3\n"
NAMES = "red cell\nblé\n"
CSV = "image,label,xmin,ymin,xmax,ymax\na.png,red cell,10,20,50.5,60\na.png,blé,-5,0,20,30\nb.png\n"


def coco(a="a.png", b="b.png", **second):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": a}, {"id": 9, "file_name": b}],
            "categories": [{"id": 3, "name": "red cell"}, {"id": 1, "name": "blé"}],
            "annotations": [
                {"id": 1, "image_id": 7, "category_id": 3, "bbox": [10, 20, 40.5, 40]},
                {"id": 2, "image_id": 7, "category_id": 1, "bbox": [-5, 0, 25, 30], **second},
            ],
        }
    )


def voc(name, filename=None):
    objects = "".join(
        f"<object><name>{label}</name><difficult>{index}</difficult><part><name>eye</name></part>"
        f"<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"
        "</object>"
        for index, (label, x0, y0, x1, y1) in enumerate(TRUTH[name])
    )
    return f"<annotation><filename>{filename or name}</filename>{objects}</annotation>"


# Files by path, None for an image. The path to read comes first.
LAYOUTS = {
    "coco": ("l.json", {"l.json": coco(), "a.png": None, "b.png": None}),
    "coco tree": (
        ".",
        {"annotations/l.json": coco(), "images/val/a.png": None, "images/val/b.png": None},
    ),
    "coco from another computer": (
        "l.json",
        {"l.json": coco(r"C:\Users\x\A.PNG", "/home/x/b.png"), "a.png": None, "b.png": None},
    ),
    "csv": ("l.csv", {"l.csv": CSV, "a.png": None, "b.png": None}),
    "labelImg xml": (
        ".",
        {"a.xml": voc("a.png", "b.png"), "b.xml": voc("b.png"), "a.png": None, "b.png": None},
    ),
    "voc tree": (
        ".",
        {
            "Annotations/a.xml": voc("a.png"),
            "Annotations/b.xml": voc("b.png", "b.jpg"),
            "ImageSets/Main/train.txt": "a\n",
            "ImageSets/Main/test.txt": "b\n",
            "ImageSets/Main/cell_test.txt": "a  1\nb -1\n",
            "JPEGImages/a.png": None,
            "JPEGImages/b.png": None,
        },
    ),
    "labelImg yolo": (".", {"a.txt": YOLO, "classes.txt": NAMES, "a.png": None, "b.png": None}),
    "darknet": (
        ".",
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
            "obj.names": NAMES,
            "train.txt": "data/obj/a.png\ndata/obj/b.png\n",
            "obj/a.txt": YOLO,
            "obj/a.png": None,
            "obj/b.png": None,
        },
    ),
    "ultralytics": (
        "data.yaml",
        {
            "data.yaml": "path: /home/x/set\ntrain: images/train\nval: images/val\ntest:\n"
            "names:\n  0: red cell\n  1: blé\n",
            "labels/train/a.txt": YOLO,
            "images/train/a.png": None,
            "images/val/b.png": None,
        },
    ),
    "ultralytics by split": (
        ".",
        {
            "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [red cell, blé]\n",
            "train/labels/a.txt": YOLO,
            "train/images/a.png": None,
            "valid/labels/b.txt": "",
            "valid/images/b.png": None,
        },
    ),
    "yolo without a configuration": (
        ".",
        {
            "classes.txt": NAMES,
            "notes.json": "{}",
            "labels/train/a.txt": YOLO,
            "labels/test/b.txt": "",
            "images/train/a.png": None,
            "images/test/b.png": None,
        },
    ),
}


def lay_out(folder, files):
    for name, content in files.items():
        write_image(folder / name) if content is None else write(folder / name, content)
    return folder


def contents(data):
    return {
        Path(e.name).name: [(n, *box) for n, box in zip(e.label, e.box.round(6), strict=True)]
        for e in data
    }


@pytest.fixture
def folder(tmp_path):
    return lay_out(tmp_path, {"a.png": None, "b.png": None})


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


def test_voc_image_set_is_read_by_its_path_with_difficult_flags(tmp_path):
    lay_out(tmp_path, LAYOUTS["voc tree"][1])
    (example,) = read_dataset(tmp_path / "ImageSets/Main/train.txt")
    assert example.difficult.tolist() == [False, True]


def test_voc_2006_text_annotations_are_read(tmp_path):
    box = 'Bounding box for object {} "{}" (Xmin, Ymin) - (Xmax, Ymax) : (1, 2) - (30, 40)\n'
    text = '# PASCAL Annotation Version 1.00\nImage filename : "VOC2006/PNGImages/a.png"\n'
    text += box.format(1, "PAScarLeft") + box.format(2, "PAScatTruncDifficult")
    files = {"Annotations/a.txt": text, "PNGImages/a.png": None, "ImageSets/test.txt": "a"}
    data = read_dataset(lay_out(tmp_path, files), split="test")
    assert contents(data) == {"a.png": [("car", 1, 2, 30, 40), ("cat", 1, 2, 30, 40)]}
    assert data[0].difficult.tolist() == [False, True]


def test_image_without_xml_is_left_out_with_a_warning(folder):
    write(folder / "a.xml", voc("a.png"))
    with pytest.warns(JhoughWarning, match="b.png"):
        assert len(read_dataset(folder)) == 1


def test_coco_keeps_numbers_and_crowds(folder):
    data = read_dataset(write(folder / "l.json", coco(iscrowd=1)))
    assert [example.id for example in data] == [7, 9]
    assert data.category_ids == {"red cell": 3, "blé": 1}
    assert data[0].crowd.tolist() == [False, True]


def test_yolo_polygon_gives_its_box_and_unnamed_classes_their_number(folder):
    write(folder / "classes.txt", "of another data set")
    folder = lay_out(folder / "set", {"a.png": None})
    write(folder / "a.txt", "4 0.1 0.2 0.5 0.1 0.3 0.9\n")
    assert contents(read_dataset(folder))["a.png"] == [("4", 20, 10, 100, 90)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffCells of día 3;;\r\n\r\nX Max;Class;File name;Y Max;X Min;Y Min\r\n;;;;;\r\n"
        "50,5;red\xa0cell;a.png;60;10;20\r\n20; ble\u0301 ;a.png;30;-5;0\r\n;;b.png;;;\r\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,200,100,red cell,10,20,50.5,60\n"
        "a.png,200,100,blé,-5,0,20,30\nb.png,200,100,,,,,\n",
        "image\tname\tx (px)\ty (px)\tw\th\na.png\tred cell\t10\t20\t40.5\t40\n"
        "a.png\tblé\t-5\t0\t25\t30\nb.png\n",
        "path,label,cx,cy,w,h\na,red cell,.15125,.4,.2025,.4\na,blé,.0375,.15,.125,.3\nb",
        'ImageID,LabelName,x1,y1,x2,y2\na,red cell,"50,5",60,10,20\na,blé,-5,0,20,30\nb\n',
    ],
    ids=["spreadsheet", "with image sizes", "tabs", "relative centres", "backwards, no suffix"],
)
def test_csv_columns_are_found_by_name(folder, text):
    assert contents(read_dataset(write(folder / "l.csv", text))) == TRUTH


def test_unknown_class_column_is_not_dropped_silently(folder):
    with pytest.warns(JhoughWarning, match="'sorte'"):
        assert read_dataset(write(folder / "l.csv", CSV.replace("label", "Sorte"))).labels


def test_points_become_boxes_of_the_given_size(folder):
    path = write(folder / "l.csv", "image,X,Y\na.png,30,40\n")
    assert read_dataset(path, size=10)[0].box.tolist() == [[25, 35, 35, 45]]
    assert read_dataset(path, size=(10, 4))[0].box.tolist() == [[25, 38, 35, 42]]
    for size in (None, 0):
        with pytest.raises(JhoughError, match="size"):
            read_dataset(path, size=size)
    with pytest.warns(JhoughWarning, match="size is not used"):
        read_dataset(write(path, CSV), size=10)


def test_crops_are_whole_objects_and_backgrounds(tmp_path):
    lay_out(tmp_path, {"positive/a.png": None, "positive/.a.png": None, "negative/b.png": None})
    assert contents(read_dataset(tmp_path)) == {"a.png": [("object", 0, 0, 200, 100)], "b.png": []}
    write(tmp_path / "positive/a.xml", voc("a.png"))
    assert contents(read_dataset(tmp_path)) == TRUTH


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"l.json": coco(b="gone.png")}, "gone.png.*missing"),
        ({"l.json": coco(b="p/c.png"), "p/d.png": None, "n/c.png": None}, "p/c.png.*missing"),
        ({"l.json": coco(b="c.png"), "p/c.png": None, "n/c.png": None}, "could be"),
        ({"l.json": coco("D:/p/a.png", "D:/n/a.png")}, "would both be"),
        ({"l.json": coco(image_id=8)}, "annotation 2: no image has the id 8"),
        ({"l.json": coco(category_id=8)}, "no category has the id 8"),
        ({"l.json": coco(bbox=[1, 2, 3])}, "bbox"),
        ({"l.json": "[]"}, "not a COCO"),
        ({"l.json": "[" * 100_000}, "not valid JSON"),
        ({"l.json": coco(), "m.json": coco()}, r"l.json, m.json\): name one"),
        ({"l.csv": "a.png,1,2,3,4"}, "no header"),
        ({"l.csv": "image,x,y"}, "lists no images"),
        ({"l.csv": CSV.replace("50.5", "n/a")}, "line 2, xmax: 'n/a' is not a number"),
        ({"l.csv": CSV.replace("50.5", "50,5")}, "line 2: 7 cells"),
        ({"l.csv": CSV.replace("50.5", '"1,300"')}, "line 2: '1,300'.*thousands"),
        ({"l.csv": CSV.replace(",", ";").replace("50.5", "1.300")}, "'1.300'.*thousands"),
        ({"l.csv": CSV.replace("blé", "")}, "line 3: a label is empty"),
        ({"l.csv": CSV.encode("cp1252")}, "line 3.*save it as UTF-8"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'}, "entities"),
        ({"a.xml": "<annotations/>"}, "not a Pascal VOC"),
        ({"a.txt": "0 30 40 10 10"}, "line 1.*shares"),
        ({"a.txt": "2 .5 .5 .1 .1", "classes.txt": NAMES}, "class 2 is not among"),
        ({"d.yaml": "train: gone"}, "'gone', which is missing"),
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


@pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")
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


def test_data_from_memory_takes_arrays_paths_points_and_names(folder):
    images = [np.ones((8, 9, 3)), folder / "a.png"]
    data = make_dataset(images, [[[0, 1, 2, 3], [4, 5, 6, 7]], []], [["b", "a"], []])
    assert data.labels == ("a", "b")
    assert [example.image.shape for example in data] == [(8, 9, 3), (100, 200)]
    assert data[1].box.shape == (0, 4)
    points = make_dataset(images, [[(5, 5)], [(7, 9)]], "dot", size=2)
    assert contents(points)["a.png"] == [("dot", 6, 8, 8, 10)]


@pytest.mark.parametrize(
    ("images", "boxes", "labels", "cause"),
    [
        ([np.ones((8, 9))], [], None, "1 images, 0 lists"),
        ([np.ones(8)], [[]], None, "shape"),
        (["gone.png"], [[]], None, "gone.png is missing"),
        ([np.ones((8, 9))], [[[1, 2, 3]]], None, r"not \[n, 4\]"),
        ([np.ones((8, 9))], [[[1, 2, 3, np.nan]]], None, "finite"),
        ([np.ones((8, 9))], [[[1, 2, 3, 4]]], [["a", "b"]], "1 boxes but 2 labels"),
    ],
)
def test_bad_data_from_memory_is_refused(images, boxes, labels, cause):
    with pytest.raises(JhoughError, match=cause):
        make_dataset(images, boxes, labels)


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
