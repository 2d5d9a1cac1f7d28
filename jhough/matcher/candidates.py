"""Refines and scores batches of candidates on the device.

Candidates are the rows of an array: x, y, radians and log scale in the scene's frame, then a
measure of quality, which ends as the score, and the contrast.
"""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.alignment import align
from jhough.contrast.score import Settings, window_score
from jhough.matcher.plan import Level, Sweep
from jhough.matcher.scene import Scene

SCORE, CONTRAST = 4, 5
# The scale of the gradients and the most steps. At the first level, small gradients keep
# the surroundings out of a window that is only twenty pixels wide.
_FIRST, _LATER = (np.float32(0.45), 2), (np.float32(0.85), 5)
# Pixels that refinement may move a window's corner beyond where it started.
_DRIFT = 8
# One call takes about this many pixels of windows, and no more than this many windows.
_BATCH_PIXELS, _MOST_WINDOWS = 96**2, 16


@jax.jit
def _align(
    patches: jax.Array,
    poses: jax.Array,
    picture: jax.Array,
    centre: jax.Array,
    bounds: jax.Array,
    either: bool,
    scale: float,
    steps: int,
) -> tuple[jax.Array, jax.Array]:
    def one(patch: jax.Array, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = align(patch, picture, centre, pose, bounds=bounds, steps=steps, scale=scale)
        sign = jnp.where(either & (found.fit < 0), -1, 1)
        row = jnp.append(found.pose, jnp.array([sign * found.fit, found.contrast]))
        return row, sign * found.window

    return jax.vmap(one)(patches, poses)


score_windows = jax.jit(jax.vmap(window_score, (0, None, None, 0)))


def batch_size(level: Level) -> int:
    """Windows that one call takes."""
    return min(_MOST_WINDOWS, 2 ** max(0, int(math.log2(_BATCH_PIXELS / level.picture[0].size))))


def aligned(
    scene: Scene, sweep: Sweep, depth: int, rows: np.ndarray, *, steps: int | None = None
) -> tuple[np.ndarray, list[jax.Array]]:
    """Refines candidates at one of the sweep's levels.

    Returns them with their fit, and in padded batches the windows that they see.
    """
    level = sweep.levels[depth]
    scale, usual_steps = _LATER if depth else _FIRST
    # Twice the picture holds it at any angle and at any scale of its octave.
    side = 2 * max(level.picture.shape[1:]) + 2 * _DRIFT
    units = np.array([level.factor, level.factor, 1, 1])
    shift = np.zeros((len(rows), 4))
    shift[:, :2] = np.floor(rows[:, :2] / level.factor) - side // 2
    shift[:, 3] = zoom = np.log(level.factor / level.shrink)
    poses = (rows[:, :4] / units - shift).astype(np.float32)
    bounds = np.float32(np.hstack([[[-np.inf] * 2, [np.inf] * 2], sweep.bounds - [0, zoom]]))
    fixed = level.picture, level.centre, bounds, sweep.either, scale
    results = []
    for some in _batches(len(rows), batch_size(level)):
        square = functools.partial(scene.pyramid.square, level.factor, side=side)
        patches = np.stack([square(x, y) for x, y in shift[some, :2].astype(int).tolist()])
        results.append(
            _align(patches, poses[some], *fixed, usual_steps if steps is None else steps)
        )
    refined = np.concatenate([np.asarray(row) for row, _ in results], dtype=float)[: len(rows)]
    refined[:, :4] = (refined[:, :4] + shift) * units
    refined[:, 2:4] = refined[:, 2:4].clip(*sweep.bounds)
    return refined, [windows for _, windows in results]


def _batches(count: int, size: int) -> Iterator[np.ndarray]:
    """Indices in batches of one size, the last one filled up by repeating."""
    for start in range(0, count, size):
        yield np.minimum(np.arange(start, start + size), count - 1)


def scored(scene: Scene, sweep: Sweep, settings: Settings, rows: np.ndarray) -> np.ndarray:
    """Takes candidates from the first level down to the last, and scores them there."""
    for depth in range(1, len(sweep.levels)):
        rows, windows = aligned(scene, sweep, depth, rows)
    level, sizes = sweep.levels[-1], rows[:, 3].astype(np.float32)
    scores = [
        score_windows(batch, level.picture, settings, sizes[some])
        for batch, some in zip(windows, _batches(len(rows), batch_size(level)), strict=True)
    ]
    rows[:, SCORE] = np.concatenate(scores)[: len(rows)] + scene.bias_at(rows[:, :2])
    # A window that is wholly masked has no contrast, and is no hit.
    return rows[rows[:, CONTRAST] != 0]
