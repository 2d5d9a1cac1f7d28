"""The files that commands write, checked before the long work starts."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from jhough.io.files import PathLike, check_writable, replacing
from jhough.records import JhoughError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def check_output(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuses a path that cannot be written, or that would overwrite one of the inputs."""
    check_writable(path)
    if os.path.realpath(path) in {os.path.realpath(given) for given in inputs if given}:
        raise JhoughError(f"cannot write {path}: it is also an input")


class Pictures:
    """Writes figures into a folder, or to one file if the target has a picture's suffix."""

    def __init__(self, target: Path, inputs: Iterable[PathLike | None] = ()) -> None:
        self._target = target
        self._written: set[str] = set()
        if target.suffix.lower() not in PICTURE_SUFFIXES:
            try:
                target.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise JhoughError(f"cannot make the folder {target}: {error.strerror}") from error
        check_output(self._path("check"), inputs)

    def save(self, name: str, figure: "Figure") -> None:
        """Writes a figure. One whose name was used before gets a number."""
        path = first = self._path(name)
        copies = 1
        while path.name.casefold() in self._written:
            copies += 1
            path = first.with_stem(f"{first.stem}-{copies}")
        self._written.add(path.name.casefold())
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())

    def _path(self, name: str) -> Path:
        is_file = self._target.suffix.lower() in PICTURE_SUFFIXES
        return self._target if is_file else self._target / f"{name}.png"
