"""Files in and out: images, labels and results. Plain NumPy, never traced."""

from jhough.io.datasets import read_dataset
from jhough.io.examples import make_dataset
from jhough.io.images import read_image, read_picture

__all__ = ["make_dataset", "read_dataset", "read_image", "read_picture"]
