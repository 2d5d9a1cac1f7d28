"""Takes a batch of scenes through the stages of a search, with one upload and one download."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jhough.matcher import hits
from jhough.matcher.hits import SCORE
from jhough.matcher.pace import Pace, each_frame
from jhough.matcher.plan import Sweep
from jhough.matcher.proposals import propose
from jhough.matcher.scene import Scene, upload
from jhough.matcher.template import Template
from jhough.matcher.verification import Limits, Verified, by_chance, least_agreement, verify
from jhough.ops.suppression import suppress
from jhough.records import Hits
from jhough.runtime.options import threshold

# The proposals of one sweep that a search has room for, and by how much that grows when it is not
# enough. Each new capacity compiles again.
_CAPACITY, _GROWTH = 512, 16


class Job(NamedTuple):
    """A scene, and each sweep to make over it with its template."""

    scene: Scene
    plans: tuple[tuple[Template, Sweep], ...]


@dataclasses.dataclass(kw_only=True)
class Searcher:
    """The options of a search. A capacity that one batch needed stays for the next."""

    top: int | None
    min_score: float | None
    overlap: float
    pace: Pace
    capacity: int = _CAPACITY

    @property
    def batch_size(self) -> int:
        """The scenes that are searched together."""
        return 1 if self.pace.by_pose else self.pace.frames * self.pace.devices

    def start(self, jobs: Sequence[Job]) -> Callable[[], list[tuple[Scene, Hits]]]:
        """Sets the device to work, and returns the function that reads each scene's hits back."""
        kinds: dict[Any, list[Job]] = {}
        for job in jobs:
            kinds.setdefault((job.plans, job.scene.raster.values.dtype), []).append(job)
        started = [(alike, self.capacity, self._dispatch(alike)) for alike in kinds.values()]

        def finish() -> list[tuple[Scene, Hits]]:
            found = dict(pair for batch in started for pair in self._read(*batch))
            return [(job.scene, found[job.scene]) for job in jobs]

        return finish

    def _dispatch(self, jobs: list[Job]) -> jax.Array:
        scenes = [job.scene for job in jobs]
        pyramid, biases = upload(scenes + scenes[-1:] * (self.batch_size - len(jobs)), self.pace)
        verified, least = [], []
        for template, sweep in jobs[0].plans:
            least.append(threshold(template.min_score, self.top, self.min_score))
            # A threshold above the default searches as the default does, so it only removes hits.
            bar = np.float32(min(least[-1], template.min_score))
            floor = least_agreement(bar, by_chance(template.settings))
            limits = Limits(bar, np.inf if self.top is None else max(self.top, 1), self.overlap)
            factor = sweep.levels[0].factor
            proposals = propose(
                pyramid[factor], biases[factor], sweep, floor, count=self.capacity, pace=self.pace
            )
            verified.append(verify(pyramid, biases, proposals, template, sweep, limits, self.pace))
        selected = _selected(verified, np.array([self.overlap, *least], np.float32), self.pace)
        selected.copy_to_host_async()
        return selected

    def _read(
        self, jobs: list[Job], capacity: int, selected: jax.Array
    ) -> list[tuple[Scene, Hits]]:
        while np.isnan(rows := np.asarray(selected, float))[..., SCORE].any():
            self.capacity = capacity = max(self.capacity, _GROWTH * capacity)
            selected = self._dispatch(jobs)
        return [(job.scene, _as_hits(job, own)) for job, own in zip(jobs, rows, strict=False)]


@functools.partial(jax.jit, static_argnums=2)
def _selected(verified: list[Verified], limits: jax.Array, pace: Pace) -> jax.Array:
    rows = each_frame(_select, pace)(verified, limits)
    if pace.mesh is None:
        return rows
    return jax.lax.with_sharding_constraint(rows, NamedSharding(pace.mesh, PartitionSpec()))


def _select(verified: list[Verified], limits: jax.Array) -> jax.Array:
    """The rows of each sweep, with score -inf unless kept; NaN if the capacity was too small."""
    rows, corners, wants_more = jax.tree.map(lambda *parts: jnp.stack(parts), *verified)
    score = jnp.where(rows[..., SCORE] >= limits[1:, None], rows[..., SCORE], -np.inf)
    keep = suppress(corners.reshape(-1, 4, 2), score.ravel(), threshold=limits[0])
    rows = jnp.where(keep.reshape(*score.shape, 1), rows, hits.NO_HIT)
    return jnp.where(wants_more.any(), np.nan, rows)


def _as_hits(job: Job, rows: np.ndarray) -> Hits:
    rows[..., :2] += job.scene.offset
    parts = []
    for (template, sweep), own in zip(job.plans, rows, strict=True):
        # Rounding to float32 may have taken a pose just past the end of its range.
        nearest = own[:, 2:4].clip(*sweep.bounds)
        own[:, 2:4] = np.where(np.isclose(own[:, 2:4], nearest), nearest, own[:, 2:4])
        kept = own[own[:, SCORE] > -np.inf]
        parts.append(hits.as_hits(template, kept, job.scene.span, job.scene.size))
    return Hits.joined(parts)
