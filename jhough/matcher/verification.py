"""Chooses which of the dense search's proposals to score: the best first, while any can count.

The constants come from crops of photographs pasted at a sixth of their contrast with a quarter
hidden: each cut passes 98% or more of those.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jhough.contrast.score import Settings
from jhough.matcher.candidates import SCORE, aligned, batch_size, scored
from jhough.matcher.plan import Level, Sweep
from jhough.matcher.scene import Scene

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
# Proposals refined between two decisions, at first.
_ROUND = 16


def _least_correlation(score: Any, settings: Settings) -> Any:
    """The local correlation without which a window hardly ever reaches this score."""
    weights = np.exp(settings.log_weights)
    chance = float(weights @ _BY_CHANCE / weights.sum())
    return (score - chance) / (1 - chance)


def least_agreement(score: float, settings: Settings) -> float:
    """The agreement under which a proposal hardly ever reaches this score."""
    if score <= 0:
        return -np.inf
    return _AGREEMENT * math.sqrt(max(_least_correlation(score, settings), 0))


def verify(
    scene: Scene,
    sweep: Sweep,
    settings: Settings,
    proposals: np.ndarray,
    *,
    usual: float,
    needed: Callable[[np.ndarray], float],
) -> np.ndarray:
    """The proposals that score enough, refined down to the last level.

    Args:
        proposals: poses and their agreement, best first.
        usual: the template's default threshold.
        needed: the score that a further candidate needs, given those kept so far.
    """
    kept, first = np.zeros((0, 6)), sweep.levels[0]
    bar, visited, near = needed(kept), 0, 0
    # Without shrinking, nothing is sharpened, and both copies and clutter agree better.
    sure = np.clip(_SURE * usual, _SURE_LIMITS[0], _SURE_LIMITS[1] if first.factor > 1 else 1)
    clutter = max(1, scene.pyramid.height * scene.pyramid.width / _PATIENCE_PIXELS)
    seen: set[tuple[int, ...]] = set()
    while visited < len(proposals):
        agreement = proposals[visited, SCORE]
        patience = clutter * (_LONG_PATIENCE if bar < usual else _PATIENCE) + len(kept) / 4
        tired = visited - max(len(kept), near) >= patience and agreement < sure
        if tired or agreement < least_agreement(bar, settings):
            break
        batch = proposals[visited : visited + _ROUND * (1 + visited // (8 * _ROUND))]
        visited += len(batch)
        rough, _ = aligned(scene, sweep, 0, batch)
        near += int(np.sum(rough[:, SCORE] > _NEAR_MISS))
        rough = _unseen(rough[np.argsort(-rough[:, SCORE])], first, seen)
        while len(rough := _hopeful(scene, first, settings, rough, bar)):
            some, rough = np.split(rough, [max(batch_size(sweep.levels[-1]), len(kept) // 4)])
            some = scored(scene, sweep, settings, some)
            if len(some := some[some[:, SCORE] > bar]):
                kept = np.concatenate([kept, some])
                bar = needed(kept)
    return kept


def _hopeful(
    scene: Scene, level: Level, settings: Settings, rough: np.ndarray, bar: float
) -> np.ndarray:
    """The candidates whose fit at the first level may end in a score above the bar."""
    bias = scene.bias_at(rough[:, :2], level.factor)
    rough, bias = rough[bias > -np.inf], bias[bias > -np.inf]
    correlation = _least_correlation(bar - bias, settings)
    return rough[(correlation <= 0) | (rough[:, SCORE] > _FIT * correlation)]


def _unseen(rows: np.ndarray, level: Level, seen: set[tuple[int, ...]]) -> np.ndarray:
    """The candidates that have not converged on the pose of an earlier one, within a pixel."""
    per_pixel = np.array([1 / level.factor, 1 / level.factor, *[level.centre.max()] * 2])
    fresh = []
    for cell in np.round(rows[:, :4] * per_pixel).astype(int).tolist():
        fresh.append(tuple(cell) not in seen)
        seen.add(tuple(cell))
    return rows[fresh]
