"""Recognises the columns of a table of labels by their names."""

import re
from pathlib import Path
from typing import NamedTuple

from jhough.records import JhoughError

# Names are compared in lower case, without spaces, punctuation or a unit. The first one wins.
_ROLES = {
    "image": "imagepath filepath path filename imagefilename imagefile imagename imgname imgpath"
    " file image img imageid name",
    "label": "label labelname classname class categoryname category classlabel celltype objecttype"
    " type species object tag name classid categoryid",
    "difficult": "difficult ignore",
    "crowd": "crowd iscrowd isgroupof",
    "image width": "imagewidth imgwidth width",
    "image height": "imageheight imgheight height",
    "angle": "angle rotation theta",
    "slice": "slice",  # ImageJ's page, from 1
    "plane": "axis0",  # napari's, from 0
    "vertex": "vertexindex",  # napari writes a row for each vertex of a shape
}
# The corners of rotated hits in jhough's own tables. They are empty for an upright hit.
CORNER_COLUMNS = [f"corner{number}_{axis}" for number in range(1, 5) for axis in "xy"]
_OWN_CORNERS = " ".join(CORNER_COLUMNS).replace("_", "")
_CORNERS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x1 y1 x2 y2 x3 y3 x4 y4",
    "x0 y0 x1 y1 x2 y2 x3 y3",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
    "left top right bottom",
    _OWN_CORNERS,
)
_TOP_LEFTS = ("bboxx bboxy", "bx by", "xmin ymin", "left top", "x0 y0", "x1 y1", "x y")
_CENTRES = ("xcenter ycenter", "xcentre ycentre", "centerx centery", "centrex centrey", "cx cy")
# Beside another size, width and height are the image's.
_SIZES = ("bboxwidth bboxheight", "boxwidth boxheight", "bboxw bboxh", "w h", "width height")
# Each way to give an object's coordinates, with the columns that it takes.
_LAYOUTS = (
    *(("corners", names) for names in _CORNERS),
    *(("centre", f"{centre} {size}") for centre in _CENTRES for size in _SIZES),
    *(("top left", f"{corner} {size}") for corner in _TOP_LEFTS for size in _SIZES),
    *(("point", names) for names in (*_CENTRES, "x y")),
    *(("pixel index", names) for names in ("axis2 axis1", "axis1 axis0")),
)
_PIXELS = "px|pix|pixels?"
_PERCENT = "%|percent|pct"
_LENGTHS = r"[µμumnck]?m|microns?|(?:micro|milli|nano|centi)?met(?:er|re)s?|in|inch(?:es)?|pt|å"
_UNIT = re.compile(rf"(?:[\W_]+|(?=%))(?:in\W+)?({_PIXELS}|{_PERCENT}|{_LENGTHS})[\s.)\]]*$")


class Columns(NamedTuple):
    """How a table gives its objects.

    Attributes:
        names: of all columns, in the form in which they are compared.
        layout: what the coordinates mean.
        coordinate_columns: the columns of those numbers.
        unit: theirs: "px", "%", or "" if the header does not say.
        roles: the column of each other meaning.
        corner_columns: the corners that replace the box in the rows which have them.
    """

    names: list[str]
    layout: str
    coordinate_columns: list[int]
    unit: str
    roles: dict[str, int]
    corner_columns: list[int]


def read_columns(header: list[str], path: Path) -> Columns | None:
    """The meaning of a row of names, or None if it names no coordinates."""
    names, units = map(list, zip(*map(_name_and_unit, header), strict=True))
    # Of two columns with one name, the one in pixels is taken.
    order = sorted(range(len(names)), key=lambda column: units[column] == "px")
    index = {names[column]: column for column in order if names[column]}
    index |= {name: names.index(name) for name in index if units[index[name]] != "px"}
    fitting = (pair for pair in _LAYOUTS if set(pair[1].split()) <= set(index))
    layout, wanted = next(fitting, ("", ""))
    if not layout:
        return None
    used = [index[name] for name in wanted.split()]
    unit = _common_unit([header[i] for i in used], {units[i] for i in used}, path)
    if "axis3" in index:
        raise JhoughError(f"{path} has points on four axes or more; keep the last three")
    free = {name: i for name, i in index.items() if i not in used and units[i] in ("", "px")}
    corners = [index[name] for name in _OWN_CORNERS.split() if name in index]
    left_over = {"x3", "y3", "x4", "y4"} & set(index) and len(used) < 8
    if 0 < len(corners) < 8 or (left_over and "x1" in wanted):
        raise JhoughError(f"{path} has only some of the eight columns of four corners")
    return Columns(names, layout, used, unit, _roles(free), corners)


def _name_and_unit(cell: str) -> tuple[str, str]:
    found = _UNIT.search(cell := cell.lower())
    name, unit = (cell[: found.start()], found[1]) if found else (cell, "")
    unit = "px" if re.fullmatch(_PIXELS, unit) else "%" if re.fullmatch(_PERCENT, unit) else unit
    return re.sub(r"[(\[].*|[\W_]", "", name), unit


def _common_unit(columns: list[str], units: set[str], path: Path) -> str:
    if lengths := units - {"", "px", "%"}:
        raise JhoughError(
            f"{path} gives {', '.join(columns)} in {min(lengths)}, but not the size of a pixel: "
            "convert them to pixels"
        )
    if "%" in units and len(units) > 1:
        raise JhoughError(f"{path} gives only some of {', '.join(columns)} in %: use one unit")
    return max(units)


def _roles(free: dict[str, int]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role, names in _ROLES.items():
        columns = [free[name] for name in names.split() if name in free]
        if columns := [column for column in columns if column not in roles.values()]:
            roles[role] = columns[0]
    if "frame" in free:  # in a hyperstack, the slice alone is not the page
        roles.pop("slice", None)
    return roles
