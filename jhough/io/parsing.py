"""Parses the text, numbers, names and flags of label files."""

import math
import unicodedata
from pathlib import Path

lazy from bs4 import UnicodeDammit

from jhough.io.files import reading
from jhough.io.geometry import rotated_corners
from jhough.records import JhoughError

# Above COCO's own training labels, which take 450 MiB.
MAX_LABEL_BYTES = 2**29


def read_text(path: Path) -> str:
    """The text of a label file: as its byte-order mark says, or UTF-8, or else Windows-1252."""
    with reading(path, limit=MAX_LABEL_BYTES) as file:
        data = file.read()
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise JhoughError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text


def read_lines(path: Path) -> list[str]:
    """The lines of a text file that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def parse_number(value: object, where: str) -> float:
    """A finite number, which may be written with a decimal comma."""
    try:
        result = float(str(value).replace(",", ".").replace("−", "-"))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise JhoughError(f"{where}: {str(value)[:40]!r} is not a number")
    return result


def class_name(value: object, where: object) -> str:
    """A label, with accents and spaces in one form so that look-alikes are one class."""
    name = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if value is None or not name:
        raise JhoughError(f"{where}: a label is empty")
    return name


def parse_flag(value: object, where: str) -> bool:
    """A yes or no; nothing means no."""
    word = str(value or "").strip().lower()
    if word in ("", "false", "no", "n", "unspecified", "na"):
        return False
    return word in ("true", "yes", "y") or parse_number(word, where) > 0


def parse_size(width: object, height: object) -> tuple[float, float] | None:
    """The size that a label file gives an image. Tools that do not know it write nothing, or 0."""
    try:
        size = parse_number(width, "width"), parse_number(height, "height")
    except JhoughError:
        return None
    return size if min(size) > 0 else None


def with_rotation(box: list[float], rotation: object, where: str) -> list[float]:
    """The corners of a box under CVAT's `rotation`, in degrees clockwise; without one, the box."""
    degrees = parse_number(rotation or 0, f"{where}, rotation")
    return rotated_corners(box, degrees) if degrees % 360 else box
