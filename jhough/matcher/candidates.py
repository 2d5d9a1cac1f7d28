"""Refines and scores one candidate on the device.

A pose is x, y, radians and log scale, in the scene's frame.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.alignment import Aligned, align
from jhough.contrast.score import window_score
from jhough.matcher.pace import each, pace_for
from jhough.matcher.plan import Level, Sweep
from jhough.matcher.raster import Pyramid, Raster, cut
from jhough.matcher.scene import raster_of
from jhough.runtime.sizes import batches

# The scale of the gradients and the most steps. At the first level, small gradients keep
# the surroundings out of a window that is only twenty pixels wide.
FIRST, LATER = (0.45, 2), (0.85, 5)
# Pixels that refinement may move a window's corner beyond where it started.
_DRIFT = 8
# Windows that one call of `windows` cuts.
_WINDOWS = 4


class Stage(NamedTuple):
    """A `Level` of a sweep as a program sees it. Its picture is `zoom` times smaller still."""

    picture: Any
    centre: Any
    factor: Any
    log_zoom: Any
    bounds: Any
    either: Any

    @classmethod
    def of(cls, sweep: Sweep, level: Level) -> "Stage":
        """The arrays of one of the sweep's levels."""
        log_zoom = np.log(level.factor / level.shrink, dtype=np.float32)
        bounds = np.float32(np.hstack([[[-np.inf] * 2, [np.inf] * 2], sweep.bounds]))
        factor, either = np.float32(level.factor), np.bool(sweep.either)
        return cls(level.picture, level.centre, factor, log_zoom, bounds, either)


def aligned(pose: jax.Array, level: Raster, stage: Stage, effort: tuple[float, int]) -> Aligned:
    """Refines a pose at one level. Under either polarity, a negative is turned positive."""
    # Twice the picture holds it at any angle and at any scale of its octave.
    side = 2 * max(stage.picture.shape[1:]) + 2 * _DRIFT
    corner = jnp.floor(pose[:2] / stage.factor) - side // 2
    one, zero = np.float32(1), np.float32(0)
    units = jnp.stack([stage.factor, stage.factor, one, one])
    shift = jnp.stack([*corner, zero, stage.log_zoom])
    x, y = corner.astype(np.int32)
    found = align(
        cut(level, x, y, (side, side)),
        stage.picture,
        stage.centre,
        pose / units - shift,
        bounds=stage.bounds - jnp.stack([zero, zero, zero, stage.log_zoom]),
        scale=effort[0],
        steps=effort[1],
    )
    sign = jnp.where(stage.either & (found.fit < 0), -one, one)
    pose = jnp.clip((found.pose + shift) * units, *stage.bounds)
    return Aligned(pose, sign * found.window, found.contrast, sign * found.fit)


score_windows = jax.jit(jax.vmap(window_score, (0, None, None, 0)))


@jax.jit
def _windows(poses: jax.Array, levels: Raster, stage: Stage) -> jax.Array:
    level = jax.tree.map(lambda leaf: leaf[0], levels)
    return each(functools.partial(aligned, effort=(FIRST[0], 0)))(poses, level, stage).window


def windows(image: np.ndarray, sweep: Sweep, level: Level, poses: np.ndarray) -> np.ndarray:
    """The windows that `match` would score at these ``[n, 4]`` poses, without refining them."""
    raster = jax.tree.map(lambda leaf: leaf[None], raster_of(image)[0])
    pyramid = Pyramid(jax.device_put(raster), raster.layout[:, :2], pace_for())
    cuts = [
        _windows(some, pyramid[level.factor], Stage.of(sweep, level))
        for (some,) in batches(_WINDOWS, poses[:, :4].astype(np.float32))
    ]
    return np.concatenate(cuts)[: len(poses)]
