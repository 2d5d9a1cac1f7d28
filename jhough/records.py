"""The result type, the data set types and the library's error. Plain NumPy, never traced."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

# The most in one image: ten times the largest camera frames, and OpenCV's own limit.
MAX_PIXELS = 2**30


class JhoughError(ValueError):
    """Input that jhough cannot use. The message names the cause."""


class JhoughWarning(UserWarning):
    """Part of the input was passed over. The message says which."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Hits:
    """What `match` or `detect` found in one image, best first.

    Every field is a NumPy array with one row a hit. A slice, mask or index selects hits.

    Attributes:
        xy: ``[n, 2]``, the centre of each hit, or the template's origin.
        box: ``[n, 4]``, the upright box ``(x0, y0, x1, y1)`` around it.
        corners: ``[n, 4, 2]``, its rotated outline, clockwise from the object's top left.
        score: what ranks the hits.
        probability: the calibration of the score; NaN where there is none.
        angle: degrees, counter-clockwise on screen, in (-180, 180].
        scale: size relative to the template, or to the label's typical training box.
        contrast: signed contrast relative to the template; NaN for a model.
        label: the name of the template or class.
        transform: ``[n, 3, 3]``, takes points ``(x, y, 1)`` of the template to the image. For a
            model it takes those of an upright box of the hit's size, with a corner at (0, 0).
    """

    xy: np.ndarray
    box: np.ndarray
    corners: np.ndarray
    score: np.ndarray
    probability: np.ndarray
    angle: np.ndarray
    scale: np.ndarray
    contrast: np.ndarray
    label: np.ndarray
    transform: np.ndarray = None

    def __post_init__(self) -> None:
        if self.transform is None:
            object.__setattr__(self, "transform", box_transform(np.asarray(self.corners, float)))

    @property
    def mirrored(self) -> np.ndarray:
        """Which hits are mirror images of their template."""
        return np.linalg.det(self.transform) < 0

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> Self:
        """The hits of one or more results together, best first."""
        found = cls(
            **{key: np.concatenate([vars(p)[key] for p in parts]) for key in vars(parts[0])}
        )
        return found[np.argsort(-found.score, kind="stable")]

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


def box_transform(corners: Any) -> Any:
    """The rotation and shift that take an upright box at the origin to each of these rectangles."""
    xp, (x, y) = corners.__array_namespace__(), corners[:, 0].T
    dx, dy = (corners[:, 1] - corners[:, 0]).T
    cos, sin = xp.cos(radians := xp.atan2(dy, dx)), xp.sin(radians)
    rows = [cos, -sin, x], [sin, cos, y], [0 * x, 0 * x, 0 * x + 1]
    return xp.stack([xp.stack(row, axis=-1) for row in rows], axis=1)


@dataclasses.dataclass(frozen=True)
class Frame:
    """Where an image comes from. As text it is the path, with ``[index]`` if it has one.

    Attributes:
        path: the file.
        index: the page of a stack or the frame of a video, counting from 0.
        time: in a video, the seconds since its start.
    """

    path: str
    index: int | None = None
    time: float | None = None

    def __str__(self) -> str:
        return self.path if self.index is None else f"{self.path}[{self.index}]"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """One image with its labelled boxes.

    Attributes:
        name: the image's path, or its position in data made from memory.
        read: returns the pixels. A file is decoded on each call, so data need not fit in memory.
        box: ``[n, 4]`` boxes ``(x0, y0, x1, y1)`` as labelled, never clipped.
        label: ``[n]`` class names.
        difficult: ``[n]``, objects that count neither for nor against a detector.
        crowd: ``[n]``, regions of many objects, which do not count either.
        id: the image's number in a COCO file, if it came from one.
        corners: ``[n, 4, 2]`` if the labels are rotated boxes, each clockwise from the object's
            top left; `box` is then the upright box around each. None for upright labels.
    """

    name: str
    read: Callable[[], np.ndarray] = dataclasses.field(repr=False)
    box: np.ndarray
    label: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    id: int | str | None = None
    corners: np.ndarray | None = None

    @property
    def image(self) -> np.ndarray:
        """The pixels."""
        return self.read()

    @property
    def ignored(self) -> np.ndarray:
        """Which boxes are neither positives nor negatives."""
        return self.difficult | self.crowd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset(Sequence[Example]):
    """A sequence of examples. A slice or a list of indices gives a smaller data set.

    Attributes:
        examples: the images, with or without objects.
        category_ids: the number of each label in a COCO file, if they came from one.
    """

    examples: tuple[Example, ...]
    category_ids: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @property
    def labels(self) -> tuple[str, ...]:
        """The sorted names of the classes that have a box which counts."""
        return tuple(sorted({str(name) for e in self.examples for name in e.label[~e.ignored]}))

    def __len__(self) -> int:
        return len(self.examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Example | Self:
        if isinstance(index, int | np.integer):
            return self.examples[index]
        chosen = tuple(self.examples[i] for i in np.arange(len(self))[index])
        return dataclasses.replace(self, examples=chosen)

    def __repr__(self) -> str:
        boxes = sum(len(example.box) for example in self.examples)
        return f"Dataset({len(self)} images, {boxes} boxes, labels={self.labels})"
