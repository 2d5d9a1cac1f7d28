"""Recognises the format of labels from their path, and reads them."""

import dataclasses
import functools
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from jhough.io import coco, table, voc, yolo
from jhough.io.examples import Mark, Size, make_example
from jhough.io.files import PathLike, list_files
from jhough.io.finder import subfolders
from jhough.io.images import list_images, read_image
from jhough.io.listing import Entry, choose_split
from jhough.records import Dataset, JhoughError, JhoughWarning

_TABLES = frozenset({".csv", ".tsv"})
LABEL_SUFFIXES = frozenset({".json", ".xml", ".txt", *_TABLES, *yolo.CONFIG_SUFFIXES})
_POSITIVE, _NEGATIVE = ("positive", "positives", "pos"), ("negative", "negatives", "neg")
_SPLITS = ("train", "trainval", "val", "valid", "test")
# Images decoded at once to learn their sizes.
_THREADS = 4


def read_dataset(
    path: PathLike,
    *,
    images: PathLike | None = None,
    size: Size | None = None,
    split: str | None = None,
) -> Dataset:
    """Reads labelled images. Checks that each exists, and decodes it again whenever it is used.

    Args:
        path: a COCO JSON file, a CSV file, a YOLO configuration or folder, a Pascal VOC tree,
            image set or folder of XML files, or a folder with positive/ and negative/ crops.
        images: the folder of the images, where they lie elsewhere.
        size: for labelled points, the side of the objects in pixels, or their width and height.
        split: one image set of a VOC tree or one split of a YOLO data set; by default, all.
    """
    for given in (path, images):
        if given is not None and not os.path.exists(given):  # noqa: PTH110
            raise JhoughError(f"there is no file or folder {given}")
    entries, category_ids = _read(_source(Path(path)), Path(images) if images else None, split)
    if not entries:
        raise JhoughError(f"{path} lists no images")
    if size is not None and all(len(mark.place) == 4 for e in entries for mark in e.marks):
        warnings.warn(
            f"size is not used: {path} has boxes, not points", JhoughWarning, stacklevel=2
        )
    with ThreadPoolExecutor(_THREADS) as pool:
        marks = list(pool.map(_in_pixels, entries))
    examples = (
        make_example(str(e.path), functools.partial(read_image, e.path), m, size=size, id=e.id)
        for e, m in zip(entries, marks, strict=True)
    )
    return Dataset(tuple(examples), category_ids)


def list_splits(path: PathLike) -> list[str]:
    """The names that `read_dataset` takes as `split` for this path."""
    source = _source(Path(path))
    if source.is_file():
        return list(yolo.splits(source)) if source.suffix.lower() in yolo.CONFIG_SUFFIXES else []
    return list(voc.splits(source) if voc.annotation_files(source) else _parts(source))


def _source(path: Path) -> Path:
    """The one label file that a folder holds, or else the path itself."""
    if not path.is_dir() or voc.annotation_files(path):
        return path
    files = list_files(path, yolo.CONFIG_SUFFIXES)
    for folder in (path, *subfolders(path, ("annotations",))):
        files = files or list_files(folder, {".json", *_TABLES})
    if (len(files) == 1 and not subfolders(path, ("labels",))) or _is_config(files):
        return files[0]
    if len(files) > 1:
        names = ", ".join(str(file.relative_to(path)) for file in files[:5])
        raise JhoughError(f"{path} holds {len(files)} label files ({names}): name one of them")
    return path


def _is_config(files: list[Path]) -> bool:
    return len(files) == 1 and files[0].suffix.lower() in yolo.CONFIG_SUFFIXES


def _parts(folder: Path) -> dict[str, Path]:
    """The splits of a data set that keeps each in a folder of its own."""
    parents = (*subfolders(folder, ("labels",)), folder)
    return {part.name.lower(): part for parent in parents for part in subfolders(parent, _SPLITS)}


def _read(path: Path, images: Path | None, split: str | None) -> tuple[list[Entry], dict[str, int]]:
    suffix = path.suffix.lower()
    if path.is_dir() and voc.annotation_files(path):
        return voc.read_folder(path, images, split), {}
    if path.is_file() and suffix in yolo.CONFIG_SUFFIXES:
        return yolo.read_config(path, images, split), {}
    if split is not None:
        return _read(_source(choose_split(_parts(path), split, path)), images, None)
    if path.is_dir():
        return _read_folder(path, images), {}
    if suffix == ".json":
        return coco.read(path, images)
    if suffix in _TABLES:
        return table.read(path, images), {}
    if suffix == ".xml":
        return voc.read([path], images), {}
    if suffix == ".txt":
        return _read_list(path, images), {}
    raise JhoughError(f"{path} is no label file: those end in {', '.join(sorted(LABEL_SUFFIXES))}")


def _read_list(path: Path, images: Path | None) -> list[Entry]:
    """A VOC image set, or a YOLO list of images."""
    for folder in path.absolute().parents[:2]:
        if folder.name.lower() == "imagesets":
            return voc.read_image_set(path, folder.parent, images)
    return yolo.read_list(path, images)


def _read_folder(folder: Path, images: Path | None) -> list[Entry]:
    parts = [part for part in _parts(folder).values() if part.parent == folder]
    if parts:
        return [entry for part in parts for entry in _read(_source(part), images, None)[0]]
    if yolo.label_files(folder) or yolo.label_files(yolo.labels_of(folder)):
        return yolo.read_folder(folder, images)
    if positive := subfolders(folder, _POSITIVE):
        negative = subfolders(folder, _NEGATIVE)
        return [
            *(entry for part in positive for entry in _read_positive(part)),
            *(Entry(path) for part in negative for path in list_images(part, deep=True)),
        ]
    raise JhoughError(
        f"{folder} holds no labels: no COCO JSON, CSV, Pascal VOC XML or YOLO text files, "
        "and no positive/ folder of crops"
    )


def _read_positive(folder: Path) -> list[Entry]:
    """Crops that one object fills, unless labels beside them say otherwise."""
    if voc.annotation_files(folder):
        return voc.read_folder(folder, None, None)
    crops = list_images(folder, deep=True)
    return [Entry(path, [Mark((0, 0, 1, 1))], relative=True) for path in crops]


def _in_pixels(entry: Entry) -> list[Mark]:
    if not (entry.relative and entry.marks):
        return entry.marks
    height, width = read_image(entry.path).shape[:2]
    return [
        dataclasses.replace(
            mark, place=list(np.resize((width, height), len(mark.place)) * mark.place)
        )
        for mark in entry.marks
    ]
