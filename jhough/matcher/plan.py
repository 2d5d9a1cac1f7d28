"""How to search for one template: at which levels of the pyramid, and at which poses."""

import dataclasses
import itertools
import math
import weakref
from typing import Any

import numpy as np

from jhough.matcher import study
from jhough.matcher.raster import next_step
from jhough.matcher.template import Template
from jhough.ops.resample import shrink
from jhough.records import JhoughError
from jhough.runtime.sizes import bucket, pad_to

# All angles with scales from 1/4 to 4 take about 1,500 poses, or 20,000 searched exhaustively.
MAX_POSES = 50_000
# Pixels that a typical edge moves between two poses. Half way, its score is down by a fifth.
_POSE_STEP = 1.5
# Refinement converges from a level this many times coarser.
_LEVEL_RATIO = 4
# Rec. 601, as image libraries make grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Level:
    """The template, made smaller, and the level of the image that it is compared with.

    Attributes:
        picture: ``[c, h, w]``, NaN where masked, and padded with NaN to one of a few shapes.
        centre: the template's centre in that picture.
        shrink: how many times smaller the picture is than the template.
        factor: the level of the image.
    """

    picture: np.ndarray
    centre: np.ndarray
    shrink: int
    factor: int


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Sweep:
    """The search for one template within one octave of scales.

    Attributes:
        levels: from that of the dense search to that of the final score.
        poses: ``[n, 2]`` radians and log scales that the dense search tries, in order of angle.
        bounds: ``[2, 2]``, the least and the greatest of them that refinement may reach.
        reach: the farthest, in pixels of the image, that the template extends from its centre.
        either: whether the negative counts too.
        symmetry: the picture's, as far as the search has used it.
        kept: its spectra and arrays on the device, from one image to the next.
    """

    levels: tuple[Level, ...]
    poses: np.ndarray
    bounds: np.ndarray
    reach: float
    either: bool
    symmetry: study.Symmetry
    kept: dict[Any, Any] = dataclasses.field(default_factory=dict)


_PLANS: weakref.WeakKeyDictionary[Template, dict[Any, list[Sweep]]] = weakref.WeakKeyDictionary()


def plan(template: Template, channels: int, *, exhaustive: bool = False) -> list[Sweep]:
    """The sweeps for images with this many channels. They last as long as the template does."""
    plans = _PLANS.setdefault(template, {})
    if (channels, exhaustive) not in plans:
        plans[channels, exhaustive] = _sweeps(template, pixels_for(template, channels), exhaustive)
    return plans[channels, exhaustive]


def pixels_for(template: Template, channels: int) -> np.ndarray:
    """The template's pixels, made grey for a grey image. A grey template serves any image."""
    pixels = template.pixels
    own = pixels.shape[2]
    if own in (1, channels):
        return pixels
    if channels > 1:
        raise JhoughError(
            f"the template has {own} channels and the image {channels}; give both the same, "
            "or make one grey. Alpha belongs in mask="
        )
    grey = (pixels @ _LUMA if own == 3 else pixels.mean(axis=2))[..., None]
    if not study.has_edges(grey.round(2)):
        raise JhoughError("the template is constant in grey, and the image has no colour")
    return grey


def pose_grid(angles: Any, log_scales: Any, lever: float) -> np.ndarray:
    """Radians and log scales in steps that move edges at `lever` little; upright if allowed."""
    ranges = np.array([np.radians(angles), log_scales])
    counts = [max(1, math.ceil(width * lever / _POSE_STEP)) for width in np.ptp(ranges, axis=1)]
    check_pose_count(math.prod(counts))
    axes = [np.linspace(a, b, 2 * n + 1)[1::2] for (a, b), n in zip(ranges, counts, strict=True)]
    for axis, (low, high) in zip(axes, ranges, strict=True):
        if low <= 0 <= high:
            axis -= axis[np.abs(axis).argmin()]
    return np.array(list(itertools.product(*axes)), np.float32)


def check_pose_count(count: int) -> None:
    """Refuses a search that would take hours."""
    if count > MAX_POSES:
        raise JhoughError(
            f"the search needs {count:,} poses, past the limit of {MAX_POSES:,}; "
            "narrow the angles or the scales"
        )


def reach_of(template: Template, scale: float) -> float:
    """The farthest, along x or y, that the template extends from its centre at this scale."""
    return scale * (np.hypot(*template.size) if any(template.angles) else template.size.max()) / 2


def _sweeps(template: Template, pixels: np.ndarray, exhaustive: bool) -> list[Sweep]:
    low, high = template.angles
    symmetry = study.symmetry(pixels) if high > low else study.Symmetry(1, template.size / 2)
    searched, allowed = _angles(low, high, symmetry.order)
    fine = max(study.fine_factor(pixels), template.shrink)
    coarse = fine if exhaustive else max(fine, study.coarse_factor(pixels))
    lever, limits = study.lever(pixels), np.log(template.scales)
    sweeps = []
    for octave in range(study.octave(template.scales[0]), study.octave(template.scales[1]) + 1):
        least = 2 ** max(0, -octave)
        shrinks = _shrinks(max(coarse, least), max(fine, least))
        own = np.clip(np.log(2) * (octave + np.array([-0.5, 0.5])), *limits)
        # Refinement may cross a little way into the next octave.
        wider = np.clip(np.log(2) * (octave + np.array([-0.6, 0.6])), *limits)
        sweep = Sweep(
            levels=tuple(_level(pixels, factor, octave) for factor in shrinks),
            poses=pose_grid(searched, own, lever * np.exp(own.mean()) / (shrinks[0] * 2.0**octave)),
            bounds=np.column_stack([np.radians(allowed), wider]),
            reach=reach_of(template, np.exp(own[1])),
            either=template.polarity == "either",
            symmetry=symmetry,
        )
        sweeps.append(sweep)
    check_pose_count(sum(len(sweep.poses) for sweep in sweeps))
    return sweeps


def _angles(low: float, high: float, order: int) -> tuple[tuple[float, float], ...]:
    """The angles to try, and those that refinement may reach: a symmetric picture needs fewer."""
    if order == study.ROUND:
        nearest = 0.0 if -low % 360 <= high - low else min(low, high, key=lambda a: abs(wrap(a)))
        return (nearest, nearest), (nearest, nearest)
    if high - low >= 360 / order:
        return (-180 / order, 180 / order), (-np.inf, np.inf)
    return (low, high), (low, high)


def wrap(degrees: Any) -> Any:
    """The same angle in (-180, 180]."""
    return 180 - (180 - degrees) % 360


def _shrinks(coarse: int, fine: int) -> list[int]:
    """The factors of the levels. There are at least two, even if they are the same."""
    shrinks = [coarse]
    while shrinks[-1] > _LEVEL_RATIO * fine:
        shrinks.append(shrinks[-1] // _LEVEL_RATIO)
    return [*shrinks, fine]


def padded(planes: np.ndarray) -> np.ndarray:
    """A picture padded with NaN to one of a few shapes: square, unless it is long and thin."""
    side = bucket(max(planes.shape[1:]))
    shape = (side if 4 * n > side else bucket(n, steps=1) for n in planes.shape[1:])
    return pad_to(planes, len(planes), *shape, fill=np.nan)


def _shrunk(planes: np.ndarray, factor: int) -> np.ndarray:
    """The planes as a level of an image would hold them."""
    if factor == 1:
        return planes
    by = next_step(factor)
    finer = _shrunk(planes, factor // by)
    margins = [(by - 1, by - 1 + -side % by) for side in finer.shape[1:]]
    return shrink(np.pad(finer, [(0, 0), *margins], mode="edge"), by)


def _level(pixels: np.ndarray, factor: int, octave: int) -> Level:
    height, width = pixels.shape[:2]
    planes = _shrunk(np.moveaxis(pixels, -1, 0), factor)
    return Level(
        picture=padded(planes[:, : height // factor, : width // factor]),
        centre=np.array([width, height], np.float32) / (2 * factor),
        shrink=factor,
        factor=int(factor * 2.0**octave),
    )
