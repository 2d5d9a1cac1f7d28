"""Recognises the format of labels from their path, and reads them."""

import functools
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

from jhough.io import coco, table, voc, yolo
from jhough.io.examples import LabelledImage, Size, make_examples
from jhough.io.files import PathLike, file_name, list_files, warn_about_files
from jhough.io.image_paths import subfolders
from jhough.io.images import Channels, Projection, list_images
from jhough.io.listing import Annotation, ImageEntry, LabelListing
from jhough.io.results import is_results
from jhough.io.sizes import StatedSize, in_pixels
from jhough.io.split_names import choose_split, split_kind
from jhough.io.video import read_frame
from jhough.records import Dataset, JhoughError, JhoughWarning

_TABLES = frozenset({".csv", ".tsv"})
LABEL_SUFFIXES = frozenset({".json", ".xml", ".txt", *_TABLES, *yolo.CONFIG_SUFFIXES})
_POSITIVE, _NEGATIVE = ("positive", "positives", "pos"), ("negative", "negatives", "neg")
# Images opened at once to learn their sizes.
_THREADS = 4


def read_dataset(
    path: PathLike,
    *,
    images: PathLike | None = None,
    size: Size | None = None,
    split: str | None = None,
    stated_size: StatedSize = "check",
    channels: Channels = None,
    project: Projection = None,
) -> Dataset:
    """Reads labelled images. Checks that each exists, and decodes it again whenever it is used.

    Args:
        path: a COCO JSON file, a CSV file, a YOLO configuration or folder, a Pascal VOC tree,
            image set or folder of XML files, or a folder with positive/ and negative/ crops.
        images: the folder of the images, where they lie elsewhere.
        size: for labelled points, the side of the objects in pixels, or their width and height.
        split: one image set of a VOC tree or one split of a YOLO data set; by default, all.
        stated_size: where the labels state another size than an image has, "check" raises an
            error, "fit" scales and turns the boxes to the image, and "ignore" leaves them.
        channels: the channel or channels of each image to keep, counting from 0.
        project: "max" or "mean" makes one image of each z-stack.
    """
    listing = list_labels(path, images, split)
    return to_dataset(listing, size, stated_size, channels, project)


def list_splits(path: PathLike) -> list[str]:
    """The names that `read_dataset` takes as `split` for this path."""
    source = _label_source(Path(file_name(path)))
    if source.is_file():
        return list(yolo.splits(source)) if source.suffix.lower() in yolo.CONFIG_SUFFIXES else []
    return list(voc.splits(source) if voc.is_voc(source) else _folder_splits(source))


def list_labels(path: PathLike, images: PathLike | None, split: str | None = None) -> LabelListing:
    """Lists the images and annotations of the label files, without opening any image."""
    path, images = file_name(path), file_name(images) if images else None
    for given in (path, images):
        if given is not None and not os.path.exists(given):  # noqa: PTH110
            raise JhoughError(f"there is no file or folder {given}")
    listing = _read(_label_source(Path(path)), Path(images) if images else None, split)
    if not listing.entries:
        raise JhoughError(f"{path} lists no images")
    return listing


def to_dataset(
    listing: LabelListing,
    size: Size | None,
    stated_size: StatedSize,
    channels: Channels = None,
    project: Projection = None,
) -> Dataset:
    """The data set of a listing, under the options of `read_dataset`."""
    if stated_size not in get_args(StatedSize):
        raise JhoughError(f"stated_size must be check, fit or ignore, not {stated_size!r}")
    entries = listing.entries
    if project and (paged := [entry.frame for entry in entries if entry.page is not None]):
        raise JhoughError(f"the labels are on single pages, such as {paged[0]}: do not project")
    unlabelled = [entry.path for entry in entries if entry.unlabelled]
    warn_about_files("images that count as background, for want of a label file", unlabelled)
    if size is not None and not listing.has_points:
        warnings.warn(
            "size is not used: the labels are boxes, not points", JhoughWarning, stacklevel=3
        )

    def labelled(entry: ImageEntry) -> LabelledImage:
        read = functools.partial(read_frame, entry.frame, channels, project)
        return LabelledImage(str(entry.frame), read, in_pixels(entry, stated_size), entry.id)

    with ThreadPoolExecutor(_THREADS) as pool:
        return Dataset(make_examples(list(pool.map(labelled, entries)), size), listing.category_ids)


def _label_source(path: Path) -> Path:
    """The one label file that a folder holds, or else the path itself. Results are no labels."""
    if not path.is_dir() or voc.is_voc(path):
        return path
    files = list_files(path, yolo.CONFIG_SUFFIXES)
    if len(files) == 1:
        return files[0]
    for folder in (path, *subfolders(path, ("annotations",))):
        files = files or [f for f in list_files(folder, {".json", *_TABLES}) if not is_results(f)]
    if len(files) > 1:
        names = ", ".join(str(file.relative_to(path)) for file in files[:5])
        raise JhoughError(f"{path} holds {len(files)} label files ({names}): name one of them")
    if not files or subfolders(path, ("labels",)):
        return path
    if texts := [text for text in yolo.label_files(path) if yolo.has_image(text)]:
        raise JhoughError(
            f"{path} holds both {files[0].relative_to(path)} and YOLO labels such as "
            f"{texts[0].name}: name the first, or move it away to use the others"
        )
    return files[0]


def _folder_splits(folder: Path) -> dict[str, Path]:
    """The splits of a data set that has a folder, or else a list of images, for each."""
    lists = [
        p for p in list_files(folder, {".txt"}) if split_kind(p.stem) and not yolo.has_image(p)
    ]
    parents = (*subfolders(folder, ("labels",)), folder)
    folders = [p for parent in parents for p in sorted(parent.glob("*/")) if split_kind(p.name)]
    return {part.stem.lower(): part for part in (*lists, *folders)}


def _read(path: Path, images: Path | None, split: str | None) -> LabelListing:
    suffix = path.suffix.lower()
    if path.is_dir() and voc.is_voc(path):
        return LabelListing(voc.read_folder(path, images, split))
    if path.is_file() and suffix in yolo.CONFIG_SUFFIXES:
        return LabelListing(yolo.read_config(path, images, split))
    if split is not None:
        return _read(_label_source(choose_split(_folder_splits(path), split, path)), images, None)
    if path.is_dir():
        return LabelListing(_read_folder(path, images))
    if suffix == ".json":
        return coco.read(path, images)
    if suffix in _TABLES:
        return LabelListing(table.read(path, images))
    if suffix == ".xml":
        return LabelListing(voc.read([path], path.parent, images, listed=True))
    if suffix == ".txt":
        return LabelListing(_read_list(path, images))
    raise JhoughError(f"{path} is no label file: those end in {', '.join(sorted(LABEL_SUFFIXES))}")


def _read_list(path: Path, images: Path | None) -> list[ImageEntry]:
    """A VOC image set, or a YOLO list of images."""
    for folder in path.absolute().parents[:2]:
        if folder.name.lower() == "imagesets":
            return voc.read_image_set(path, folder.parent, images)
    return yolo.read_list(path, images)


def _read_folder(folder: Path, images: Path | None) -> list[ImageEntry]:
    if parts := [p for p in _folder_splits(folder).values() if p.parent == folder and p.is_dir()]:
        listings = (_read(_label_source(part), images, None) for part in parts)
        return [entry for listing in listings for entry in listing.entries]
    if yolo.label_files(folder, images):
        return yolo.read_folder(folder, images)
    if positive := subfolders(folder, _POSITIVE):
        negative = subfolders(folder, _NEGATIVE)
        return [
            *(entry for part in positive for entry in _read_positive(part)),
            *(ImageEntry(path) for part in negative for path in list_images(part, deep=True)),
        ]
    if voc.annotation_files(folder):
        return voc.read_folder(folder, images, None)
    results = list_files(folder, {".json", *_TABLES})
    raise JhoughError(
        f"{folder} holds no labels: no COCO JSON, CSV, Pascal VOC XML or YOLO text files, "
        "and no positive/ folder of crops"
        + (f"; {results[0].name} holds results, which are labels only if named" if results else "")
    )


def _read_positive(folder: Path) -> list[ImageEntry]:
    """Crops that one object fills, unless labels beside them say otherwise."""
    if voc.is_voc(folder):
        return voc.read_folder(folder, None, None)
    crops = list_images(folder, deep=True)
    return [ImageEntry(path, [Annotation((0, 0, 1, 1))], relative=True) for path in crops]
