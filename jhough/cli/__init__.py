"""The command line: exit codes, and the settings of the process. `--help` imports no JAX."""

import contextlib
import gc
import importlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from jhough.cli.arguments import parse
from jhough.cli.messages import say
from jhough.records import JhoughError

# What a shell reports of a program that Ctrl-C or a closed pipe has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
# Importing JAX makes a great many objects and no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    args = parse(argv)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _keep_compilations()
    _silence_decoders()
    if isinstance(sys.stdout, io.TextIOWrapper):  # names in any script, under any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            module, name = args.run
            failed = getattr(importlib.import_module(f"jhough.cli.{module}"), name)(args)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return _PIPE_CLOSED
    except (JhoughError, OSError) as error:
        say(f"error: {error}")
        return 1
    return 1 if failed else 0


def _keep_compilations() -> None:
    """Has JAX keep compiled programs in the user's cache, unless the user chose a place."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # without a home, it only starts more slowly
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jhough")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _silence_decoders() -> None:
    """A bad file gets one line of ours, not the decoders' logs as well."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
