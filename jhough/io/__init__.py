"""Files in and out: images, videos, labels and results. Plain NumPy, never traced."""

from jhough.io.datasets import list_splits, read_dataset
from jhough.io.examples import make_dataset
from jhough.io.files import check_writable
from jhough.io.images import fingerprint, read_image, read_picture
from jhough.io.results import write_hits
from jhough.io.video import Video, read_video

__all__ = [
    "Video",
    "check_writable",
    "fingerprint",
    "list_splits",
    "make_dataset",
    "read_dataset",
    "read_image",
    "read_picture",
    "read_video",
    "write_hits",
]
