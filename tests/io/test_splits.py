import pytest

from jhough import JhoughWarning, read_dataset
from jhough.io.splits import default_split
from tests.drawn import lay_out

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")

XML = "<annotation/>"
BOX = "0 .5 .5 .2 .2"


def voc(**sets):
    files = {f"ImageSets/Main/{name}.txt": "\n".join(images) for name, images in sets.items()}
    for name in "abc":
        files |= {f"Annotations/{name}.xml": XML, f"JPEGImages/{name}.png": None}
    return files


def yolo(folder, names):
    return {f"{folder}/{n}.txt": BOX for n in names} | {f"{folder}/{n}.png": None for n in names}


def chosen(folder, purpose):
    return "".join(sorted(e.path.stem for e in default_split(folder, None, purpose)[0].entries))


LISTS = {"Train.txt": "obj/a.png\nobj/b.png", "Test.txt": "obj/c.png", **yolo("obj", "abc")}
SETS = {
    "VOC 2007": voc(train="a", val="b", trainval="ab", test="c"),
    "VOC 2012": voc(train="ab", val="c", trainval="abc"),
    "trainval and val": voc(trainval="abc", val="c"),
    "CVAT's VOC": voc(Train="ab", Test="c"),
    "overlapping": voc(train="abc", test="c"),
    "only train": voc(train="ab"),
    "only test": voc(test="c"),
    "lists": LISTS,
    "CVAT's YOLO": LISTS | {"data.yaml": "Train: Train.txt\nTest: Test.txt"},
    "folders": yolo("train", "ab") | yolo("validation", "c"),
    "long names": yolo("Training", "ab") | yolo("Testing", "c"),
    "val around train": {"d.yaml": "train: x/y\nval: x", **yolo("x/y", "ab"), **yolo("x", "c")},
    "absent test": {"d.yaml": "train: x\nval: y\ntest: z", **yolo("x", "ab"), **yolo("y", "c")},
    "ImageNet": {
        f"{folder}/{split}/{name}{suffix}": content
        for split, name in (("train", "a"), ("train", "b"), ("val", "c"))
        for folder, suffix, content in (("Annotations", ".xml", XML), ("images", ".png", None))
    },
}


@pytest.mark.parametrize("name", SETS)
def test_training_and_scoring_share_no_image(tmp_path, name):
    lay_out(tmp_path, SETS[name])
    assert (chosen(tmp_path, "training"), chosen(tmp_path, "scoring")) == ("ab", "c")


def test_warning_says_where_val_is_train(tmp_path):
    lay_out(tmp_path, {"d.yaml": "train: x\nval: x", **yolo("x", "ab")})
    assert chosen(tmp_path, "training") == "ab"
    with pytest.warns(JhoughWarning, match=r"no images for scoring apart.*'train'"):
        assert chosen(tmp_path, "scoring") == "ab"


def test_data_without_splits_serves_both_purposes(tmp_path):
    lay_out(tmp_path, yolo(".", "ab"))
    assert chosen(tmp_path, "training") == chosen(tmp_path, "scoring") == "ab"


def test_split_may_be_spelled_another_way(tmp_path):
    (example,) = read_dataset(lay_out(tmp_path, voc(Train="ab", Validation="c")), split="val")
    assert example.name.endswith("c.png")
