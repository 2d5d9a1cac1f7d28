"""What the readers of all label formats share: their result, text, numbers and image search."""

import collections
import dataclasses
import functools
import math
import os
import unicodedata
from pathlib import Path, PurePosixPath

from jhough.io.examples import Mark
from jhough.io.files import reading
from jhough.io.images import list_images
from jhough.records import JhoughError

# Above COCO's own training labels, which take 450 MiB.
MAX_LABEL_BYTES = 2**29
# Where tools put images, beside the label file or its folder.
_IMAGE_FOLDERS = ("images", "jpegimages", "pngimages", "img", "imgs")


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


def flag(value: object, where: str) -> bool:
    """A yes or no; nothing means no."""
    word = str(value or "").strip().lower()
    if word in ("", "false", "no", "n", "unspecified"):
        return False
    return word in ("true", "yes", "y") or number(word, where) > 0


class ImageFinder:
    """Finds the images that a label file names, even by another computer's paths.

    A path is tried as written and without its leading folders, one by one, under `images` or else
    in the usual places around the label file. Last, it is sought by name below them.
    """

    def __init__(self, folder: Path, images: Path | None) -> None:
        self.given = images is not None
        if images is not None:
            self.roots = self.searched = [images]
            return
        above = Path(os.path.normpath(folder / ".."))
        usual = [*subfolders(folder, _IMAGE_FOLDERS), *subfolders(above, _IMAGE_FOLDERS)]
        self.searched = [folder, *usual]
        self.roots = [*self.searched, above]

    def find(self, name: str, source: object) -> Path:
        """The image that `source` calls `name`."""
        path = self.get(name)
        if path is None:
            raise JhoughError(
                f"{source} lists the image {name!r}, which is not in {self.roots[0]}: "
                "give the folder of the images with images= (--images)"
            )
        return path

    def get(self, name: str) -> Path | None:
        """Like `find`, but None for an image that is missing."""
        parts = PurePosixPath(name.strip().replace("\\", "/")).parts
        first = 1 if self.given and parts[:1] == ("/",) else 0
        for start in range(first, len(parts)):
            for root in self.roots:
                if os.path.isfile(path := root.joinpath(*parts[start:])):  # noqa: PTH113
                    return path
        matches = self._by_name.get(_key(parts[-1]), []) if parts else []
        for start in range(len(parts)):  # the longest tail of the path that fits decides
            folders = [_key(part) for part in parts[start:-1]]
            fits = [
                m for m in matches if list(map(_key, m.parts[start - len(parts) : -1])) == folders
            ]
            if len(fits) > 1:
                raise JhoughError(
                    f"the image {name!r} could be {fits[0]} or {fits[1]}: "
                    "give the right folder with images= (--images)"
                )
            if fits:
                return fits[0]
        return None

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The images below the roots, by name with and without the suffix."""
        paths = {p.resolve(): p for root in self.searched for p in list_images(root, deep=True)}
        index = collections.defaultdict(list)
        for path in paths.values():
            index[_key(path.name)].append(path)
            index[_key(path.stem)].append(path)
        return index


def subfolders(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """The folders in `folder` that have one of these lower-case names, in any letter case."""
    return sorted(path for path in folder.glob("*/") if path.name.lower() in names)


def _key(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()
