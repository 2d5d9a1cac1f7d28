"""Takes a batch of scenes through the stages of a search, with one upload and one download."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.matcher import hits
from jhough.matcher.hits import SCORE
from jhough.matcher.pace import Pace, each_frame
from jhough.matcher.plan import Sweep
from jhough.matcher.scene import Scene, upload
from jhough.matcher.template import Template
from jhough.matcher.verification import FULL, Verifier
from jhough.ops.sharding import everywhere
from jhough.ops.suppression import suppress
from jhough.records import Hits
from jhough.runtime.options import threshold
from jhough.runtime.programs import program

# The proposals of one sweep that a search has room for, and by how much that grows when it is not
# enough. Each new capacity compiles again.
_CAPACITY, _GROWTH = 512, 16
# The rounds that are queued between two looks at the result double up to this many.
_MOST_ROUNDS = 8


class Job(NamedTuple):
    """A scene, and each sweep to make over it with its template."""

    scene: Scene
    plans: tuple[tuple[Template, Sweep], ...]


@dataclasses.dataclass(kw_only=True)
class Searcher:
    """The options of a search. The capacity and the rounds that one batch needed serve the next."""

    top: int | None
    min_score: float | None
    overlap: float
    pace: Pace
    capacity: int = _CAPACITY
    rounds: int = 1

    @property
    def batch_size(self) -> int:
        """The scenes that are searched together."""
        return 1 if self.pace.by_pose else self.pace.frames * self.pace.devices

    def start(self, jobs: Sequence[Job]) -> Callable[[], list[tuple[Scene, Hits]]]:
        """Sets the device to work, and returns the function that reads each scene's hits back."""
        kinds: dict[Any, list[Job]] = {}
        for job in jobs:
            kinds.setdefault((job.plans, job.scene.raster.values.dtype), []).append(job)
        started = [_Run(self, alike) for alike in kinds.values()]

        def finish() -> list[tuple[Scene, Hits]]:
            found = dict(pair for run in started for pair in run.results())
            return [(job.scene, found[job.scene]) for job in jobs]

        return finish

    def search(self, jobs: Sequence[Job]) -> list[tuple[Scene, Hits]]:
        """Each scene's hits."""
        return self.start(jobs)()


class _Run:
    """The search of some scenes of one kind, from when it is queued."""

    def __init__(self, searcher: Searcher, jobs: list[Job]) -> None:
        self._searcher, self._jobs, scenes = searcher, jobs, [job.scene for job in jobs]
        scenes += scenes[-1:] * (searcher.batch_size - len(scenes))
        self._frames = upload(scenes, searcher.pace)
        top, overlap, pace = searcher.top, searcher.overlap, searcher.pace
        least = [threshold(one.min_score, top, searcher.min_score) for one, _ in jobs[0].plans]
        self._limits = pace.put(np.array([overlap, *least], np.float32))
        self._verifiers = [
            Verifier(*pair, least=bar, top=top, overlap=overlap, pace=pace)
            for pair, bar in zip(jobs[0].plans, least, strict=True)
        ]
        self._begin()

    def results(self) -> list[tuple[Scene, Hits]]:
        """Waits for the hits. A crowded scene takes more rounds, or more room and a new start."""
        searcher, rounds = self._searcher, self._rounds
        while (status := (rows := np.asarray(self._rows, float))[:, :, -1, 0].max(axis=0)).any():
            if FULL in status:
                searcher.capacity = max(searcher.capacity, _GROWTH * (rows.shape[2] - 1))
                self._begin()
            else:
                self._advance(np.flatnonzero(status), min(self._rounds, _MOST_ROUNDS))
        # The next batch is likely to need as many rounds. If these were enough, it tries fewer.
        searcher.rounds = int(np.clip(self._rounds - (self._rounds == rounds), 1, _MOST_ROUNDS))
        pairs = zip(self._jobs, rows[:, :, :-1], strict=False)
        return [(job.scene, _as_hits(job, own)) for job, own in pairs]

    def _begin(self) -> None:
        self._states = [
            one.begin(*self._frames, self._searcher.capacity) for one in self._verifiers
        ]
        self._rounds = 0
        self._advance(range(len(self._states)), self._searcher.rounds)

    def _advance(self, sweeps: Iterable[int], rounds: int) -> None:
        for k, _ in itertools.product(sweeps, range(rounds)):
            self._states[k] = self._verifiers[k].round(self._states[k], *self._frames)
        self._rounds += rounds
        kept = [(state.kept.rows, state.kept.corners, state.status) for state in self._states]
        self._rows = _selected(kept, self._limits, self._searcher.pace)
        self._rows.copy_to_host_async()


@program(static=(2,))
def _selected(kept: list[Any], limits: jax.Array, pace: Pace) -> jax.Array:
    rows = each_frame(_select, pace)(kept, limits)
    return rows if pace.mesh is None else everywhere(rows, pace.mesh)


def _select(kept: list[Any], limits: jax.Array) -> jax.Array:
    """Each sweep's rows, with score -inf unless they survive, and a last row of its status.

    The limits are the overlap, and then each sweep's threshold.
    """
    rows, corners, status = jax.tree.map(lambda *parts: jnp.stack(parts), *kept)
    # Unfinished rows are not read, so they are not worth suppressing.
    wanted = (rows[..., SCORE] >= limits[1:, None]) & ~status.any()
    score = jnp.where(wanted, rows[..., SCORE], -np.inf)
    keep = suppress(corners.reshape(-1, 4, 2), score.ravel(), threshold=limits[0])
    rows = jnp.where(keep.reshape(*score.shape, 1), rows, hits.NO_HIT)
    return jnp.append(rows, jnp.full_like(rows[:, :1], status[:, None, None]), axis=1)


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
