"""The windows of a class: their aspect ratios, sizes and range of scales, from its boxes."""

import dataclasses

import numpy as np

from jhough.detector.windows.views import LEVELS_PER_OCTAVE, Places, Views, level_zoom

# The root of an object's area in model pixels. Small objects get the least, which keeps their
# pyramid small; more than the most did not help on validation images.
_MIN_SIZE, _MAX_SIZE = 36, 60
# Objects whose sizes vary by less than this factor need few levels, and can afford a finer window.
_ONE_SIZE, _MAX_SIZE_IF_ONE = 1.25, 75
# How much the smallest objects are enlarged: as a rule, and at most, to reach the least size.
_USUAL_ZOOM, _MAX_ZOOM = 1.25, 3
# This share of the boxes at each end of the range of sizes may be slips of the labeller.
_OUTLIER_SHARE = 0.02
# One window serves boxes whose aspect ratios are within this factor of its own.
_ASPECT_REACH = 1.6
# A further window needs this share of the boxes, and a class has at most so many.
_MIN_SHARE, _MAX_SHAPES = 0.05, 5
# Among this many boxes, a single one of its shape is more likely a slip than a kind.
_MANY_BOXES = 10
# Objects are searched up to this many times the size of their tight crops.
_CROP_REACH = 3
# Cells of context round the object.
_RING = 1
# Cells along a window's side. A longer object is shrunk to fit.
_MAX_CELLS = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shape:
    """One window.

    Attributes:
        extent: the width and height of the object in it, in cells.
        cells: its rows and columns.
        levels: the first and the last level of the pyramid that it searches.
    """

    extent: tuple[float, float]
    cells: tuple[int, int]
    levels: tuple[int, int]

    @property
    def side(self) -> float:
        """The root of the object's area, in cells."""
        return float(np.sqrt(np.prod(self.extent)))

    def boxes(self, views: Views, places: Places) -> np.ndarray:
        """The box in the image of the object that each window would hold."""
        return views.boxes(places, self.cells, np.array(self.extent))

    def level_of(self, size: np.ndarray, stride: int) -> np.ndarray:
        """The level at which objects whose areas have these roots fit best."""
        return np.round(LEVELS_PER_OCTAVE * np.log2(size / (self.side * stride))).astype(int)

    def searches(self, levels: np.ndarray) -> np.ndarray:
        """Which of these levels the window is searched at."""
        return (levels >= self.levels[0]) & (levels <= self.levels[1])

    def for_sizes(self, sizes: np.ndarray, stride: int) -> "Shape":
        """The same window, for objects from one size to another."""
        first, last = self.level_of(sizes, stride).tolist()
        return dataclasses.replace(self, levels=(first, last))


def pyramid_levels(shapes: list[Shape]) -> np.ndarray:
    """The levels that any of the windows searches, in rising order."""
    return np.unique(np.concatenate([np.arange(s.levels[0], s.levels[1] + 1) for s in shapes]))


def group_by_aspect(sides: np.ndarray, count: int | None = None) -> np.ndarray:
    """Numbers the group of each box, given its width and height.

    A box joins the nearest centre. These lie at `count` even quantiles, or are as few as fit.
    """
    aspect = np.log(sides[:, 0] / sides[:, 1])
    if count is not None:
        centres = np.quantile(aspect, (np.arange(count) + 0.5) / count)
    else:
        left, chosen = np.sort(aspect), list[float]()
        minimum = max(_MIN_SHARE * len(aspect), 1 + (len(aspect) >= _MANY_BOXES))
        while len(left) and len(chosen) < _MAX_SHAPES:
            end = np.searchsorted(left, left + 2 * np.log(_ASPECT_REACH), side="right")
            first = int(np.argmax(end - np.arange(len(left))))
            if chosen and end[first] - first < minimum:
                break
            chosen.append(np.median(left[first : end[first]]))
            left = np.delete(left, np.s_[first : end[first]])
        centres = np.sort(chosen)
    return np.unique(np.abs(aspect[:, None] - centres).argmin(axis=1), return_inverse=True)[1]


def size_range(sizes: np.ndarray) -> np.ndarray:
    """The least and the greatest size to search, given the roots of the boxes' areas."""
    octaves = np.log2(sizes)
    # Objects not yet seen reach further, the more so the fewer and the more varied those seen.
    # Larger ones cost little to search, so that end is widened more.
    unseen = octaves.std() * np.array([-0.5, 1]) + np.array([-1, 1]) / len(sizes)
    return 2 ** (np.quantile(octaves, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]) + unseen)


def choose_shape(
    sides: np.ndarray, *, stride: int, context: bool, size: float | None = None
) -> Shape:
    """The window for boxes of these widths and heights, with or without a ring of context.

    `size` is about the root of the object's area in it, in model pixels. Without context the boxes
    are crops, which say nothing of the sizes in a scene, so larger ones are searched too.
    """
    octaves = np.log2(sides.prod(axis=1)) / 2
    smallest, largest = size_range(2**octaves)
    maximum = _MAX_SIZE_IF_ONE if largest < _ONE_SIZE * smallest else _MAX_SIZE
    size = size or min(np.clip(_USUAL_ZOOM * smallest, _MIN_SIZE, maximum), _MAX_ZOOM * smallest)
    proportions = np.exp(np.median(np.log(sides[:, 0] / sides[:, 1])) * np.array([0.5, -0.5]))
    size = min(size, _MAX_CELLS * stride / proportions.max())
    # The typical box falls exactly on a level, which matters when all boxes are alike.
    typical = 2 ** np.median(octaves)
    size = typical * level_zoom(round(LEVELS_PER_OCTAVE * np.log2(typical / size)))
    extent = size * proportions / stride
    cols, rows = (np.maximum(np.round(extent), 1).astype(int) + 2 * _RING * context).tolist()
    shape = Shape(extent=tuple(extent.tolist()), cells=(rows, cols), levels=(0, 0))
    largest = largest if context else max(largest, _CROP_REACH * typical)
    return shape.for_sizes(np.array([smallest, largest]), stride)
