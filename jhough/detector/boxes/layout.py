"""Where the box detector looks: the views of an image, and the boxes in each. All in NumPy."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jhough.isk.box_search import BLOCK, BoxGrid
from jhough.runtime.sizes import bucket, pad_to

# The tokens along a side of a view. Each pair compiles once, so a view is stretched to the nearest.
_SIDES = np.array([2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64])
# A longer side is cut into views, since the cost of attention grows with the square of the tokens.
_LONGEST = 70
# The tokens by which they overlap, at the least and at the most. Larger boxes are left to views
# that are this many times coarser.
_OVERLAP, _COARSER = (8, 20), 3
# The smaller objects should be this many tokens across, and at the least this many.
_TOKENS_PER_OBJECT, _MIN_PER_OBJECT = 3.0, 2.0
# The smaller objects are those at this quantile.
_SMALL = 0.15
# Tokens across a typical image: the least, and the most unless its objects are very small.
_ACROSS = (22, 44)
# Small objects are not enlarged to fewer pixels a token than this.
_MIN_PITCH = 5.0
# The logarithms by which the search passes the least and the greatest labelled size, and aspect
# ratio. Larger boxes cost little.
_SMALLER, _LARGER, _OTHER_ASPECT = 0.3, 0.5, 0.3
# The spread of a class's log sizes and aspect ratios counts as at least this.
_MIN_SPREAD = 0.2
# A class whose log sizes spread more than this is seen from any distance.
_ANY_DISTANCE = 0.4
# Images differ in size if their logarithms spread this much.
_SIZES_DIFFER = 0.15
# Such a class is searched at a second zoom in an image this many times off the usual size, and at
# more zooms that are at most this far apart.
_OTHER_ZOOM, _ZOOM_STEP = 1.5, 4
# Boxes of one octave lie this share of their length apart, but no closer than this many tokens.
_STRIDE, _MIN_STRIDE = 0.2, 0.4
# The shortest side of a box, in tokens.
_SHORTEST = 0.9
# A view keeps hits whose centres lie this many tokens into its neighbour's share.
_SEAM = 1.5
# Degrees between the angles that are searched. Regression finds the rest.
ANGLE_STEP = 22.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Zoom:
    """How large a model sees an image. Lengths are measured in shares of a reference length.

    Attributes:
        pitch: from one token to the next.
        sides: the reference is the root of the image's area, kept within these. They are equal if
            objects have a size in pixels, and apart if they grow with their image.
    """

    pitch: float
    sides: tuple[float, float]

    @classmethod
    def of(cls, sides: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> Self:
        """The zoom for boxes of these sizes and labels, in images whose areas have these roots."""
        classes = labels == np.unique(labels)[:, None]
        x, y = (v - (classes @ v / classes.sum(1)) @ classes for v in np.log([sides, sizes]))
        grows = x.std() > _SIZES_DIFFER and x @ y > 0.5 * (x @ x)
        minimum, maximum = (sides.min() / 2, sides.max() * 2) if grows else (np.median(sides),) * 2
        shares = sizes / sides.clip(minimum, maximum)
        small = min(np.quantile(shares, _SMALL), *(np.median(shares[own]) for own in classes))
        finest = min(_MIN_PER_OBJECT / small, np.median(sides) / _MIN_PITCH)
        across = np.clip(_TOKENS_PER_OBJECT / small, _ACROSS[0], max(_ACROSS[1], finest))
        return cls(pitch=float(1 / across), sides=(float(minimum), float(maximum)))

    def reference(self, size: Sequence[int] | np.ndarray) -> float:
        """The reference length, in pixels, of an image of this width and height."""
        return float(np.clip(math.sqrt(math.prod(size)), *self.sides))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sizes:
    """The boxes that a class searches, as logarithms of shares of the reference length.

    Attributes:
        minimum, maximum: of the width, the height, the root of the area, and the aspect ratio.
        mean, spread: of the last two in training.
    """

    minimum: tuple[float, ...]
    maximum: tuple[float, ...]
    mean: tuple[float, ...]
    spread: tuple[float, ...]

    @classmethod
    def of(cls, sides: np.ndarray) -> Self:
        """The range for labelled boxes of these ``[n, 2]`` widths and heights."""
        x, y = np.log(sides).T
        logs = np.stack([x, y, (x + y) / 2, x - y])
        rows = {
            "minimum": logs.min(axis=1) - [*[_SMALLER] * 3, _OTHER_ASPECT],
            "maximum": np.add(logs.max(axis=1), [*[_LARGER] * 3, _OTHER_ASPECT]),
            "mean": logs[2:].mean(axis=1),
            "spread": logs[2:].std(axis=1) + _MIN_SPREAD,
        }
        return cls(**{name: tuple(row.tolist()) for name, row in rows.items()})

    @property
    def any_distance(self) -> bool:
        """Whether the sizes vary as those of things in photographs do."""
        return self.spread[0] - _MIN_SPREAD > _ANY_DISTANCE

    def usual(self, reference: float) -> np.ndarray:
        """`BoxGrid.usual`, in pixels."""
        return np.array([np.add(self.mean, [math.log(reference), 0]), self.spread], np.float32)


class View(NamedTuple):
    """A part of an image that the network sees at once.

    Attributes:
        box: the part, in pixels.
        core: the box in which it answers for hits' centres.
        tokens: its columns and rows.
        reference: the length that sizes are shares of.
        pitch: from one token to the next before stretching, in such shares.
        sides: the least and the greatest longer side of the boxes that it answers for, in pixels.
    """

    box: np.ndarray
    core: np.ndarray
    tokens: tuple[int, ...]
    reference: float
    pitch: float
    sides: tuple[float, float]

    def answers_for(self, poses: np.ndarray) -> np.ndarray:
        """Which of some ``[n, 5]`` boxes this view should find."""
        xy, side = poses[:, :2], poses[:, 2:4].max(axis=1)
        inside = np.all((xy >= self.core[:2]) & (xy <= self.core[2:]), axis=1)
        return inside & (side >= self.sides[0]) & (side <= self.sides[1])


def turned_side(tokens: Sequence[int]) -> int:
    """The tokens along a square that holds a view at any angle."""
    return 4 * math.ceil(math.hypot(*tokens) / 4 - 0.5) or 2


def search_angles(angles: tuple[float, float] | None) -> np.ndarray:
    """The radians at which frames are searched."""
    low, high = angles or (0, 0)
    count = max(1, math.ceil((high - low) / ANGLE_STEP - 1e-6))
    steps = np.arange(count) + 0.5 * (high - low < 360)
    return np.radians(low + steps * (high - low) / count, dtype=np.float32)


def trained_sizes(sizes: Sequence[Sizes], reference: float) -> np.ndarray:
    """Each class's least and greatest log size in pixels, at a reference length."""
    return np.array([(one.minimum[2], one.maximum[2]) for one in sizes]) + math.log(reference)


def references(
    size: Sequence[int], zoom: Zoom, sizes: Sequence[Sizes], wanted: np.ndarray | None
) -> Iterator[tuple[float, np.ndarray]]:
    """The zooms at which an image is searched, with each class's range of log sizes in pixels.

    By default these are the sizes of training, and for a class that is seen from any distance,
    those sizes scaled with the image. Otherwise as many zooms as cover the `wanted` ones.
    """
    own, side = zoom.reference(size), math.sqrt(math.prod(size))
    trained = trained_sizes(sizes, own)
    if wanted is None:
        yield own, trained
        far, off = np.array([one.any_distance for one in sizes]), math.log(side / own)
        if far.any() and abs(off) > math.log(_OTHER_ZOOM):
            for shift in np.linspace(0, off, 1 + math.ceil(abs(off) / math.log(_ZOOM_STEP)))[1:]:
                yield own * math.exp(shift), np.where(far[:, None], trained + shift, np.inf)
        return
    step = np.diff(trained).min()
    below, above = np.max(trained[:, 0] - wanted[:, 0]), np.max(wanted[:, 1] - trained[:, 1])
    for shift in step * np.arange(
        -math.ceil(max(below, 0) / step), math.ceil(max(above, 0) / step) + 1
    ):
        minimum = np.maximum(trained[:, 0] + shift, wanted[:, 0])
        maximum = np.minimum(trained[:, 1] + shift, wanted[:, 1])
        if np.any(minimum <= maximum):
            # The grid has three sizes to an octave, so a narrower range might hold none.
            yield own * math.exp(shift), np.column_stack([minimum - 0.12, maximum + 0.12])


def views(
    size: Sequence[int], reference: float, zoom: Zoom, sizes: Sequence[Sizes]
) -> Iterator[View]:
    """Views that between them answer for every box: one, unless the image is large."""
    longest = reference * math.exp(max(max(one.maximum[:2]) for one in sizes))
    minimum, pitch = 0.0, zoom.pitch
    while True:
        step = pitch * reference
        overlap = np.clip(1.25 * longest / step + 2 * _SEAM, *_OVERLAP)
        axes = [list(_cuts(length / step, overlap)) for length in size]
        reach = (overlap - 2 * _SEAM) / 1.25 * step
        last = len(axes[0]) * len(axes[1]) == 1 or overlap < _OVERLAP[1]
        for x, y in itertools.product(*axes):
            start, end, *core = step * np.array([x, y], np.float32).T
            tokens = _SIDES[np.abs(np.log((end - start)[:, None] / step / _SIDES)).argmin(axis=1)]
            sides = minimum, np.inf if last else reach
            box = np.append(start, np.minimum(end, size, dtype=np.float32))
            yield View(box, np.ravel(core), tuple(tokens.tolist()), reference, pitch, sides)
        if last:
            return
        minimum, pitch = 0.8 * reach, pitch * _COARSER


def _cuts(length: float, overlap: float) -> Iterator[tuple[float, ...]]:
    """The start and the end of each view along one axis and of its core, in tokens."""
    count = 1 if length <= _LONGEST else math.ceil((length - overlap) / (_SIDES[-1] - overlap))
    stride, inset = (length - overlap) / count, overlap / 2 - _SEAM
    for k in range(count):
        start, end = k * stride, (k + 1) * stride + overlap
        yield start, end, start + inset * (k > 0), end - inset * (k < count - 1)


def box_grids(
    view: View, sizes: Sequence[Sizes], wanted: np.ndarray, clipped: Sequence[bool], *, turns: bool
) -> BoxGrid:
    """The grids of some classes in a view, stacked. `wanted` is as `references` gives it."""
    tokens = (turned_side(view.tokens),) * 2 if turns else view.tokens
    axes = []
    for axis, length in enumerate(tokens):
        ranges = np.exp([(one.minimum[axis], one.maximum[axis]) for one in sizes]) / view.pitch
        # A coarse view leaves the short boxes to finer ones.
        ranges = ranges.clip(_SHORTEST * (1 + (view.sides[0] > 0)), length)
        own = [_intervals(minimum, maximum, length) for minimum, maximum in ranges]
        capacity = BLOCK * bucket(max(map(len, own)) // BLOCK, minimum=8, steps=4)
        axes.append(np.stack([pad_to(one, capacity) for one in own]))
    longer = np.log(np.maximum(view.sides, 1e-3))
    limits = [
        np.column_stack([size, (one.minimum[3], one.maximum[3]), longer])
        for one, size in zip(sizes, wanted, strict=True)
    ]
    usual = np.stack([one.usual(view.reference) for one in sizes])
    return BoxGrid(axes[0], axes[1], np.array(limits, np.float32), usual, np.array(clipped))


def _intervals(minimum: float, maximum: float, length: int) -> np.ndarray:
    """Blocks of intervals from `minimum` to `maximum` tokens long, in shares of an axis."""
    octaves, blocks = max(1, math.ceil(math.log2(maximum / minimum) - 0.3)), []
    for sides in np.geomspace(minimum, maximum, 3 * octaves).reshape(-1, 3):
        places = (length - sides[0]) / max(_STRIDE * sides[1], _MIN_STRIDE) + 1
        centres = np.linspace(sides[0] / 2, length - sides[0] / 2, 3 * math.ceil(places / 3))
        blocks.append((centres[:, None, None] + sides[:, None] * [-0.5, 0.5]).reshape(-1, 2))
    return (np.concatenate(blocks) / length).clip(0, 1).astype(np.float32)
