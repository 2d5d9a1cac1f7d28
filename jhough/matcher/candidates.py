"""Refines and scores the dense search's proposals, best first, until no more can count.

Candidates are the rows of an array: x, y, radians and log scale in the scene's frame, then the
score and the contrast.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.alignment import align
from jhough.contrast.score import Settings, window_score
from jhough.matcher.plan import Level, Sweep
from jhough.matcher.scene import Scene

SCORE, CONTRAST = 4, 5
# A proposal whose agreement is under this share of a score hardly ever reaches that score.
_LEAST_AGREEMENT = 0.5
# Proposals with this share of the default threshold are all scored. Weaker ones are scored until
# `_PATIENCE` in a row have failed.
_SURE_AGREEMENT = 0.9
_PATIENCE = 48
# The most that a score gains from the coarse level to the fine one.
_SLACK = 0.1
# Gauss-Newton steps at each level.
_STEPS = 2
# Pixels that refinement may move a window's corner beyond where it started.
_DRIFT = 6
# Pixels of windows in one call.
_BATCH_PIXELS = 96**2
_ROUND = 16


@jax.jit
def _align_and_score(
    patches: jax.Array,
    poses: jax.Array,
    picture: jax.Array,
    centre: jax.Array,
    bounds: jax.Array,
    settings: Settings,
    either: bool,
    steps: int,
) -> tuple[jax.Array, jax.Array]:
    def one(patch: jax.Array, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        pose, window, contrast = align(patch, picture, centre, pose, bounds=bounds, steps=steps)
        window = jnp.where(either & (contrast < 0), -window, window)
        return jnp.append(
            pose, jnp.array([window_score(window, picture, settings), contrast])
        ), window

    return jax.vmap(one)(patches, poses)


def batch_size(level: Level) -> int:
    """Windows that one call takes."""
    return min(_ROUND, 2 ** max(0, int(math.log2(_BATCH_PIXELS / level.picture[0].size))))


def refine(
    scene: Scene,
    sweep: Sweep,
    level: Level,
    settings: Settings,
    rows: np.ndarray,
    *,
    steps: int = _STEPS,
    windows: list[np.ndarray] | None = None,
) -> np.ndarray:
    """Refines and scores candidates at one level. `windows` gets what each saw of the image."""
    # Twice the picture holds it at any angle and at any scale of its octave.
    side = 2 * max(level.picture.shape[1:]) + 2 * _DRIFT
    units = np.array([level.factor, level.factor, 1, 1])
    shift = np.zeros((len(rows), 4))
    shift[:, :2] = np.floor(rows[:, :2] / level.factor) - side // 2
    shift[:, 3] = zoom = np.log(level.factor / level.shrink)
    poses = (rows[:, :4] / units - shift).astype(np.float32)
    bounds = np.float32(np.hstack([[[-np.inf] * 2, [np.inf] * 2], sweep.bounds - [0, zoom]]))
    size, results = batch_size(level), []
    for start in range(0, len(rows), size):
        some = np.minimum(np.arange(start, start + size), len(rows) - 1)
        corners = shift[some, :2].astype(int).tolist()
        patches = np.stack([scene.pyramid.square(level.factor, x, y, side) for x, y in corners])
        fixed = level.picture, level.centre, bounds, settings, sweep.either, steps
        result, seen = _align_and_score(patches, poses[some], *fixed)
        results.append(result)
        if windows is not None:
            windows.extend(np.asarray(seen)[: len(rows) - start])
    refined = np.concatenate([np.asarray(result) for result in results], dtype=float)[: len(rows)]
    refined[:, :4] = (refined[:, :4] + shift) * units
    refined[:, 2:4] = refined[:, 2:4].clip(*sweep.bounds)
    refined[:, SCORE] = np.nan_to_num(refined[:, SCORE], nan=-np.inf, neginf=-np.inf)
    return refined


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
    kept = np.zeros((0, 6))
    bar, visited, last_gain = needed(kept), 0, 0
    seen: set[tuple[int, ...]] = set()
    while visited < len(proposals):
        agreement = proposals[visited, SCORE]
        tired = visited - last_gain >= _PATIENCE
        if agreement < least_agreement(bar) or (tired and agreement < _SURE_AGREEMENT * usual):
            break
        batch = proposals[visited : visited + _ROUND * (1 + visited // (8 * _ROUND))]
        visited += len(batch)
        rough = refine(scene, sweep, sweep.levels[0], settings, batch)
        rough[:, SCORE] += scene.bias_at(rough[:, :2], sweep.levels[0].factor)
        rough = _unseen(rough[np.argsort(-rough[:, SCORE])], sweep.levels[0], seen)
        while len(rough := rough[rough[:, SCORE] + _SLACK > bar]):
            fine, rough = np.split(rough, [max(batch_size(sweep.levels[-1]), len(kept) // 4)])
            for level in sweep.levels[1:]:
                fine = refine(scene, sweep, level, settings, fine)
            fine[:, SCORE] += scene.bias_at(fine[:, :2])
            if len(fine := fine[fine[:, SCORE] > bar]):
                kept, last_gain = np.concatenate([kept, fine]), visited
                bar = needed(kept)
    return kept


def least_agreement(score: float) -> float:
    """The agreement under which a proposal hardly ever reaches this score."""
    return min(_LEAST_AGREEMENT * score, score)


def _unseen(rows: np.ndarray, level: Level, seen: set[tuple[int, ...]]) -> np.ndarray:
    """The candidates that have not converged on the pose of an earlier one, within a pixel."""
    per_pixel = np.array([1 / level.factor, 1 / level.factor, *[level.centre.max()] * 2])
    fresh = []
    for cell in np.round(rows[:, :4] * per_pixel).astype(int).tolist():
        fresh.append(tuple(cell) not in seen)
        seen.add(tuple(cell))
    return rows[fresh]
