"""Analyses a template's picture once, to choose how to search for it. NumPy: nothing compiles.

Pictures here are ``[h, w, c]`` and planes are ``[h, w]``, NaN where masked.
"""

import math
import zlib
from typing import Any

import cv2
import numpy as np

from jhough.contrast import warps
from jhough.contrast.alignment import PATCH, Patches, cut_patches
from jhough.contrast.cells import GRID
from jhough.contrast.proposals import scharr
from jhough.contrast.target import Analysis, TiltedViews
from jhough.matcher import chance, symmetry, views
from jhough.ops.pyramid import HALVING, LEVELS
from jhough.runtime.sizes import pad_to

# Rec. 601, as image libraries make grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The edge points of the dense search, and the patches of refinement at each level.
POINTS, _PATCHES, _COARSE_PATCH = 128, {warps.PLAIN: 16, warps.TILTED: 32}, 4
# The patches that fix the final pose. Its error falls as their root.
_FINAL_PATCHES = {warps.PLAIN: 32, warps.TILTED: 64}
# The dense search's level keeps at least this many pixels inside its border, so that a cover leaves
# enough. An upright colour template with no mask takes fewer: its score knows a bent object.
_COARSE_AREA, _COLOUR_AREA = 170, 80
# A level serves while a copy that lies half a pixel off has this coarse score.
_MIN_SHIFTED_SCORE = 0.6
# Nor does it serve if less than this share of its edges runs across the rest: a match would slide
# along them, and only finer detail can say where it belongs.
_MIN_ACROSS = 0.05
# Nor if the level before it has stripes, whose gradients correlate less than this with those two
# pixels on. Halving would lose them, and refinement could then settle on the wrong one.
_STRIPED = -0.55
# However fine its detail, a picture is halved until it has no more pixels than this.
_MAX_COARSE_AREA = 64**2
# A level has a half if it is this many pixels across.
_MIN_HALVED = 6
# A pixel of a halving is masked unless known ones carry this share of it.
_MIN_KNOWN = 0.85
# The pixels that a tilted template's level keeps, and that its narrowest view does. Nothing else
# stops its halving, since each one saves 63 in 64 of the dense search.
_TILTED_AREA, _VIEW_AREA = 120, 50
# A view's coarse score is scaled by this power of its share of the frontal view's points, since
# chance agrees with few points more easily.
_FEWER_POINTS = 0.12
# Halving spreads the step from an object to its background, which drowns a faint object's edges.
# They count in full from these many pixels in, in levels with these shorter sides; a small one has
# no edges to spare. At the border they count this much.
_RIM_WIDTHS, _RIM_SIDES, _MIN_AT_RIM = (1, 4), (14, 24), 0.25
# A pose may be tilted by this many degrees more than was asked.
_TILT_SLACK = 5
_TINY = np.float32(1e-12)


def checksum(picture: np.ndarray, *options: Any) -> np.float32:
    """Tells whether an analysis is still that of a picture, from some thousands of its pixels."""
    height, width = picture.shape[:2]
    some = picture[:: -(-height // 64), :: -(-width // 64)]
    return np.float32(zlib.crc32(some.tobytes() + repr((height, width, *options)).encode()) >> 8)


def has_edges(picture: np.ndarray) -> bool:
    """Whether any two known neighbours differ."""
    return any(bool(np.any(np.abs(np.diff(picture, axis=axis)) > 0)) for axis in (0, 1))


def grey_weights(channels: int) -> np.ndarray:
    """The weights of the channels that make an image grey."""
    return _LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)


def min_level(height: int, width: int) -> int:
    """The finest level that the dense search of a picture of this size may have."""
    level = 0
    while height * width > _MAX_COARSE_AREA and min(height, width) >= _MIN_HALVED:
        height, width, level = height // 2, width // 2, level + 1
    return level


def analyse(
    picture: np.ndarray,
    *,
    turns: bool,
    tilt: float = 0.0,
    shrunk: int = 0,
    exhaustive: bool = False,
) -> Analysis:
    """Chooses the colour, the level, the edge points and the patches of a search.

    For an `exhaustive` one, the level is the finest there may be, and all its edges are points.
    With a `tilt`, in degrees, it keeps the usual level, since its poses would be too many.
    Levels above the dense search's are left out, unless they are within `shrunk` halvings.
    """
    size = np.array(picture.shape[1::-1], np.int32)
    cells = on_grid(picture)
    colour = _colour(cells)
    planes = [picture[..., 0] if len(colour) == 1 else picture @ colour]
    while min(planes[-1].shape) >= _MIN_HALVED and len(planes) < LEVELS:
        planes.append(_halved(planes[-1]))
    whole_in_colour = len(colour) > 1 and not np.isnan(cells).any()
    upright_in_colour = whole_in_colour and not turns
    area: float = _COLOUR_AREA if upright_in_colour else _COARSE_AREA
    area = max(_TILTED_AREA, _VIEW_AREA / math.cos(math.radians(tilt))) if tilt else area
    numbers = warps.TILTED if tilt else warps.PLAIN
    exhaustive &= not tilt
    count = 32 * POINTS if exhaustive else POINTS
    points = np.zeros((LEVELS, 4, count), np.float32)
    patches = Patches(
        *(
            np.zeros((LEVELS, *shape, _PATCHES[numbers]), np.float32)
            for shape in ((4 + numbers, _COARSE_PATCH**2), (1 + numbers**2,))
        )
    )
    shifted_score, level = np.ones(LEVELS, np.float32), min_level(*picture.shape[:2])
    edges: Any = None
    for k, plane in enumerate(planes):
        if k > max(level + (plane.size > area), shrunk):
            break
        # At the small levels of an upright colour template, its frame is most of what is left.
        finer, edges = edges, _Edges(plane, inward=k > 0 and not upright_in_colour)
        centre = size / 2 ** (k + 1)
        if k == 0:
            pixels = np.stack(edges.patches(PATCH, edges.softness(), _FINAL_PATCHES[numbers]))
            radius = max(edges.radius(centre), 1.0)
        column, row = edges.patches(_COARSE_PATCH, 1, _PATCHES[numbers])
        picture_at, middle = plane.ravel().take, (size / 2).tolist()
        patches.samples[k], patches.moments[k] = cut_patches(
            picture_at, plane.shape[::-1], middle, column, row, radius, 2**k, numbers=numbers
        )
        if k < level:
            continue
        column, row, weights = edges.points(count)
        points[k, :, : len(row)] = column - int(centre[0]), row - int(centre[1]), *weights
        # At full size a copy is more often on whole pixels, so half of the loss counts.
        moved = _halved(_shifted(planes[k - 1])) if k else (3 * plane + _shifted(plane)) / 4
        shifted_score[k] = _coarse_score(moved, column, row, weights)
        if level == k - 1 and not exhaustive:
            weakest, strongest = np.linalg.eigvalsh(weights @ weights.T)
            steady = shifted_score[k] >= _MIN_SHIFTED_SCORE and weakest >= _MIN_ACROSS * strongest
            steady &= not finer.are_striped()
            level += bool((steady or tilt) and edges.inner >= area)
    order, pivot, aliases = (
        symmetry.symmetry(picture, planes[level], 2**level) if turns or tilt else symmetry.NONE
    )
    return Analysis(
        level=np.float32(level),
        points=points,
        patches=patches,
        patch_pixels=pixels.astype(np.float32),
        shifted_score=shifted_score,
        radius=np.float32(radius),
        colour=colour,
        chance=chance.chance_scores(cells, tilt),
        order=np.float32(order),
        pivot=pivot,
        aliases=aliases,
        views=_views(planes[: max(level, shrunk) + 1], level, tilt, radius, pixels)
        if tilt
        else None,
        checksum=np.float32(0),
    )


def _views(
    planes: list[np.ndarray], level: int, tilt: float, radius: float, pixels: np.ndarray
) -> TiltedViews:
    """The edge points of a picture's views, at the dense search's level and at coarser ones."""
    size = np.array(planes[0].shape[::-1])
    stretch = views.stretches(tilt, radius / 2**level)
    points = np.zeros((LEVELS, views.MAX_VIEWS, 4, POINTS), np.float32)
    for k in range(level, len(planes)):
        source, frontal = max(k - 1, 0), 0
        for own, m in zip(points[k], stretch, strict=False):
            view = views.render(planes[source], size / 2 ** (source + 1), m, 2 ** (k - source))
            edges = _Edges(_halved(view) if k else view)
            column, row, weights = edges.points(POINTS)
            frontal, middle = frontal or len(row), len(edges.plane) // 2
            weights *= min(len(row) / frontal, 1) ** _FEWER_POINTS
            own[:, : len(row)] = column - middle, row - middle, *weights
    column, row = pixels
    final = cut_patches(
        planes[0].ravel().take, size, size / 2, column, row, radius, blur=True, numbers=warps.TILTED
    )
    limits = np.append(
        [warps.stretch_of(tilt + _TILT_SLACK)] * 2, views.perspective_limits(final, size)
    )
    return TiltedViews(pad_to(stretch, views.MAX_VIEWS), points, limits.astype(np.float32))


def on_grid(picture: np.ndarray) -> np.ndarray:
    """The picture on the score's grid."""
    shape = tuple(min(side, GRID) for side in picture.shape[1::-1])
    if picture.shape[2] <= 4:
        return np.atleast_3d(cv2.resize(picture, shape, interpolation=cv2.INTER_AREA))
    return np.dstack([on_grid(plane[..., None]) for plane in np.moveaxis(picture, -1, 0)])


def _colour(cells: np.ndarray) -> np.ndarray:
    """The weights that make grey; or the colour of the edges, if grey would lose most of them."""
    channels = cells.shape[2]
    plain = grey_weights(channels)
    if channels == 1:
        return plain
    steps = np.concatenate([np.diff(cells, axis=k).reshape(-1, channels) for k in (0, 1)])
    moments = np.nan_to_num(steps).T @ np.nan_to_num(steps)
    variances, directions = np.linalg.eigh(moments)
    if plain @ moments @ plain >= 0.1 * variances[-1] / channels:
        return plain
    strongest = directions[:, -1] / math.sqrt(channels)
    return strongest if strongest @ plain >= 0 else -strongest


def _halved(plane: np.ndarray) -> np.ndarray:
    """The next level of a pyramid; NaN where masked pixels carry more than a little of it."""

    def filtered(values: np.ndarray) -> np.ndarray:
        smooth = cv2.sepFilter2D(
            values, -1, HALVING, HALVING, anchor=(1, 1), borderType=cv2.BORDER_REPLICATE
        )
        return np.ascontiguousarray(smooth[: len(plane) - 1 : 2, : plane.shape[1] - 1 : 2])

    if not (masked := np.isnan(plane)).any():
        return filtered(plane)
    known = filtered((~masked).astype(np.float32))
    return filtered(np.nan_to_num(plane)) / np.where(known > _MIN_KNOWN, known, np.float32(np.nan))


def _gradient(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The dense search's gradient, and where it reads known pixels alone."""
    height, width = plane.shape
    padded = np.full((height + 2, width + 2), np.nan, np.float32)
    padded[1:-1, 1:-1] = plane
    x, y = scharr(lambda dy, dx: padded[1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width])
    inner = np.isfinite(x + y + plane)
    return np.where(inner, x, 0), np.where(inner, y, 0), inner


def _shifted(plane: np.ndarray) -> np.ndarray:
    """The plane moved by one pixel along both axes."""
    return cv2.copyMakeBorder(plane[1:, 1:], 0, 1, 0, 1, cv2.BORDER_REPLICATE)


def _coarse_score(
    moved: np.ndarray, column: np.ndarray, row: np.ndarray, weights: np.ndarray
) -> float:
    """What the dense search gives a moved copy of the level that some points were taken from."""
    x, y, inner = (part[row, column] for part in _gradient(moved))
    agreeing = (x * weights[0] + y * weights[1]) / np.sqrt(x * x + y * y + _TINY)
    return float(agreeing.sum() / (np.sum(np.hypot(*weights) * inner) + _TINY))


class _Edges:
    """The gradients of one level, from which points and patches are chosen.

    With `inward`, they avoid its rim.
    """

    def __init__(self, plane: np.ndarray, *, inward: bool = False) -> None:
        self.plane, self.inward = plane, inward
        self.x, self.y, inner = _gradient(plane)
        self.inner = np.count_nonzero(inner)
        if not (self.x.any() or self.y.any()):  # all edges lie at the border, or in a thin mask
            self.y, self.x = np.nan_to_num(np.gradient(plane))
        self.energy = self.x**2, self.y**2
        rim = float(np.interp(min(plane.shape), _RIM_SIDES, _RIM_WIDTHS))
        ramps = (np.arange(side, dtype=np.float32) / rim for side in plane.shape)
        minimum = _MIN_AT_RIM if inward else 1
        down, across = (np.minimum(ramp, ramp[::-1]).clip(minimum, 1) for ramp in ramps)
        self.trust = np.minimum(down[:, None], across)

    def radius(self, centre: np.ndarray) -> float:
        """The root mean square distance of the edges from a point."""
        energy = self.energy[0] + self.energy[1] + _TINY
        moments = (
            energy.sum(k) @ (np.arange(energy.shape[1 - k]) + 0.5 - centre[k]) ** 2 for k in (0, 1)
        )
        return math.sqrt(sum(moments) / energy.sum())

    def are_striped(self) -> bool:
        """Whether most edges are reversed two pixels on, as lines of text may be."""
        field = np.stack([self.x, self.y])
        down = np.vdot(field[:, 2:], field[:, :-2])
        across = np.vdot(field[..., 2:], field[..., :-2])
        return bool(min(down, across) < _STRIPED * np.vdot(field, field))

    def softness(self) -> int:
        """How many pixels apart the samples of a patch lie, so that it spans a whole edge."""
        bends = np.square(np.diff(self.x, axis=1)).sum() + np.square(np.diff(self.y, axis=0)).sum()
        width = math.sqrt((self.energy[0].sum() + self.energy[1].sum()) / (bends + _TINY))
        return int(np.clip(min(width / 1.2, min(self.plane.shape) / (2 * PATCH)), 1, 8))

    def _spread(self, count: int, window: int) -> tuple[np.ndarray, np.ndarray]:
        """Strong edges of both directions from all over the picture, the best first."""
        energy = [
            cv2.blur(e, (window, window), borderType=cv2.BORDER_CONSTANT) for e in self.energy
        ]
        total = energy[0].sum() + energy[1].sum()
        weight = np.add(*(e / (e.sum() + 0.02 * total + _TINY) for e in energy))
        weight *= self.trust**2
        strong = np.count_nonzero(weight > 0.3 * weight.mean())
        block = max(1, int(math.sqrt(strong / (2 * count))))
        height, width = (-(-side // block) for side in weight.shape)
        blocks = np.zeros((height * block, width * block), np.float32)
        blocks[: len(weight), : weight.shape[1]] = weight
        blocks = blocks.reshape(height, block, width, block).swapaxes(1, 2).reshape(-1, block**2)
        within, best = blocks.argmax(axis=1), blocks.max(axis=1)
        # An even sequence of draws keeps one strong feature from taking every place.
        draws = 0.25 + np.arange(len(best)) * 0.618034 % 1
        chosen = np.argsort(-np.sqrt(best.clip(0)) / draws)[:count]
        chosen = chosen[best[chosen] > 1e-3 * best.max()] if best.max() > 0 else chosen[:1]
        (row, column), (down, across) = np.divmod(chosen, width), np.divmod(within[chosen], block)
        return column * block + across, row * block + down

    def points(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, rows, and weights whose product with the unit gradients there sums to 1."""
        column, row = self._spread(count, 1)
        gradient = np.stack([self.x[row, column], self.y[row, column]])
        energy = np.sum(gradient**2, axis=0)
        weights = self.trust[row, column] * gradient / np.sqrt(energy + 0.3 * energy.mean() + _TINY)
        return column, row, weights / (np.hypot(*weights).sum() + _TINY)

    def patches(self, side: int, stride: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The ``[side², patches]`` columns and rows of square patches, within the picture."""
        extent = (side - 1) * stride + 1
        inset = int(self.inward and min(self.plane.shape) >= 4 * extent)
        within = stride * np.indices((side, side), np.int32).reshape(2, -1, 1)[::-1]
        column, row = (
            np.resize(at - extent // 2, count)
            .clip(inset, max(length - extent - inset, 0))
            .astype(np.int32)
            + offsets
            for at, length, offsets in zip(
                self._spread(count, extent // 2 | 1), self.plane.shape[::-1], within, strict=True
            )
        )
        return column, row
