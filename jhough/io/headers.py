"""Reads an image file's header without decoding it: format, size and orientation."""

import contextlib
import importlib
import re
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from jhough.io.files import PathLike, reading

# The commands write this into their figures, so that none is taken for an image to search.
FIGURE_TAG = "Drawn by jhough"
# The tag lies within this many bytes of the start.
_TAG_BYTES = 256
# The names are those of Pillow's plugins.
_SIGNATURES = {
    "Tiff": rb"II[*+]\0|MM\0[*+]",
    "Png": rb"\x89PNG",
    "Jpeg": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "Gif": rb"GIF8",
}


class Header(NamedTuple):
    """An image's size as stored, its EXIF orientation, and whether it is a moving GIF."""

    width: int
    height: int
    orientation: int
    animated: bool = False


def file_format(path: PathLike) -> str | None:
    """The format that a file's first bytes show, if it is one of `_SIGNATURES`."""
    with reading(path) as file:
        start = file.read(12)
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, start, re.S)), None)


def read_header(path: PathLike) -> Header | None:
    """The header of a PNG, JPEG, WebP or GIF file; None for another format or a broken header."""
    if (kind := file_format(path)) in (None, "Tiff"):
        return None
    # `Image.open` would refuse sizes within our limit.
    opener = getattr(importlib.import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")
    with reading(path) as file, contextlib.suppress(Exception):  # each plugin has errors of its own
        picture = opener(file)
        orientation = _exif_orientation(picture.info.get("exif", b""))
        width, height = picture.size
        return Header(width, height, orientation, kind == "Gif" and picture.is_animated)
    return None


def is_figure(path: Path) -> bool:
    """Whether one of the commands drew this picture."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return FIGURE_TAG.encode() in file.read(_TAG_BYTES)
    return False


def _exif_orientation(block: bytes) -> int:
    """The orientation in an EXIF block. Like a viewer, takes a broken block as upright."""
    with contextlib.suppress(Exception):  # Pillow has errors of many kinds for one
        (exif := Image.Exif()).load(block)
        if (orientation := exif[ExifTags.Base.Orientation]) in range(1, 9):
            return int(orientation)
    return 1
