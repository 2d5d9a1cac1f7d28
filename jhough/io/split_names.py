"""Recognises the names of a data set's splits, however they are spelled."""

import re
from collections.abc import Mapping
from pathlib import Path

from jhough.records import JhoughError

# The names that splits go by, in any letter case, and with a year as in val2017.
_SPLIT_NAMES = {
    "trainval": "train[-_]?val",
    "train": "train(ing)?",
    "val": "val(id(ation)?)?",
    "test": "test(ing)?",
}


def split_kind(name: str) -> str | None:
    """Which of trainval, train, val and test a split's name means, if any."""
    kinds = (
        k for k, names in _SPLIT_NAMES.items() if re.fullmatch(rf"{names}(20\d\d)?", name, re.I)
    )
    return next(kinds, None)


def choose_split[Part](splits: Mapping[str, Part], split: str, source: Path) -> Part:
    """The part of a data set that has this name, or another spelling of it."""
    kind = split_kind(split) if split.isalpha() else None
    alike = [n for n in splits if n.lower() == split.lower() or (kind and split_kind(n) == kind)]
    if split not in splits and len(alike) != 1:
        known = sorted(splits, key=lambda name: ("_" in name, name))[:8]  # VOC has 80 more
        raise JhoughError(f"{source} has no split {split!r}; it has {', '.join(known) or 'none'}")
    return splits[split if split in splits else alike[0]]
