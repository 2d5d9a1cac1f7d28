"""Checks the plain numbers and choices that callers give to whole jobs."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jhough.records import JhoughError


def one_of(name: str, value: Any, choices: Collection[str]) -> Any:
    """Returns the value if it is among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise JhoughError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def whole(name: str, value: Any, least: int, most: float = np.inf) -> int:
    """Returns the value if it is a whole number within the limits."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"{least} or more" if most == np.inf else f"from {least} to {most}"
        raise JhoughError(f"{name} must be a whole number, {limits}, not {value!r}")
    return int(value)


def check_positive(name: str, value: Any, shapes: list[tuple[int, ...]]) -> None:
    """Refuses anything but None, or positive numbers in one of these shapes."""
    if value is None:
        return
    if np.shape(value) not in shapes or not np.all(np.isfinite(value) & np.greater(value, 0)):
        raise JhoughError(f"{name} must be a finite number above 0, not {value!r}")


def check_limits(top: Any, min_score: Any, overlap: Any) -> None:
    """Refuses limits on the hits that make no sense."""
    if top is not None:
        whole("top", top, 0)
    scores = list(min_score.values()) if isinstance(min_score, Mapping) else min_score
    if scores is not None and np.isnan(scores).any():
        raise JhoughError("min_score must be a number, not NaN")
    if overlap is not None and not 0 < overlap <= 1:
        raise JhoughError(f"overlap must be above 0 and at most 1, not {overlap!r}")
