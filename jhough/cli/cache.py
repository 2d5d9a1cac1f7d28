"""Manages JAX's compilation cache: removes damaged entries and limits its size."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

# Enough for the programs of some dozens of different searches and trainings.
MAX_BYTES = 2**29
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_CACHE_ERROR = re.compile(
    r"Error (reading|writing) persistent compilation cache entry for '(.*?)':"
)


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Has JAX keep compiled programs in the user's cache, unless the user chose a place.

    Call it before JAX is imported. Afterwards the least recently used entries are dropped.
    """
    folder = None
    if _FOLDER not in os.environ:
        with contextlib.suppress(OSError, RuntimeError):  # without a home, it only starts slowly
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jhough")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ[_FOLDER] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        yield
    finally:
        if folder:
            with contextlib.suppress(OSError):  # read-only, or another command is at it too
                _trim(folder)


def handle_warning(message: str) -> str | None:
    """What to tell the user of a warning. A damaged cache entry is removed, for JAX to replace."""
    if not (fault := _CACHE_ERROR.match(message)):
        return message
    folder = os.environ.get(_FOLDER, "")
    if fault[1] == "reading" and os.access(folder, os.W_OK):
        with contextlib.suppress(OSError):
            for entry in Path(folder).glob(f"{glob.escape(fault[2])}-*-cache"):
                entry.unlink(missing_ok=True)
            return None
    return f"cannot write to the compilation cache {folder}, so commands start slowly"


def _trim(folder: Path) -> None:
    entries = {path: path.stat() for path in folder.iterdir() if path.is_file()}
    size = 0
    for path in sorted(entries, key=lambda p: -max(entries[p].st_atime, entries[p].st_mtime)):
        if (size := size + entries[path].st_size) > MAX_BYTES:
            path.unlink()
