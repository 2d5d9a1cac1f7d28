"""Labels in COCO's JSON."""

import json
from pathlib import Path
from typing import Any

from jhough.io.examples import DEFAULT_LABEL, Mark
from jhough.io.finder import ImageFinder
from jhough.io.listing import Entry, class_name, flag, number, read_text
from jhough.records import JhoughError


def read(path: Path, images: Path | None) -> tuple[list[Entry], dict[str, int]]:
    """The file's images, and the number of each category."""
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise JhoughError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict) or "images" not in document:
        raise JhoughError(f'{path} is not a COCO label file: it has no list of "images"')
    try:
        return _entries(document, path, ImageFinder(path.parent, images))
    except KeyError as error:
        raise JhoughError(f"{path} is not a COCO label file: a record lacks {error}") from error
    except (TypeError, AttributeError) as error:
        raise JhoughError(f"{path} is not laid out as a COCO label file: {error}") from error


def _entries(
    document: dict[str, Any], path: Path, finder: ImageFinder
) -> tuple[list[Entry], dict[str, int]]:
    categories = document.get("categories") or []
    names = {str(category["id"]): class_name(category["name"], path) for category in categories}
    entries: dict[str, Entry] = {}
    for image in document["images"]:
        if str(image["id"]) in entries:
            raise JhoughError(f"{path} gives two images the id {image['id']}")
        entries[str(image["id"])] = Entry(finder.find(image["file_name"], path), id=image["id"])
    for index, record in enumerate(document.get("annotations") or []):
        where = f"{path}, annotation {record.get('id', index)}"
        if str(record["image_id"]) not in entries:
            raise JhoughError(f"{where}: no image has the id {record['image_id']!r}")
        entries[str(record["image_id"])].marks.append(_mark(record, names, where))
    return list(entries.values()), {names[str(c["id"])]: c["id"] for c in categories}


def _mark(record: dict[str, Any], names: dict[str, str], where: str) -> Mark:
    category = str(record.get("category_id", DEFAULT_LABEL))
    if names and category not in names:
        raise JhoughError(f"{where}: no category has the id {category}")
    attributes = record.get("attributes")
    notes = record | attributes if isinstance(attributes, dict) else record
    return Mark(
        _place(record, where),
        names.get(category, category),
        difficult=flag(notes.get("difficult"), where) or flag(notes.get("ignore"), where),
        crowd=flag(record.get("iscrowd"), where),
    )


def _place(record: dict[str, Any], where: str) -> list[float]:
    """The box, or the point of an object that has one keypoint and no box."""
    if not record.get("bbox") and len(record.get("keypoints") or ()) == 3:
        return [number(value, where) for value in record["keypoints"][:2]]
    if not isinstance(record.get("bbox"), list) or len(record["bbox"]) != 4:
        raise JhoughError(f'{where}: "bbox" must be [x, y, width, height]')
    x, y, width, height = (number(value, where) for value in record["bbox"])
    return [x, y, x + width, y + height]
