"""Box regression and non-maximum suppression of a class's peaks, on the device."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jhough import isk, ops
from jhough.detector.model import Category, Rule
from jhough.detector.windows.scanning import HoughPeaks
from jhough.detector.windows.views import Places
from jhough.runtime.devices import map_first

# An edge moves by at most this share of the box's side, so that no box turns inside out.
_MAX_DELTA = 0.4
# With `top`, this many candidates for each hit are tried first; more only if they fall short.
_CANDIDATES_PER_HIT = 4
_MIN_CANDIDATES = 64
# The smallest buffer of candidates. Each larger one compiles again.
_MIN_CAPACITY = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Which peaks become hits: the best `count` that reach `min_score`, after suppression."""

    min_score: np.float32
    count: int
    overlap: float
    rule: Rule = dataclasses.field(metadata={"static": True})
    clipped: bool = dataclasses.field(metadata={"static": True})
    capacity: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, category: Category, min_score: float, top: int | None) -> Self:
        """The limits to try first."""
        rounded = np.float32(np.clip(min_score, -(maximum := np.finfo(np.float32).max), maximum))
        if float(rounded) < min_score:
            rounded = np.nextafter(rounded, np.float32(np.inf))
        limits = cls(
            min_score=rounded,
            count=0,
            overlap=float(category.overlap),
            rule=category.suppression,
            clipped=category.clipped,
            capacity=_MIN_CAPACITY,
        )
        wanted = _MIN_CAPACITY if top is None else max(_CANDIDATES_PER_HIT * top, _MIN_CANDIDATES)
        return limits.for_count(min(wanted, 16 * _MIN_CAPACITY))

    def for_count(self, count: int) -> Self:
        """The same limits, for so many candidates."""
        capacity = _MIN_CAPACITY
        while capacity < count:
            capacity *= 4
        return dataclasses.replace(self, count=count, capacity=capacity)


class Detections(NamedTuple):
    """The candidates of one class after box regression and suppression.

    Attributes:
        box, score: of each candidate. The score is -inf unless it was kept.
        passing: how many peaks reached the threshold.
        places: the candidates' windows, for each component in turn.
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

    def is_complete(self, limits: Limits, top: int | None) -> bool:
        """Whether more candidates would give no other hits."""
        return int(self.passing) <= limits.count or len(self.kept(top)[1]) == top


def best_boxes(
    scanned: list[HoughPeaks],
    edges: list[isk.Votes],
    limits: Limits,
    top: int | None,
    detections: Detections | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and scores of the hits, best first. Retries while the limits cut any off."""
    detections = detections or fit_and_suppress(scanned, edges, limits)
    while not detections.is_complete(limits, top):
        more = np.inf if top is None else _CANDIDATES_PER_HIT * limits.count
        limits = limits.for_count(int(min(int(detections.passing), more)))
        detections = fit_and_suppress(scanned, edges, limits)
    return detections.kept(top)


@jax.jit
def fit_and_suppress(
    scanned: list[HoughPeaks], edges: list[isk.Votes], limits: Limits
) -> Detections:
    """Fits the boxes of the best peaks of all a class's components, and suppresses."""
    best = [jax.lax.top_k(p.peaks.ravel(), min(limits.capacity, p.peaks.size)) for p in scanned]
    score = jnp.concatenate([own for own, _ in best])
    ranked = score if len(best) == 1 else -jnp.sort(-score)
    threshold = jnp.maximum(limits.min_score, ranked[jnp.minimum(limits.count, len(ranked)) - 1])
    boxes, windows = [], []
    for part, votes, (own, index) in zip(scanned, edges, best, strict=True):
        entries = jnp.unravel_index(index, part.peaks.shape)
        places = part.plan.windows(entries, votes.table.shape[1:3])
        windows.append(places)
        fit = functools.partial(fitted_box, part, votes)
        boxes.append(map_first(fit, places, jnp.sum(own >= threshold)))
    box = jnp.concatenate(boxes)
    if limits.clipped:
        box = box.clip(0, jnp.tile(scanned[0].plan.size, 2))
    score = jnp.where((score >= threshold) & (ops.box_area(box) > 0), score, -np.inf)
    keep = ops.suppress(box, score, threshold=limits.overlap, rule=limits.rule)
    passing = sum(jnp.sum(part.peaks >= limits.min_score) for part in scanned)
    return Detections(box, jnp.where(keep, score, -np.inf), jnp.asarray(passing), windows)


def fitted_box(scanned: HoughPeaks, edges: isk.Votes, place: Places, more: Any = 0.0) -> jax.Array:
    """Moves the edges of a window's box to where its features vote for them."""
    views, shape = scanned.plan.views, edges.table.shape[1:3]
    word, weight = map(jnp.asarray, views.cut(scanned.cells, place, shape))
    votes = jax.vmap(isk.feature_votes, (None, None, -1), -1)(word.astype(int), weight, edges.table)
    delta = votes.sum(axis=(0, 1)) + edges.bias + more
    box = views.boxes(place, shape, scanned.plan.extent)
    return box + delta.clip(-_MAX_DELTA, _MAX_DELTA) * jnp.tile(box[2:] - box[:2], 2)
