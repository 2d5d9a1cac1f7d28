"""`match` and `match_each`: the whole search, from an image to its hits."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jax.sharding import Mesh

from jhough.matcher.batches import Job, Searcher
from jhough.matcher.checks import as_templates, checked_pair
from jhough.matcher.pace import pace_for
from jhough.matcher.plan import plan
from jhough.matcher.scene import Scene, scenes
from jhough.matcher.template import Template
from jhough.records import Hits
from jhough.runtime.options import check_frames, check_limits
from jhough.runtime.pipeline import in_batches, pipeline
from jhough.runtime.selection import distinct
from jhough.runtime.threads import in_background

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
    mesh: Mesh | None = None,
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
        mesh: devices that share out the poses of the dense search.

    Returns:
        The hits, best first. A perfect copy scores 1, and an unrelated window about 0.
    """
    check_limits(top, min_score, overlap)
    jobs = _jobs(image, template, exhaustive, valid=valid, prior=prior, region=region)
    searcher = Searcher(top=top, min_score=min_score, overlap=overlap, pace=pace_for(mesh))
    return next(_search(jobs, searcher))


def match_each(
    frames: Iterable[Any],
    template: Template | Sequence[Template],
    *,
    top: int | None = None,
    min_score: float | None = None,
    valid: Any = None,
    prior: Any = None,
    region: tuple[float, float, float, float] | None = None,
    overlap: float = _OVERLAP,
    exhaustive: bool = False,
    mesh: Mesh | None = None,
) -> Iterator[Hits]:
    """Yields what `match` finds in each frame, in order, with the same options.

    The frames may come from any iterable, and differ in size. They are read in batches, one batch
    ahead of the results: one frame for each CPU device, and eight for each accelerator. A bad frame
    raises its error in its turn. A `mesh` shares out the frames, not the poses.
    """
    check_limits(top, min_score, overlap)
    where = {"valid": valid, "prior": prior, "region": region}
    templates = as_templates(template)
    jobs = (
        job
        for frame in check_frames(frames)
        for job in _jobs(frame, templates, exhaustive, **where)
    )
    pace = pace_for(mesh, stream=True)
    return _search(jobs, Searcher(top=top, min_score=min_score, overlap=overlap, pace=pace))


def _jobs(image: Any, template: Any, exhaustive: bool, **where: Any) -> Iterator[Job]:
    """The parts of one image, with the sweeps of the templates that fit in it."""
    image, templates = checked_pair(image, template)
    plans = tuple((t, s) for t in templates for s in plan(t, image.shape[2], exhaustive=exhaustive))
    factors = {sweep.levels[0].factor for _, sweep in plans}
    reach = max(sweep.reach for _, sweep in plans) + _CONTEXT * max(factors)
    learned = any(t.settings.looks is not None for t in templates)
    parts = scenes(image, reach=reach, factors=factors, whole_range=learned, **where)
    return (Job(scene, plans) for scene in parts)


def _search(jobs: Iterable[Job], searcher: Searcher) -> Iterator[Hits]:
    """The hits of each image, once those of all its parts are in."""
    parts = []
    for scene, found in itertools.chain.from_iterable(_batches(jobs, searcher)):
        parts.append(found)
        if scene.last:
            if len(parts) > 1:
                found = Hits.joined(parts)
                found = found[distinct(found.corners, found.score, searcher.overlap)]
            parts = []
            yield found[: searcher.top]


def _batches(jobs: Iterable[Job], searcher: Searcher) -> Iterator[list[tuple[Scene, Hits]]]:
    """Searches each batch beside the one before it, while the next is prepared."""
    batches = in_batches(jobs, searcher.batch_size)
    if searcher.pace.mesh is not None:  # all processes must start programs in one order
        yield from pipeline(searcher.start, batches, ahead=1)
        return
    # The first runs alone, so whatever it compiles is made once.
    yield from map(searcher.search, itertools.islice(batches, 1))
    with in_background(searcher.search) as start:
        yield from pipeline(start, batches, ahead=1)
