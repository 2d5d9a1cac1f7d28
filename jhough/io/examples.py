"""Builds examples from the annotations of any label format, and data sets from memory."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jhough.io.files import file_name
from jhough.io.geometry import centred_box, order_clockwise, rotated_corners
from jhough.io.images import read_image
from jhough.io.listing import DEFAULT_LABEL, Annotation
from jhough.records import Dataset, Example, JhoughError

# A side in pixels, or (width, height).
Size = float | tuple[float, float]


class LabelledImage(NamedTuple):
    """An image's name, the function that reads it, its objects in pixels, and its COCO number."""

    name: str
    read: Callable[[], np.ndarray]
    objects: Sequence[Annotation]
    id: int | str | None = None


def make_examples(images: Sequence[LabelledImage], size: Size | None) -> tuple[Example, ...]:
    """Points become boxes of `size`. If any box is rotated, all the examples have corners."""
    rotated = any(len(one.coordinates) == 8 for image in images for one in image.objects)
    return tuple(_example(image, size, rotated) for image in images)


def _example(image: LabelledImage, size: Size | None, rotated: bool) -> Example:
    name, read, objects, id = image
    if not all(np.isfinite(annotation.coordinates).all() for annotation in objects):
        raise JhoughError(f"a box of {name} has a coordinate that is not a finite number")
    corners = np.reshape(
        [_corners(name, annotation.coordinates, size) for annotation in objects], (-1, 4, 2)
    )
    return Example(
        name=name,
        read=read,
        box=np.hstack([corners.min(axis=1), corners.max(axis=1)]),
        corners=order_clockwise(corners) if rotated else None,
        label=np.array([annotation.label for annotation in objects], str),
        difficult=np.array([annotation.difficult for annotation in objects], bool),
        crowd=np.array([annotation.crowd for annotation in objects], bool),
        id=id,
    )


def pair_labels(found: Sequence[str], labelled: Sequence[str]) -> dict[str, str]:
    """For each label of the data, the finder's label that stands for it.

    Labels pair by name, except that a finder's only label stands for the data's only label.
    """
    if len(found) == len(labelled) == 1:
        return {labelled[0]: found[0]}
    return {label: label for label in labelled if label in found}


def _corners(name: str, coordinates: Sequence[float], size: Size | None) -> Sequence[float]:
    if len(coordinates) > 2:
        return coordinates if len(coordinates) == 8 else rotated_corners(coordinates)
    if size is None:
        raise JhoughError(
            f"{name} is labelled with points: give the objects' size in pixels with size= (--size)"
        )
    sides = np.ravel(size)
    is_numbers = len(sides) in (1, 2) and sides.dtype.kind in "iuf"
    if not is_numbers or not np.all((sides > 0) & np.isfinite(sides)):
        raise JhoughError(f"size must be one or two positive numbers, not {size!r}")
    return rotated_corners(centred_box(*coordinates, *np.broadcast_to(sides, 2)))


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
    labelled = []
    for index, image in enumerate(images):
        name, read = _image_reader(image, index)
        labelled.append(LabelledImage(name, read, _annotations(name, boxes[index], labels[index])))
    return Dataset(make_examples(labelled, size))


def _image_reader(image: Any, index: int) -> tuple[str, Callable[[], np.ndarray]]:
    if isinstance(image, str | os.PathLike):
        if not os.path.isfile(file_name(image)):  # noqa: PTH113
            raise JhoughError(f"the image {image} is missing")
        return str(image), functools.partial(read_image, image)
    if np.ndim(image) not in (2, 3):
        raise JhoughError(
            f"image {index} has shape {np.shape(image)}, not [y, x] or [y, x, channel]"
        )
    return f"image {index}", functools.partial(np.asanyarray, image)


def _annotations(name: str, boxes: Any, labels: Any) -> list[Annotation]:
    try:
        rows = np.array(boxes, float, ndmin=2)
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
    return list(
        map(
            Annotation,
            rows.reshape(len(rows), -1).tolist(),
            np.broadcast_to(names, len(rows)),
            strict=True,
        )
    )
