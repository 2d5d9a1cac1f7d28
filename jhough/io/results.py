"""Writes hits as JSON Lines, CSV, COCO results or YOLO labels, and their counts as CSV."""

import codecs
import contextlib
import csv
import io
import itertools
import json
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO, cast, get_args

import numpy as np

from jhough.io.columns import CORNER_COLUMNS
from jhough.io.examples import pair_labels
from jhough.io.files import PathLike, reading, replacing
from jhough.io.geometry import is_upright
from jhough.io.yolo_writer import YoloWriter
from jhough.records import Dataset, Frame, Hits, JhoughError, JhoughWarning

Format = Literal["jsonl", "csv", "coco", "yolo"]
Results = Iterable[tuple[PathLike | Frame, Hits]]
Write = Callable[[Frame, Hits], None]

_SUFFIXES: dict[str, Format] = {".jsonl": "jsonl", ".csv": "csv", ".json": "coco"}
_COLUMNS = "image label score x0 y0 x1 y1 x y angle scale probability contrast".split()  # noqa: SIM905
_COUNT_COLUMNS = ["image", "label", "count"]
_VIDEO_COLUMNS = ["frame", "time"]
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# How these files start, whatever delimiter, quotes and byte-order mark a spreadsheet gave them.
_OWN_START = re.compile(
    rb'\W*image\W+label\W+(score\W+x0|count\b)|\W*\[\s*(\]|\{"image_id")|\W*\{"image": '
)


def write_hits(
    destination: PathLike | TextIO,
    results: Results | Mapping[Any, Hits],
    *,
    format: Format | None = None,
    data: Dataset | None = None,
    labels: Sequence[str] | None = None,
) -> None:
    """Writes the hits of many images as they arrive.

    Args:
        destination: an open text file, or a path, which is replaced once all is written. For
            YOLO labels it is a folder, in which no file is ever replaced.
        results: pairs of an image's name, or its `Frame`, and its hits; or a dictionary of them.
        format: by default from the path's suffix: .csv, .json for COCO, else JSON Lines. "yolo"
            writes a text file for each image, with oriented boxes if any hit is rotated.
        data: for COCO results, the data set whose image and category numbers they refer to.
        labels: all the labels that were searched for: to pair them with COCO's categories as
            `evaluate` does, or to number YOLO's classes. By default those of the hits.
    """
    if format not in (None, *get_args(Format)):
        raise JhoughError(f"format must be jsonl, csv, coco or yolo, not {format!r}")
    pairs: Results = results.items() if isinstance(results, Mapping) else results
    frames = ((n if isinstance(n, Frame) else Frame(str(n)), hits) for n, hits in pairs)
    if not isinstance(destination, str | os.PathLike):
        if format == "yolo":
            raise JhoughError("YOLO labels are one file for each image: give the path of a folder")
        _write_text(destination, frames, format or "jsonl", data, labels)
    elif format == "yolo":
        found = list(frames)
        writer = YoloWriter(Path(destination), labels or _labels_of(found), (f for f, _ in found))
        for frame, hits in found:
            writer.add(frame, hits)
        writer.write()
    else:
        with replacing(destination) as file:
            text = cast(TextIO, codecs.getwriter("utf-8")(file, "surrogateescape"))
            _write_text(text, frames, format or format_of(destination), data, labels)


def _labels_of(results: Sequence[tuple[Frame, Hits]]) -> list[str]:
    return sorted({str(label) for _, hits in results for label in hits.label})


def _write_text(
    destination: TextIO,
    frames: Iterator[tuple[Frame, Hits]],
    format: Format,
    data: Dataset | None,
    labels: Sequence[str] | None,
) -> None:
    if format == "coco" and labels is None:
        labels, frames = _labels_of(results := list(frames)), iter(results)
    first = list(itertools.islice(frames, 1))
    timed = any(frame.time is not None for frame, _ in first)
    with writing(destination, hits_format(format, labels or (), data, timed)) as write:
        for frame, hits in itertools.chain(first, frames):
            write(frame, hits)


def format_of(path: PathLike | None) -> Format:
    """The format of hits that a file's suffix asks for."""
    return _SUFFIXES.get(Path(path or "").suffix.lower(), "jsonl")


def is_results(path: Path) -> bool:
    """Whether a file holds hits or counts as they are written here, or is about to."""
    with reading(path) as file:
        start = file.read(200).replace(b"\0", b"")  # PowerShell redirects into UTF-16
    return not start or bool(_OWN_START.match(start))


class TextFormat(NamedTuple):
    """The text of a file of results: `start`, then `text` for each image, then `end`."""

    start: str
    text: Callable[[Frame, Hits], str]
    end: str = ""


@contextlib.contextmanager
def writing(file: TextIO, format: TextFormat) -> Iterator[Write]:
    """Gives the function that writes the results of one image into an open file."""

    def write(frame: Frame, hits: Hits) -> None:
        file.write(format.text(frame, hits))
        file.flush()  # for whoever reads a pipe

    file.write(format.start)
    yield write
    file.write(format.end)


def hits_format(
    format: Format, labels: Sequence[str], data: Dataset | None, timed: bool
) -> TextFormat:
    """One record for each hit. `labels` are all that are searched for; `timed` is for videos."""
    if format == "coco":
        return _coco_format(labels, data)
    if format == "csv":
        columns = [*_COLUMNS, *_VIDEO_COLUMNS * timed, "mirrored", *CORNER_COLUMNS]
        return _csv_format(columns, lambda frame, hits: map(_csv_cells, _records(frame, hits)))
    return TextFormat("", lambda *image: "".join(json.dumps(r) + "\n" for r in _records(*image)))


def counts_format(labels: Sequence[str], timed: bool) -> TextFormat:
    """A table with a row for each image and label, zeros included."""

    def rows(frame: Frame, hits: Hits) -> Iterator[dict[str, Any]]:
        for label in labels:
            yield _frame_fields(frame) | {"label": label, "count": np.sum(hits.label == label)}

    return _csv_format(_COUNT_COLUMNS + _VIDEO_COLUMNS * timed, rows)


def _csv_format(columns: list[str], rows: Callable[[Frame, Hits], Iterable[dict]]) -> TextFormat:
    def text(frame: Frame, hits: Hits) -> str:
        return "".join(_csv_row(map(row.get, columns)) for row in rows(frame, hits))

    return TextFormat(_csv_row(columns), text)


def _coco_format(labels: Sequence[str], data: Dataset | None) -> TextFormat:
    image_ids = {os.path.realpath(e.name): e.id for e in data or () if e.id is not None}
    category_ids = _categories(labels, data if image_ids else None)
    separators = itertools.chain(["\n"], itertools.repeat(",\n"))

    def result(record: dict[str, Any]) -> dict[str, Any]:
        image, (x0, y0, x1, y1) = record["image"], record["box"]
        if image_ids and os.path.realpath(image) not in image_ids:
            raise JhoughError(f"{image} is not in the data set, so it has no COCO number")
        return {
            "image_id": image_ids.get(os.path.realpath(image), image),
            "category_id": category_ids[record["label"]],
            "bbox": [x0, y0, _shortest_decimal(x1 - x0), _shortest_decimal(y1 - y0)],
            "score": record["score"],
        }

    def text(frame: Frame, hits: Hits) -> str:
        results = [result(r) for r in _records(frame, hits) if r["label"] in category_ids]
        return "".join(next(separators) + json.dumps(one) for one in results)

    return TextFormat("[", text, "\n]\n")


def _frame_fields(frame: Frame) -> dict[str, Any]:
    timing = {} if frame.time is None else {"frame": frame.index, "time": frame.time}
    return {"image": str(frame), **timing}


def _records(frame: Frame, hits: Hits) -> Iterator[dict[str, Any]]:
    """The fields of each hit, as JSON Lines has them."""
    for index, upright in enumerate(is_upright(hits.corners)):
        record = _frame_fields(frame) | {"label": str(hits.label[index])}
        record["score"] = _shortest_decimal(hits.score[index])
        record["box"] = _shortest_decimal(hits.box[index])
        record["x"], record["y"] = _shortest_decimal(hits.xy[index])
        for field in ("angle", "scale", "probability", "contrast"):
            if math.isfinite(value := getattr(hits, field)[index]):
                record[field] = _shortest_decimal(value)
        if not upright:
            record["corners"] = _shortest_decimal(hits.corners[index])
            record["transform"] = _shortest_decimal(hits.transform[index])
            record["mirrored"] = bool(hits[index].mirrored[0])
        yield record


def _csv_cells(record: dict[str, Any]) -> dict[str, Any]:
    """A record with one number in each cell. The corners of an upright hit stay empty."""
    box = dict(zip(("x0", "y0", "x1", "y1"), record["box"], strict=True))
    corners = dict(zip(CORNER_COLUMNS, itertools.chain(*record.get("corners", ())), strict=False))
    return record | box | corners | {"mirrored": int(record.get("mirrored", False))}


def _shortest_decimal(values: Any) -> Any:
    """A number or nested lists, in the fewest digits that keep the float32 of the search."""
    return np.asarray(values, np.float32).astype(str).astype(float).tolist()


def _csv_row(cells: Iterable[Any]) -> str:
    """One line. The csv module quotes a carriage return only if its own lines end in one."""
    escaped = (
        "'" + c if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in cells
    )
    csv.writer(line := io.StringIO()).writerow(escaped)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _categories(labels: Sequence[str], data: Dataset | None) -> Mapping[str, int | str]:
    """The category of each label that has one."""
    if data is None:
        _warn("without a COCO label file to take numbers from, images and categories are named")
    if data is None or not (ids := data.category_ids):
        return {label: label for label in labels}
    paired = {own: name for name, own in pair_labels(labels, data.labels or list(ids)).items()}
    paired |= {label: label for label in labels if label in ids and label not in paired}
    for label in labels:
        if paired.get(label) not in ids:
            _warn(f"hits of {label!r} are left out: the label file has no such category")
        elif paired[label] != label:
            _warn(f"hits of {label!r} are written as {paired[label]!r}, the file's only label")
    return {label: ids[name] for label, name in paired.items() if name in ids}


def _warn(message: str) -> None:
    warnings.warn(message, JhoughWarning, stacklevel=6)
