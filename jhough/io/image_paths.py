"""Finds the images that label files name, even by the paths of another computer."""

import collections
import functools
import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from jhough.io.files import file_name, list_files
from jhough.io.images import IMAGE_SUFFIXES
from jhough.records import JhoughError

# Where labelling tools put images: beside the label file, or beside its folder.
_IMAGE_FOLDERS = ("images", "jpegimages", "pngimages", "img", "imgs")
_ADVICE = "give the folder of the images with images= (--images)"


class ImageResolver:
    """Looks under `images`, or else in the usual places around the labels' `folder`.

    A path is tried as written and then without its leading folders, one by one. Last, its name is
    sought in the folders below, in any letter case and with any suffix that it lacks. A folder
    that ends the label file's `stem`, as val2017 ends instances_val2017, is searched too.
    """

    def __init__(self, folder: Path, images: Path | None, stem: str = "") -> None:
        above = Path(os.path.normpath(folder / ".."))
        usual = [*subfolders(folder, _IMAGE_FOLDERS), *subfolders(above, _IMAGE_FOLDERS)]
        self._moved = images is not None
        self._searched = [folder, *usual] if images is None else [images]
        self._roots = [*self._searched, above] if images is None else [images]
        endings = {stem.lower(), stem.lower().rpartition("_")[2]}
        named = [path for root in self._roots if stem for path in subfolders(root, endings)]
        self._roots[1:1] = named
        self._searched += named
        self._holds_images = functools.cache(lambda path: bool(list_files(path, IMAGE_SUFFIXES)))
        self._claims: dict[Path, str] = {}

    def find(self, name: str, source: object) -> Path:
        """The image that `source` calls `name`."""
        path = self.get(name)
        if path is None:
            raise self.missing(name, source)
        other = self._claims.setdefault(path, name)
        if not _ends_with(*sorted((path_parts(name), path_parts(other)), key=len, reverse=True)):
            raise JhoughError(f"{source}: {other!r} and {name!r} would both be {path}: {_ADVICE}")
        return path

    def missing(self, name: str, source: object) -> JhoughError:
        """The error for an image that is not there."""
        return JhoughError(
            f"{source} lists the image {name!r}, which is missing from {self._roots[0]}: "
            f"restore it, or {_ADVICE}"
        )

    def get(self, name: str) -> Path | None:
        """Like `find`, but None for an image that is missing."""
        tails = []
        for tail in path_tails(name, absolute=not self._moved):
            tails.append(tail)
            paths = [root.joinpath(*tail) for root in self._roots]
            if found := next(filter(os.path.isfile, paths), None):
                return found
            if any(self._holds_images(path.parent) for path in paths):
                break  # the folder is here, so the same name in another one is another image
        for tail in tails:
            namesakes = self._by_name.get(_fold(tail[-1]), [])
            fits = [path for path in namesakes if _ends_with(path.absolute().parts[:-1], tail[:-1])]
            if len(fits) > 1:
                raise JhoughError(f"the image {name!r} could be {fits[0]} or {fits[1]}: {_ADVICE}")
            if fits:
                return fits[0]
        return None

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The images below the searched folders, by name with and without the suffix."""
        found = (
            path for root in self._searched for path in list_files(root, IMAGE_SUFFIXES, deep=True)
        )
        index = collections.defaultdict(list)
        for path in {(path.parent.resolve(), path.name): path for path in found}.values():
            index[_fold(path.name)].append(path)
            index[_fold(path.stem)].append(path)
        return index


def path_parts(name: str) -> tuple[str, ...]:
    """The parts of a path written on any system."""
    return PurePosixPath(file_name(name.strip()).replace("\\", "/").replace("\0", "")).parts


def path_tails(name: str, *, absolute: bool = True) -> list[tuple[str, ...]]:
    """A path's parts, then the same without the first, and so on down to its last."""
    parts = path_parts(name)
    tails = [parts[start:] for start in range(len(parts))]
    return [tail for tail in tails if absolute or not Path(*tail).is_absolute()]


def subfolders(folder: Path, names: Collection[str]) -> list[Path]:
    """The folders in `folder` that have one of these lower-case names, in any letter case."""
    return sorted(path for path in folder.glob("*") if path.name.lower() in names and path.is_dir())


def _ends_with(parts: Sequence[str], tail: Sequence[str]) -> bool:
    return list(map(_fold, parts[len(parts) - len(tail) :])) == list(map(_fold, tail))


def _fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()
