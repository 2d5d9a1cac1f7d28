"""Chooses the images to train on and the images to score on, so that they share none."""

import dataclasses
import os
import warnings
from typing import Literal

from jhough.io.datasets import list_labels, list_splits
from jhough.io.files import PathLike
from jhough.io.listing import ImageEntry, LabelListing
from jhough.io.split_names import split_kind
from jhough.records import JhoughError, JhoughWarning

Purpose = Literal["training", "scoring"]


def default_split(
    path: PathLike, images: PathLike | None, purpose: Purpose
) -> tuple[LabelListing, str | None]:
    """The labels for one purpose, and a description of the split; None if there are no splits.

    Scoring takes test or else val, and training takes trainval or train; either takes everything
    where its split is absent. An image on both sides is kept for scoring alone, unless training
    would be left with nothing. Where the two sides are the same images, a warning says so.
    """
    names = _names(path)
    own, other = names if purpose == "training" else names[::-1]
    listing = list_labels(path, images, own)
    chosen = f"the split {own!r}" if own else "all images"
    if other is None:
        return listing, chosen if own else None
    own_images, other_images = set(map(_key, listing.entries)), _keys(path, images, other)
    training, scoring = (
        (own_images, other_images) if purpose == "training" else (other_images, own_images)
    )
    loses_overlap = "scoring" if names[0] and (not names[1] or training <= scoring) else "training"
    if purpose != loses_overlap or not own_images & other_images:
        return listing, chosen
    if own_images <= other_images:
        message = f"{path} has no images for {purpose} apart from those of its split {other!r}"
        warnings.warn(message, JhoughWarning, stacklevel=2)
        return listing, chosen
    kept = [entry for entry in listing.entries if _key(entry) not in other_images]
    chosen += f" without the {len(own_images & other_images)} in {other!r}"
    return dataclasses.replace(listing, entries=kept), chosen


def _names(path: PathLike) -> tuple[str | None, str | None]:
    """The names of the training split and the scoring split."""
    names = {split_kind(name): name for name in sorted(list_splits(path), reverse=True)}
    order = ("trainval", "train") if "test" in names else ("train", "trainval")
    return names.get(order[0]) or names.get(order[1]), names.get("test") or names.get("val")


def _keys(path: PathLike, images: PathLike | None, split: str) -> set[tuple[str, int | None]]:
    """The images of the other split. One that cannot be read cannot be used, so it has none."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return set(map(_key, list_labels(path, images, split).entries))
        except JhoughError:
            return set()


def _key(entry: ImageEntry) -> tuple[str, int | None]:
    return os.path.realpath(entry.path), entry.page
