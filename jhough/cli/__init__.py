"""The command line: exit codes, and the settings of the process. `--help` imports no JAX."""

import contextlib
import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from jhough.cli.arguments import parse
from jhough.cli.cache import compilation_cache, handle_warning
from jhough.cli.messages import print_message
from jhough.records import JhoughError
lazy from jhough.cli.commands import run

# What a shell reports of a program that Ctrl-C or a closed pipe has ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
# Importing JAX makes a great many objects and no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    args = parse(argv)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _silence_decoders()
    if isinstance(sys.stdout, io.TextIOWrapper):  # names in any script, under any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with _exit_on_signals(), compilation_cache(), _warnings_as_lines():
            failed = run(args)  # imports JAX and OpenCV, which then read their settings
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return _PIPE_CLOSED
    except (JhoughError, OSError) as error:
        print_message(f"error: {error}")
        return 1
    return 1 if failed else 0


@contextlib.contextmanager
def _exit_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the command as Ctrl-C does, so its outputs are put in order."""
    in_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as restore:
        for number in (n for n in signal.Signals if in_main and n.name in ("SIGTERM", "SIGHUP")):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                earlier = signal.signal(number, lambda received, _: sys.exit(128 + received))
                restore.callback(signal.signal, number, earlier)
        yield


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Shows each warning once, as one line."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (line := handle_warning(str(message))) and line not in shown:
            shown.add(line)
            print_message(f"warning: {line}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def _silence_decoders() -> None:
    """A bad file gets one line of ours, not the decoders' logs as well."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
