"""Labels of Pascal VOC: a tree with image sets, or one file for each image in a folder."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from jhough.io.examples import Mark
from jhough.io.files import list_files, reading
from jhough.io.finder import ImageFinder, path_parts, subfolders
from jhough.io.images import list_images
from jhough.io.listing import Entry, choose_split, class_name, flag, number, read_lines, read_text
from jhough.records import JhoughError, JhoughWarning

# One image's labels; 100,000 objects take a third of this.
_MAX_XML_BYTES = 2**26
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# VOC 2006 has text in place of XML, with flags in the name, as in "PAScarLeftTruncDifficult".
_TEXT_IMAGE = re.compile(r'^Image filename : "(.*)"', re.MULTILINE)
_TEXT_BOX = re.compile(r'"PAS([a-z]+)(\w*)".*: \((\S+), (\S+)\) - \((\S+), (\S+)\)')


def annotation_files(folder: Path) -> list[Path]:
    """The label files of a VOC tree, or else the XML files in the folder itself."""
    for inner in subfolders(folder, ("annotations", "annotation")):
        texts = list_files(inner, {".txt"})
        if files := list_files(inner, {".xml"}) or (texts if texts and _is_text(texts[0]) else []):
            return files
    return list_files(folder, {".xml"})


def splits(tree: Path) -> dict[str, Path]:
    """The tree's image sets by name."""
    outer = subfolders(tree, ("imagesets",))
    folders = [*outer, *(main for folder in outer for main in subfolders(folder, ("main",)))]
    return {path.stem: path for folder in folders for path in list_files(folder, {".txt"})}


def read_folder(folder: Path, images: Path | None, split: str | None) -> list[Entry]:
    """All the labelled images of a tree or a folder, or those of one image set."""
    if split is not None:
        return read_image_set(choose_split(splits(folder), split, folder), folder, images)
    entries = read(annotation_files(folder), images)
    if skipped := sorted(set(list_images(folder)) - {entry.path for entry in entries}):
        warnings.warn(
            f"left out {len(skipped)} images that have no XML file, such as {skipped[0]}",
            JhoughWarning,
            stacklevel=2,
        )
    return entries


def read_image_set(image_set: Path, tree: Path, images: Path | None) -> list[Entry]:
    """The images that one file under ImageSets lists."""
    files = {path.stem: path for path in annotation_files(tree)}
    chosen = []
    for line in read_lines(image_set):
        # A class's own list has 1, 0 or -1 after each name.
        name = line if line in files else re.sub(r"\s+(-1|0|1)$", "", line)
        if name not in files:
            raise JhoughError(f"{image_set} lists {name!r}, which has no annotation in {tree}")
        chosen.append(files[name])
    return read(chosen, images)


def read(files: Sequence[Path], images: Path | None) -> list[Entry]:
    """One image for each label file. The files lie in one folder."""
    entries: list[Entry] = []
    if files:
        finder = ImageFinder(files[0].parent, images)
        for path in files:
            name, marks = _parse_xml(path) if path.suffix.lower() == ".xml" else _parse_text(path)
            entries.append(Entry(_image(path, name, finder), marks))
    return entries


def _image(path: Path, name: str, finder: ImageFinder) -> Path:
    """The label file's namesake, since the name inside it goes stale when the pair is renamed."""
    agrees = Path(*path_parts(name)).stem == path.stem
    found = (finder.get(name) if agrees else None) or finder.get(path.stem)
    return found or finder.find(name or path.stem, path)


def _parse_xml(path: Path) -> tuple[str, list[Mark]]:
    with reading(path, limit=_MAX_XML_BYTES) as file:
        try:
            root = ElementTree.fromstring(file.read().strip())
        except DefusedXmlException as error:
            raise JhoughError(f"{path} defines XML entities, which are refused") from error
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise JhoughError(f"{path} is not valid XML: {error}") from error
    if root.tag.rpartition("}")[2] != "annotation":
        raise JhoughError(f"{path} is not a Pascal VOC label file: its root is <{root.tag}>")
    objects = enumerate(root.iterfind("{*}object"), 1)
    return _text(root, "filename"), [_mark(item, f"{path}, object {n}") for n, item in objects]


def _mark(item: Element, where: str) -> Mark:
    box, name = item.find("{*}bndbox"), _text(item, "name")
    if box is None or not name:
        raise JhoughError(f"{where} needs both a <name> and a <bndbox>")
    corners = [number(_text(box, corner), f"{where}, <{corner}>") for corner in _CORNERS]
    return Mark(corners, class_name(name, where), difficult=flag(_text(item, "difficult"), where))


def _text(parent: Element, tag: str) -> str:
    return parent.findtext("{*}" + tag, "").strip()


def _is_text(path: Path) -> bool:
    with reading(path) as file:
        return b"pascal annotation" in file.readline(100).lower()


def _parse_text(path: Path) -> tuple[str, list[Mark]]:
    text, marks = read_text(path), []
    for index, line in enumerate(text.splitlines(), 1):
        if line.startswith("Bounding box for object"):
            where = f"{path}, line {index}"
            if not (box := _TEXT_BOX.search(line)):
                raise JhoughError(f"{where}: not a bounding box of a PASCAL annotation")
            corners = [number(value, where) for value in box.groups()[2:]]
            marks.append(Mark(corners, box[1], difficult="Difficult" in box[2]))
    image = _TEXT_IMAGE.search(text)
    return image[1] if image else "", marks
