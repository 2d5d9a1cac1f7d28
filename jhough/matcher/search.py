"""`match` and `match_each`: from NumPy images to NumPy hits, around the pure search."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jax.sharding import Mesh

from jhough.matcher import checks
from jhough.matcher.job import Job, Options, start_batch
from jhough.matcher.programs import batching_for
from jhough.matcher.template import Template, analysed, contrast_range
from jhough.ops.sharding import check_mesh
from jhough.records import Hits
from jhough.runtime.options import check_frames, check_limits
from jhough.runtime.pipeline import in_batches, pipeline


def match(
    image: Any,
    template: Template | Sequence[Template],
    *,
    top: int | None = None,
    min_score: float | None = None,
    valid: Any = None,
    prior: Any = None,
    region: tuple[float, float, float, float] | None = None,
    contrast: tuple[float, float] | None = None,
    overlap: float | None = None,
    exhaustive: bool = False,
    mesh: Mesh | None = None,
) -> Hits:
    """Finds a template in an image, at any of its poses, to a fraction of a pixel.

    Args:
        image: ``[y, x]`` or ``[y, x, channel]``, of any type and range. NaN pixels are masked.
        template: one from `make_template`, or a list. Hits of different templates compete.
        top: return the best this many, whatever their score unless `min_score` is given too.
        min_score: the threshold; by default each template's own `min_score`, which rises a little
            in an image of more than a megapixel.
        valid: ``[y, x]``, true for the pixels that count.
        prior: ``[y, x]``, a log prior over the template's centre. A hit's score falls by 0.05 for
            each nat that its place is below the likeliest; -inf rules a place out.
        region: a box ``(x0, y0, x1, y1)`` in which the template's centre must lie. Only that part
            of the image and its surroundings is read.
        contrast: the least and the greatest size of a hit's contrast, in place of the template's.
        overlap: the intersection over union from which the worse of two hits is dropped. By
            default it is 0.3, and hollow parts that hook into each other may overlap more.
        exhaustive: prune nothing. Every place and pose is tried with all the template's edges, and
            every peak is scored in full. Far slower.
        mesh: devices that share out the poses of the dense search, for the default score.

    Returns:
        The hits, best first. A perfect copy scores 1, and an unrelated window about 0.3.
    """
    templates, mesh = checks.as_templates(template, image), check_mesh(mesh)
    options = _options(
        templates, top, min_score, valid, prior, region, contrast, overlap, exhaustive, mesh
    )
    return Job(image, options).start(mesh)()


def match_each(
    frames: Iterable[Any],
    template: Template | Sequence[Template],
    *,
    top: int | None = None,
    min_score: float | None = None,
    valid: Any = None,
    prior: Any = None,
    region: tuple[float, float, float, float] | None = None,
    contrast: tuple[float, float] | None = None,
    overlap: float | None = None,
    exhaustive: bool = False,
    mesh: Mesh | None = None,
) -> Iterator[Hits]:
    """Yields what `match` finds in each frame, in order, with the same options.

    The frames may come from any iterable, and differ in size. They are read in batches, one batch
    ahead of the results: one frame for each CPU device, and eight for each accelerator. A bad frame
    raises its error in its turn. A `mesh` shares out the frames, not the poses.
    """
    templates, mesh = checks.as_templates(template), check_mesh(mesh)
    options = _options(
        templates, top, min_score, valid, prior, region, contrast, overlap, exhaustive, mesh
    )
    size = options.batching.frames * (mesh.size if mesh else 1)
    jobs = (Job(frame, options, keep=True) for frame in check_frames(frames))
    start = functools.partial(start_batch, size=size, mesh=mesh)
    return itertools.chain.from_iterable(pipeline(start, in_batches(jobs, size), ahead=1))


def _options(
    templates: list[Template],
    top: int | None,
    min_score: float | None,
    valid: Any,
    prior: Any,
    region: Any,
    contrast: Any,
    overlap: float | None,
    exhaustive: bool,
    mesh: Mesh | None,
) -> Options:
    check_limits(top, min_score, overlap)
    templates = checks.on_host(templates)
    if contrast is not None:
        templates = [
            dataclasses.replace(one, contrast=contrast_range(contrast)) for one in templates
        ]
    if exhaustive:
        templates = [analysed(one, exhaustive=True) for one in templates]
    return Options(
        templates=templates,
        top=top,
        min_score=min_score,
        valid=valid,
        prior=prior,
        region=region,
        overlap=overlap,
        exhaustive=exhaustive,
        batching=batching_for(mesh),
    )
