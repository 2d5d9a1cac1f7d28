"""Recognises the format of labels from their path, and reads them."""

import functools
from pathlib import Path

from jhough.io import coco
from jhough.io.examples import Size, make_example
from jhough.io.files import PathLike
from jhough.io.images import read_image
from jhough.records import Dataset


def read_dataset(
    path: PathLike, *, images: PathLike | None = None, size: Size | None = None
) -> Dataset:
    """Reads labelled images."""
    entries, ids = coco.read(Path(path), None if images is None else Path(images))
    examples = [
        make_example(
            str(e.path), functools.partial(read_image, e.path), e.marks, size=size, id=e.id
        )
        for e in entries
    ]
    return Dataset(tuple(examples), ids)
