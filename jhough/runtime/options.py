"""Checks the plain numbers and choices that callers give to whole jobs."""

import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jhough.records import JhoughError

# A last axis no longer than this holds colours, not columns.
_MAX_COLOURS = 4


def one_of(name: str, value: Any, choices: Collection[str]) -> Any:
    """Returns the value if it is among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise JhoughError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def check_integer(name: str, value: Any, minimum: int, maximum: float = np.inf) -> int:
    """Returns the value if it is a whole number within the limits."""
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        limits = f"{minimum} or more" if maximum == np.inf else f"from {minimum} to {maximum}"
        raise JhoughError(f"{name} must be a whole number, {limits}, not {value!r}")
    return int(value)


def check_positive(name: str, value: Any, shapes: list[tuple[int, ...]]) -> None:
    """Refuses anything but None, or positive numbers in one of these shapes."""
    if value is None:
        return
    fits = np.shape(value) in shapes and _numeric(value)
    if not fits or not np.all(np.isfinite(value) & np.greater(value, 0)):
        raise JhoughError(f"{name} must be a finite number above 0, not {value!r}")


def check_pair(
    given: Any, name: str, form: str = "(low, high)", endless: bool = False
) -> tuple[float, float]:
    """Two finite numbers, of which the second may be infinite if `endless`."""
    try:
        first, second = (float(value) for value in given)
    except TypeError, ValueError:
        first = second = np.nan
    if not (np.isfinite(first) and (np.isfinite(second) or (endless and second > 0))):
        raise JhoughError(f"{name} must be two finite numbers {form}, not {given!r}")
    return first, second


def angle_range(angles: Any) -> tuple[float, float]:
    """A range of degrees that rises, and spans a whole turn at most. None is upright."""
    low, high = (0.0, 0.0) if angles is None else check_pair(angles, "angles")
    width = high - low if high >= low else (high - low) % 360 or 360
    return (-180.0, 180.0) if width >= 360 else (low, low + width)


def check_limits(top: Any, min_score: Any, overlap: Any) -> None:
    """Refuses limits on the hits that make no sense."""
    if top is not None:
        check_integer("top", top, 0)
    if min_score is not None and not (_is_number(min_score) and not np.isnan(min_score)):
        raise JhoughError(f"min_score must be one number, not {min_score!r}")
    if overlap is not None and not (_is_number(overlap) and 0 < overlap <= 1):
        raise JhoughError(f"overlap must be above 0 and at most 1, not {overlap!r}")


def threshold(default: Any, top: int | None, min_score: float | None) -> float:
    """The least score of a hit: as given, or none under `top`, or else the default."""
    if min_score is not None:
        return float(min_score)
    return float(default) if top is None else -np.inf


def some_labels(labels: Any, known: Sequence[str], subject: str) -> list[str]:
    """The labels that were asked for, sorted; all of them for None."""
    names = list(known) if labels is None else np.ravel(labels).astype(str).tolist()
    if not names or set(names) - set(known):
        raise JhoughError(f"{subject} {', '.join(known)}, but was asked for {labels!r}")
    return sorted(set(names))


def check_frames(frames: Iterable[Any]) -> Iterable[Any]:
    """Refuses one image where many are wanted, since its rows would pass for frames."""
    shape: Sequence[int] = getattr(frames, "shape", ())
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= _MAX_COLOURS):
        raise JhoughError(f"give a sequence of images, such as [image], not one of shape {shape}")
    return frames


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and _numeric(value)


def _numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iuf"
