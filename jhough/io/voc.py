"""Labels of Pascal VOC: a tree with image sets, or one file for each image in a folder."""

import collections
import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from jhough.io.files import file_name, list_files, reading, warn_about_files
from jhough.io.geometry import centred_box, rotated_corners
from jhough.io.image_paths import ImageResolver, path_parts, subfolders
from jhough.io.images import list_images
from jhough.io.listing import Annotation, ImageEntry
from jhough.io.parsing import (
    class_name,
    parse_flag,
    parse_number,
    parse_size,
    read_lines,
    read_text,
    with_rotation,
)
from jhough.io.split_names import choose_split, split_kind
from jhough.records import JhoughError

_ANNOTATIONS = ("annotations", "annotation")
# One image's labels; 100,000 objects take a third of this.
_MAX_XML_BYTES = 2**26
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# roLabelImg's box. Its angle is in radians, clockwise.
_ROTATED = ("cx", "cy", "w", "h", "angle")
# VOC 2006 has text in place of XML, with flags in the name, as in "PAScarLeftTruncDifficult".
_TEXT_IMAGE = re.compile(r'^Image filename : "(.*)"', re.MULTILINE)
_TEXT_BOX = re.compile(r'"PAS([a-z]+)(\w*)".*: \((\S+), (\S+)\) - \((\S+), (\S+)\)')


# The image's name as the file gives it, its objects, and its stated size.
Parsed = tuple[str, list[Annotation], tuple[float, float] | None]


def is_voc(folder: Path) -> bool:
    """Whether a folder is a VOC tree, or holds XML files itself."""
    return _root(folder) != folder or bool(list_files(folder, {".xml"}))


def annotation_files(folder: Path) -> list[Path]:
    """The label files below a folder, without those of whole trees that lie there."""
    texts = list_files(folder, {".txt"}) if folder.name.lower() in _ANNOTATIONS else []
    return [
        path
        for path in list_files(folder, {".xml"}, deep=True)
        if not any(part.lower() in _ANNOTATIONS for part in path.relative_to(folder).parts)
    ] or (texts if texts and _is_text(texts[0]) else [])


def splits(tree: Path) -> dict[str, Path]:
    """The tree's image sets by name, and folders such as Annotations/train."""
    outer = subfolders(tree, ("imagesets",))
    folders = [*outer, *(main for folder in outer for main in subfolders(folder, ("main",)))]
    parts = {p.name: p for p in sorted(_root(tree).glob("*/")) if split_kind(p.name)}
    parts = {name: part for name, part in parts.items() if annotation_files(part)}
    return parts | {path.stem: path for folder in folders for path in list_files(folder, {".txt"})}


def read_folder(folder: Path, images: Path | None, split: str | None) -> list[ImageEntry]:
    """All the labelled images of a tree or a folder, or those of one split."""
    root = _root(folder)
    part = root if split is None else choose_split(splits(folder), split, folder)
    if part.is_file():
        return read_image_set(part, folder, images)
    files = annotation_files(part)
    entries = read(files, root, images, listed=False)
    beside = {image for parent in {path.parent for path in files} for image in list_images(parent)}
    warn_about_files(
        "images left out for want of an XML file", sorted(beside - {e.path for e in entries})
    )
    return entries


def read_image_set(image_set: Path, tree: Path, images: Path | None) -> list[ImageEntry]:
    """The images that one file under ImageSets lists."""
    root = _root(tree)
    files = {_name(path, root): path for path in annotation_files(root)}
    stems = collections.Counter(path.stem for path in files.values())
    files |= {path.stem: path for path in files.values() if stems[path.stem] == 1}
    chosen = []
    for line in map(file_name, read_lines(image_set)):
        # A class's own list has 1, 0 or -1 after each name.
        name = line if line in files else re.sub(r"\s+(-1|0|1)$", "", line)
        if name not in files:
            raise JhoughError(f"{image_set} lists {name!r}, which has no annotation in {tree}")
        chosen.append(files[name])
    return read(list(dict.fromkeys(chosen)), root, images, listed=True)


def read(
    files: Sequence[Path], root: Path, images: Path | None, *, listed: bool
) -> list[ImageEntry]:
    """One image for each label file below `root`. If they were `listed`, none may be missing."""
    resolver, stems = ImageResolver(root, images), {path.stem for path in files}
    entries: dict[Path, ImageEntry] = {}
    orphans: list[Path] = []
    for path in sorted(files, key=lambda path: len(path.parts)):
        parse = _parse_xml if path.suffix.lower() == ".xml" else _parse_text
        name, objects, size = parse(path)
        image = _image(_name(path, root), name, resolver, stems)
        if image is None and (listed or len(orphans) + 1 == len(files)):
            raise resolver.missing(name or path.stem, path)
        if image is None or image in entries:
            orphans.append(path)
        else:
            entries[image] = ImageEntry(image, objects, stated_size=size)
    warn_about_files("label files left out, since their image is missing or has another", orphans)
    return list(entries.values())


def _root(folder: Path) -> Path:
    """The Annotations folder of a tree, or else the folder itself."""
    return next(filter(annotation_files, subfolders(folder, _ANNOTATIONS)), folder)


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).with_suffix("").as_posix()


def _image(own: str, name: str, resolver: ImageResolver, stems: set[str]) -> Path | None:
    """The label file's namesake, since the name inside it goes stale when the pair is renamed."""
    written = Path(*path_parts(name))
    agrees = written.stem == Path(own).name
    exact = own + written.suffix if "/" in own else name
    found = (resolver.get(exact) if agrees else None) or resolver.get(own)
    return found or (resolver.get(name) if agrees or written.stem not in stems else None)


def _parse_xml(path: Path) -> Parsed:
    with reading(path, limit=_MAX_XML_BYTES) as file:
        try:
            root = ElementTree.fromstring(file.read().lstrip())
        except DefusedXmlException as error:
            raise JhoughError(f"{path} defines XML entities, which are refused") from error
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise JhoughError(f"{path} is not valid XML: {error}") from error
    if root.tag.rpartition("}")[2] != "annotation":
        raise JhoughError(f"{path} is not a Pascal VOC label file: its root is <{root.tag}>")
    objects = [
        _annotation(item, f"{path}, object {n}")
        for n, item in enumerate(root.iterfind("{*}object"), 1)
    ]
    size = parse_size(_text(root, "size/{*}width"), _text(root, "size/{*}height"))
    return _text(root, "filename"), objects, size


def _annotation(item: Element, where: str) -> Annotation:
    if not (name := _text(item, "name")):
        raise JhoughError(f"{where} needs a <name>")
    difficult = parse_flag(_text(item, "difficult"), where)
    return Annotation(_coordinates(item, where), class_name(name, where), difficult=difficult)


def _coordinates(item: Element, where: str) -> list[float]:
    """An object's box, or its corners if roLabelImg or CVAT rotated it."""
    if (box := item.find("{*}robndbox")) is not None:
        *upright, angle = _numbers(box, _ROTATED, where)
        return rotated_corners(centred_box(*upright), math.degrees(angle))
    if (box := item.find("{*}bndbox")) is None:
        raise JhoughError(f"{where} needs a <bndbox> or a <robndbox>")
    attributes = {_text(a, "name"): _text(a, "value") for a in item.iterfind("{*}attributes/*")}
    return with_rotation(_numbers(box, _CORNERS, where), attributes.get("rotation"), where)


def _numbers(parent: Element, tags: Sequence[str], where: str) -> list[float]:
    return [parse_number(_text(parent, tag), f"{where}, <{tag}>") for tag in tags]


def _text(parent: Element, tag: str) -> str:
    return parent.findtext("{*}" + tag, "").strip()


def _is_text(path: Path) -> bool:
    with reading(path) as file:
        return b"pascal annotation" in file.readline(100).lower()


def _parse_text(path: Path) -> Parsed:
    text, objects = read_text(path), []
    for index, line in enumerate(text.splitlines(), 1):
        if line.startswith("Bounding box for object"):
            where = f"{path}, line {index}"
            if not (box := _TEXT_BOX.search(line)):
                raise JhoughError(f"{where}: not a bounding box of a PASCAL annotation")
            corners = [parse_number(value, where) for value in box.groups()[2:]]
            objects.append(Annotation(corners, box[1], difficult="Difficult" in box[2]))
    image = _TEXT_IMAGE.search(text)
    return image[1] if image else "", objects, None
