import json

import numpy as np
import pytest
from PIL import Image

from jhough import JhoughError, read_dataset, read_image
from tests.drawn import lay_out, write

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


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


def test_exif_orientation_out_of_range_is_upright(tmp_path):
    (exif := Image.Exif())[274] = 9
    Image.fromarray(np.zeros((50, 100), np.uint8)).save(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "a.txt", "0 .5 .5 .2 .2")
    assert read_dataset(tmp_path)[0].box[0] == pytest.approx([40, 20, 60, 30])


@pytest.mark.parametrize("block", [b"Exif\0\0garbage!", b"Exif\0\0II*\0"])
def test_broken_exif_is_upright(tmp_path, block):
    Image.new("L", (100, 50)).save(tmp_path / "a.png", exif=block)
    assert read_image(tmp_path / "a.png").shape == (50, 100)
