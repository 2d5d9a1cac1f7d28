"""Finds objects in images by voting, in JAX.

Names load on first use, so that ``jhough --help`` does not wait for JAX.
"""

import importlib
from typing import Any

from jhough.runtime.forks import watch_forks

_SUBMODULES = ("contrast", "detector", "features", "io", "isk", "metrics", "ops", "plot", "svm")
_NAMES = {
    "records": ("Dataset", "Example", "Frame", "Hits", "JhoughError", "JhoughWarning"),
    "io": ("make_dataset", "read_dataset", "read_image", "read_video", "write_hits"),
    "matcher": (
        "Located",
        "Template",
        "circle",
        "filled",
        "make_template",
        "match",
        "match_each",
        "polygon",
        "rectangle",
        "rectify",
    ),
    "detector": ("Model", "detect", "detect_each", "train"),
    "evaluation": ("evaluate",),
    "locating": ("locate", "score_map"),
    "tuning": ("tune",),
    "storage": ("load", "save"),
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}

__all__ = [*_HOME, *_SUBMODULES]

watch_forks()


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOME:
        return getattr(importlib.import_module(f"{__name__}.{_HOME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
