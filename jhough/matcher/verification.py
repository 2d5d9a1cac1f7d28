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
from jhough.matcher.candidates import FIRST, LATER, Batch, Stage, aligned, batch_of, batch_size
from jhough.matcher.hits import SCORE, Kept
from jhough.matcher.pace import Pace, each_frame
from jhough.matcher.plan import Sweep
from jhough.matcher.proposals import AGREEMENT, best_of, propose
from jhough.matcher.raster import Pyramid
from jhough.matcher.scene import Bias
from jhough.matcher.template import Template
from jhough.runtime.devices import each
from jhough.runtime.programs import program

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

# How a round may end: with nothing left to do, with more to do, or out of proposals too soon.
DONE, UNFINISHED, FULL = range(3)


class Progress(NamedTuple):
    """One sweep's candidates in one frame, in the order in which they were proposed.

    Attributes:
        poses: as far as they have been refined.
        agreement: -inf once refined at the first level.
        least: the agreement of the last proposal.
        fit: at that level; -inf unless the candidate waits for its score.
        cells: ``[4, n]``, the rounded poses at that level, by which repeats are known.
        near: how many fitted well there.
        kept: the hits.
        status: how the last round ended.
    """

    poses: Any
    agreement: Any
    least: Any
    fit: Any
    cells: Any
    near: Any
    kept: Kept
    status: Any


class _Goal(NamedTuple):
    """What decides whether to go on. `usual` is the template's default threshold."""

    bar: Any
    top: Any
    overlap: Any
    chance: Any
    usual: Any
    sure: Any
    factor: Any


class Verifier:
    """One sweep over a batch of frames. Each `round` queues programs, and waits for none."""

    def __init__(
        self,
        template: Template,
        sweep: Sweep,
        *,
        least: float,
        top: int | None,
        overlap: float,
        pace: Pace,
    ) -> None:
        if (key := ("stages", pace)) not in sweep.kept:
            stages = [Stage.of(sweep, level) for level in sweep.levels]
            settings = jax.tree.map(np.float32, template.settings)
            shape = hits.Shape.of(template, sweep.symmetry)
            sweep.kept[key] = pace.put((stages, (settings, shape)))
        self._sweep, (self._stages, self._judge) = sweep, sweep.kept[key]
        self._factors, self._pace = [level.factor for level in sweep.levels], pace
        usual, weights = template.min_score, np.exp(template.settings.log_weights)
        # Without shrinking, nothing is sharpened, and both copies and clutter agree better.
        most = _SURE_LIMITS[1] if self._factors[0] > 1 else 1
        goal = _Goal(
            # A threshold above the default searches as the default does, so it only removes hits.
            bar=min(least, usual),
            top=np.inf if top is None else max(top, 1),
            overlap=overlap,
            chance=weights @ _BY_CHANCE / weights.sum(),
            usual=usual,
            sure=np.clip(_SURE * usual, _SURE_LIMITS[0], most),
            factor=self._factors[0],
        )
        self._floor = _least_agreement(np.float32(goal.bar), goal.chance)
        self._goal = pace.put(np.array(goal, np.float32))

    def begin(self, pyramid: Pyramid, biases: dict[int, Bias], capacity: int) -> Progress:
        """Runs the dense search, with room for this many proposals."""
        factor, pace = self._factors[0], self._pace
        found = propose(pyramid[factor], biases[factor], self._sweep, self._floor, capacity, pace)
        return _begin(found, self._goal, pace)

    def round(self, state: Progress, pyramid: Pyramid, biases: dict[int, Bias]) -> Progress:
        """Refines the next batch of proposals, and scores the best batch of those that wait."""
        first, *later = zip(self._factors, self._stages, strict=True)
        (factor, stage), pace = first, self._pace
        level, bias = pyramid[factor], biases[factor]
        batch = batch_of(level, state.poses, state.agreement, stage, batch_size(stage, pace), pace)
        state = _refine((state, batch, bias, level.layout), stage, self._goal, pace)
        size = batch_size(self._stages[-1], pace)
        for factor, stage in later:
            batch = batch_of(pyramid[factor], state.poses, state.fit, stage, size, pace)
            if stage is not self._stages[-1]:
                state = _follow((state, batch), stage, pace)
        frames = state, batch, (bias, biases[1]), level.layout
        return _score(frames, stage, self._judge, self._goal, pace)


def _least_correlation(score: Any, chance: Any) -> Any:
    """The local correlation without which a window hardly ever reaches this score."""
    return (score - chance) / (1 - chance)


def _least_agreement(score: Any, chance: Any) -> Any:
    """The agreement under which a proposal hardly ever reaches this score."""
    xp = score.__array_namespace__()
    correlation = xp.maximum(_least_correlation(score, chance), 0)
    return xp.where(score > 0, _AGREEMENT * xp.sqrt(correlation), -np.inf)


def _visited(state: Progress) -> jax.Array:
    return jnp.sum(~jnp.isnan(state.cells[0]), dtype=np.int32)


def _worthwhile(state: Progress, agreement: jax.Array, layout: jax.Array, goal: _Goal) -> jax.Array:
    """Whether to refine a proposal of this agreement, on a first level of this layout."""
    found, bar = jnp.sum(state.kept.rows[:, SCORE] > -np.inf), state.kept.bar
    area = layout[0] * goal.factor * layout[1] * goal.factor
    patience = jnp.where(bar < goal.usual, _LONG_PATIENCE, _PATIENCE).astype(np.float32)
    patience = patience * jnp.maximum(1, area / _PATIENCE_PIXELS) + found / 4
    tired = (_visited(state) - jnp.maximum(found, state.near) >= patience) & (agreement < goal.sure)
    return ~tired & (agreement > _least_agreement(bar, goal.chance))


def _hopeful(state: Progress, bias: Bias, goal: _Goal) -> Progress:
    """Leaves waiting only the candidates whose fit may end in a score above the bar."""
    added = jax.vmap(bias.at, (0, None))(state.poses[:, :2], goal.factor)
    correlation = _least_correlation(state.kept.bar - added, goal.chance)
    hopeful = (added > -np.inf) & ((correlation <= 0) | (state.fit > _FIT * correlation))
    return state._replace(fit=jnp.where(hopeful, state.fit, -np.inf))


def _part(batch: Batch, start: jax.Array, size: int) -> Batch:
    return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size), batch)


def _step(batch: Batch, stage: Stage, pace: Pace) -> int:
    """How many of a batch are refined together. Two would cost a CPU as much as three alone."""
    fitting = 4 ** max(0, int(math.log2(pace.window_pixels / stage.picture[0].size) / 2))
    return min(fitting, len(batch.index))


@program(static=(2,))
def _begin(proposals: list[jax.Array], goal: jax.Array, pace: Pace) -> Progress:
    def begin(proposals: list[jax.Array], bar: jax.Array) -> Progress:
        count, zero = len(proposals[0]), jnp.zeros((), np.int32)
        best, full = best_of(jnp.stack(proposals), count), functools.partial(jnp.full, dtype="f")
        fit, cells = full(count, -np.inf), full((4, count), np.nan)
        agreement, kept = best[:, AGREEMENT], Kept.none(count, bar)
        return Progress(best[:, :4], agreement, agreement[-1], fit, cells, zero, kept, zero)

    return each_frame(begin, pace)(proposals, goal[0])


@program(static=(3,))
def _refine(frames: Any, stage: Stage, goal: jax.Array, pace: Pace) -> Progress:
    def refine(frame: Any, stage: Stage, goal: _Goal) -> Progress:
        state, batch, bias, layout = frame
        size, idle = min(pace.proposals, len(batch.index)), state.fit.max() == -np.inf
        # Without a threshold, the first few are scored at once: they may be all that is wanted.
        end = jnp.where((_visited(state) == 0) & (goal.bar == -np.inf), size, len(batch.index))

        def more(pair: tuple[Any, Progress]) -> jax.Array:
            start, state = pair
            wanted = _worthwhile(state, state.agreement.max(), layout, goal)
            return idle & (start < end) & wanted

        def advance(pair: tuple[Any, Progress]) -> tuple[Any, Progress]:
            start, state = pair
            some = _part(batch, start, size)
            rough = each(aligned)(some, stage, FIRST)
            return start + size, _noted(state, some.index, rough.pose, rough.fit, stage)

        return _hopeful(lax.while_loop(more, advance, (np.int32(0), state))[1], bias, goal)

    return each_frame(refine, pace)(frames, stage, _Goal(*goal))


def _noted(state: Progress, index: Any, poses: jax.Array, fit: jax.Array, stage: Stage) -> Progress:
    """Notes refined proposals. Those within a pixel of an earlier or a better one do not wait."""
    real, lever = state.agreement[index] > -np.inf, stage.centre.max()
    fit = jnp.where(real & ~jnp.isnan(fit), fit, -np.inf)
    index = jnp.where(real, index, len(state.fit))
    cells = jnp.round(poses * jnp.stack([1 / stage.factor, 1 / stage.factor, lever, lever])).T
    earlier = (cells[:, :, None] == state.cells[:, None]).all(0).any(1)
    better = ((cells[:, :, None] == cells[:, None]).all(0) & (fit > fit[:, None])).any(1)
    return state._replace(
        poses=state.poses.at[index].set(poses, mode="drop"),
        agreement=state.agreement.at[index].set(-np.inf, mode="drop"),
        fit=state.fit.at[index].set(jnp.where(earlier | better, -np.inf, fit), mode="drop"),
        cells=state.cells.at[:, index].set(cells, mode="drop"),
        near=state.near + jnp.sum(fit > _NEAR_MISS, dtype=np.int32),
    )


@program(static=(2,))
def _follow(frames: Any, stage: Stage, pace: Pace) -> Progress:
    """Refines the waiting candidates of a batch at a level between the first and the last."""

    def follow(frame: tuple[Progress, Batch], stage: Stage) -> Progress:
        state, batch = frame
        size, waiting = _step(batch, stage, pace), state.fit > -np.inf

        def advance(step: jax.Array, poses: jax.Array) -> jax.Array:
            some = _part(batch, step * size, size)
            index = jnp.where(waiting[some.index], some.index, len(poses))
            return poses.at[index].set(each(aligned)(some, stage, LATER).pose, mode="drop")

        steps = (jnp.sum(waiting[batch.index], dtype=np.int32) + size - 1) // size
        return state._replace(poses=lax.fori_loop(np.int32(0), steps, advance, state.poses))

    return each_frame(follow, pace)(frames, stage)


@program(static=(4,))
def _score(frames: Any, stage: Stage, judge: Any, goal: jax.Array, pace: Pace) -> Progress:
    def score(frame: Any, stage: Stage, judge: Any, goal: _Goal) -> Progress:
        state, batch, (rough_bias, bias), layout = frame

        def advance(state: Progress) -> Progress:
            fit, best = lax.top_k(state.fit[batch.index], _step(batch, stage, pace))
            some = jax.tree.map(lambda leaf: leaf[best], batch)
            rows, corners = each(_scored)(some, stage, bias, *judge)
            rows = jnp.where(fit[:, None] > -np.inf, rows, hits.NO_HIT)
            kept = state.kept.added(some.index, rows, corners, goal.top, goal.overlap)
            state = state._replace(kept=kept, fit=state.fit.at[some.index].set(-np.inf))
            return _hopeful(state, rough_bias, goal)

        state = lax.while_loop(lambda state: state.fit[batch.index].max() > -np.inf, advance, state)
        # With all proposals refined, those that had no room are taken to be as good as the last.
        full = _visited(state) == len(state.fit)
        following = jnp.where(full, state.least, state.agreement.max())
        status = jnp.where(_worthwhile(state, following, layout, goal), UNFINISHED + full, DONE)
        status = jnp.where(state.fit.max() > -np.inf, UNFINISHED, status)
        return state._replace(status=status.astype(np.int32))

    return each_frame(score, pace)(frames, stage, judge, _Goal(*goal))


def _scored(
    candidate: Batch, stage: Stage, bias: Bias, settings: Settings, shape: hits.Shape
) -> tuple[jax.Array, jax.Array]:
    """A candidate's row and corners, after refinement at the last level."""
    pose, window, contrast, _ = aligned(candidate, stage, LATER)
    score = window_score(window, stage.picture, settings, pose[3]) + bias.at(pose[:2])
    pose, corners = shape.reported(pose)
    # A window that is wholly masked has no contrast, and is no hit.
    score = jnp.where(contrast != 0, score, -np.inf)
    return jnp.append(pose, jnp.stack([score, contrast])), corners
