"""Labels of YOLO: Ultralytics' data.yaml, Darknet's .data file, or a folder of text files."""

import functools
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from jhough.io.files import file_name, list_files, warn_about_files
from jhough.io.geometry import MAX_NORMALISED, box_around, centred_box
from jhough.io.image_paths import ImageResolver, path_parts, path_tails
from jhough.io.images import IMAGE_SUFFIXES, list_images
from jhough.io.listing import Annotation, ImageEntry
from jhough.io.parsing import class_name, parse_number, read_lines, read_text
from jhough.io.split_names import choose_split, split_kind
from jhough.records import JhoughError, JhoughWarning

CONFIG_SUFFIXES = frozenset({".yaml", ".yml", ".data"})
_CLASS_LISTS = ("classes.txt", "labels.txt")
_INNER_FOLDERS = frozenset({"labels", "images", "obj", "obj_train_data"})
_NOT_LABELS = frozenset({"classes", "labels", "readme", "license", "notes"})
# Keypoints lie in their box, or beyond its centre by at most this fraction of its sides.
_KEYPOINT_REACH = 0.6
# The midpoints of an oriented box's diagonals are closer than this fraction of the shorter one,
# even if its corners were clicked one by one or it is seen at a slant.
_DIAGONAL_OFFSET = 0.25

Names = Mapping[str, str]
# Each image, and its label file if it has one.
Pairs = dict[Path, Path | None]


class _Row(NamedTuple):
    where: str
    label: str
    values: list[float]


def splits(config: Path) -> dict[str, list[Path]]:
    """The folders or lists of images that a configuration names, by split, without absent ones."""
    settings = _settings(config)
    root, base = config.parent, file_name(_string(settings.get("path") or ".", config))
    if os.path.isdir(root / base):  # noqa: PTH112
        root, base = Path(os.path.normpath(root / base)), "."
    elif path_parts(base)[-1:] != (root.absolute().name,):
        message = f"{config}: the path {base!r} is missing, so the file's own folder is read"
        warnings.warn(message, JhoughWarning, stacklevel=2)
    parts, absent = {}, []
    for name, value in settings.items():
        if split_kind(name) and value:
            written = [_string(v, config) for v in (value if isinstance(value, list) else [value])]
            try:
                parts[name] = [
                    _resolve_path(str(Path(base, item)), root, config) for item in written
                ]
            except JhoughError as error:
                absent.append(f"{error}, so the split {name!r} is left out")
    if not parts:
        unnamed = f"{config} is not a YOLO configuration: it names no train, val or test"
        raise JhoughError(absent[0] if absent else unnamed)
    for message in absent:
        warnings.warn(message, JhoughWarning, stacklevel=2)
    return parts


def read_config(config: Path, images: Path | None, split: str | None) -> list[ImageEntry]:
    """The images of one split, or of all that the configuration names."""
    parts = splits(config)
    wanted = parts.values() if split is None else [choose_split(parts, split, config)]
    pairs: Pairs = {}  # splits may repeat each other
    for source in (source for part in wanted for source in part):
        pairs |= _pair_list(source, images) if source.is_file() else _pair_folder(source, images)
    names = _class_names(_settings(config).get("names"), config)
    return _entries(pairs, names, may_be_poses=False)


def read_folder(folder: Path, images: Path | None) -> list[ImageEntry]:
    """Text files beside their images, or under labels/ where the images are under images/."""
    names = class_list(label_folder(folder))
    return _entries(_pair_folder(folder, images), names, may_be_poses=True)


def read_list(listing: Path, images: Path | None) -> list[ImageEntry]:
    """The images that a text file lists, one path a line."""
    return _entries(_pair_list(listing, images), class_list(listing.parent), may_be_poses=True)


def label_files(folder: Path, images: Path | None = None) -> list[Path]:
    """The text files of a folder of labels or images, without notes and lists of classes or images.

    A file with an image of its own name is a label file, whatever that name is.
    """
    stems = functools.cache(_image_stems)
    moved = {path.stem for path in list_files(images, IMAGE_SUFFIXES, deep=True)} if images else ()
    return [
        path
        for path in list_files(label_folder(folder), {".txt"}, deep=True)
        if not (split_kind(word := path.name.lower().split(".")[0]) or word in _NOT_LABELS)
        or path.stem in stems(path.parent)
        or path.stem in moved
    ]


def has_image(path: Path) -> bool:
    """Whether a text file has an image of its own name."""
    return path.stem in _image_stems(path.parent)


def _image_stems(labels: Path) -> set[str]:
    folders = {labels, _replace_folder(labels.absolute(), "labels", "images")}
    return {path.stem for folder in folders for path in list_files(folder, IMAGE_SUFFIXES)}


def label_folder(folder: Path) -> Path:
    """Where the labels of a folder under images/ lie; else the folder itself."""
    return _twin_folder(folder, "images", "labels")


def _twin_folder(folder: Path, own: str, other: str) -> Path:
    """The folder's counterpart under `other`, if it lies under `own` and has one; else itself."""
    twin = _replace_folder(folder if own in folder.parts else folder.absolute(), own, other)
    return twin if twin != folder.absolute() and twin.is_dir() else folder


def _pair_list(listing: Path, images: Path | None) -> Pairs:
    resolver, pairs = ImageResolver(listing.parent, images), {}
    for line in read_lines(listing):
        image = resolver.find(line, listing)
        paths = [image, *(listing.parent.joinpath(*tail) for tail in path_tails(line))]
        places = (p for path in paths for p in (_replace_folder(path, "images", "labels"), path))
        pairs[image] = next(filter(os.path.isfile, (p.with_suffix(".txt") for p in places)), None)
    return pairs


def _pair_folder(folder: Path, images: Path | None) -> Pairs:
    """The image of each label file, and the images that have none."""
    pictures = _twin_folder(folder, "labels", "images")
    resolver, files = ImageResolver(pictures, images), label_files(folder, images)
    pairs: Pairs = {}
    orphans: list[Path] = []
    for path in files:
        beside = Path(os.path.abspath(path)).with_suffix("")  # noqa: PTH100
        apart = _replace_folder(beside, "labels", "images")
        name = str(apart if apart.parent.is_dir() else beside)
        if resolver.get(name) or len(orphans) + 1 == len(files):
            pairs[resolver.find(name, path)] = path
        else:
            orphans.append(path)
    warn_about_files("label files left out, since their image is missing", orphans)
    # In an unrelated folder, an image without a label file here may belong to another split.
    outer, inner = sorted((pictures, images or pictures), key=lambda p: len(p.resolve().parts))
    own = inner.resolve().is_relative_to(outer.resolve())
    labelled = {image.resolve() for image in pairs}
    others = list_images(inner if own else images or inner, deep=True)
    others = [image for image in others if image.resolve() not in labelled]
    if not own:
        warn_about_files(f"images left out for want of a label file in {folder}", others)
    return dict(sorted((pairs | dict.fromkeys(others if own else ())).items()))


def _entries(pairs: Pairs, names: Names, *, may_be_poses: bool) -> list[ImageEntry]:
    rows = {image: _rows(label, names) if label else [] for image, label in pairs.items()}
    polygons = [row for found in rows.values() for row in found if len(row.values) > 5]
    if len({len(row.values) for row in polygons}) == 1:  # poses all have the same keypoints
        poses = [
            row
            for row in polygons
            if _has_visibility_flags(row.values) or (may_be_poses and _is_pose(row.values))
        ]
        if 2 * len(poses) > len(polygons):
            raise JhoughError(
                f"{poses[0].where} reads as a pose, a box with keypoints: keep only the first five "
                "numbers of each row, or if these are polygons, describe the set in a data.yaml"
            )
    oriented = all(len(row.values) == 8 for row in polygons)
    return [
        ImageEntry(
            image,
            [_annotation(row, oriented) for row in rows[image]],
            relative=True,
            unlabelled=label is None,
        )
        for image, label in pairs.items()
    ]


def _rows(path: Path, names: Names) -> list[_Row]:
    rows = []
    for index, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            where = f"{path}, line {index}"
            kind, *values = (parse_number(word, where) for word in words)
            if kind < 0 or kind % 1:
                raise JhoughError(f"{where}: a row starts with its class's number, not {words[0]}")
            number = str(int(kind))
            if names and number not in names:
                raise JhoughError(f"{where}: class {number} is not among the {len(names)} names")
            if len(values) in (5, 9):  # the last is a detector's confidence
                values.pop()
            rows.append(_Row(where, names.get(number, number), values))
    return rows


def _has_visibility_flags(values: list[float]) -> bool:
    """Whether a row is a box, then keypoints with their visibility."""
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _is_pose(values: list[float]) -> bool:
    """Whether a row fits a box followed by points inside it, and is no oriented box."""
    if len(values) % 2:
        return False
    points = np.reshape(values, (-1, 2))
    if len(points) == 4:
        offset = np.linalg.norm(points[::2].mean(axis=0) - points[1::2].mean(axis=0))
        if offset <= _DIAGONAL_OFFSET * np.linalg.norm(points[2:] - points[:2], axis=1).min():
            return False
    keypoints = points[2:][points[2:].any(axis=1)]  # one that is not labelled is 0, 0
    return bool(np.all(np.abs(keypoints - points[0]) <= _KEYPOINT_REACH * points[1]))


def _annotation(row: _Row, oriented: bool) -> Annotation:
    """A box given by centre and size, an oriented box, or the upright box around a polygon."""
    where, label, values = row
    if max(map(abs, values), default=0) > MAX_NORMALISED:
        raise JhoughError(f"{where}: YOLO's numbers are fractions of the image's size, from 0 to 1")
    if len(values) == 4:
        return Annotation(centred_box(*values), label)
    if len(values) < 6 or len(values) % 2:
        raise JhoughError(f"{where}: expected class, centre x, centre y, width and height")
    return Annotation(values if oriented else box_around(values), label)


def _settings(config: Path) -> dict[str, Any]:
    text = read_text(config)
    if config.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in text.splitlines())
        return {key.strip(): value.strip().strip('"') for key, _, value in pairs}
    try:  # BaseLoader keeps every value as text, so a class named "no" or "007" stays so
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise JhoughError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise JhoughError(f"{config} is not a YOLO configuration: it has no keys")
    if "kpt_shape" in settings:
        raise JhoughError(f"{config} describes poses; export its boxes as a detection data set")
    return {key: value for key, value in settings.items() if value not in ("null", "~")}


def _class_names(names: Any, config: Path) -> Names:
    """Class names by number, from a list, a mapping or the name of a file."""
    if not names:
        return class_list(config.parent)
    if isinstance(names, str):
        return _read_names(_resolve_path(names, config.parent, config))
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(n): class_name(_string(name, config), f"{config}, class {n}") for n, name in pairs}


def configured_names(folder: Path) -> Names:
    """The class names in the configuration of the data set that a folder belongs to; or none."""
    for parent in _folders_up_to_root(folder):
        for config in list_files(parent, CONFIG_SUFFIXES):
            try:
                names = _settings(config).get("names")
            except JhoughError:  # the YAML file of another program
                continue
            if names:
                return _class_names(names, config)
    return {}


def _folders_up_to_root(folder: Path) -> list[Path]:
    """A folder, and those above it within the same data set."""
    folders = [Path(os.path.abspath(folder))]  # noqa: PTH100
    while folders[-1].name.lower() in _INNER_FOLDERS or split_kind(folders[-1].name):
        folders.append(folders[-1].parent)
    return folders


def class_list(folder: Path) -> Names:
    """The names in a classes.txt or .names file, here or above within the data set; or none."""
    for parent in (folder / "labels", *_folders_up_to_root(folder)):
        for path in list_files(parent, {".txt", ".names"}):
            if path.suffix == ".names" or (
                path.name.lower() in _CLASS_LISTS and not has_image(path)
            ):
                return _read_names(path)
    return {}


def _read_names(path: Path) -> Names:
    """Class names by number, from a file that has one on each line."""
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in lines:
        raise JhoughError(
            f"{path}, line {lines.index('') + 1} is blank, and tools disagree on whether such a "
            "line takes a class number: delete it, or write a name on it"
        )
    return {str(n): class_name(name, path) for n, name in enumerate(lines)}


def _string(value: Any, config: Path) -> str:
    if not isinstance(value, str):
        raise JhoughError(f"{config} has a {type(value).__name__} where a name or path belongs")
    return value


def _resolve_path(written: str, root: Path, config: Path) -> Path:
    """A path of the configuration: the longest end of it that exists, or whose labels do."""
    tails = path_tails(written) or [()]
    if len(tails) > 1 and tails[0][0] == ".." and split_kind(tails[0][1]):
        tails[:2] = tails[1::-1]  # Roboflow's "../train" means the export's own folder
    for tail in tails:
        path = Path(os.path.normpath(root.joinpath(*tail)))
        if os.path.exists(path) or os.path.isdir(_replace_folder(path, "images", "labels")):  # noqa: PTH110, PTH112
            return path
    raise JhoughError(f"{config} names {written!r}, which is missing from {root}")


def _replace_folder(path: Path, old: str, new: str) -> Path:
    """The path with its last folder `old` renamed `new`."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)
