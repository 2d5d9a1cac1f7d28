"""What the readers of all label formats share: their result, and text, numbers and flags."""

import dataclasses
import math
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from jhough.io.examples import Mark
from jhough.io.files import reading
from jhough.records import JhoughError

Part = TypeVar("Part")

# Above COCO's own training labels, which take 450 MiB.
MAX_LABEL_BYTES = 2**29


@dataclasses.dataclass
class Entry:
    """One image in a label file. With `relative`, coordinates are shares of its size."""

    path: Path
    marks: list[Mark] = dataclasses.field(default_factory=list)
    relative: bool = False
    id: int | str | None = None


def read_text(path: Path) -> str:
    """The text of a label file."""
    with reading(path, limit=MAX_LABEL_BYTES) as file:
        data = file.read()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise JhoughError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise JhoughError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def read_lines(path: Path) -> list[str]:
    """The lines of a text file that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def number(value: object, where: str) -> float:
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


def flag(value: object, where: str) -> bool:
    """A yes or no; nothing means no."""
    word = str(value or "").strip().lower()
    if word in ("", "false", "no", "n", "unspecified"):
        return False
    return word in ("true", "yes", "y") or number(word, where) > 0


def choose_split(splits: Mapping[str, Part], split: str, source: Path) -> Part:
    """The part of a data set that has this name."""
    if split not in splits:
        known = sorted(splits, key=lambda name: ("_" in name, name))[:8]  # VOC has 80 more
        raise JhoughError(f"{source} has no split {split!r}; it has {', '.join(known) or 'none'}")
    return splits[split]
