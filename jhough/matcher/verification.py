"""Chooses which of the dense search's proposals to score: the best first, while any can count.

The constants come from crops of photographs pasted at a sixth of their contrast with a quarter
hidden: each cut passes 98% or more of those.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jhough.contrast.score import Settings, window_score
from jhough.matcher import hits
from jhough.matcher.candidates import FIRST, LATER, Stage, aligned
from jhough.matcher.hits import SCORE
from jhough.matcher.pace import Pace, each, each_frame
from jhough.matcher.plan import Sweep
from jhough.matcher.proposals import AGREEMENT, best_of
from jhough.matcher.raster import Pyramid, Raster
from jhough.matcher.scene import Bias
from jhough.matcher.template import Template
from jhough.ops.boxes import bounding_box, intersection, rotated_area, share

# About the most that L, local correlation and colour give a window whose edges do not correlate.
_BY_CHANCE = np.array([0.6, 0.0, 0.8])
# A match with local correlation r has an agreement of this much times √r, or more, in the dense
# search; and this much times r as its fit at the first level.
_AGREEMENT, _FIT = 0.45, 0.5
# Proposals whose agreement is this share of the default threshold are all refined, within these
# limits: any clutter reaches the first, and a copy half a pixel off may not pass the second.
_SURE, _SURE_LIMITS = 0.9, (0.45, 0.58)
# A proposal that fits this well shows a repeating scene, such as a wall, so it is no failure.
_NEAR_MISS = 0.6
# Weaker ones are refined until this many have failed, and one more for every four hits.
# The second number holds while a score below the default threshold would count. Both grow with an
# image beyond this many pixels, as its clutter does.
_PATIENCE, _LONG_PATIENCE, _PATIENCE_PIXELS = 12, 44, 2**21


class Limits(NamedTuple):
    """The score to search down to, how many hits are wanted, and when two are one."""

    bar: Any
    top: Any
    overlap: Any


class Verified(NamedTuple):
    """A row for each proposal, with score -inf unless it is a hit; and whether more could count."""

    rows: Any
    corners: Any
    wants_more: Any


class _Task(NamedTuple):
    """One sweep's arrays. `usual` is the template's default threshold."""

    stages: list[Stage]
    shape: hits.Shape
    settings: Settings
    chance: Any
    usual: Any
    sure: Any


class _Frame(NamedTuple):
    """What a sweep needs of one frame: its levels, and its bias at the first and at full size."""

    levels: list[Raster]
    biases: tuple[Bias, Bias]
    proposals: list[Any]


class _Kept(NamedTuple):
    """The hits so far, those that no better one can suppress, and the score that another needs."""

    rows: jax.Array
    corners: jax.Array
    safe: jax.Array
    bar: jax.Array


class _Progress(NamedTuple):
    """How many proposals were refined, how many fitted well, and the pose at which each ended."""

    visited: jax.Array
    near: jax.Array
    cells: jax.Array
    kept: _Kept


def least_agreement(score: Any, chance: Any) -> Any:
    """The agreement under which a proposal hardly ever reaches this score."""
    xp = score.__array_namespace__()
    correlation = xp.maximum(_least_correlation(score, chance), 0)
    return xp.where(score > 0, _AGREEMENT * xp.sqrt(correlation), -np.inf)


def by_chance(settings: Settings) -> np.float32:
    """About the best score of a window whose edges do not correlate with the template's."""
    weights = np.exp(settings.log_weights)
    return np.float32(weights @ _BY_CHANCE / weights.sum())


def _least_correlation(score: Any, chance: Any) -> Any:
    """The local correlation without which a window hardly ever reaches this score."""
    return (score - chance) / (1 - chance)


def verify(
    pyramid: Pyramid,
    biases: dict[int, Bias],
    proposals: list[jax.Array],
    template: Template,
    sweep: Sweep,
    limits: Limits,
    pace: Pace,
) -> Verified:
    """Refines each frame's proposals down to the last level, and keeps those that score enough."""
    if (key := ("task", pace)) not in sweep.kept:
        sweep.kept[key] = pace.everywhere(_task(template, sweep))
    levels = [pyramid[level.factor] for level in sweep.levels]
    frames = _Frame(levels, (biases[sweep.levels[0].factor], biases[1]), proposals)
    return _verified(frames, sweep.kept[key], np.array(limits, np.float32), pace)


def _task(template: Template, sweep: Sweep) -> _Task:
    # Without shrinking, nothing is sharpened, and both copies and clutter agree better.
    most = _SURE_LIMITS[1] if sweep.levels[0].factor > 1 else 1
    return _Task(
        stages=[Stage.of(sweep, level) for level in sweep.levels],
        shape=hits.Shape.of(template, sweep.symmetry),
        settings=jax.tree.map(np.float32, template.settings),
        chance=by_chance(template.settings),
        usual=np.float32(template.min_score),
        sure=np.float32(np.clip(_SURE * template.min_score, _SURE_LIMITS[0], most)),
    )


@functools.partial(jax.jit, static_argnums=3)
def _verified(frames: _Frame, task: _Task, limits: jax.Array, pace: Pace) -> Verified:
    return each_frame(functools.partial(_verify, pace=pace), pace)(frames, task, Limits(*limits))


def _verify(frame: _Frame, task: _Task, limits: Limits, *, pace: Pace) -> Verified:
    count = len(frame.proposals[0])
    proposals = best_of(jnp.stack(frame.proposals), count)
    area = frame.levels[0].layout[:2].astype(np.float32).prod() * task.stages[0].factor ** 2
    clutter = jnp.maximum(1, area / _PATIENCE_PIXELS)

    def worthwhile(state: _Progress) -> jax.Array:
        agreement = proposals[jnp.minimum(state.visited, count - 1), AGREEMENT]
        found, bar = jnp.sum(state.kept.rows[:, SCORE] > -np.inf), state.kept.bar
        patience = clutter * jnp.where(bar < task.usual, _LONG_PATIENCE, _PATIENCE) + found / 4
        tired = (state.visited - jnp.maximum(found, state.near) >= patience) & (
            agreement < task.sure
        )
        return ~tired & (agreement > least_agreement(bar, task.chance))

    def advance(state: _Progress) -> _Progress:
        batch = lax.dynamic_slice_in_dim(proposals, state.visited, pace.proposals)
        rough = each(aligned)(batch[:, :4], frame.levels[0], task.stages[0], FIRST)
        fit = jnp.where(batch[:, AGREEMENT] > -np.inf, rough.fit, -np.inf)
        cells, fresh = _unseen(state, rough.pose, fit, task.stages[0])
        kept = _finish(frame, task, limits, pace, state, rough.pose, jnp.where(fresh, fit, -np.inf))
        near = state.near + jnp.sum(fit > _NEAR_MISS, dtype=np.int32)
        return _Progress(state.visited + pace.proposals, near, cells, kept)

    zero, blank = jnp.zeros((), np.int32), functools.partial(jnp.full, dtype=np.float32)
    rows = jnp.broadcast_to(hits.NO_HIT, (count, len(hits.NO_HIT)))
    nothing = _Kept(rows, blank((count, 4, 2), 0), jnp.zeros(count, bool), limits.bar)
    state = lax.while_loop(
        lambda state: (state.visited < count) & worthwhile(state),
        advance,
        _Progress(zero, zero, blank((4, count), np.nan), nothing),
    )
    return Verified(state.kept.rows, state.kept.corners, worthwhile(state))


def _unseen(
    state: _Progress, poses: jax.Array, fit: jax.Array, stage: Stage
) -> tuple[jax.Array, jax.Array]:
    """Notes new poses, and marks those not within a pixel of an earlier or a better one."""
    lever = stage.centre.max()
    new = jnp.round(poses * jnp.stack([1 / stage.factor, 1 / stage.factor, lever, lever])).T
    earlier = (new[:, :, None] == state.cells[:, None]).all(0).any(1)
    same = (new[:, :, None] == new[:, None]).all(0)
    better = (same & (fit > fit[:, None])).any(1)
    return lax.dynamic_update_slice_in_dim(state.cells, new, state.visited, 1), ~(earlier | better)


def _finish(
    frame: _Frame,
    task: _Task,
    limits: Limits,
    pace: Pace,
    state: _Progress,
    poses: jax.Array,
    fit: jax.Array,
) -> _Kept:
    """Scores the candidates whose fit at the first level may end in a score above the bar."""
    size = 2 ** max(0, int(math.log2(pace.window_pixels / task.stages[-1].picture[0].size)))
    bias = jax.vmap(frame.biases[0].at, (0, None))(poses[:, :2], task.stages[0].factor)

    def hopeful(fit: jax.Array, kept: _Kept) -> jax.Array:
        correlation = _least_correlation(kept.bar - bias, task.chance)
        return jnp.where((correlation <= 0) | (fit > _FIT * correlation), fit, -np.inf)

    def score_best(pair: tuple[jax.Array, _Kept]) -> tuple[jax.Array, _Kept]:
        fit, kept = pair
        best, some = lax.top_k(fit, min(size, len(fit)))
        rows, corners = each(_scored)(poses[some], frame, task)
        good = (best > -np.inf) & (rows[:, SCORE] > kept.bar)
        rows = jnp.where(good[:, None], rows, hits.NO_HIT)
        places = jnp.where(good, state.visited + some, len(kept.rows))
        kept = _with(kept, places, rows, corners, limits)
        return hopeful(fit.at[some].set(-np.inf), kept), kept

    start = hopeful(jnp.where(bias > -np.inf, fit, -np.inf), state.kept), state.kept
    return lax.while_loop(lambda pair: pair[0].max() > -np.inf, score_best, start)[1]


def _scored(pose: jax.Array, frame: _Frame, task: _Task) -> tuple[jax.Array, jax.Array]:
    """Takes a candidate from the first level down to the last: its row and its corners."""
    for level, stage in zip(frame.levels[1:], task.stages[1:], strict=True):
        pose, window, contrast, _ = aligned(pose, level, stage, LATER)
    score = window_score(window, stage.picture, task.settings, pose[3])
    score += frame.biases[1].at(pose[:2])
    pose, corners = task.shape.reported(pose)
    # A window that is wholly masked has no contrast, and is no hit.
    return jnp.append(
        pose, jnp.stack([jnp.where(contrast != 0, score, -np.inf), contrast])
    ), corners


def _with(
    kept: _Kept, places: jax.Array, rows: jax.Array, corners: jax.Array, limits: Limits
) -> _Kept:
    """Adds hits. Once `top` of them are safe from suppression, another must beat the last."""
    all_rows = kept.rows.at[places].set(rows, mode="drop")
    all_corners = kept.corners.at[places].set(corners, mode="drop")
    score, new = all_rows[:, SCORE], rows[:, SCORE, None]

    def raised() -> tuple[jax.Array, jax.Array]:
        # The upright boxes around two rotated ones have at least as much in common.
        areas = rotated_area(corners)[:, None], rotated_area(all_corners)
        common = intersection(bounding_box(corners), bounding_box(all_corners))
        rivals = common >= share(limits.overlap * sum(areas), 1 + limits.overlap)
        beaten = rivals & (score >= new) & (places[:, None] != jnp.arange(len(score)))
        safe = kept.safe & ~(rivals & (new > score)).any(0)
        safe = safe.at[places].set(~beaten.any(1), mode="drop")
        ranked = jnp.sort(jnp.where(safe, -score, np.inf))
        return safe, jnp.maximum(kept.bar, -ranked[limits.top.astype(np.int32) - 1])

    needed = (limits.top <= len(score)) & (new.max() > -np.inf)
    return _Kept(all_rows, all_corners, *lax.cond(needed, raised, lambda: (kept.safe, kept.bar)))
