"""Writes hits as JSON Lines, CSV or COCO results."""

import codecs
import csv
import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TextIO, cast

import numpy as np

from jhough.io.files import PathLike, replacing
from jhough.records import Dataset, Hits, JhoughError, JhoughWarning

Format = Literal["jsonl", "csv", "coco"]
Results = Iterable[tuple[PathLike, Hits]]

_SUFFIXES: dict[str, Format] = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco"}
_COLUMNS = "image label score x0 y0 x1 y1 x y angle scale probability contrast".split()  # noqa: SIM905
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_hits(
    destination: PathLike | TextIO,
    results: Results | Mapping[Any, Hits],
    *,
    format: Format | None = None,
    data: Dataset | None = None,
) -> None:
    """Writes the hits of many images as they arrive.

    Args:
        destination: an open text file, or a path, which is replaced once all is written.
        results: pairs of an image's name and its hits, or a dictionary of them.
        format: by default from the path's suffix: .csv, .json for COCO, else JSON Lines.
        data: for COCO results, the data set whose image and category numbers they refer to.
    """
    if format not in (None, *_SUFFIXES.values()):
        raise JhoughError(f"format must be jsonl, csv or coco, not {format!r}")
    if isinstance(destination, str | os.PathLike):
        format = format or _SUFFIXES.get(Path(destination).suffix.lower())
        with replacing(destination) as file:
            text = cast(TextIO, codecs.getwriter("utf-8")(file, "surrogateescape"))
            return write_hits(text, results, format=format, data=data)
    records = _records(results.items() if isinstance(results, Mapping) else results, destination)
    if format == "csv":
        _write_csv(destination, records)
    elif format == "coco":
        _write_coco(destination, records, data)
    else:
        destination.writelines(json.dumps(record) + "\n" for record in records)


def _records(results: Results, file: TextIO) -> Iterator[dict[str, Any]]:
    """One dictionary for each hit. Flushes after each image, for whoever reads a pipe."""
    for name, hits in results:
        for i in range(len(hits)):
            record = {
                "image": str(name),
                "label": str(hits.label[i]),
                "score": _short(hits.score[i]),
            }
            record["box"] = [_short(value) for value in hits.box[i]]
            record["x"], record["y"] = map(_short, hits.xy[i])
            for field in ("angle", "scale", "probability", "contrast"):
                if math.isfinite(value := getattr(hits, field)[i]):
                    record[field] = _short(value)
            yield record
        file.flush()


def _short(value: float) -> float:
    """The shortest decimal that keeps all of a float32, in which the hits were computed."""
    return float(str(np.float32(value)))


def _write_csv(file: TextIO, records: Iterable[dict[str, Any]]) -> None:
    writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for record in records:
        record["x0"], record["y0"], record["x1"], record["y1"] = record.pop("box")
        for key in ("image", "label"):
            record[key] = "'" * record[key].startswith(_FORMULA_STARTS) + record[key]
        writer.writerow(record)


def _write_coco(file: TextIO, records: Iterable[dict[str, Any]], data: Dataset | None) -> None:
    numbered = [example for example in data or () if example.id is not None]
    image_ids = {os.path.realpath(example.name): example.id for example in numbered}
    category_ids = dict(data.category_ids) if data else {}
    if not image_ids:
        warnings.warn(
            "without a COCO label file to take numbers from, images and categories are named",
            JhoughWarning,
            stacklevel=3,
        )
    file.write("[")
    for index, record in enumerate(records):
        image, label = record["image"], record["label"]
        if image_ids and os.path.realpath(image) not in image_ids:
            raise JhoughError(f"{image} is not in the data set, so it has no COCO number")
        x0, y0, x1, y1 = record["box"]
        result = {
            "image_id": image_ids.get(os.path.realpath(image), image),
            "category_id": _category(label, category_ids),
            "bbox": [x0, y0, _short(x1 - x0), _short(y1 - y0)],
            "score": record["score"],
        }
        file.write(("," if index else "") + "\n" + json.dumps(result))
    file.write("\n]\n")


def _category(label: str, ids: Mapping[str, int]) -> int | str:
    """A label's number. Like `evaluate`, takes a file's only category for any label."""
    return next(iter(ids.values())) if len(ids) == 1 else ids.get(label, label)
