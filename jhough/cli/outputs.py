"""The files that commands write, checked against those that they read before any work."""

import contextlib
import itertools
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from jhough.cli.messages import print_message
from jhough.io.files import PathLike, check_writable, make_folder, replace_file, replacing
from jhough.io.headers import FIGURE_TAG
from jhough.io.results import TextFormat, Write
from jhough.records import Frame, Hits, JhoughError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


class Outputs:
    """The outputs of one command. Raises an error if one is an input or cannot be written.

    Args:
        args: its options, with every path that it has read or will read in `read`.
        files: the files that it writes; None for an option that was not given.
        plot: the folder for its figures, or with a picture's suffix their file.
        figures: the names of those figures.
    """

    def __init__(
        self,
        args: Namespace,
        *files: PathLike | None,
        plot: Path | None = None,
        figures: Iterable[str] = (),
    ) -> None:
        self._read = set(map(_identity, args.read))
        if weights := getattr(args, "weights", None):
            self._read.update(map(_identity, [weights, *Path(weights).glob("*.safetensors")]))
        self._plot = plot or Path()
        self._drawn: set[str] = set()
        planned: set[str] = set()
        pictures = [self._path(name, planned) for name in figures] if plot else []
        written: set[object] = set()
        for path in filter(None, (*files, *pictures)):
            self._check_unread(path)
            if _identity(path) in written:
                raise JhoughError(f"cannot write {path}: two outputs have this name")
            written.add(_identity(path))
        if plot and not is_picture(plot):
            make_folder(plot)
        for path in filter(None, (*files, *pictures[:1])):
            check_writable(path)

    def save_figure(self, name: str, figure: Figure) -> None:
        """Writes a figure. One whose name was used before gets a number."""
        self._check_unread(path := self._path(name, self._drawn))  # a video may outrun its plan
        kind = path.suffix[1:].lower()
        metadata: dict[str, Any] = {"png": {"metadata": {"Software": FIGURE_TAG}}}
        metadata["jpg"] = metadata["jpeg"] = {"pil_kwargs": {"comment": FIGURE_TAG}}
        with replacing(path) as file:
            figure.savefig(file, format=kind, **metadata.get(kind, {}))

    def _check_unread(self, path: PathLike) -> None:
        if _identity(path) in self._read:
            raise JhoughError(f"cannot write {path}: it is also an input")

    def _path(self, name: str, taken: set[str]) -> Path:
        first = self._plot if is_picture(self._plot) else self._plot / f"{name}.png"
        path = next(path for path in _numbered(first) if path.name.casefold() not in taken)
        taken.add(path.name.casefold())
        return path


def is_picture(path: Path) -> bool:
    """Whether a path names the file of a figure."""
    return path.suffix.lower() in PICTURE_SUFFIXES


@contextlib.contextmanager
def results_file(path: PathLike, format: TextFormat) -> Iterator[Write]:
    """Writes results to NAME.partial.SUFFIX, which takes the place of `path` when the batch ends.

    If the batch is cut short, the file stays under that name. If no image is done, it is removed.
    """
    target = Path(os.path.realpath(path))
    partial = next(
        p for p in _numbered(target.with_stem(f"{target.stem}.partial")) if not os.path.lexists(p)
    )
    file = partial.open("x", encoding="utf-8", errors="surrogateescape", newline="")
    done = False

    def write(frame: Frame, hits: Hits) -> None:
        nonlocal done
        file.write(format.text(frame, hits))
        file.flush()
        done = True

    try:
        with file:
            file.write(format.start)
            try:
                yield write
            finally:
                file.write(format.end)
            file.flush()
            os.fsync(file.fileno())
        if done:
            replace_file(partial, target)
    finally:
        if not done:
            partial.unlink()
        elif partial.exists():
            print_message(
                f"stopped early: {path} is unchanged, and the finished results are in {partial}"
            )


def _numbered(first: Path) -> Iterator[Path]:
    """The path, and then the same with -2, -3 and so on."""
    yield first
    yield from (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))


def _identity(path: PathLike) -> object:
    """The same for all names of a file, whatever their links and letter case."""
    with contextlib.suppress(OSError):
        if (status := Path(path).stat()).st_ino:
            return status.st_dev, status.st_ino
    return os.path.realpath(path)
