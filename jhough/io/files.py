"""Opens, lists and replaces files, and reports each failure as the library's error."""

import contextlib
import contextvars
import os
import secrets
import shutil
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from jhough.records import JhoughError, JhoughWarning

PathLike = str | os.PathLike[str]

_OPENED: contextvars.ContextVar[set[PathLike] | None] = contextvars.ContextVar("read", default=None)


def file_name(name: PathLike) -> str:
    """A name as Python's file functions need it. Under an ASCII locale, files are in UTF-8."""
    name = os.fspath(name)
    if sys.getfilesystemencoding() != "ascii":
        return name
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


@contextlib.contextmanager
def recording_reads() -> Iterator[set[PathLike]]:
    """Gathers every path that `reading` opens in this thread, so that none is overwritten."""
    paths: set[PathLike] = set()
    token = _OPENED.set(paths)
    try:
        yield paths
    finally:
        _OPENED.reset(token)


@contextlib.contextmanager
def reading(path: PathLike, *, limit: int | None = None) -> Iterator[BinaryIO]:
    """Opens a file that is no larger than `limit` bytes."""
    if (opened := _OPENED.get()) is not None:
        opened.add(path)
    try:
        with Path(file_name(path)).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if limit is not None and size > limit:
                raise JhoughError(
                    f"{path} holds {size / 2**20:,.0f} MiB; the limit is {limit / 2**20:,.0f} MiB"
                )
            yield file
    except OSError as error:
        raise JhoughError(f"cannot read {path}: {error.strerror or error}") from error


def list_files(folder: Path, suffixes: Collection[str], *, deep: bool = False) -> list[Path]:
    """The files with one of these suffixes in any letter case, sorted, without hidden ones.

    `deep` includes the folders below, and follows each link that leads to a new folder elsewhere.
    """
    found, entered = [], [Path(os.path.realpath(folder))]

    def is_new(path: Path) -> bool:
        if not path.is_symlink():
            return True
        target = Path(os.path.realpath(path))
        if any(target.is_relative_to(old) or old.is_relative_to(target) for old in entered):
            return False
        entered.append(target)
        return True

    for parent, folders, names in os.walk(folder, followlinks=True):
        visible = sorted(name for name in folders if deep and not name.startswith("."))
        folders[:] = [name for name in visible if is_new(Path(parent, name))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def warn_about_files(what: str, examples: Sequence[object]) -> None:
    """Warns in one line with the number of these files and the first of them, if there are any."""
    if examples:
        count = f"{len(examples)}, such as " if len(examples) > 1 else "1, which is "
        warnings.warn(f"{what}: {count}{examples[0]}", JhoughWarning, stacklevel=3)


def make_folder(folder: Path) -> None:
    """Makes a folder and those above it, unless it exists."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JhoughError(f"cannot make the folder {folder}: {error.strerror}") from error


def check_writable(path: PathLike) -> None:
    """Refuses a path that `replacing` could not write. Call it before long work."""
    with _temporary_file(path):
        pass


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Opens a new file that takes the place of `path` only once it is complete."""
    with _temporary_file(path) as (temporary, target):
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_file(temporary, target)


def replace_file(new: Path, target: Path) -> None:
    """Renames a file to `target`, and keeps the permissions of the file that was there."""
    if target.exists():
        shutil.copymode(target, new)
    new.replace(target)


@contextlib.contextmanager
def _temporary_file(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """A new hidden file beside `path`, removed afterwards, and the file that `path` names."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".jhough-{secrets.token_hex(8)}.part"
    try:
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not a plain file"
            raise JhoughError(f"cannot write {path}: it is {kind}")
        if target.exists() and not os.access(target, os.W_OK):
            raise JhoughError(f"cannot write {path}: it is read-only")
        if not target.parent.is_dir():
            raise JhoughError(f"cannot write {path}: there is no folder {Path(path).parent}")
        try:
            temporary.touch(exist_ok=False)
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise JhoughError(f"cannot write {path}: {error.strerror or error}") from error
