import numpy as np
import pytest

from jhough import JhoughError, make_dataset
from tests.io.labels import contents

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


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


@pytest.mark.parametrize("size", [np.inf, "8", (), (4, 0)])
def test_size_of_points_must_be_positive_numbers(size):
    with pytest.raises(JhoughError, match="size must be"):
        make_dataset([np.zeros((9, 12))], [[[4, 5]]], size=size)
