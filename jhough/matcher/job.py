"""One image's search on the host: its parts go to the compiled search, and its hits come back."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import cv2
import jax
import numpy as np
from jax.sharding import Mesh

from jhough.contrast.appearance import NATS_PER_SCORE
from jhough.contrast.proposals import Batching
from jhough.contrast.ranking import Ranking, Row, best_first
from jhough.contrast.target import Query, Target
from jhough.matcher import checks, targets
from jhough.matcher.geometry import geometry
from jhough.matcher.programs import program_for, search_batch, search_image
from jhough.matcher.template import Template
from jhough.ops.pyramid import Raster, capacity
from jhough.records import Hits, JhoughError
from jhough.runtime import rasters
from jhough.runtime.devices import read_each
from jhough.runtime.images import check_image
from jhough.runtime.options import threshold
from jhough.runtime.rasters import Part

# The pixels of an image's buffer and of the dense search's. The first pair holds 640 × 480, and the
# second 1080p from its first halving on. Larger buffers than those leave a CPU's cache, and serve
# only where parts would be mostly margin.
_BUFFERS = [
    (2**19, 3 * 2**17),
    (9 * 2**18, 5 * 2**17),
    *((9 * 4**k, 9 * 4**k) for k in range(9, 14)),
]
# The hits that a search has space for at first, and the factor by which that grows.
_HITS, _MORE_HITS = 256, 16
# Pixels of the coarsest level around a region that the filters and refinement need.
_CONTEXT = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The checked options of `match`, with the templates and where to run."""

    templates: list[Template]
    top: int | None
    min_score: float | None
    valid: Any
    prior: Any
    region: Any
    overlap: float | None
    exhaustive: bool
    batching: Batching


class Job:
    """The search of one image.

    With `keep`, it holds its own copy of the pixels, so that a camera may use its buffer again.
    """

    def __init__(self, image: Any, options: Options, *, keep: bool = False) -> None:
        self.options, self.image = options, rasters.one_channel_if_grey(check_image(image))
        self.size = self.image.shape[1::-1]
        self.valid = self.prior = self.whole = None
        if options.valid is not None:
            self.valid = checks.check_map(options.valid, "valid", self.size).astype(
                bool, copy=False
            )
        if options.prior is not None:
            self.prior = checks.check_map(options.prior, "prior", self.size)
            self.likeliest = checks.likeliest(self.prior)
        box = checks.check_region(options.region, self.size)
        fitting = checks.fitting(options.templates, self.image)
        chosen = targets.with_mirror_images({k: options.templates[k] for k in fitting})
        extents = [targets.extent(template) for template in chosen.values()]
        self.grid = 2 ** max(own.coarsest for own in extents)
        self.parts, self.capacity, places = self._split(box, extents)
        self.low, self.span = self._range(any(map(targets.needs_range, chosen.values())))
        area, channels = (box[2] - box[0]) * (box[3] - box[1]), self.image.shape[2]
        self.searches = [
            (
                targets.host_target(one, channels, k, area, self.span),
                program_for(one, places, options.batching),
            )
            for k, one in chosen.items()
        ]
        if len(self.parts) == 1:
            self.whole = self._inputs(self.parts[0])
        elif keep:
            self.image = self.image.copy()

    def _split(
        self, box: tuple[float, ...], extents: list[targets.Extent]
    ) -> tuple[list[Part], int, int]:
        """The parts, and the sizes of their two buffers."""
        batching = self.options.batching
        margin = max(own.radius for own in extents) + _CONTEXT * self.grid
        # A search at full size has no use for the second pair, and a CPU is quickest in the first.
        small_parts = min(own.finest for own in extents) == 0 and batching.frames == 1
        for k, sizes in enumerate(_BUFFERS):
            pixels, places = (size + 2 * batching.pixels for size in sizes)

            def fits(width: int, height: int, pixels: int = pixels, places: int = places) -> bool:
                needed = max(targets.places_needed(width, height, own, batching) for own in extents)
                return capacity(width, height, batching.pixels) <= pixels and needed <= places

            if parts := rasters.split(
                box, self.size, margin, self.grid, fits, whole=not (k or small_parts)
            ):
                return parts, pixels, places
        raise JhoughError("the template is too large at its greatest scale; narrow the scales")

    def _range(self, of_the_image: bool) -> tuple[Any, float]:
        """The value that becomes 0 and the range that becomes 1. Most scores depend on neither."""
        if self.image.dtype == np.uint8 and not of_the_image:
            return 0, 255.0
        first, last = self.parts[0], self.parts[-1]
        read = np.s_[first.rows.start : last.rows.stop, first.columns.start : last.columns.stop]
        read = np.s_[:, :] if of_the_image else read
        return rasters.robust_range(
            self.image[read], None if self.valid is None else self.valid[read]
        )

    def _inputs(self, part: Part) -> tuple[Raster, Any]:
        """A part's pixels, and its prior as `Query` wants it."""
        cut = part.rows, part.columns
        raster = rasters.as_raster(
            self.image[cut],
            None if self.valid is None else self.valid[cut],
            self.low,
            self.span,
            self.capacity,
        )
        if self.prior is None:
            return raster, None
        with np.errstate(over="ignore"):
            bias = np.subtract(
                self.prior[cut], self.likeliest, dtype=np.result_type(self.prior, np.float32)
            )
            bias = (bias / NATS_PER_SCORE).astype(np.float32, copy=False)
        nearby = cv2.dilate(
            bias, np.ones((4 * self.grid + 1,) * 2, np.uint8), borderType=cv2.BORDER_REPLICATE
        )
        return raster, np.stack(
            [rasters.flat_buffer(own[..., None], self.capacity)[:, 0] for own in (bias, nearby)]
        )

    def query(self, part: Part, prior: Any, target: Target) -> Query:
        """What is asked of one template in a part."""
        top, offset = self.options.top, np.array(part.offset, np.float32)
        return Query.of(
            self.options.overlap,
            minimum=np.float32(threshold(target.threshold, top, self.options.min_score)),
            tops=np.full(2, np.inf if top is None else top, np.float32),
            prune=np.bool(not self.options.exhaustive),
            region=np.array(part.box, np.float32) - np.concatenate([offset, offset]),
            offset=offset,
            share=np.float32(1 / len(self.parts)),
            prior=prior,
        )

    def arguments(self, search: int) -> tuple[Raster, Target, Query]:
        """What one of the searches is given, if the image has one part."""
        raster, prior = self.whole or self._inputs(self.parts[0])
        target = self.searches[search][0]
        return raster, target, self.query(self.parts[0], prior, target)

    def start(self, mesh: Mesh | None = None) -> Callable[[], Hits]:
        """Sets the device to work, and returns the function that reads the hits back."""
        if self.whole is not None:
            return functools.partial(self.finish, self._run(_HITS, mesh), mesh)
        found = self.finish(self._run(_HITS, mesh), mesh)
        return lambda: found

    def _run(self, hits: int, mesh: Mesh | None) -> Ranking:
        ranking = Ranking.empty(hits)
        for part in self.parts:
            raster, prior = self.whole or self._inputs(part)
            # This waits for the previous part, so that only two are in memory. The cutoff is
            # infinite once `top` perfect copies are found.
            if np.asarray(ranking.cutoffs)[1] == np.inf:
                break
            for target, program in self.searches:
                query = self.query(part, prior, target)
                ranking = search_image(raster, target, query, ranking, program, mesh)
        return ranking

    def finish(self, ranking: Ranking, mesh: Mesh | None = None) -> Hits:
        """The hits of a ranking, which is made again with more space while it is too small."""
        top, table = self.options.top, np.asarray(ranking.table)
        while (top is None or 2 * top > table.shape[1]) and np.asarray(ranking.full):
            ranking = self._run(_MORE_HITS * table.shape[1], mesh)
            table = np.asarray(ranking.table)
        table = table[:, table[0] > -np.inf].astype(float)
        return as_hits(self.options.templates, Row.of(table[:, best_first(table)[:top]]), self.size)


def start_batch(jobs: list[Job], size: int, mesh: Mesh | None) -> Callable[[], list[Hits]]:
    """Starts up to `size` jobs together, or one by one if they need different programs."""

    def kind(job: Job) -> Any:
        arrays = (job.whole or (None, None))[0], [target.picture for target, _ in job.searches]
        programs = [(target.number, program) for target, program in job.searches]
        return jax.tree.map(lambda a: (a.shape, a.dtype), arrays), programs

    if size == 1 or any(job.whole is None or kind(job) != kind(jobs[0]) for job in jobs):
        started = [job.start() for job in jobs]
        return lambda: [finish() for finish in started]
    filled = jobs + jobs[-1:] * (size - len(jobs))
    ranking = jax.tree.map(lambda leaf: np.stack([leaf] * size), Ranking.empty(_HITS))
    for k, (_, program) in enumerate(jobs[0].searches):
        stacked = jax.tree.map(
            lambda *leaves: np.stack(leaves), *(job.arguments(k) for job in filled)
        )
        ranking = search_batch((*stacked, ranking), program, mesh)
    return lambda: list(map(Job.finish, jobs, read_each(ranking, len(jobs)), strict=True))


def as_hits(templates: list[Template], rows: Row, size: tuple[int, ...]) -> Hits:
    """The hits in some rows, in the same order."""
    parts = []
    for k, template in enumerate(templates):
        own = (
            rows
            if len(templates) == 1
            else Row(*(field[..., rows.template // 2 == k] for field in rows))
        )
        fields = geometry(template, own, size)
        probability = template.calibration.probability(own.score)
        label = np.full(len(own.score), template.label)
        parts.append(
            Hits(
                **fields,
                score=own.score,
                probability=probability,
                contrast=own.contrast,
                label=label,
            )
        )
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.argsort(rows.template // 2, kind="stable"))
    return Hits(
        **{key: np.concatenate([vars(p)[key] for p in parts])[order] for key in vars(parts[0])}
    )
