"""Between a template and the arrays of a search."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.accumulation import Tiling, filter_radius
from jhough.contrast.appearance import AppearancePrior
from jhough.contrast.proposals import Batching, pose_counts
from jhough.contrast.score import Settings
from jhough.contrast.target import Target
from jhough.matcher.analysis import grey_weights, has_edges, min_level
from jhough.matcher.symmetry import wrap
from jhough.matcher.template import Template, pose_count
from jhough.matcher.views import stretches
from jhough.ops.boxes import bounding_box, box_corners
from jhough.ops.pyramid import Raster
from jhough.records import JhoughError
from jhough.runtime.rasters import flat_buffer
from jhough.runtime.sizes import bucket

# All angles with scales from 1/4 to 4 take about 1,000 poses.
MAX_POSES = 50_000
# The share of the way to 1 that the threshold rises for each factor of e in an image's area.
_GROWTH = 0.04
# The widest Gaussian derivative, in pixels, that a map has taps for if its scale is traced.
_TRACED_SCALE = 2.4
# A tilted hit may reach this much further than its scale says, on the side that is nearer.
_NEARER = 1.6
# A template's buffer holds 256 × 256 pixels, or this many times as much, again and again.
_PICTURE, _LARGER_PICTURE = 2**16, 16


def with_mirror_images(templates: dict[int, Template]) -> dict[int, Template]:
    """What is searched for some numbered templates: number k as 2k, its mirror image as 2k + 1."""
    each = {2 * k: one for k, one in templates.items()}
    mirrored = (k for k, one in templates.items() if one.mirror_analysis is not None)
    return dict(sorted((each | {2 * k + 1: templates[k].mirror_image() for k in mirrored}).items()))


def in_grey(pixels: Any) -> Any:
    """``[h, w, c]`` pixels in one channel."""
    return (pixels * grey_weights(pixels.shape[2])).sum(axis=2, keepdims=True)


def pixels_for(template: Template, channels: int) -> Any:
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
    pixels = in_grey(pixels)
    if isinstance(pixels, np.ndarray) and not has_edges(pixels.round(2)):
        raise JhoughError("the template is constant in grey, and the image has no colour")
    return pixels


def as_picture(template: Template, values: Any) -> Raster:
    """A template's picture, whose flat pixels are `values`."""
    return Raster(values, np.int32(template.size), values.dtype.type(0), values.dtype.type(1))


def host_pixels(template: Template, channels: int) -> np.ndarray:
    """A template's flat pixels in a buffer of one of a few sizes."""
    pixels, capacity = pixels_for(template, channels), _PICTURE
    while capacity < math.prod(pixels.shape[:2]):
        capacity *= _LARGER_PICTURE
    return flat_buffer(pixels, capacity)


def needs_range(template: Template) -> bool:
    """Whether a template's score depends on the range of the whole image."""
    return template.settings.looks is not None or (
        template.score == "likelihood" and not template.own_units
    )


def settings_for(template: Template, span: Any) -> Settings:
    """The constants for the picture in 0..1 and an image of this range brought to 0..1."""
    if not template.own_units:
        return template.settings
    xp: Any = jnp if any(isinstance(v, jax.Array) for v in (span, template.span)) else np
    own, ratio = template.settings, template.span / span
    return dataclasses.replace(
        own,
        log_alpha_a=own.log_alpha_a + 2 * xp.log(ratio),
        log_alpha_beta=own.log_alpha_beta + 2 * xp.log(template.span),
        mu_a=own.mu_a / ratio,
    )


def tiling(templates: list[Template]) -> Tiling:
    """The tiles in which L is computed for all of some templates."""

    def margin(template: Template) -> float:
        turned = any(template.angles) or template.tilt > 0
        side = np.hypot(*template.size) if turned else template.size.max()
        # Resampling reaches a pixel further than the picture does.
        return side / 2 * max(template.scales[1], 1) + (turned or template.scales != (1, 1))

    scales = [one.settings.log_scale for one in templates]
    widest = max(_TRACED_SCALE if isinstance(s, jax.core.Tracer) else math.exp(s) for s in scales)
    radius = 0 if templates[0].score == "likelihood" else filter_radius(widest)
    return Tiling(bucket(math.ceil(max(map(margin, templates))), minimum=16), radius)


def dense_poses(template: Template) -> np.ndarray:
    """Rows of the radians, the log scale and any stretch that a map at full size tries."""
    ranges = np.array([np.radians(template.angles), np.log(template.scales)])
    radius = np.hypot(*template.size) / 3 * template.scales[1]
    counts = pose_counts(np.ptp(ranges, axis=1), radius)
    views = stretches(template.tilt, radius, math.inf) if template.tilt else np.zeros((1, 0))
    _check_poses(len(views) * int(counts.prod(dtype=np.int64)))
    axes = [np.linspace(a, b, 2 * n + 1)[1::2] for (a, b), n in zip(ranges, counts, strict=True)]
    for axis, (low, high) in zip(axes, ranges, strict=True):
        if low <= 0 <= high:  # the upright pose is one of them
            axis -= axis[np.abs(axis).argmin()]
    return np.array([(*pose, *m) for m in views for pose in itertools.product(*axes)], np.float32)


def _check_poses(count: int) -> None:
    if count > MAX_POSES:
        raise JhoughError(
            f"the search needs {count:,} poses, past the limit of {MAX_POSES:,}; "
            "narrow the angles, the scales or the tilt"
        )


def pose_bounds(template: Template) -> Any:
    """The least and the greatest radians and log scale. A round picture has one angle."""
    low, high = template.angles
    nearest = 0.0 if -low % 360 <= high - low else min(low, high, key=lambda a: abs(wrap(a)))
    scales = [math.log(scale) for scale in template.scales]
    bounds, fixed = (
        np.array([[math.radians(a), s] for a, s in zip(angles, scales, strict=True)], np.float32)
        for angles in ((low, high), (nearest, nearest))
    )
    return bounds + (fixed - bounds) * (template.analysis.order == 0)


def as_target(template: Template, values: Any, number: int, area: float, span: Any) -> Target:
    """The arrays of an analysed template whose flat pixels are `values`.

    `area` and `span` are the image's pixels and its range.
    """
    return Target(
        picture=as_picture(template, values),
        analysis=template.analysis,
        settings=settings_for(template, span),
        bounds=pose_bounds(template),
        either=np.bool(template.polarity == "either"),
        shrink=np.int32(template.shrink),
        range_ratio=template.span / span,
        contrast=np.array(template.contrast, np.float32),
        corners=outline_corners(template).T.astype(np.float32),
        threshold=default_threshold(template, area),
        number=np.int32(number),
    )


def host_target(template: Template, channels: int, number: int, area: float, span: float) -> Target:
    """`as_target` in NumPy. Its types and shapes depend on little, so that few programs compile."""
    values = host_pixels(template, channels)
    target, grey = as_target(template, values, number, area, span), values.shape[1] == 1
    looks = target.settings.looks or AppearancePrior.flat(values.shape[1])
    numbers = (
        dataclasses.replace(target.settings, looks=looks),
        target.range_ratio,
        target.threshold,
    )
    settings, span, threshold = jax.tree.map(np.float32, numbers)
    analysis = target.analysis._replace(colour=grey_weights(1)) if grey else target.analysis
    return target._replace(
        analysis=analysis, settings=settings, range_ratio=span, threshold=threshold
    )


def default_threshold(template: Template, area: float) -> Any:
    """`min_score`, raised in an image of more than a megapixel, where chance has more places."""
    growth = _GROWTH * max(0.0, math.log(area / 2**20)) * (template.score == "default")
    # The slope is NaN until the template is tuned. This test also takes a tracer.
    untuned = template.calibration.slope != template.calibration.slope
    return template.min_score + growth * untuned * (1 - template.min_score)


def outline_corners(template: Template) -> Any:
    """The corners of the upright box around the template's outline, from its centre."""
    return box_corners(bounding_box(template.outline - template.size / 2))


class Extent(NamedTuple):
    """What a template asks of the buffers of a search.

    Attributes:
        finest, coarsest: the levels of the image that the dense search reads.
        radius: the template's half diagonal at its largest, in pixels of the image.
        rows: the same at most, in pixels of any of those levels.
    """

    finest: int
    coarsest: int
    radius: float
    rows: int


def extent(template: Template) -> Extent:
    """The extent of an analysed template; the worst that its size allows if it is traced."""
    analysis, (height, width) = template.analysis, template.picture.shape[:2]
    first, last = (math.floor(math.log2(scale) + 0.5) for scale in template.scales)
    traced = isinstance(analysis.level, jax.core.Tracer)
    level = max(
        min_level(height, width) if traced else int(analysis.level),
        template.shrink.bit_length() - 1,
    )
    if not traced and (template.turns or template.scales[0] < template.scales[1]):
        zoom = template.scales[1] if template.score == "likelihood" else 1.42 / 2**level
        _check_poses(pose_count(template, zoom))
    # A scale on the border of two octaves may fall in either, by rounding.
    first -= abs(math.log2(template.scales[0]) + 0.5 - first) < 1e-4
    half = math.hypot(height, width) / 2 * (_NEARER if template.tilt else 1)
    rows = math.ceil(1.42 * (half / 2**level + 1)) + 1
    return Extent(max(level + first, 0), max(level + last, 0), half * template.scales[1], rows)


def places_needed(width: int, height: int, own: Extent, batching: Batching) -> int:
    """The size of the dense search's buffers, for an image of this size."""
    pitch = (width >> own.finest) + 32 * (own.coarsest > 0)
    return pitch * ((height >> own.finest) + 2 * own.rows + 5) + 2 * batching.pixels + own.rows
