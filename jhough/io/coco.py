"""Labels in COCO's JSON."""

import json
from pathlib import Path
from typing import Any

from jhough.io.geometry import box_around
from jhough.io.image_paths import ImageResolver
from jhough.io.listing import DEFAULT_LABEL, Annotation, ImageEntry, LabelListing
from jhough.io.parsing import (
    class_name,
    parse_flag,
    parse_number,
    parse_size,
    read_text,
    with_rotation,
)
from jhough.records import JhoughError


def read(path: Path, images: Path | None) -> LabelListing:
    """The file's images, and the number of each category."""
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise JhoughError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict) or "images" not in document:
        raise JhoughError(f'{path} is not a COCO label file: it has no list of "images"')
    try:
        return _entries(document, path, ImageResolver(path.parent, images, path.stem))
    except KeyError as error:
        raise JhoughError(f"{path} is not a COCO label file: a record lacks {error}") from error
    except (TypeError, AttributeError) as error:
        raise JhoughError(f"{path} is not laid out as a COCO label file: {error}") from error


def _entries(document: dict[str, Any], path: Path, resolver: ImageResolver) -> LabelListing:
    categories = document.get("categories") or []
    names = {
        _key(category["id"]): class_name(category.get("name"), f"{path}, category {category['id']}")
        for category in categories
    }
    entries: dict[str, ImageEntry] = {}
    for image in document["images"]:
        if _key(image["id"]) in entries:
            raise JhoughError(f"{path} gives two images the id {image['id']}")
        size = parse_size(image.get("width"), image.get("height"))
        found = resolver.find(image["file_name"], path)
        entries[_key(image["id"])] = ImageEntry(found, id=image["id"], stated_size=size)
    records = document.get("annotations") or []
    for index, record in enumerate(records):
        where = f"{path}, annotation {record.get('id', index)}"
        if _key(record["image_id"]) not in entries:
            raise JhoughError(f"{where}: no image has the id {record['image_id']!r}")
        if (annotation := _annotation(record, names, where)).coordinates:
            entries[_key(record["image_id"])].objects.append(annotation)
    # Roboflow adds a category without objects, which may have the name of a real one.
    used = {_key(record.get("category_id")) for record in records}
    categories = sorted(categories, key=lambda category: _key(category["id"]) in used)
    return LabelListing(list(entries.values()), {names[_key(c["id"])]: c["id"] for c in categories})


def _key(id: object) -> str:
    """An id as text. Tables turn 7 into 7.0, and some tools into "7"."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _annotation(record: dict[str, Any], names: dict[str, str], where: str) -> Annotation:
    category = _key(record.get("category_id", DEFAULT_LABEL))
    if names and category not in names:
        raise JhoughError(f"{where}: no category has the id {category}")
    attributes = record.get("attributes")
    notes = record | attributes if isinstance(attributes, dict) else record
    return Annotation(
        _coordinates(notes, where),
        names.get(category, category),
        difficult=any(parse_flag(notes.get(key), where) for key in ("difficult", "ignore")),
        crowd=parse_flag(record.get("iscrowd"), where),
    )


def _coordinates(record: dict[str, Any], where: str) -> list[float]:
    """The box. Without one: the box around the polygons, or the only keypoint if it is labelled."""
    box, polygons = record.get("bbox"), record.get("segmentation")
    if not box or box == [0, 0, 0, 0]:
        if isinstance(polygons, list) and any(len(polygon) > 1 for polygon in polygons):
            return box_around(
                [parse_number(value, where) for polygon in polygons for value in polygon]
            )
        if len(record.get("keypoints") or ()) == 3:
            x, y, visibility = (parse_number(value, where) for value in record["keypoints"])
            return [x, y] if visibility else []
    if not isinstance(box, list) or len(box) != 4:
        raise JhoughError(
            f'{where} needs a "bbox" [x, y, width, height], a polygon or one keypoint'
        )
    x, y, width, height = (parse_number(value, where) for value in box)
    return with_rotation([x, y, x + width, y + height], record.get("rotation"), where)
