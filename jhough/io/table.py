"""Labels in CSV: one row for each object, with columns found by name."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from jhough.io.examples import DEFAULT_LABEL, Mark
from jhough.io.finder import ImageFinder
from jhough.io.listing import Entry, class_name, flag, number, read_text
from jhough.records import JhoughError, JhoughWarning

# Names are compared in lower case, without spaces, punctuation or a unit. The first one wins.
_ROLES = {
    "image": "imagepath filepath path filename imagefilename imagefile imagename imgname imgpath"
    " file image img imageid name",
    "label": "label labelname classname class categoryname category classlabel celltype objecttype"
    " type species object tag name classid categoryid",
    "difficult": "difficult ignore",
    "crowd": "crowd iscrowd isgroupof",
}
_CORNERS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
    "left top right bottom",
)
_TOP_LEFTS = ("bboxx bboxy", "bx by", "xmin ymin", "left top", "x0 y0", "x1 y1", "x y")
_CENTRES = ("xcenter ycenter", "xcentre ycentre", "centerx centery", "centrex centrey", "cx cy")
_SIZES = ("bboxwidth bboxheight", "width height", "w h")
# Each way to give a place, with the columns that it takes.
_LAYOUTS = (
    *(("corners", names) for names in _CORNERS),
    *(("centre", f"{centre} {size}") for centre in _CENTRES for size in _SIZES),
    *(("top left", f"{corner} {size}") for corner in _TOP_LEFTS for size in _SIZES),
    *(("point", names) for names in (*_CENTRES, "x y")),
)
_DELIMITERS = ",;\t|"
# A title and notes may stand above the header.
_MAX_HEADER_ROW = 50
# No box in pixels lies wholly below this, so such numbers are shares of the image's size.
_MAX_SHARE = 2.0
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}(?!\d)")

Row = tuple[int, list[str]]


def read(path: Path, images: Path | None) -> list[Entry]:
    """The images of a table. A row without coordinates lists an image without objects."""
    header, rows, delimiter = _table(path)
    layout, places = _layout(header)
    roles = _roles(header)
    _check_decimal_marks(
        path, [(line, cells[i]) for line, cells in rows for i in places if cells[i]], delimiter
    )
    _warn_of_unknown_label(path, header, rows, known={*places, *roles.values()}, roles=roles)
    finder = ImageFinder(path.parent, images)
    entries: dict[Path, Entry] = {}
    paths: dict[str, Path] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        row = {role: _unescape(cells[column]) for role, column in roles.items()}
        if not row["image"]:
            raise JhoughError(f"{where}: the row names no image")
        if row["image"] not in paths:
            paths[row["image"]] = finder.find(row["image"], where)
        entry = entries.setdefault(paths[row["image"]], Entry(paths[row["image"]]))
        if any(cells[column] for column in places):
            values = [number(cells[column], f"{where}, {header[column]}") for column in places]
            entry.marks.append(_mark(_place(layout, values), row, where))
    largest = max((max(m.place) for e in entries.values() for m in e.marks), default=_MAX_SHARE)
    for entry in entries.values():
        entry.relative = largest < _MAX_SHARE
    return list(entries.values())


def _table(path: Path) -> tuple[list[str], list[Row], str]:
    """The header's names, the rows below it with one cell for each name, and the delimiter."""
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter, path)
        for _, cells in itertools.islice(rows, _MAX_HEADER_ROW):
            header = [re.sub(r"[(\[].*|[\W_]", "", cell.lower()) for cell in cells]
            if _layout(header)[1] and "image" in _roles(header):
                return (
                    header,
                    [_fit(row, cells, path) for row in rows if row[1] != cells],
                    delimiter,
                )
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


def _fit(row: Row, header: list[str], path: Path) -> Row:
    line, cells = row
    if any(cells[len(header) :]):
        raise JhoughError(
            f"{path}, line {line}: {len(cells)} cells under {len(header)} column names; "
            "put quotes around a value that holds a comma"
        )
    return line, cells + [""] * (len(header) - len(cells))


def _layout(header: list[str]) -> tuple[str, list[int]]:
    """How the table gives places, and in which columns; none if it does not."""
    for layout, names in _LAYOUTS:
        if set(names.split()) <= set(header):
            return layout, [header.index(name) for name in names.split()]
    return "", []


def _roles(header: list[str]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role, names in _ROLES.items():
        columns = [header.index(name) for name in names.split() if name in header]
        if free := [column for column in columns if column not in roles.values()]:
            roles[role] = free[0]
    return roles


def _place(layout: str, values: list[float]) -> list[float]:
    if layout in ("corners", "point"):
        return values
    x, y, width, height = values
    if layout == "centre":
        x, y = x - width / 2, y - height / 2
    return [x, y, x + width, y + height]


def _mark(place: list[float], row: dict[str, str], where: str) -> Mark:
    label = class_name(row.get("label", DEFAULT_LABEL), where)
    difficult, crowd = flag(row.get("difficult"), where), flag(row.get("crowd"), where)
    return Mark(place, label, difficult=difficult, crowd=crowd)


def _unescape(cell: str) -> str:
    """Drops the apostrophe that keeps a cell from being a formula."""
    return re.sub(r"^'(?=[-=+@])", "", cell)


def _check_decimal_marks(path: Path, numbers: list[tuple[int, str]], delimiter: str) -> None:
    """Refuses two kinds of mark in one file, and a mark that may well group thousands."""
    marked = [(line, cell) for line, cell in numbers if "," in cell or "." in cell]
    marks = {mark for _, cell in marked for mark in ",." if mark in cell}
    # Three decimals would be written on every number, and only where points are not the rule.
    may_group = len(marked) < len(numbers) and (marks == {","} or delimiter == ";")
    doubtful = [(line, cell) for line, cell in marked if _GROUPED.match(cell)]
    if len(marks) > 1 or (may_group and marked and doubtful == marked):
        line, cell = (doubtful or marked)[0]
        raise JhoughError(
            f"{path}, line {line}: {cell!r} may have a decimal mark or a thousands separator; "
            "write all numbers with one kind of decimal mark and no thousands separator"
        )


def _warn_of_unknown_label(
    path: Path, header: list[str], rows: list[Row], *, known: set[int], roles: dict[str, int]
) -> None:
    """Says so when a column of words may hold classes under a name that is not known."""
    first = rows[0][1] if rows and "label" not in roles else []
    if names := [
        header[i] for i, cell in enumerate(first) if i not in known and cell[:1].isalpha()
    ]:
        warnings.warn(
            f"{path} has no label column, so all objects are one class; "
            f"if {names[0]!r} holds the classes, name it label",
            JhoughWarning,
            stacklevel=2,
        )
