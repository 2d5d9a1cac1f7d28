"""The template type, and how a picture becomes one."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.proposals import pose_counts
from jhough.contrast.score import Settings
from jhough.io import read_picture
from jhough.matcher import chance
from jhough.matcher.analysis import analyse, checksum, has_edges
from jhough.matcher.symmetry import is_own_mirror_image
from jhough.ops.boxes import box_corners
from jhough.records import JhoughError
from jhough.runtime.calibration import Calibration
from jhough.runtime.images import check_image, prepare_image
from jhough.runtime.options import angle_range, check_pair, check_positive, one_of

# A template's pixels: a 4096 px square, beyond which the picture is surely the image.
MAX_TEMPLATE_PIXELS = 2**24
# The least width and height that a gradient needs, at the smallest scale searched.
_MIN_SIDE = 3
# Scales beyond these mean that the template should be cut anew.
_SCALE_LIMITS = (1 / 32, 32.0)
# Degrees of tilt. Beyond this, a template is seen at less than a quarter of its width.
_MAX_TILT = 75
# The constants of L for ranges of 1, with α_β in units of the picture's mean squared gradient.
_LIKELIHOOD = {"alpha_a": 0.1, "alpha_beta": 1.0, "mu_a": 1.0}
# A pixel beside a masked one counts only if it is this opaque.
_OPAQUE = 0.9
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    """What to look for. `make_template` makes one; `dataclasses.replace` changes one.

    Attributes:
        picture: ``[h, w]`` or ``[h, w, c]``, float32, brought to 0..1.
        mask: ``[h, w]``, true where the picture counts; None for everywhere.
        span: the range of the picture as it was given, which a hit's contrast is measured in.
        outline: ``[n, 2]`` points of the picture's frame that a hit's box encloses.
        origin: the point of the picture's frame that a hit reports.
        min_score: the default threshold.
        settings: the constants of the score.
        calibration: from score to probability, once tuned.
        loss_curve: the training loss at each step of tuning; empty before.
        held_out_curve: the loss on the held-out images at each step.
        analysis: what a search needs of the picture. It is made again if that changes.
        mirror_analysis: that of the mirror image; None unless it is wanted and looks different.
        label: the name that hits carry.
        angles: the range searched, in degrees; the second is never less than the first.
        scales: the range searched.
        tilt: the greatest angle out of the image plane, in degrees.
        mirror: whether the mirror image is found too.
        polarity: ``"same"``, or ``"either"`` to find the negative too.
        shrink: the picture is scored at least this many times smaller, a power of two. Tuning
            raises it for a large picture, since objects of a class agree only in their broad form.
        clipped: whether its hits' boxes stop at the frame, as the labels that tuned it did.
        contrast: the least and the greatest size of a hit's contrast.
        score: ``"default"``, or ``"likelihood"`` to rank by the paper's L alone.
        own_units: whether L reads gradients in the arrays' own units, and not in their ranges.
        trained_on: checksums of the images that tuned it.
    """

    picture: np.ndarray
    mask: np.ndarray | None
    span: float
    outline: np.ndarray
    origin: np.ndarray
    min_score: float
    settings: Settings = dataclasses.field(default_factory=Settings)
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    loss_curve: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    held_out_curve: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    analysis: Any = None
    mirror_analysis: Any = None
    label: str = dataclasses.field(metadata=_STATIC)
    angles: tuple[float, float] = dataclasses.field(metadata=_STATIC)
    scales: tuple[float, float] = dataclasses.field(metadata=_STATIC)
    polarity: str = dataclasses.field(metadata=_STATIC)
    tilt: float = dataclasses.field(default=0.0, metadata=_STATIC)
    mirror: bool = dataclasses.field(default=False, metadata=_STATIC)
    shrink: int = dataclasses.field(default=1, metadata=_STATIC)
    clipped: bool = dataclasses.field(default=False, metadata=_STATIC)
    contrast: tuple[float, float] = dataclasses.field(default=(0.0, math.inf), metadata=_STATIC)
    score: str = dataclasses.field(default="default", metadata=_STATIC)
    own_units: bool = dataclasses.field(default=False, metadata=_STATIC)
    trained_on: tuple[str, ...] = dataclasses.field(default=(), metadata=_STATIC)

    @property
    def size(self) -> np.ndarray:
        """The picture's width and height."""
        return np.array(self.picture.shape[1::-1])

    @property
    def pixels(self) -> np.ndarray:
        """The picture as ``[h, w, c]``, NaN where it is masked."""
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in (self.picture, self.mask))
        xp: Any = jnp if traced else np
        pixels = xp.atleast_3d(self.picture if traced else np.asarray(self.picture, np.float32))
        return pixels if self.mask is None else xp.where(self.mask[..., None], pixels, np.nan)

    @property
    def turns(self) -> bool:
        """Whether more than one angle is searched."""
        return self.angles[0] < self.angles[1]

    def mirror_image(self) -> "Template":
        """The template flipped from left to right, with the analysis that it has for that."""
        flip, width = np.array([-1, 1]), self.size * [1, 0]
        return dataclasses.replace(
            self,
            picture=self.picture[:, ::-1],
            mask=None if self.mask is None else self.mask[:, ::-1],
            outline=width + flip * self.outline,
            origin=width + flip * self.origin,
            analysis=self.mirror_analysis,
            mirror_analysis=None,
            mirror=False,
        )

    def __repr__(self) -> str:
        views = f"tilt={self.tilt}, " * bool(self.tilt) + "mirror=True, " * self.mirror
        return (
            f"Template({self.label!r}, picture={np.shape(self.picture)}, angles={self.angles}, "
            f"scales={self.scales}, {views}polarity={self.polarity!r}, min_score={self.min_score})"
        )


def make_template(
    picture: Any,
    *,
    mask: Any = None,
    angles: tuple[float, float] | None = None,
    scales: tuple[float, float] | None = None,
    tilt: float | None = None,
    mirror: bool = False,
    polarity: Literal["same", "either"] | None = None,
    origin: tuple[float, float] | None = None,
    label: str | None = None,
    contrast: tuple[float, float] | None = None,
    score: Literal["default", "likelihood"] = "default",
    constants: Mapping[str, Any] | None = None,
) -> Template:
    """Makes a template from a picture of the thing to find.

    Args:
        picture: an array, a drawn shape, or the path of an image, whose alpha is the mask.
        mask: ``[h, w]``, the pixels that count: those above half its greatest value, less a
            soft rim. NaN pixels never count.
            If the picture has one colour there, the mask's outline is the template.
        angles: the range to search, in degrees counter-clockwise. ``(-180, 180)`` is all angles,
            and ``(170, -170)`` passes through 180. By default only 0.
        scales: the range of sizes to search, relative to the picture. By default only 1.
        tilt: the greatest angle out of the image plane, about any axis, up to 75 degrees. Hits are
            then refined to a homography, or to an affine map if the picture cannot fix more. Their
            scale is the size along the axis of the tilt, which is not foreshortened.
        mirror: also finds the picture's mirror image. `Hits.mirrored` says which a hit is.
        polarity: ``"either"`` also finds the picture's negative. The default is ``"same"``,
            except for an outline that comes from the mask alone.
        origin: the point ``(x, y)`` of the picture that hits report; its centre by default.
        label: the name that hits carry; by default a path's stem, or ``"template"``.
        contrast: the least and the greatest size of a hit's contrast; any by default.
        score: ``"likelihood"`` ranks by the paper's L alone, on Prewitt's gradients.
        constants: `alpha_a`, `alpha_beta` and `mu_a` for that L, as `contrast.accumulator` takes
            them for the picture and the image in their own units. By default they suit the picture.
    """
    one_of("score", score, ("default", "likelihood"))
    if constants is not None and score != "likelihood":
        raise JhoughError('constants are those of L: give score="likelihood" with them')
    tilt = _tilt(tilt)
    if tilt and score == "likelihood":
        raise JhoughError('the paper\'s method has no tilt: leave out tilt or score="likelihood"')
    if not isinstance(mirror, bool | np.bool):
        raise JhoughError(f"mirror must be True or False, not {mirror!r}")
    if polarity not in (None, "same", "either"):
        raise JhoughError(f"polarity must be 'same' or 'either', not {polarity!r}")
    if isinstance(picture, str | os.PathLike):
        label = Path(picture).stem if label is None else label
        picture, alpha = read_picture(picture)
        mask = alpha if mask is None else mask
    drawn = getattr(picture, "outline", None)
    angles, scales = angle_range(angles), _scale_range(scales)
    size = _check_size(check_image(picture, "template"), scales[0])
    pixels, known, span, from_mask = _masked_picture(picture, mask)
    template = Template(
        picture=pixels[..., 0] if pixels.shape[2] == 1 else pixels,
        mask=None if known.all() else known,
        span=span,
        outline=box_corners(np.array([0.0, 0.0, *size])) if drawn is None else drawn + size / 2,
        origin=size / 2 if origin is None else np.array(check_pair(origin, "origin", "(x, y)")),
        min_score=np.nan,
        label="template" if label is None else str(label),
        angles=angles,
        scales=scales,
        tilt=tilt,
        mirror=bool(mirror),
        polarity=polarity or ("either" if from_mask else "same"),
        contrast=contrast_range(contrast),
        score=score,
    )
    template = analysed(template)
    poses = pose_count(template, 2.0**-template.analysis.level) * (
        1 + bool(template.mirror_analysis)
    )
    min_score = chance.threshold(
        float(template.analysis.chance[0]), poses, float(size.prod()), scales
    )
    template = dataclasses.replace(template, min_score=min_score)
    return _for_likelihood(template, constants) if score == "likelihood" else template


def pose_count(template: Template, zoom: float) -> int:
    """The poses that tell apart an analysed template's edges at this zoom, in all its views."""
    analysis, (low, high) = template.analysis, template.angles
    radians = math.radians(min(high - low, 360 / analysis.order)) if analysis.order else 0
    widths = np.array([radians, math.log(template.scales[1] / template.scales[0])])
    views = 1 if analysis.views is None else 1 + np.any(analysis.views.stretch, axis=1).sum()
    return int(views * pose_counts(widths, zoom * analysis.radius).prod(dtype=np.int64))


def _for_likelihood(template: Template, constants: Mapping[str, Any] | None) -> Template:
    """The template with the constants of L, and a threshold on L's scale."""
    energy = np.square(np.nan_to_num(np.gradient(template.pixels, axis=(0, 1))), dtype=float).sum(0)
    if constants is None:
        given = _LIKELIHOOD | {"alpha_beta": _LIKELIHOOD["alpha_beta"] / energy.mean()}
    else:
        given, energy = {"mu_a": 1.0, **constants}, energy * template.span**2
        if set(given) != set(_LIKELIHOOD):
            raise JhoughError(
                f"constants must name alpha_a, alpha_beta and perhaps mu_a, not {sorted(constants)}"
            )
    alpha_a, alpha_beta, mu_a = (float(given[name]) for name in _LIKELIHOOD)
    for name, value in zip(_LIKELIHOOD, (alpha_a, alpha_beta, mu_a), strict=True):
        check_positive(name, value, [()])
    blank = -alpha_beta * energy.sum()
    copy = np.sum(alpha_a * alpha_beta * energy / (alpha_a + alpha_beta * energy / mu_a**2))
    # Edges of random direction already get half way from a blank window's L to 0.
    share = (1 + template.min_score) / 2
    return dataclasses.replace(
        template,
        settings=Settings(
            log_alpha_a=math.log(alpha_a), log_alpha_beta=math.log(alpha_beta), mu_a=mu_a
        ),
        min_score=float(blank + share * (min(copy, -blank / 4) - blank)),
        own_units=constants is not None,
    )


def contrast_range(given: Any) -> tuple[float, float]:
    """Checks the bounds on the size of a contrast."""
    low, high = (0.0, math.inf) if given is None else check_pair(given, "contrast", endless=True)
    if not 0 <= low <= high:
        raise JhoughError(
            f"contrast bounds the size, so it must be 0 <= low <= high, not {given!r}"
        )
    return low, high


def analysed(template: Template, *, exhaustive: bool = False) -> Template:
    """The template with an analysis that is up to date, unless a trace hides the picture."""
    pixels, own = template.pixels, template.analysis
    if isinstance(pixels, jax.core.Tracer) or (own and isinstance(own.checksum, jax.core.Tracer)):
        return template
    all_round = template.angles == (-180, 180)
    # A small scale reads a level of the picture that the image's pixels match.
    shrunk = max(template.shrink.bit_length() - 1, math.ceil(-math.log2(template.scales[0])))
    current = checksum(pixels, template.turns, template.tilt, template.mirror, all_round, shrunk)
    if own is not None and own.checksum == current and not exhaustive:
        return template

    def analysis_of(pixels: np.ndarray) -> Any:
        return analyse(
            pixels, turns=template.turns, tilt=template.tilt, shrunk=shrunk, exhaustive=exhaustive
        )

    pixels = np.asarray(pixels)
    differs = template.mirror and not is_own_mirror_image(pixels, any_angle=all_round)
    return dataclasses.replace(
        template,
        analysis=analysis_of(pixels)._replace(checksum=current),
        mirror_analysis=analysis_of(np.ascontiguousarray(pixels[:, ::-1])) if differs else None,
    )


def _scale_range(scales: Any) -> tuple[float, float]:
    low, high = (1.0, 1.0) if scales is None else check_pair(scales, "scales")
    if not _SCALE_LIMITS[0] <= low <= high <= _SCALE_LIMITS[1]:
        raise JhoughError(
            f"scales must be (low, high) within the limits of 1/32 and 32, not {scales!r}"
        )
    return low, high


def _tilt(tilt: Any) -> float:
    if tilt is None:
        return 0.0
    number = isinstance(tilt, numbers.Real) and not isinstance(tilt, bool)
    if not (number and 0 <= float(tilt) <= _MAX_TILT):
        raise JhoughError(f"tilt must be one number from 0 to {_MAX_TILT} degrees, not {tilt!r}")
    return float(tilt)


def _check_size(array: np.ndarray, min_scale: float) -> np.ndarray:
    height, width = array.shape[:2]
    if height * width > MAX_TEMPLATE_PIXELS:
        raise JhoughError(
            f"the template is {width}x{height}, past the limit of {MAX_TEMPLATE_PIXELS:,} pixels; "
            "are the image and the template swapped?"
        )
    if min(height, width) // 2 ** max(0, -math.floor(math.log2(min_scale) + 0.5)) < _MIN_SIDE:
        raise JhoughError(
            f"the template is {width}x{height}, too small to have a shape at scale "
            f"{min_scale:g}; it needs {_MIN_SIDE} px each way"
        )
    return np.array([width, height], float)


def _opacity(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    if mask is None:
        return np.ones(shape, np.float32)
    array = check_image(mask, "mask")
    if array.shape[:2] != shape:
        raise JhoughError(
            f"the mask is {array.shape[1]}x{array.shape[0]}, "
            f"but the template is {shape[1]}x{shape[0]}"
        )
    opacity = np.nan_to_num(array.astype(np.float32), posinf=0).max(axis=2).clip(0)
    if not opacity.any():
        raise JhoughError("the mask hides the whole template; it must be above 0 where it counts")
    return opacity / opacity.max()


def _masked_picture(picture: Any, mask: Any) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """The pixels in 0..1, those that count, their range, and whether the mask is all there is."""
    array = check_image(picture, "template")
    opacity = _opacity(mask, array.shape[:2])
    known = opacity > 0.5
    # A soft mask's rim shows whatever lies behind the object.
    rim = (opacity < _OPAQUE) & (
        cv2.dilate((~known).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    )
    if not (finite := np.isfinite(array)).all():
        known &= finite.all(axis=2)
    if rim.any() and has_edges(np.where((known & ~rim)[..., None], array, np.nan)):
        known &= ~rim
    pixels, whole = np.zeros(array.shape, np.float32), known.all()
    if known.any():
        prepared, span = prepare_image(array if whole else array[known][None], "template")
        pixels[... if whole else known] = prepared.unit()
        if has_edges(pixels if whole else np.where(known[..., None], pixels, np.nan)):
            return pixels, known, span, False
    if not has_edges(opacity[..., None]):
        raise JhoughError(
            f"the template ({array.shape[1]}x{array.shape[0]}) is constant, so it has no shape "
            "to look for; cut it with some of its surroundings, or give a mask"
        )
    return opacity[..., None], np.ones_like(known), 1.0, True
