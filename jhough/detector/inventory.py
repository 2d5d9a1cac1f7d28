"""One quick reading of the training images, which finds their faults before any long work."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence

import numpy as np

from jhough import ops
from jhough.io.images import fingerprint
from jhough.isk.box_search import corner_poses
from jhough.metrics.overlap import as_corners
from jhough.records import Dataset, Example, JhoughError, JhoughWarning
from jhough.runtime.forks import check_not_forked
from jhough.runtime.images import check_image, value_range
from jhough.runtime.options import some_labels
from jhough.runtime.progress import progress_bar

# Less of a box than this within the frame is too little to learn from.
_MIN_INSIDE = 0.25
# A box whose longer side is shorter is a slip of the mouse, or not in pixels.
_MIN_SIDE = 2
# So is one this many times larger or smaller than its class's median, if at most this share is.
_STRAY_FACTOR, _STRAY_SHARE = 8, 0.2
# Boxes that fill this share of their images are tight crops.
_TIGHT = 0.7
# Pixels each way round a box that are looked at too, so that a solid square is not blank.
_SURROUND = 2
# Three channels are colours, not stains, if their edges correlate this much in so many images.
_COLOUR_EDGES, _COLOUR_IMAGES = 0.5, 9
# Images that one warning names.
_NAMED = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inventory:
    """The images of a data set, and the boxes that can be learned from.

    Attributes:
        data: the images and all their labels.
        size: ``[images, 2]``, the width and height of each.
        checksum: of each image's pixels, whatever their type and range.
        channels: the most that an image has.
        balanced: whether the channels are separate stains or bands, each with a range of its own.
        usable: for each image, which of its boxes can be learned from.
    """

    data: Dataset
    size: np.ndarray
    checksum: np.ndarray
    channels: int
    balanced: bool
    usable: list[np.ndarray]

    @functools.cached_property
    def image(self) -> np.ndarray:
        """For each usable box, the index of its image."""
        return np.repeat(np.arange(len(self.data)), [own.sum() for own in self.usable])

    @functools.cached_property
    def box(self) -> np.ndarray:
        """The usable boxes."""
        return np.concatenate([e.box for e in self.data], dtype=float)[np.concatenate(self.usable)]

    @functools.cached_property
    def label(self) -> np.ndarray:
        """Their labels."""
        return np.concatenate([e.label for e in self.data])[np.concatenate(self.usable)]

    @functools.cached_property
    def pose(self) -> np.ndarray:
        """Their ``[n, 5]`` poses, which are turned if the labels are."""
        return np.concatenate(list(map(labelled_poses, self.data)))[np.concatenate(self.usable)]

    @property
    def turned(self) -> bool:
        """Whether the labels are turned boxes."""
        return any(example.corners is not None for example in self.data)

    @functools.cached_property
    def tight(self) -> np.ndarray:
        """Which boxes fill their images."""
        return ops.box_area(self.box) > _TIGHT * self.size[self.image].prod(axis=1)

    def with_background(self, label: str) -> np.ndarray:
        """The images that can hold background for a class: all but its tight crops."""
        crops = self.image[self.tight & (self.label == label)]
        return np.setdiff1d(np.arange(len(self.data)), crops)


def labelled_poses(example: Example) -> np.ndarray:
    """The x, y, width, height and radians of each of an image's boxes."""
    return corner_poses(as_corners(example.box if example.corners is None else example.corners))


def choose_labels(data: Dataset, labels: Sequence[str] | str | None) -> list[str]:
    """The labels to learn, which the data must have. Every training starts here."""
    check_not_forked()
    if not isinstance(data, Dataset):
        raise JhoughError(
            f"give a data set from read_dataset or make_dataset, not {type(data).__name__}"
        )
    if not (known := data.labels):
        raise JhoughError(
            f"there are no boxes to learn from in these {len(data)} images; "
            "boxes marked difficult or crowd do not count"
        )
    return some_labels(labels, known, "the data has boxes of")


def take_inventory(data: Dataset, labels: list[str], *, progress: bool) -> Inventory:
    """Reads every image once. Boxes that show nothing are skipped, with a warning."""
    shapes, checksums, usable, alike = [], [], [], list[float]()
    skipped: dict[str, list[str]] = {}
    usual = {label: _usual_sizes(data, label) for label in labels}
    for example in progress_bar(data, "reading images", show=progress):
        pixels = check_image(example.image, f"image {example.name}")
        shapes.append(pixels.shape)
        checksums.append(int(fingerprint(pixels), 16))
        if pixels.shape[2] == 3 and len(alike) < _COLOUR_IMAGES:
            alike.append(_shared_edges(pixels))
        wanted = np.isin(example.label, labels) & ~example.ignored
        for index in np.flatnonzero(wanted):
            if fault := _fault(pixels, example.box[index], usual[example.label[index]]):
                skipped.setdefault(fault, []).append(example.name)
                wanted[index] = False
        usable.append(wanted)
    for fault, names in skipped.items():
        warnings.warn(_skipping(fault, names), JhoughWarning, stacklevel=3)
    channels = _channels(data, [shape[2] for shape in shapes])
    inventory = Inventory(
        data=data,
        size=np.array(shapes)[:, 1::-1],
        checksum=np.array(checksums, np.uint32),
        channels=channels,
        balanced=bool(np.median(alike) < _COLOUR_EDGES if channels == 3 else channels > 1),
        usable=usable,
    )
    if lost := sorted(set(labels) - set(inventory.label)):
        raise JhoughError(
            f"no box of {', '.join(lost)} can be learned from: each is blank, outside its image "
            "or tiny; give them in pixels, or choose the other labels with labels= (--label)"
        )
    if lacking := [name for name in labels if not len(inventory.with_background(name))]:
        raise no_background(lacking[0])
    return inventory


def no_background(label: str) -> JhoughError:
    """The error for a class that has nothing to be told from."""
    return JhoughError(
        f"there is no background to tell {label} from: add images without it, or with room round "
        "its boxes"
    )


def _usual_sizes(data: Dataset, label: str) -> tuple[float, float]:
    """The range that the root of a box's area must lie in, not to be a stray."""
    size = np.sqrt(ops.box_area(np.concatenate([e.box[e.label == label] for e in data])))
    minimum, maximum = np.median(size) / _STRAY_FACTOR, np.median(size) * _STRAY_FACTOR
    return (
        (minimum, maximum)
        if np.mean((size < minimum) | (size > maximum)) <= _STRAY_SHARE
        else (0, np.inf)
    )


def _fault(pixels: np.ndarray, box: np.ndarray, usual: tuple[float, float]) -> str | None:
    if not ops.box_area(box) > 0:
        return "with no area"
    if max(box[2:] - box[:2]) < _MIN_SIDE:
        return f"under {_MIN_SIDE} px long"
    if not usual[0] <= np.sqrt(ops.box_area(box)) <= usual[1]:
        return f"over {_STRAY_FACTOR} times off the usual size of the class"
    frame = np.array([[0, 0, *pixels.shape[1::-1]]])
    if ops.covered(box[None], frame).item() < _MIN_INSIDE:
        return "mostly outside the image"
    x0, y0, x1, y1 = (box + _SURROUND * np.array([-1, -1, 1, 1])).clip(0).astype(int)
    ranges = (value_range(plane) for plane in np.moveaxis(pixels[y0:y1, x0:x1], 2, 0))
    return "on a blank region" if all(low == high for low, high in ranges) else None


def _shared_edges(pixels: np.ndarray) -> float:
    """The least correlation between two channels of where the value changes. Blank ones agree."""
    rows = np.nan_to_num(pixels[:: -(-len(pixels) // 64)].astype(float), posinf=0, neginf=0)
    # Steps over several pixels stand out from noise, which no two channels share.
    steps = np.abs(
        np.diff(rows[:, : rows.shape[1] // 4 * 4].reshape(len(rows), -1, 4, 3).sum(2), axis=1)
    )
    steps = steps.reshape(-1, 3)
    if not len(steps) or not (varying := steps.std(axis=0) > 0).any():
        return 1.0
    return float(np.min(np.corrcoef(steps[:, varying].T)))


def _skipping(fault: str, names: list[str]) -> str:
    images = list(dict.fromkeys(names))
    more = f" and {len(images) - _NAMED} more" if len(images) > _NAMED else ""
    boxes = "a box" if len(names) == 1 else f"{len(names)} boxes"
    return f"skipped {boxes} {fault}, in image {', '.join(images[:_NAMED])}{more}"


def _channels(examples: Sequence[Example], counts: list[int]) -> int:
    maximum = max(counts)
    for example, count in zip(examples, counts, strict=True):
        if count not in (1, maximum):
            other = examples[counts.index(maximum)].name
            raise JhoughError(
                f"image {example.name} has {count} channels, but {other} has {maximum}"
            )
    return maximum
