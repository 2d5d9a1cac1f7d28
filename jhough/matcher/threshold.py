"""The default threshold."""

from typing import Any


def default_threshold(template: Any) -> float:
    return 0.6
