"""The dense search: every place and pose at a coarse level, for the places worth scoring."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.alignment import darker
from jhough.contrast.directions import image_directions, template_directions
from jhough.contrast.poses import posed_field
from jhough.matcher.plan import Sweep
from jhough.matcher.scene import Scene
from jhough.matcher.tiles import Tiling, kernels
from jhough.ops.correlation import correlate, spectra
from jhough.ops.gradients import blur
from jhough.ops.maxima import is_peak

# Calls in flight on the device while the host reads earlier ones.
_AHEAD = 16
# Near missing pixels, agreement is raised as if at least this share of the template were seen.
_LEAST_SEEN = 0.5
# That share varies slowly, so it is found for blocks of this many pixels each way.
_BLOCK = 4
# Finer levels are noisier, so they bear less sharpening.
_SHARPEN, _MOST_SHARPEN = {1: 0.0, 2: 0.6}, 0.9


@jax.jit
def _tile_spectra(
    tile: jax.Array, margin: float, sharpen: float
) -> tuple[list[jax.Array], jax.Array]:
    """The spectra that all poses share, and the gain that keeps chance agreement level."""
    blocks = (~jnp.isnan(tile[0, ::_BLOCK, ::_BLOCK])).astype(jnp.float32)
    gain = jax.lax.rsqrt(jnp.maximum(blur(blocks, margin / (3 * _BLOCK)), _LEAST_SEEN))
    gain = gain.repeat(_BLOCK, 0).repeat(_BLOCK, 1)
    return spectra(image_directions(tile, sharpen), gain.shape), gain


@functools.partial(jax.jit, static_argnames="side")
def _kernels(
    picture: jax.Array,
    centre: jax.Array,
    poses: jax.Array,
    *,
    zoom: float,
    sharpen: float,
    side: int,
) -> list[jax.Array]:
    weights = template_directions(picture, sharpen)
    # Twice the picture holds it at any angle and at any scale of its octave.
    reach = min(max(picture.shape[1:]), side // 2)

    def one(pose: jax.Array) -> list[jax.Array]:
        scale = zoom * jnp.exp(pose[1])
        posed = posed_field(weights, centre, pose[0], scale, reach, (side, side))
        return spectra(posed.times(scale**-2), (side, side))

    return jax.lax.map(one, poses)


@jax.jit
def _peaks(
    image: list[jax.Array],
    gain: jax.Array,
    kernel: list[jax.Array],
    bias: jax.Array | float,
    gate: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The best agreement over a group of poses, -inf but at its peaks, and which pose has it."""
    floor, either = gate
    if kernel[0].shape[1] == len(image[0]):
        agreement = correlate(image, kernel, gain.shape)
        size, negative = jnp.abs(agreement), agreement < 0
    else:  # a grey template may show in any colour
        each = [
            correlate([a[c, None] for a in image], kernel, gain.shape) for c in range(len(image[0]))
        ]
        colour = jnp.stack(each, axis=1)
        size, negative = jnp.sqrt(sum(part**2 for part in each)), darker(colour)
    agreement = jnp.where(negative & (either == 0), -size, size)
    best, which = agreement[0], jnp.zeros(gain.shape, jnp.uint8)
    for index in range(1, len(agreement)):
        which = jnp.where(agreement[index] > best, index, which)
        best = jnp.maximum(best, agreement[index])
    best = best * gain + bias
    return jnp.where(is_peak(jnp.where(best > floor, best, -jnp.inf)), best, -jnp.inf), which


def propose(scene: Scene, sweeps: Sequence[Sweep], floors: Sequence[float]) -> list[np.ndarray]:
    """For each sweep, its peaks above its floor, best first: rows of a pose and its agreement."""
    found: list[list[np.ndarray]] = [[] for _ in sweeps]
    waiting: collections.deque[Any] = collections.deque()
    for call in _calls(scene, sweeps, floors):
        waiting.append(call)
        if len(waiting) > _AHEAD:
            index, *call = waiting.popleft()
            found[index].append(_read(scene, sweeps[index], *call))
    for index, *call in waiting:
        found[index].append(_read(scene, sweeps[index], *call))
    joined = [np.concatenate(parts) for parts in found]
    return [rows[np.argsort(-rows[:, 4], kind="stable")] for rows in joined]


def _calls(scene: Scene, sweeps: Sequence[Sweep], floors: Sequence[float]) -> Iterator[Any]:
    """Starts the work on each tile. Sweeps at one level of the image share its spectra."""
    for factor in sorted({sweep.levels[0].factor for sweep in sweeps}):
        here = [k for k, sweep in enumerate(sweeps) if sweep.levels[0].factor == factor]
        tiling = Tiling.for_reach(max(sweeps[k].reach for k in here) / factor)
        side, margin = tiling
        for x, y in tiling.corners(scene.pyramid.shape(factor)):
            tile = scene.pyramid.square(factor, x - margin, y - margin, side)
            image, gain = _tile_spectra(tile, np.float32(margin), _sharpen(factor))
            bias = scene.bias_square(factor, x - margin, y - margin, side)
            for k in here:
                gate = np.float32([floors[k], sweeps[k].either])
                for poses, kernel in _sweep_kernels(sweeps[k], side):
                    yield k, tiling, (x, y), poses, _peaks(image, gain, kernel, bias, gate)


def _sharpen(factor: int) -> np.float32:
    return np.float32(_SHARPEN.get(factor, _MOST_SHARPEN))


def _sweep_kernels(sweep: Sweep, side: int) -> Iterator[tuple[np.ndarray, Any]]:
    level = sweep.levels[0]
    zoom = np.float32(level.shrink / level.factor)
    make = functools.partial(
        _kernels, level.picture, level.centre, zoom=zoom, sharpen=_sharpen(level.factor), side=side
    )
    return kernels(sweep.poses, make, sweep.kernels.setdefault(side, {}))


def _read(
    scene: Scene,
    sweep: Sweep,
    tiling: Tiling,
    corner: tuple[int, int],
    poses: np.ndarray,
    maps: tuple[jax.Array, jax.Array],
) -> np.ndarray:
    """The peaks of a tile's inner part as poses in the image's frame, with their agreement."""
    level, inner = sweep.levels[0], slice(tiling.margin, -tiling.margin)
    best, which = (np.asarray(array)[inner, inner] for array in maps)
    row, column = np.divmod(np.flatnonzero(best > -np.inf), tiling.step)
    rows = np.empty((len(row), 5))
    rows[:, 0], rows[:, 1] = column, row
    rows[:, :2] = level.factor * (rows[:, :2] + (corner + level.centre % 1))
    rows[:, 2:4], rows[:, 4] = poses[which[row, column]], best[row, column]
    return rows
