"""Labels in CSV: one row for each object, with columns found by name."""

import csv
import dataclasses
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from jhough.io.columns import Columns, read_columns
from jhough.io.geometry import MAX_NORMALISED, box_around, centred_box
from jhough.io.image_paths import ImageResolver
from jhough.io.images import IMAGE_SUFFIXES, list_images
from jhough.io.listing import DEFAULT_LABEL, Annotation, ImageEntry
from jhough.io.parsing import class_name, parse_flag, parse_number, parse_size, read_text
from jhough.io.tiff import calibrated_unit, count_pages
from jhough.records import JhoughError, JhoughWarning

_DELIMITERS = ",;\t|"
# A title and notes may stand above the header.
_MAX_HEADER_ROW = 50
# Beside corners, a width and height this close to the box's own are not the image's.
_SAME_SIDE = 1.5
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}(?!\d)")
# How R, pandas and databases write an empty cell.
_EMPTY = frozenset({"", "na", "nan", "null", "none"})
_PAGE = re.compile(r"(.+)\[(\d+)\]")

Row = tuple[int, list[str]]


def read(path: Path, images: Path | None) -> list[ImageEntry]:
    """The images of a table. A row without coordinates lists an image without objects."""
    columns, rows, delimiter = _read_table(path)
    numeric = sorted({*columns.coordinate_columns, *columns.corner_columns})
    numbers = [(line, cell) for line, cells in rows for cell in _filled(cells, numeric)]
    _check_decimal_marks(path, numbers, delimiter)
    _warn_of_unused_angle(path, columns, rows)
    resolver = _RowImages(path, images, columns, rows[0][1] if rows else None)
    _warn_of_unknown_label(path, columns, rows)
    entries: dict[tuple[Path, int | None], ImageEntry] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        row = {role: _unescape(cells[column]) for role, column in columns.roles.items()}
        image, page = resolver.find(row, where)
        entry = entries.setdefault((image, page), ImageEntry(image, page=page))
        if _filled(cells, numeric):
            _add_object(entry, _coordinates(columns, cells, where), row, where)
    coordinates = (one.coordinates for entry in entries.values() for one in entry.objects)
    largest = max(map(max, coordinates), default=MAX_NORMALISED)
    for entry in entries.values():
        entry.relative = columns.unit == "%" or (largest < MAX_NORMALISED and columns.unit != "px")
    return list(entries.values())


def _filled(cells: list[str], columns: list[int]) -> list[str]:
    """The cells in these columns that are not empty."""
    return [cells[column] for column in columns if cells[column].lower() not in _EMPTY]


class _RowImages:
    """Finds the image and the page of each row of a table."""

    def __init__(
        self, table: Path, images: Path | None, columns: Columns, first: list[str] | None
    ) -> None:
        self._resolver = ImageResolver(table.parent, images, table.stem)
        self._found: dict[str, tuple[Path, int | None, bool]] = {}
        self._only, self._imagej, self._unit = "", False, columns.unit
        roles = columns.roles
        if first is None or "image" in roles:
            return
        # ImageJ's Label is the image's title, then after colons the region and the slice.
        title = first[roles["label"]].partition(":")[0] if "label" in roles else ""
        if Path(title).suffix.lower() in IMAGE_SUFFIXES or self._resolver.get(title):
            roles["image"], self._imagej = roles.pop("label"), True
            return
        beside = list_images(images or table.parent)
        only = self._resolver.get(table.stem) or (beside[0] if len(beside) == 1 else None)
        if not only or any(Path(cell).suffix.lower() in IMAGE_SUFFIXES for cell in first):
            raise JhoughError(
                f"{table} has no column named image: add one, or for a table of one image give it "
                "the image's name"
            )
        self._only, self._imagej = only.name, "area" in columns.names or not columns.names[0]

    def find(self, row: dict[str, str], where: str) -> tuple[Path, int | None]:
        """The file that a row names, and its page if it is a stack."""
        name = self._only or (row["image"].partition(":")[0] if self._imagej else row["image"])
        if not name:
            raise JhoughError(f"{where}: the row names no image")
        if name not in self._found:
            paged = None if self._resolver.get(name) else _PAGE.fullmatch(name)
            path = self._resolver.find(paged[1] if paged else name, where)
            if self._imagej and not self._unit and (unit := calibrated_unit(path)):
                raise JhoughError(
                    f"{where}: ImageJ measures {path} in {unit}; measure it without its scale, and "
                    "add (px) to the names of the columns"
                )
            stack = bool({"slice", "plane"} & set(row)) and not paged and count_pages(path) > 1
            self._found[name] = path, int(paged[2]) if paged else None, stack
        path, page, stack = self._found[name]
        if stack:
            number = round(parse_number(row.get("plane", row.get("slice")), where))
            page = number if "plane" in row else number - 1
        return path, page


def _read_table(path: Path) -> tuple[Columns, list[Row], str]:
    """The header's meaning, the rows below it with one cell for each name, and the delimiter."""
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter, path)
        for _, cells in itertools.islice(rows, _MAX_HEADER_ROW):
            if columns := read_columns(cells, path):
                below = [_pad_row(row, cells, path) for row in rows if row[1] != cells]
                return columns, below, delimiter
    raise JhoughError(
        f"{path} has no header row that names the columns: it needs image, then xmin, ymin, xmax "
        "and ymax (or x, y, width and height; or x and y for points), and may have label"
    )


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise JhoughError(f"{path}, line {reader.line_num}: {error}") from error


def _pad_row(row: Row, header: list[str], path: Path) -> Row:
    line, cells = row
    if any(cells[len(header) :]):
        raise JhoughError(
            f"{path}, line {line}: {len(cells)} cells under {len(header)} column names; "
            "put quotes around a value that holds a comma"
        )
    return line, cells + [""] * (len(header) - len(cells))


def _coordinates(columns: Columns, cells: list[str], where: str) -> list[float]:
    """The point, the upright box or the four corners that a row gives."""
    rotated = bool(_filled(cells, columns.corner_columns))
    used = columns.corner_columns if rotated else columns.coordinate_columns
    values = [parse_number(cells[i], f"{where}, {columns.names[i]}") for i in used]
    values = [value / 100 for value in values] if columns.unit == "%" else values
    if columns.layout == "pixel index":  # napari puts the centre of the first pixel at 0
        return [value + 0.5 for value in values]
    if rotated or columns.layout in ("corners", "point"):
        return values
    x, y, width, height = values
    return centred_box(*values) if columns.layout == "centre" else [x, y, x + width, y + height]


def _add_object(
    entry: ImageEntry, coordinates: list[float], row: dict[str, str], where: str
) -> None:
    """Adds a row's object to its image, or a further vertex to the last object."""
    if parse_number(row.get("vertex", 0), where) and entry.objects:
        last = entry.objects[-1]
        entry.objects[-1] = dataclasses.replace(
            last, coordinates=box_around([*last.coordinates, *coordinates])
        )
        return
    label = class_name(row.get("label", DEFAULT_LABEL), where)
    difficult, crowd = parse_flag(row.get("difficult"), where), parse_flag(row.get("crowd"), where)
    entry.objects.append(Annotation(coordinates, label, difficult=difficult, crowd=crowd))
    size = parse_size(row.get("image width"), row.get("image height"))
    sides = (abs(end - start) for start, end in zip(coordinates, coordinates[-2:], strict=False))
    if size and any(abs(a - b) > _SAME_SIDE for a, b in zip(size, sides, strict=True)):
        entry.stated_size = size


def _unescape(cell: str) -> str:
    """Drops the apostrophe that keeps a cell from being a formula."""
    return re.sub(r"^'(?=[-=+@\t\r])", "", cell)


def _check_decimal_marks(path: Path, numbers: list[tuple[int, str]], delimiter: str) -> None:
    """Refuses two kinds of mark in one file, and a mark that may well group thousands."""
    marked = [(line, cell) for line, cell in numbers if "," in cell or "." in cell]
    signs = {sign for _, cell in marked for sign in ",." if sign in cell}
    # Three decimals would be written on every number, and only where points are not the rule.
    may_group = len(marked) < len(numbers) and (signs == {","} or delimiter == ";")
    doubtful = [(line, cell) for line, cell in marked if _GROUPED.match(cell)]
    if len(signs) > 1 or (may_group and marked and doubtful == marked):
        line, cell = (doubtful or marked)[0]
        raise JhoughError(
            f"{path}, line {line}: {cell!r} may have a decimal mark or a thousands separator; "
            "write all numbers with one kind of decimal mark and no thousands separator"
        )


def _warn_of_unused_angle(path: Path, columns: Columns, rows: list[Row]) -> None:
    """Tables do not say whether an angle is in degrees or radians, or which way it runs."""
    column = columns.roles.get("angle")
    if column is None or columns.corner_columns or len(columns.coordinate_columns) != 4:
        return
    if any(cell.strip("-0.,") for _, cells in rows for cell in _filled(cells, [column])):
        warnings.warn(
            f"{path}: the column {columns.names[column]!r} is not used, so the boxes are upright; "
            "give the corners of rotated boxes as x1, y1, x2, y2, x3, y3, x4, y4",
            JhoughWarning,
            stacklevel=2,
        )


def _warn_of_unknown_label(path: Path, columns: Columns, rows: list[Row]) -> None:
    """Says so when a column of words may hold classes under a name that is not known."""
    first = rows[0][1] if rows and not {"label", "vertex"} & set(columns.roles) else []
    known = {*columns.coordinate_columns, *columns.roles.values()}
    words = [i for i, cell in enumerate(first) if cell[:1].isalpha() and cell.lower() not in _EMPTY]
    if names := [columns.names[i] for i in words if i not in known]:
        warnings.warn(
            f"{path} has no label column, so all objects are one class; "
            f"if {names[0]!r} holds the classes, name it label",
            JhoughWarning,
            stacklevel=2,
        )
