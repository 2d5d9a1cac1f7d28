"""What the readers of all label formats share: their result, and text, numbers and flags."""

import dataclasses
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from jhough.io.examples import Mark
from jhough.io.files import reading
from jhough.io.geometry import rotated_corners
from jhough.records import Frame, JhoughError, JhoughWarning

Part = TypeVar("Part")

# Above COCO's own training labels, which take 450 MiB.
MAX_LABEL_BYTES = 2**29
# The names that splits go by, in any letter case, and with a year as in val2017.
_SPLIT_NAMES = {
    "trainval": "train[-_]?val",
    "train": "train(ing)?",
    "val": "val(id(ation)?)?",
    "test": "test(ing)?",
}


@dataclasses.dataclass
class Entry:
    """One image in a label file.

    Attributes:
        path: the image's file.
        marks: its objects.
        relative: whether their coordinates are shares of the image's size.
        id: its number in a COCO file.
        page: its index in a stack or a video.
        stated_size: the width and height that the label file gives it.
        unlabelled: whether it counts as background only because it has no label file.
    """

    path: Path
    marks: list[Mark] = dataclasses.field(default_factory=list)
    relative: bool = False
    id: int | str | None = None
    page: int | None = None
    stated_size: tuple[float, float] | None = None
    unlabelled: bool = False

    @property
    def frame(self) -> Frame:
        """The file and the page."""
        return Frame(str(self.path), self.page)


@dataclasses.dataclass(frozen=True)
class Listing:
    """The images that labels name, and for a COCO file the number of each category."""

    entries: list[Entry]
    category_ids: Mapping[str, int] = dataclasses.field(default_factory=dict)


def read_text(path: Path) -> str:
    """The text of a label file: as its byte-order mark says, or UTF-8, or else Windows-1252."""
    from bs4 import UnicodeDammit  # slow to import, and most searches read no labels

    with reading(path, limit=MAX_LABEL_BYTES) as file:
        data = file.read()
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise JhoughError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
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
    if word in ("", "false", "no", "n", "unspecified", "na"):
        return False
    return word in ("true", "yes", "y") or number(word, where) > 0


def stated_size(width: object, height: object, where: str) -> tuple[float, float] | None:
    """The size that a label file gives an image. Tools that do not know it write nothing, or 0."""
    try:
        size = number(width, where), number(height, where)
    except JhoughError:
        return None
    return size if min(size) > 0 else None


def with_rotation(box: list[float], rotation: object, where: str) -> list[float]:
    """The corners of a box under CVAT's `rotation`, in degrees clockwise; without one, the box."""
    degrees = number(rotation or 0, f"{where}, rotation")
    return rotated_corners(box, degrees) if degrees % 360 else box


def note(what: str, examples: Sequence[object]) -> None:
    """Warns in one line that something holds for these files, if there are any."""
    if examples:
        count = f"{len(examples)}, such as " if len(examples) > 1 else "1, which is "
        warnings.warn(f"{what}: {count}{examples[0]}", JhoughWarning, stacklevel=3)


def split_kind(name: str) -> str | None:
    """Which of trainval, train, val and test a split's name means, if any."""
    kinds = (
        k for k, names in _SPLIT_NAMES.items() if re.fullmatch(rf"{names}(20\d\d)?", name, re.I)
    )
    return next(kinds, None)


def choose_split(splits: Mapping[str, Part], split: str, source: Path) -> Part:
    """The part of a data set that has this name, or another spelling of it."""
    kind = split_kind(split) if split.isalpha() else None
    alike = [n for n in splits if n.lower() == split.lower() or (kind and split_kind(n) == kind)]
    if split not in splits and len(alike) != 1:
        known = sorted(splits, key=lambda name: ("_" in name, name))[:8]  # VOC has 80 more
        raise JhoughError(f"{source} has no split {split!r}; it has {', '.join(known) or 'none'}")
    return splits[split if split in splits else alike[0]]
