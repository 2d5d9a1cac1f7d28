import pytest

from jhough import JhoughError, JhoughWarning, read_dataset
from tests.drawn import lay_out, write
from tests.io.labels import LAYOUTS, TRUTH, contents, voc

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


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


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'}, "entities"),
        ({"a.xml": "<annotations/>"}, "not a Pascal VOC"),
        (
            {"a.xml": "<annotation><object><name>x</name></object></annotation>"},
            "needs a <bndbox> or a <robndbox>",
        ),
        (
            {"a.xml": "<annotation><object><name>x</name><robndbox/></object></annotation>"},
            "<cx>: .. is not a number",
        ),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, files, cause):
    with pytest.raises(JhoughError, match=cause):
        read_dataset(lay_out(folder, files))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_xml_in_utf_16_may_end_in_a_line_break(folder, encoding):
    lay_out(folder, {"a.xml": f"\ufeff{voc('a.png')}\n".encode(encoding), "b.xml": voc("b.png")})
    assert contents(read_dataset(folder)) == TRUTH
