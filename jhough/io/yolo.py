"""Labels of YOLO: Ultralytics' data.yaml, Darknet's .data file, or a folder of text files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from jhough.io.examples import Mark
from jhough.io.files import list_files
from jhough.io.finder import ImageFinder, path_tails
from jhough.io.images import list_images
from jhough.io.listing import Entry, choose_split, class_name, number, read_lines, read_text
from jhough.records import JhoughError

CONFIG_SUFFIXES = frozenset({".yaml", ".yml", ".data"})
_SPLITS = ("train", "val", "valid", "test")
_CLASS_LISTS = ("classes.txt", "labels.txt")
_INNER_FOLDERS = frozenset({*_SPLITS, "labels", "images", "obj", "obj_train_data"})
_NOT_LABELS = frozenset({*_SPLITS, "classes", "labels", "readme", "license", "notes"})
# Boxes may reach past the image, but numbers beyond this are pixels, not shares of its size.
_MAX_SHARE = 2.0

Names = Mapping[str, str]


def splits(config: Path) -> dict[str, list[str]]:
    """The folders or lists of images that a configuration names, by split."""
    return _splits(_settings(config), config)


def read_config(config: Path, images: Path | None, split: str | None) -> list[Entry]:
    """The images of one split, or of all that the configuration names."""
    settings = _settings(config)
    parts = _splits(settings, config)
    if not parts:
        raise JhoughError(f"{config} is not a YOLO configuration: it names no train, val or test")
    names = _names(settings.get("names"), config)
    wanted = list(parts.values()) if split is None else [choose_split(parts, split, config)]
    base = _string(settings.get("path") or ".", config)
    entries: dict[Path, Entry] = {}  # splits may repeat each other
    for written in (written for part in wanted for written in part):
        source = _locate(str(Path(base, written)), config)
        if source.is_file():
            found = read_list(source, images, names)
        else:
            found = _read_pair(source, labels_of(source), images, names)
        entries |= {entry.path: entry for entry in found}
    return list(entries.values())


def label_files(folder: Path) -> list[Path]:
    """The text files below a folder, without the lists of classes and of images."""
    files = list_files(folder, {".txt"}, deep=True)
    return [path for path in files if path.name.lower().split(".")[0] not in _NOT_LABELS]


def read_folder(folder: Path, images: Path | None) -> list[Entry]:
    """Text files beside their images, or under labels/ where the images are under images/."""
    labels = folder if label_files(folder) else labels_of(folder)
    return _read_pair(folder, labels, images, _class_list(labels))


def labels_of(folder: Path) -> Path:
    """Where the labels of a folder under images/ lie."""
    return _swap(folder, "images", "labels")


def read_list(listing: Path, images: Path | None, names: Names | None = None) -> list[Entry]:
    """The images that a text file lists, one path a line."""
    names = _class_list(listing.parent) if names is None else names
    finder = ImageFinder(listing.parent, images)
    entries = []
    for line in read_lines(listing):
        image = finder.find(line, listing)
        listed = [listing.parent.joinpath(*tail) for tail in path_tails(line)]
        places = [place for path in (image, *listed) for place in (labels_of(path), path)]
        label = next(filter(os.path.isfile, (p.with_suffix(".txt") for p in places)), None)
        entries.append(Entry(image, _marks(label, names) if label else [], relative=True))
    return entries


def _read_pair(folder: Path, labels: Path, images: Path | None, names: Names) -> list[Entry]:
    """Each label file's image; an image in `folder` with no label file has no objects."""
    labels = labels if labels.is_dir() else folder
    pictures = _swap(folder, "labels", "images")
    finder = ImageFinder(pictures if pictures.is_dir() else folder, images)
    entries = {}
    for path in label_files(labels):
        beside = Path(os.path.abspath(path)).with_suffix("")  # noqa: PTH100
        apart = _swap(beside, "labels", "images")
        image = finder.find(str(apart if apart.parent.is_dir() else beside), path)
        entries[image.resolve()] = Entry(image, _marks(path, names), relative=True)
    for image in list_images(folder, deep=True) if images is None else []:
        entries.setdefault(image.resolve(), Entry(image))
    return sorted(entries.values(), key=lambda entry: entry.path)


def _marks(path: Path, names: Names) -> list[Mark]:
    marks = []
    for index, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            where = f"{path}, line {index}"
            kind, *values = (number(word, where) for word in words)
            if names and f"{kind:g}" not in names:
                raise JhoughError(f"{where}: class {kind:g} is not among the {len(names)} names")
            marks.append(Mark(_box(values, where), names.get(f"{kind:g}", f"{kind:g}")))
    return marks


def _box(values: list[float], where: str) -> list[float]:
    """The corners of a box given by centre and size, or of the box around a polygon."""
    if max(map(abs, values), default=0) > _MAX_SHARE:
        raise JhoughError(f"{where}: YOLO's numbers are shares of the image's size, from 0 to 1")
    if len(values) in (4, 5):  # a fifth number is a detector's confidence
        x, y, width, height = values[:4]
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if len(values) < 6 or len(values) % 2:
        raise JhoughError(f"{where}: expected class, centre x, centre y, width and height")
    xs, ys = values[0::2], values[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def _settings(config: Path) -> dict[str, Any]:
    text = read_text(config)
    if config.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in text.splitlines())
        return {key.strip(): value.strip() for key, _, value in pairs}
    try:  # BaseLoader keeps every value as text, so a class named "no" or "007" stays so
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise JhoughError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise JhoughError(f"{config} is not a YOLO configuration: it has no keys")
    if "kpt_shape" in settings:
        raise JhoughError(f"{config} describes poses; export its boxes as a detection data set")
    return {key: value for key, value in settings.items() if value not in ("null", "~")}


def _splits(settings: dict[str, Any], config: Path) -> dict[str, list[str]]:
    given = {name: settings[name] for name in _SPLITS if settings.get(name)}
    return {
        name: [_string(item, config) for item in (value if isinstance(value, list) else [value])]
        for name, value in given.items()
    }


def _names(names: Any, config: Path) -> Names:
    """Class names by number, from a list, a mapping or the name of a file."""
    if not names:
        return _class_list(config.parent)
    if isinstance(names, str):
        names = read_lines(_locate(names, config))
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(key): class_name(_string(name, config), config) for key, name in pairs}


def _class_list(folder: Path) -> Names:
    """The names in a classes.txt or .names file, here or above within the data set; or none."""
    places = [folder / "labels", Path(os.path.abspath(folder))]  # noqa: PTH100
    while places[-1].name.lower() in _INNER_FOLDERS:
        places.append(places[-1].parent)
    for place in places:
        for path in list_files(place, {".txt", ".names"}):
            if path.suffix == ".names" or path.name.lower() in _CLASS_LISTS:
                return {str(n): class_name(name, path) for n, name in enumerate(read_lines(path))}
    return {}


def _string(value: Any, config: Path) -> str:
    if not isinstance(value, str):
        raise JhoughError(f"{config} has a {type(value).__name__} where a name or path belongs")
    return value


def _locate(written: str, config: Path) -> Path:
    """A path of the configuration: the longest end of it that exists, or whose labels do."""
    tails = path_tails(written)
    # An export's "../train" means its own folder, so that comes before the folder above.
    for tail in sorted(tails, key=lambda tail: ".." in tail):
        path = Path(os.path.normpath(config.parent.joinpath(*tail)))
        if os.path.exists(path) or os.path.isdir(labels_of(path)):  # noqa: PTH110, PTH112
            return path
    raise JhoughError(f"{config} names {written!r}, which is missing from {config.parent}")


def _swap(path: Path, old: str, new: str) -> Path:
    """The path with its last folder `old` renamed `new`."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)
