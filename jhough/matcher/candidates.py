"""Cuts patches around candidates, and refines their poses in them.

A pose is x, y, radians and log scale, in the scene's frame.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.alignment import Aligned, align
from jhough.contrast.score import window_score
from jhough.matcher.pace import Pace, each_frame, pace_for
from jhough.matcher.plan import Level, Sweep
from jhough.matcher.raster import Pyramid, Raster, cut
from jhough.matcher.scene import raster_of
from jhough.runtime.devices import each
from jhough.runtime.programs import program
from jhough.runtime.sizes import batches

# The scale of the gradients and the most steps. At the first level, small gradients keep
# the surroundings out of a window that is only twenty pixels wide.
FIRST, LATER = (0.45, 2), (0.85, 5)
# Pixels that refinement may move a window's corner beyond where it started.
_DRIFT = 8
# Patches are cut about this many pixels at a time, and at least this many.
_BATCH_PIXELS, _LEAST_BATCH = 3 * 2**18, 4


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


class Batch(NamedTuple):
    """Some candidates, best first: their index among all, poses, and the pixels around them.

    Refinement sees only these patches, so its programs serve images of any size and type.
    """

    index: Any
    poses: Any
    patches: Any


def batch_of(
    level: Raster, poses: Any, priority: Any, stage: Stage, size: int, pace: Pace
) -> Batch:
    """The candidates of each frame that have the highest priority, with patches for a stage."""
    return _batch_of((level, poses, priority), stage.factor, _side(stage), size, pace)


def batch_size(stage: Stage, pace: Pace) -> int:
    """How many candidates have patches cut at once."""
    fitting = 2 ** np.floor(np.log2(_BATCH_PIXELS / _side(stage) ** 2))
    return int(np.clip(fitting, _LEAST_BATCH, pace.patches))


def _side(stage: Stage) -> int:
    """Twice the picture holds it at any angle and at any scale of its octave."""
    return 2 * max(stage.picture.shape[1:]) + 2 * _DRIFT


def _corner(pose: jax.Array, factor: Any, side: int) -> jax.Array:
    return jnp.floor(pose[:2] / factor) - side // 2


@program(static=(2, 3, 4))
def _batch_of(frames: Any, factor: Any, side: int, size: int, pace: Pace) -> Batch:
    def choose(frame: Any, factor: Any) -> Batch:
        level, poses, priority = frame
        index = jax.lax.top_k(priority, size)[1]
        corners = jax.vmap(lambda pose: _corner(pose, factor, side).astype(np.int32))(poses[index])
        patches = jax.vmap(lambda corner: cut(level, corner[0], corner[1], (side, side)))(corners)
        return Batch(index, poses[index], patches)

    return each_frame(choose, pace)(frames, factor)


def aligned(candidate: Batch, stage: Stage, effort: tuple[float, int]) -> Aligned:
    """Refines one candidate's pose. Under either polarity, a negative is turned positive."""
    _, pose, patch = candidate
    corner = _corner(pose, stage.factor, patch.shape[-1])
    one, zero = np.float32(1), np.float32(0)
    units = jnp.stack([stage.factor, stage.factor, one, one])
    shift = jnp.stack([*corner, zero, stage.log_zoom])
    found = align(
        patch,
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
def _windows(batch: Batch, stage: Stage) -> jax.Array:
    return each(each(aligned))(batch, stage, (FIRST[0], 0)).window[0]


def windows(image: np.ndarray, sweep: Sweep, level: Level, poses: np.ndarray) -> np.ndarray:
    """The windows that `match` would score at these ``[n, 4]`` poses, without refining them."""
    raster, pace = jax.tree.map(lambda leaf: leaf[None], raster_of(image)[0]), pace_for()
    pixels = Pyramid(jax.device_put(raster), raster.layout[:, :2], pace)[level.factor]
    stage, size = Stage.of(sweep, level), _LEAST_BATCH
    in_order = -np.arange(size, dtype=np.float32)[None]
    cuts = [
        _windows(batch_of(pixels, some[None], in_order, stage, size, pace), stage)
        for (some,) in batches(size, poses[:, :4].astype(np.float32))
    ]
    return np.concatenate(cuts)[: len(poses)]
