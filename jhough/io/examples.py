"""Builds examples from what any label format says, and data sets from memory."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jhough.io.geometry import order_clockwise, rotated_corners
from jhough.io.images import read_image
from jhough.records import Dataset, Example, JhoughError

DEFAULT_LABEL = "object"

# A side in pixels, or (width, height).
Size = float | tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Mark:
    """One labelled object: a point (2 coordinates), an upright box (4) or a rotated box (8)."""

    place: Sequence[float]
    label: str = DEFAULT_LABEL
    difficult: bool = False
    crowd: bool = False


def any_rotated(images: Iterable[Iterable[Mark]]) -> bool:
    """Whether the annotations of any image include a rotated box."""
    return any(len(mark.place) == 8 for marks in images for mark in marks)


def make_example(
    name: str,
    read: Callable[[], np.ndarray],
    marks: Sequence[Mark],
    *,
    size: Size | None,
    rotated: bool,
    id: int | str | None = None,
) -> Example:
    """Builds one example. Points become boxes of `size`; only a `rotated` one has corners."""
    if not all(np.isfinite(mark.place).all() for mark in marks):
        raise JhoughError(f"a box of {name} has a coordinate that is not a finite number")
    corners = np.reshape([_corners(name, mark.place, size) for mark in marks], (-1, 4, 2))
    return Example(
        name=name,
        read=read,
        box=np.hstack([corners.min(axis=1), corners.max(axis=1)]),
        corners=order_clockwise(corners) if rotated else None,
        label=np.array([mark.label for mark in marks], str),
        difficult=np.array([mark.difficult for mark in marks], bool),
        crowd=np.array([mark.crowd for mark in marks], bool),
        id=id,
    )


def pair_labels(found: Sequence[str], labelled: Sequence[str]) -> dict[str, str]:
    """For each label of the data, the finder's label that stands for it.

    Labels pair by name, except that a finder's only label stands for the data's only label.
    """
    if len(found) == len(labelled) == 1:
        return {labelled[0]: found[0]}
    return {label: label for label in labelled if label in found}


def _corners(name: str, place: Sequence[float], size: Size | None) -> Sequence[float]:
    if len(place) > 2:
        return place if len(place) == 8 else rotated_corners(place)
    if size is None:
        raise JhoughError(
            f"{name} is labelled with points: give the objects' size in pixels with size= (--size)"
        )
    if np.size(size) > 2 or not np.all(np.greater(size, 0)):
        raise JhoughError(f"size must be one or two positive numbers, not {size}")
    half = np.divide(size, 2)
    return rotated_corners([*np.subtract(place, half), *np.add(place, half)])


def make_dataset(
    images: Iterable[Any],
    boxes: Iterable[Any],
    labels: Iterable[Any] | str | None = None,
    *,
    size: Size | None = None,
) -> Dataset:
    """Builds a data set from memory.

    Args:
        images: arrays, or paths of image files.
        boxes: for each image, ``[n, 4]`` boxes ``(x0, y0, x1, y1)`` in pixels, the ``[n, 4, 2]``
            corners ``(x, y)`` of rotated boxes from the object's top left, or ``[n, 2]`` points
            with `size`. An image without objects has an empty list.
        labels: for each image, a name for each box or one for all of them; or one name for
            the whole set, by default "object".
        size: the side, or the width and height, of the box around each point.
    """
    images, boxes = list(images), list(boxes)
    if labels is None or isinstance(labels, str):
        labels = [labels or DEFAULT_LABEL] * len(images)
    labels = list(labels)
    if not len(images) == len(boxes) == len(labels):
        raise JhoughError(
            f"there are {len(images)} images, {len(boxes)} lists of boxes and {len(labels)} of "
            "labels: give one of each for every image"
        )
    sources = [_source(image, index) for index, image in enumerate(images)]
    marks = list(map(_marks, (name for name, _ in sources), boxes, labels))
    rotated = any_rotated(marks)
    examples = (
        make_example(name, read, own, size=size, rotated=rotated)
        for (name, read), own in zip(sources, marks, strict=True)
    )
    return Dataset(tuple(examples))


def _source(image: Any, index: int) -> tuple[str, Callable[[], np.ndarray]]:
    if isinstance(image, str | os.PathLike):
        if not os.path.isfile(image):  # noqa: PTH113
            raise JhoughError(f"the image {image} is missing")
        return str(image), functools.partial(read_image, image)
    if np.ndim(image) not in (2, 3):
        raise JhoughError(
            f"image {index} has shape {np.shape(image)}, not [y, x] or [y, x, channel]"
        )
    return f"image {index}", functools.partial(np.asanyarray, image)


def _marks(name: str, places: Any, labels: Any) -> list[Mark]:
    try:
        rows = np.array(places, float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise JhoughError(f"the boxes of {name} are not an array of numbers") from error
    if not rows.size:
        return []
    if rows.shape[1:] not in ((2,), (4,), (4, 2)):
        raise JhoughError(
            f"the boxes of {name} have shape {rows.shape}, not [n, 4], [n, 4, 2] or [n, 2]"
        )
    names = np.asarray(labels).astype(str)
    if names.shape not in ((), (len(rows),)):
        raise JhoughError(f"{name} has {len(rows)} boxes but {names.size} labels")
    return list(map(Mark, rows.reshape(len(rows), -1), np.broadcast_to(names, len(rows))))
