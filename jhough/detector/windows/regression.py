"""From the peaks of a class to its fitted and distinct boxes, on the device."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jhough import isk, ops
from jhough.detector.model import Category, Rule
from jhough.detector.windows.scanning import Scanned
from jhough.detector.windows.views import Places
from jhough.runtime.chunks import map_first
from jhough.runtime.devices import on_cpu

# An edge moves by at most this share of the box's side, so that no box turns inside out.
_MOST_MOVE = 0.4
# With `top`, this many candidates for each hit are tried first; more only if they fall short.
_CANDIDATES_PER_HIT = 4
_LEAST_CANDIDATES = 64
# The candidates that a program has room for, at the least. Each greater room compiles again.
_LEAST_ROOM = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Which peaks become hits: of the best `count` that score `least`, the distinct ones."""

    least: np.float32
    count: int
    overlap: float
    rule: Rule = dataclasses.field(metadata={"static": True})
    clipped: bool = dataclasses.field(metadata={"static": True})
    room: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, category: Category, least: float, top: int | None) -> Self:
        """The limits to try first."""
        rounded = np.float32(np.clip(least, -(most := np.finfo(np.float32).max), most))
        limits = cls(
            least=rounded if float(rounded) >= least else np.nextafter(rounded, np.float32(np.inf)),
            count=0,
            overlap=float(category.overlap),
            rule=category.suppression,
            clipped=category.clipped,
            room=_LEAST_ROOM,
        )
        wanted = _LEAST_ROOM if top is None else max(_CANDIDATES_PER_HIT * top, _LEAST_CANDIDATES)
        return limits.for_count(min(wanted, 16 * _LEAST_ROOM))

    def for_count(self, count: int) -> Self:
        """The same limits, for so many candidates."""
        room = _LEAST_ROOM
        while room < count:
            room *= 4
        return dataclasses.replace(self, count=count, room=room)


class Picked(NamedTuple):
    """Boxes and their scores, -inf unless kept; how many peaks passed the threshold; and the
    windows of each component in turn.
    """

    box: jax.Array
    score: jax.Array
    passing: jax.Array
    places: list[Places]

    def kept(self, top: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The boxes and the scores of the hits, best first."""
        box, score = np.asarray(self.box, float), np.asarray(self.score)
        order = np.argsort(-score, kind="stable")[: np.count_nonzero(score > -np.inf)][:top]
        return box[order], score[order]

    def is_whole(self, limits: Limits, top: int | None) -> bool:
        """Whether more candidates would give no other hits."""
        return int(self.passing) <= limits.count or len(self.kept(top)[1]) == top


def pick(scanned: list[Scanned], edges: list[isk.Votes], limits: Limits) -> Picked:
    """Fits the boxes of the best peaks of all a class's components, and suppresses."""
    return _pick(scanned, edges, limits, on_cpu())


def best_boxes(
    scanned: list[Scanned],
    edges: list[isk.Votes],
    limits: Limits,
    top: int | None,
    picked: Picked | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and scores of the hits, best first. Picks again while the limits cut any off."""
    picked = picked or pick(scanned, edges, limits)
    while not picked.is_whole(limits, top):
        more = np.inf if top is None else _CANDIDATES_PER_HIT * limits.count
        limits = limits.for_count(int(min(int(picked.passing), more)))
        picked = pick(scanned, edges, limits)
    return picked.kept(top)


@functools.partial(jax.jit, static_argnums=(3,))
def _pick(scanned: list[Scanned], edges: list[isk.Votes], limits: Limits, singly: bool) -> Picked:
    best = [jax.lax.top_k(p.peaks.ravel(), min(limits.room, p.peaks.size)) for p in scanned]
    score = jnp.concatenate([own for own, _ in best])
    ranked = score if len(best) == 1 else -jnp.sort(-score)
    bar = jnp.maximum(limits.least, ranked[jnp.minimum(limits.count, len(ranked)) - 1])
    boxes, windows = [], []
    for part, votes, (own, index) in zip(scanned, edges, best, strict=True):
        entries = jnp.unravel_index(index, part.peaks.shape)
        places = part.sweep.windows(entries, votes.table.shape[1:3])
        windows.append(places)
        fit = functools.partial(fitted_box, part, votes)
        boxes.append(map_first(fit, places, jnp.sum(own >= bar), singly=singly))
    box = jnp.concatenate(boxes)
    if limits.clipped:
        box = box.clip(0, jnp.tile(scanned[0].sweep.size, 2))
    score = jnp.where((score >= bar) & (ops.box_area(box) > 0), score, -np.inf)
    keep = ops.suppress(box, score, threshold=limits.overlap, rule=limits.rule)
    passing = sum(jnp.sum(part.peaks >= limits.least) for part in scanned)
    return Picked(box, jnp.where(keep, score, -np.inf), jnp.asarray(passing), windows)


def fitted_box(scanned: Scanned, edges: isk.Votes, place: Places, more: Any = 0.0) -> jax.Array:
    """Moves the edges of a window's box to where its features vote for them."""
    views, shape = scanned.sweep.views, edges.table.shape[1:3]
    word, weight = map(jnp.asarray, views.cut(scanned.cells, place, shape))
    votes = jax.vmap(isk.feature_votes, (None, None, -1), -1)(word.astype(int), weight, edges.table)
    move = votes.sum(axis=(0, 1)) + edges.bias + more
    box = views.boxes(place, shape, scanned.sweep.extent)
    return box + move.clip(-_MOST_MOVE, _MOST_MOVE) * jnp.tile(box[2:] - box[:2], 2)
