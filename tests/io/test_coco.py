import pytest

from jhough import JhoughError, read_dataset
from tests.drawn import lay_out, write
from tests.io.labels import coco

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


def test_coco_keeps_numbers_and_crowds(folder):
    data = read_dataset(write(folder / "l.json", coco(iscrowd=1)))
    assert [example.id for example in data] == [7, 9]
    assert data.category_ids == {"red cell": 3, "blé": 1}
    assert data[0].crowd.tolist() == [False, True]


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
        ({"l.json": '{"images": [], "categories": [{"id": 4}]}'}, "category 4: a label is empty"),
        ({"l.json": "[1]"}, "not a COCO"),
        ({"l.json": "[" * 100_000}, "not valid JSON"),
        ({"l.json": coco(bbox=None, segmentation={"counts": "0"})}, "a polygon or one keypoint"),
        ({"l.json": coco(attributes={"rotation": "left"})}, "rotation: .left. is not a number"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, files, cause):
    with pytest.raises(JhoughError, match=cause):
        read_dataset(lay_out(folder, files))


@pytest.mark.parametrize(("keypoint", "boxes"), [([0, 0, 0], []), ([9, 7, 2], [[8, 6, 10, 8]])])
def test_coco_keypoint_is_an_object_only_if_labelled(folder, keypoint, boxes):
    path = write(folder / "l.json", coco(bbox=None, keypoints=keypoint))
    assert read_dataset(path, size=2)[0].box[1:].tolist() == boxes


def test_coco_ids_may_be_written_as_floats(folder):
    data = read_dataset(write(folder / "l.json", coco(image_id=9.0, category_id=1.0)))
    assert data[1].label.tolist() == ["blé"]
