"""What the readers of all label formats return: the images and their annotations."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from jhough.records import Frame

DEFAULT_LABEL = "object"


@dataclasses.dataclass(frozen=True)
class Annotation:
    """One labelled object: a point (2 coordinates), an upright box (4) or a rotated box (8)."""

    coordinates: Sequence[float]
    label: str = DEFAULT_LABEL
    difficult: bool = False
    crowd: bool = False


@dataclasses.dataclass
class ImageEntry:
    """One image in a label file.

    Attributes:
        path: the image's file.
        objects: its annotations.
        relative: whether their coordinates are fractions of the image's size.
        id: its number in a COCO file.
        page: its index in a stack or a video.
        stated_size: the width and height that the label file gives it.
        unlabelled: whether it counts as background only because it has no label file.
    """

    path: Path
    objects: list[Annotation] = dataclasses.field(default_factory=list)
    relative: bool = False
    id: int | str | None = None
    page: int | None = None
    stated_size: tuple[float, float] | None = None
    unlabelled: bool = False

    @property
    def frame(self) -> Frame:
        """The file and the page."""
        return Frame(str(self.path), self.page)


@dataclasses.dataclass(frozen=True)
class LabelListing:
    """The images that labels name, and for a COCO file the number of each category."""

    entries: list[ImageEntry]
    category_ids: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @property
    def has_points(self) -> bool:
        """Whether any object is labelled with a point, and so needs a size."""
        return any(len(one.coordinates) == 2 for entry in self.entries for one in entry.objects)
