"""`match` and `match_each`: the whole search, from an image to its hits."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jhough.matcher import hits
from jhough.matcher.candidates import SCORE
from jhough.matcher.checks import as_templates, checked_pair
from jhough.matcher.plan import plan
from jhough.matcher.proposals import propose
from jhough.matcher.scene import Scene
from jhough.matcher.template import Template
from jhough.matcher.verification import least_agreement, verify
from jhough.records import Hits
from jhough.runtime.options import check_frames, check_limits, threshold
from jhough.runtime.selection import distinct

# Two hits are one object from this intersection over union of their rotated boxes. Copies that
# hide a third of each other stay apart.
_OVERLAP = 0.3
# Pixels of the coarsest level around a region that the filters and refinement need.
_CONTEXT = 8


def match(
    image: Any,
    template: Template | Sequence[Template],
    *,
    top: int | None = None,
    min_score: float | None = None,
    valid: Any = None,
    prior: Any = None,
    region: tuple[float, float, float, float] | None = None,
    overlap: float = _OVERLAP,
    exhaustive: bool = False,
) -> Hits:
    """Finds a template in an image, at any of its poses, to a fraction of a pixel.

    Args:
        image: ``[y, x]`` or ``[y, x, channel]``, of any type and range. NaN pixels are masked.
        template: one from `make_template`, or a list. Hits of different templates compete.
        top: return the best this many, whatever their score unless `min_score` is given too.
        min_score: the threshold; by default each template's own `min_score`.
        valid: ``[y, x]``, true for the pixels that count.
        prior: ``[y, x]``, a log prior over the template's centre. A hit's score falls by 0.05 for
            each nat that its place is below the likeliest; -inf rules a place out.
        region: a box ``(x0, y0, x1, y1)`` in which the template's centre must lie. Only that part
            of the image and its surroundings is read.
        overlap: the intersection over union from which the worse of two hits is dropped.
        exhaustive: try every place and pose at full size instead of coarse to fine. Far slower.

    Returns:
        The hits, best first. A perfect copy scores 1, and an unrelated window about 0.
    """
    image, templates = checked_pair(image, template)
    check_limits(top, min_score, overlap)
    plans = [(t, s) for t in templates for s in plan(t, image.shape[2], exhaustive=exhaustive)]
    sweeps = [sweep for _, sweep in plans]
    grid = max(sweep.levels[0].factor for sweep in sweeps)
    reach = max(sweep.reach for sweep in sweeps) + _CONTEXT * grid
    learned = any(t.settings.looks is not None for t in templates)
    scene = Scene(
        image, valid=valid, prior=prior, region=region, reach=reach, grid=grid, whole_range=learned
    )
    thresholds = [threshold(t.min_score, top, min_score) for t, _ in plans]
    # A threshold above the default searches as the default does, so it can only remove hits.
    bars = [min(bar, float(t.min_score)) for bar, (t, _) in zip(thresholds, plans, strict=True)]
    proposals = propose(
        scene,
        sweeps,
        [least_agreement(bar, t.settings) for bar, (t, _) in zip(bars, plans, strict=True)],
    )
    parts = []
    for (one, sweep), proposed, bar, least in zip(plans, proposals, bars, thresholds, strict=True):
        needed = functools.partial(_needed, one, bar, top, overlap)
        rows = verify(scene, sweep, one.settings, proposed, usual=one.min_score, needed=needed)
        rows = hits.nearest_upright(one, sweep.symmetry, rows[rows[:, SCORE] >= least])
        rows[:, :2] += scene.offset
        parts.append(hits.as_hits(one, rows, scene.span, image.shape[1::-1]))
    found = Hits.joined(parts)
    return found[distinct(found.corners, found.score, overlap)[:top]]


def match_each(
    frames: Iterable[Any], template: Template | Sequence[Template], **options: Any
) -> Iterator[Hits]:
    """Yields what `match` finds in each frame, with the same options.

    The frames may come from any iterable, and differ in size. The template's spectra stay on the
    device from one frame to the next.
    """
    templates = as_templates(template)
    return (match(frame, templates, **options) for frame in check_frames(frames))


def _needed(
    template: Template, bar: float, top: int | None, overlap: float, kept: np.ndarray
) -> float:
    """The score that one more candidate needs to be among the results."""
    if top is None or len(kept) < top:
        return bar
    best = kept[distinct(hits.corners_of(template, kept), kept[:, SCORE], overlap), SCORE]
    return bar if len(best) < top else float(best[:top].min(initial=np.inf))
