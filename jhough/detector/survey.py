"""One quick reading of the training images, which finds their faults before any long work."""

import dataclasses
import warnings
import zlib
from collections.abc import Sequence

import numpy as np

from jhough import ops
from jhough.records import Dataset, Example, JhoughError, JhoughWarning
from jhough.runtime.images import check_image, value_range
from jhough.runtime.progress import progress_bar

# Less of a box than this within the frame is too little to learn from.
_LEAST_INSIDE = 0.25
# Pixels each way round a box that are looked at too, so that a solid square is not blank.
_SURROUND = 2
# Images that one warning names.
_NAMED = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Survey:
    """The images of a data set, and the boxes that can be learned from.

    Attributes:
        data: the images and all their labels.
        size: ``[images, 2]``, the width and height of each.
        checksum: of each image's pixels.
        channels: the most that an image has.
        image: for each usable box, the index of its image.
        box: those boxes.
        label: their labels.
    """

    data: Dataset
    size: np.ndarray
    checksum: np.ndarray
    channels: int
    image: np.ndarray
    box: np.ndarray
    label: np.ndarray


def choose_labels(data: Dataset, labels: Sequence[str] | str | None) -> list[str]:
    """The labels to learn, which the data must have."""
    if not isinstance(data, Dataset):
        raise JhoughError(
            f"give a data set from read_dataset or make_dataset, not {type(data).__name__}"
        )
    if not (known := data.labels):
        raise JhoughError(
            f"there are no boxes to learn from in these {len(data)} images; "
            "boxes marked difficult or crowd do not count"
        )
    names = known if labels is None else [labels] if isinstance(labels, str) else labels
    if not len(names) or set(names) - set(known):
        raise JhoughError(f"the data has boxes of {', '.join(known)}, but was asked for {names}")
    return sorted(set(names))


def survey_images(data: Dataset, labels: list[str], *, progress: bool) -> Survey:
    """Reads every image once. Boxes that show nothing are skipped, with a warning."""
    shapes, checksums, usable = [], [], []
    skipped: dict[str, list[str]] = {}
    for example in progress_bar(data, "reading images", show=progress):
        pixels = check_image(example.image, f"image {example.name}")
        shapes.append(pixels.shape)
        checksums.append(zlib.crc32(pixels.tobytes()))
        wanted = np.isin(example.label, labels) & ~example.ignored
        for index in np.flatnonzero(wanted):
            if fault := _fault(pixels, example.box[index]):
                skipped.setdefault(fault, []).append(example.name)
                wanted[index] = False
        usable.append(wanted)
    for fault, names in skipped.items():
        warnings.warn(_skipping(fault, names), JhoughWarning, stacklevel=3)
    pairs = list(zip(data, usable, strict=True))
    label = np.concatenate([example.label[wanted] for example, wanted in pairs])
    if lost := sorted(set(labels) - set(label)):
        raise JhoughError(
            f"no box of {', '.join(lost)} can be learned from: each is blank, outside its image "
            "or without area; correct them, or choose the other labels with labels= (--label)"
        )
    return Survey(
        data=data,
        size=np.array(shapes)[:, 1::-1],
        checksum=np.array(checksums, np.uint32),
        channels=_channels(data, [shape[2] for shape in shapes]),
        image=np.repeat(np.arange(len(data)), [wanted.sum() for wanted in usable]),
        box=np.concatenate([example.box[wanted] for example, wanted in pairs]).astype(float),
        label=label,
    )


def _fault(pixels: np.ndarray, box: np.ndarray) -> str | None:
    if not ops.box_area(box) > 0:
        return "with no area"
    frame = np.array([[0, 0, *pixels.shape[1::-1]]])
    if ops.covered(box[None], frame).item() < _LEAST_INSIDE:
        return "mostly outside the image"
    x0, y0, x1, y1 = (box + _SURROUND * np.array([-1, -1, 1, 1])).clip(0).astype(int)
    ranges = (value_range(plane) for plane in np.moveaxis(pixels[y0:y1, x0:x1], 2, 0))
    return "on a blank region" if all(low == high for low, high in ranges) else None


def _skipping(fault: str, names: list[str]) -> str:
    images = list(dict.fromkeys(names))
    more = f" and {len(images) - _NAMED} more" if len(images) > _NAMED else ""
    boxes = "a box" if len(names) == 1 else f"{len(names)} boxes"
    return f"skipped {boxes} {fault}, in image {', '.join(images[:_NAMED])}{more}"


def _channels(examples: Sequence[Example], counts: list[int]) -> int:
    most = max(counts)
    for example, count in zip(examples, counts, strict=True):
        if count not in (1, most):
            other = examples[counts.index(most)].name
            raise JhoughError(f"image {example.name} has {count} channels, but {other} has {most}")
    return most
