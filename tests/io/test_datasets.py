import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jhough import JhoughError, JhoughWarning, make_dataset, read_dataset, write_hits
from jhough.io import list_splits
from tests.drawn import damaged, lay_out, make_hits, write

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")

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
    "coco 2017": (
        "annotations/instances_val2017.json",
        {
            "annotations/instances_val2017.json": coco(
                bbox=[], segmentation=[[-5, 0, 3, 9, 0, 30], [20, 5, 9, 9, 9, 5]]
            ),
            "val2017/a.png": None,
            "val2017/b.png": None,
        },
    ),
    "voc tree with subfolders": (
        ".",
        {
            "Annotations/day 1/a.xml": voc("a.png"),
            "Annotations/b.xml": voc("b.png"),
            "JPEGImages/day 1/a.png": None,
            "JPEGImages/b.png": None,
        },
    ),
    "xml in subfolders": (
        ".",
        {"1/a.xml": voc("a.png"), "2/b.xml": voc("b.png"), "1/a.png": None, "2/b.png": None},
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
        "image,width,height,label,x,y,w,h\na,200,100,red cell,10,20,40.5,40\n"
        "a,200,100,blé,-5,0,25,30\nb,200,100\n",
        "image,label,x0,y0,x1,y1,width,height\na,red cell,10,20,50.5,60,40.5,40\n"
        "a,blé,-5,0,20,30,25,30\nb\n",
        "image,label,x (%),y [%],w%,h_pct\na,red cell,5,20,20.25,40\na,blé,-2.5,0,12.5,30\nb\n",
        "image,label,x (µm),y (µm),x_px,y_px,w,h\na,red cell,1,2,10,20,40.5,40\n"
        "a,blé,1,2,-5,0,25,30\nb\n",
        '"","image","label","xmin","ymin","xmax","ymax","difficult"\n'
        '"1","a","red cell",10,20,50.5,60,NA\n"2","a","blé",-5,0,20,30,NA\n'
        '"3","b",NA,NA,NA,NA,NA,NA',
        CSV.encode("cp1252"),
        CSV.replace(",", "\t").encode("utf-16"),
    ],
    ids=[
        "spreadsheet",
        "with image sizes",
        "tabs",
        "relative centres",
        "backwards, no suffix",
        "image size and box size",
        "corners and box size",
        "percent",
        "microns and pixels",
        "R",
        "cp1252",
        "UTF-16",
    ],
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
        ({"l.json": "[1]"}, "not a COCO"),
        ({"l.json": "[" * 100_000}, "not valid JSON"),
        ({"l.json": coco(), "m.json": coco()}, r"l.json, m.json\): name one"),
        ({"l.csv": "a.png,1,2,3,4"}, "no header"),
        ({"l.csv": "image,x,y"}, "lists no images"),
        ({"l.csv": CSV.replace("50.5", "n/a")}, "line 2, xmax: 'n/a' is not a number"),
        ({"l.csv": CSV.replace("50.5", "50,5")}, "line 2: 7 cells"),
        ({"l.csv": CSV.replace("50.5", '"1,300"')}, "line 2: '1,300'.*thousands"),
        ({"l.csv": CSV.replace(",", ";").replace("50.5", "1.300")}, "'1.300'.*thousands"),
        ({"l.csv": CSV.replace("blé", "")}, "line 3: a label is empty"),
        ({"l.csv": b"PK\3\4\0\0"}, "not text.*save it as UTF-8"),
        ({"l.csv": "image,x (µm),y (µm)\na.png,1,2"}, r"x \(µm\), y \(µm\) in µm"),
        ({"l.csv": "image,x_mm,y_mm\na.png,1,2"}, "in mm"),
        ({"l.csv": "image,x,y,w %,h %\na.png,1,2,3,4"}, "only some.*in %"),
        ({"l.csv": "x,y\n3,4"}, "no column named image"),
        ({"a.csv": "foto,x,y\nb.png,3,4"}, "no column named image"),
        ({"l.csv": CSV.replace("50.5", "NA")}, "line 2, xmax: 'NA' is not a number"),
        ({"l.csv": CSV, "a.txt": YOLO}, "both l.csv and YOLO labels such as a.txt"),
        ({"l.json": coco(bbox=None, segmentation={"counts": "0"})}, "a polygon or one keypoint"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 2 .55 .6 1"}, "line 1 reads as a pose"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 2"}, "line 1 reads as a pose"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 .55 .6 0 0"}, "line 1 reads as a pose"),
        ({"a.txt": "0 .5 .5 .2 .4 .45 .4 .55 .6"}, "line 1 reads as a pose"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'}, "entities"),
        ({"a.xml": "<annotations/>"}, "not a Pascal VOC"),
        ({"a.txt": "0 30 40 10 10"}, "line 1.*fractions"),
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


def one_box(form, width, height):
    """Labels of one box on a.jpg, which they say is of this size."""
    image = {"id": 1, "file_name": "a.jpg", "width": width, "height": height}
    corners = "<xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>30</ymax>"
    return {
        "json": json.dumps(
            {"images": [image], "annotations": [{"image_id": 1, "bbox": [10, 20, 20, 10]}]}
        ),
        "xml": f"<annotation><size><width>{width}</width><height>{height}</height></size>"
        f"<object><name>x</name><bndbox>{corners}</bndbox></object></annotation>",
        "csv": f"image,width,height,xmin,ymin,xmax,ymax\na.jpg,{width},{height},10,20,30,30",
    }[form]


@pytest.mark.parametrize("form", ["json", "xml", "csv"])
def test_stated_size_is_compared_with_the_real_one(tmp_path, form):
    path = lay_out(tmp_path, {"a.jpg": None, f"a.{form}": one_box(form, 100, 50)}) / f"a.{form}"
    with pytest.raises(JhoughError, match=r"a.jpg is 200x100, but its labels state 100x50"):
        read_dataset(path)
    assert read_dataset(path, stated_size="fit")[0].box[0] == pytest.approx([20, 40, 60, 60])
    assert read_dataset(path, stated_size="ignore")[0].box.tolist() == [[10, 20, 30, 30]]
    for size in ((200, 100), (0, 0)):
        assert read_dataset(write(path, one_box(form, *size)))[0].box.tolist() == [[10, 20, 30, 30]]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_the_exif_rotation_can_be_fitted(tmp_path, orientation):
    stored, exif = np.zeros((50, 100), np.uint8), Image.Exif()
    stored[20:30, 10:30], exif[274] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=95)
    path = write(tmp_path / "a.json", one_box("json", 100, 50))
    with pytest.raises(JhoughError, match=r"is 50x100 once its EXIF rotation.*state 100x50"):
        read_dataset(path)
    (example,) = read_dataset(path, stated_size="fit")
    y, x = np.nonzero(example.image > 128)
    assert example.box[0] == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1])


def test_cvat_rotation_gives_the_box_around_the_turned_one(folder):
    data = read_dataset(write(folder / "l.json", coco(attributes={"rotation": 30})))
    half = np.array([25 * 0.75**0.5 + 15, 12.5 + 30 * 0.75**0.5]) / 2
    assert data[0].box[1] == pytest.approx(np.tile([7.5, 15], 2) + np.append(-half, half))
    turn = (
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    )
    path = write(folder / "a.xml", voc("a.png").replace("</object>", f"{turn}</object>"))
    assert read_dataset(path)[0].box[1] == pytest.approx([-7.5, 2.5, 22.5, 27.5])


@pytest.mark.parametrize(("keypoint", "boxes"), [([0, 0, 0], []), ([9, 7, 2], [[8, 6, 10, 8]])])
def test_coco_keypoint_is_an_object_only_if_labelled(folder, keypoint, boxes):
    path = write(folder / "l.json", coco(bbox=None, keypoints=keypoint))
    assert read_dataset(path, size=2)[0].box[1:].tolist() == boxes


@pytest.mark.parametrize(
    ("name", "text", "box"),
    [
        ("Results", " ,Label,Area,X,Y\n1,a.png:0001-0040,9,30,40", [29, 39, 31, 41]),
        ("Results", " \tLabel\tX\tY\tBX\tBY\tWidth\tHeight\n1\ta\t5\t5\t3\t4\t4\t2", [3, 4, 7, 6]),
        ("a", "index,axis-0,axis-1\n0,39.5,29.5", [29, 39, 31, 41]),
        (
            "a",
            "index,shape-type,vertex-index,axis-0,axis-1\n0,polygon,0,3.5,2.5\n"
            "0,polygon,1,5.5,4.5\n0,polygon,2,4.5,6.5",
            [3, 4, 7, 6],
        ),
    ],
)
def test_tables_of_imagej_and_napari_are_read(folder, name, text, box):
    data = read_dataset(write(folder / f"{name}.csv", text), size=2)
    assert contents(data) == {"a.png": [("object", *box)]}


def test_imagej_table_of_a_calibrated_image_is_refused_with_the_unit(tmp_path):
    scale = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 9), np.uint8), **scale)
    with pytest.raises(JhoughError, match="in micron"):
        read_dataset(write(tmp_path / "l.csv", " ,Label,X,Y\n1,a.tif,3,4"), size=2)
    assert read_dataset(write(tmp_path / "l.csv", " ,Label,X (px),Y (px)\n1,a.tif,3,4"), size=2)


def test_labels_on_the_pages_of_a_stack_are_read(tmp_path):
    stack = np.arange(5, dtype=np.uint8)[:, None, None] * np.ones((8, 9), np.uint8)
    tifffile.imwrite(tmp_path / "s.tif", stack)
    write_hits(tmp_path / "own.csv", {"s.tif[1]": make_hits([1, 2, 5, 6])})
    write(tmp_path / "imagej.csv", " ,Label,X,Y,Slice\n1,s.tif:2,3,4,2")
    write(tmp_path / "napari.csv", "index,axis-0,axis-1,axis-2\n0,1.0,3.5,2.5")
    for name in ("own", "imagej", "napari"):
        (example,) = read_dataset(tmp_path / f"{name}.csv", size=4)
        assert example.name.endswith("s.tif[1]")
        assert (example.image.max(), example.box.tolist()) == (1, [[1, 2, 5, 6]])
    whole = write(tmp_path / "whole.csv", "image,x,y\ns.tif,3,4")
    assert read_dataset(whole, size=4, project="max")[0].image.min() == 4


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
