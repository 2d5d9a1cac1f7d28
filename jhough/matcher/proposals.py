"""The dense search: every place and pose at a coarse level, for the places worth scoring."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.alignment import darker
from jhough.contrast.directions import image_directions, template_directions
from jhough.contrast.poses import posed_field
from jhough.matcher.plan import Sweep
from jhough.matcher.scene import Scene
from jhough.matcher.tiles import Kernels, Tiling
from jhough.ops.correlation import correlate, spectra
from jhough.ops.gradients import blur
from jhough.ops.maxima import is_peak
from jhough.runtime.threads import thread_map

# A tile's transforms and temporaries stay within a core's cache at this size.
_LEAST_TILE = 160
# Pixels beyond the template that the filters need, and the share of the way to its corners within
# which it has weight.
_FILTER_REACH, _CORNERS = 3, 0.92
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
    zoom: float,
    sharpen: float,
    poses: jax.Array,
    *,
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
    found: dict[Sweep, np.ndarray] = {}
    for factor in {sweep.levels[0].factor for sweep in sweeps}:
        here = {s: f for s, f in zip(sweeps, floors, strict=True) if s.levels[0].factor == factor}
        tiling = Tiling.with_margin(max(map(_margin, here)), _LEAST_TILE)
        search = functools.partial(_search_tile, scene, factor, here, tiling)
        tiles = thread_map(search, tiling.corners(scene.pyramid.shape(factor)))
        found |= dict(zip(here, map(np.concatenate, zip(*tiles, strict=True)), strict=True))
    return [rows[np.argsort(-rows[:, 4], kind="stable")] for rows in map(found.__getitem__, sweeps)]


def _margin(sweep: Sweep) -> float:
    """The kernel's reach and its filters'. The corners of a turned one have next to no weight."""
    level = sweep.levels[0]
    upright = level.centre.max() * level.shrink * np.exp(sweep.poses[:, 1].max()) / level.factor
    return max(upright + _FILTER_REACH, _CORNERS * sweep.reach / level.factor)


def _search_tile(
    scene: Scene, factor: int, floors: dict[Sweep, float], tiling: Tiling, corner: tuple[int, int]
) -> list[np.ndarray]:
    """The peaks of each sweep in one tile, whose spectra they all share."""
    side, margin = tiling
    x, y = corner[0] - margin, corner[1] - margin
    tile, bias = scene.pyramid.square(factor, x, y, side), scene.bias_square(factor, x, y, side)
    image, gain = _tile_spectra(tile, np.float32(margin), _sharpen(factor))
    found = []
    for sweep, floor in floors.items():
        gate = np.array([floor, sweep.either], np.float32)
        parts = [
            _read(margin, poses, *_peaks(image, gain, kernel, bias, gate))
            for poses, kernel in _sweep_kernels(sweep, side)
        ]
        rows = np.concatenate(parts)
        rows[:, :2] = factor * (rows[:, :2] + (x, y) + sweep.levels[0].centre % 1)
        found.append(rows)
    return found


def _sharpen(factor: int) -> np.float32:
    return np.float32(_SHARPEN.get(factor, _MOST_SHARPEN))


def _sweep_kernels(sweep: Sweep, side: int) -> Kernels:
    if side not in sweep.kernels:
        level = sweep.levels[0]
        fixed = level.picture, level.centre, level.shrink / level.factor, _sharpen(level.factor)
        sweep.kernels[side] = Kernels(sweep.poses, functools.partial(_kernels, *fixed, side=side))
    return sweep.kernels[side]


def _read(margin: int, poses: np.ndarray, best: jax.Array, which: jax.Array) -> np.ndarray:
    """The column, row, angle, scale and agreement of each peak in a tile's inner part.

    The parts overlap by a pixel: two tiles may each see a peak on the other's side of their seam.
    """
    inner = slice(margin, 1 - margin)
    agreement = np.asarray(best)[inner, inner]
    row, column = np.divmod(np.flatnonzero(agreement > -np.inf), len(agreement))
    pose = poses[np.asarray(which)[inner, inner][row, column]]
    return np.column_stack([column + margin, row + margin, pose, agreement[row, column]])
