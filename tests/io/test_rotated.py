"""Rotated labels in every format that has them."""

import json

import numpy as np
import pytest
from PIL import Image

from jhough import JhoughError, JhoughWarning, make_dataset, read_dataset
from tests.drawn import lay_out, write

pytestmark = pytest.mark.filterwarnings("ignore:images:jhough.JhoughWarning")

# A box of 50 by 20 about (100, 40), turned clockwise by the angle whose cosine is 0.8.
CORNERS = np.array([[86, 17], [126, 47], [114, 63], [74, 33]])
DEGREES = np.degrees(np.arccos(0.8))
UPRIGHT = [[10, 20], [30, 20], [30, 30], [10, 30]]
BNDBOX = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"


def row(corners, size=(200, 100), separator=" "):
    return separator.join(map(str, (np.divide(corners, size)).ravel()))


def xml(first):
    boxes = (first, BNDBOX.format(10, 20, 30, 30))
    objects = "".join(f"<object><name>0</name>{box}</object>" for box in boxes)
    return f"<annotation>{objects}</annotation>"


def cvat_xml(rotation):
    attribute = f"<attribute><name>rotation</name><value>{rotation}</value></attribute>"
    return xml(BNDBOX.format(75, 30, 125, 50) + f"<attributes>{attribute}</attributes>")


def cvat_coco(rotation, name="a.png", **size):
    boxes = (([75, 30, 50, 20], rotation), ([10, 20, 20, 10], 0.0))
    records = [{"image_id": 1, "bbox": box, "attributes": {"rotation": r}} for box, r in boxes]
    return json.dumps({"images": [{"id": 1, "file_name": name, **size}], "annotations": records})


FILES = {
    "yolo": {"a.txt": f"0 {row(CORNERS)}\n0 {row(UPRIGHT)}"},
    "yolo, counter-clockwise": {"a.txt": f"0 {row(CORNERS[[0, 3, 2, 1]])}\n0 {row(UPRIGHT)}"},
    "yolo with confidences": {"a.txt": f"0 {row(CORNERS)} 0.9\n0 {row(UPRIGHT)} 0.8"},
    "yolo with an upright row": {"a.txt": f"0 {row(CORNERS)}\n0 .1 .25 .1 .1"},
    "CVAT's COCO": {"l.json": cvat_coco(DEGREES)},
    "CVAT's VOC": {"a.xml": cvat_xml(DEGREES - 360)},
    "roLabelImg": {
        "a.xml": xml(
            "<type>robndbox</type><robndbox><cx>100</cx><cy>40</cy><w>50</w><h>20</h>"
            f"<angle>{np.radians(DEGREES)}</angle></robndbox>"
        )
    },
    "csv": {
        "l.csv": "image,x1,y1,x2,y2,x3,y3,x4,y4\n"
        f"a.png,{row(CORNERS, 1, ',')}\na.png,{row(UPRIGHT, 1, ',')}"
    },
}


@pytest.mark.parametrize("form", FILES)
def test_every_format_gives_the_same_corners(folder, form):
    data = read_dataset(lay_out(folder, FILES[form]))
    np.testing.assert_allclose(data[0].corners, [CORNERS, UPRIGHT], atol=1e-9)
    np.testing.assert_allclose(data[0].box, [[74, 17, 126, 63], [10, 20, 30, 30]])
    assert all(example.corners.shape == (0, 4, 2) for example in data[1:])


@pytest.mark.parametrize(
    "files",
    [
        {"l.json": cvat_coco(0)},
        {"a.xml": cvat_xml("0.0")},
        {"a.txt": "0 .1 .25 .1 .1"},
        {"a.txt": f"0 {row(CORNERS)}", "b.txt": "0 .1 .2 .5 .1 .3 .9"},
    ],
    ids=["COCO", "VOC", "YOLO boxes", "YOLO polygons"],
)
def test_upright_labels_and_polygons_have_no_corners(folder, files):
    assert read_dataset(lay_out(folder, files))[0].corners is None


def test_corners_clicked_one_by_one_are_kept_and_are_no_pose(folder):
    clicked = CORNERS + np.array([[2, 0], [0, -1], [3, 2], [-1, 0]])
    write(folder / "a.txt", f"0 {row(clicked)}")
    np.testing.assert_allclose(read_dataset(folder)[0].corners, [clicked])


def test_angle_in_a_table_is_not_dropped_silently(folder):
    text = "image,cx,cy,w,h,angle\na.png,100,40,50,20,{}"
    with pytest.warns(JhoughWarning, match="'angle' is not used.*x1, y1, x2"):
        assert read_dataset(write(folder / "l.csv", text.format(-0.6)))[0].corners is None


def test_corners_follow_a_resized_image(folder):
    path = write(folder / "l.json", cvat_coco(DEGREES, width=400, height=100))
    (example,) = read_dataset(path, stated_size="fit")
    np.testing.assert_allclose(example.corners[0], CORNERS / [2, 1])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_top_edge_follows_the_exif_rotation(tmp_path, orientation):
    stored, exif = np.zeros((100, 200), np.uint8), Image.Exif()
    (x, y), exif[274] = CORNERS[:2].mean(axis=0).astype(int), orientation
    stored[y - 2 : y + 2, x - 2 : x + 2] = 255
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    path = write(tmp_path / "l.json", cvat_coco(DEGREES, width=200, height=100))
    (example,) = read_dataset(path, stated_size="fit")
    spot = np.argwhere(example.image).mean(axis=0)[::-1] + 0.5
    corners = example.corners[0]
    np.testing.assert_allclose(corners[:2].mean(axis=0), spot)
    assert np.linalg.det(corners[[1, 3]] - corners[0]) == pytest.approx(50 * 20)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 2, 1], [0, 1, 3, 2]])
@pytest.mark.parametrize("first", range(4))
def test_corners_from_memory_run_clockwise_from_the_first(first, order):
    corners, image = np.roll(CORNERS, -first, axis=0), np.zeros((100, 200))
    data = make_dataset([image] * 3, [[corners[order]], [[10, 20, 30, 30]], []])
    assert [example.corners.tolist() for example in data] == [[corners.tolist()], [UPRIGHT], []]
    assert data[0].box.tolist() == [[74, 17, 126, 63]]


def test_corners_from_memory_must_be_four():
    with pytest.raises(JhoughError, match=r"\(1, 3, 2\), not .*\[n, 4, 2\]"):
        make_dataset([np.zeros((9, 9))], [[CORNERS[:3]]])


def test_public_screws_are_rectangles_whose_first_edge_is_the_shaft(public_data):
    data = read_dataset(public_data / "screws")
    assert sum(len(example.box) for example in data) == 331
    corners = np.concatenate([example.corners[example.label == "type_001"] for example in data])
    sides = np.linalg.norm(corners[:, 1:] - corners[:, :1], axis=2)
    np.testing.assert_allclose(sides[:, 0], 189, atol=5)
    np.testing.assert_allclose(np.hypot(sides[:, 0], sides[:, 2]), sides[:, 1], atol=0.1)
