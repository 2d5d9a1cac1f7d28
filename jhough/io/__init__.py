"""Files in and out: images, labels and results. Plain NumPy, never traced."""

from jhough.io.datasets import list_splits, read_dataset
from jhough.io.examples import make_dataset
from jhough.io.files import check_writable
from jhough.io.images import read_image, read_picture
from jhough.io.results import write_hits

__all__ = [
    "check_writable",
    "list_splits",
    "make_dataset",
    "read_dataset",
    "read_image",
    "read_picture",
    "write_hits",
]
