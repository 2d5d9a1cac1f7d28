"""The dense search: every place and pose at a coarse level, for the places worth scoring.

Proposals are the rows of an array, best first: x, y, radians, log scale and agreement, which is
-inf in the rows that are left over.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jhough.contrast.alignment import darker
from jhough.contrast.directions import MARGIN, image_directions, template_directions
from jhough.contrast.poses import posed_field
from jhough.matcher.pace import Pace, each_frame
from jhough.matcher.plan import Sweep
from jhough.matcher.raster import Raster, cut
from jhough.matcher.scene import Bias
from jhough.matcher.tiles import Kernels, in_groups, tile_side
from jhough.ops.correlation import correlate, spectra
from jhough.ops.fusion import stored
from jhough.ops.gradients import blur, inside
from jhough.ops.maxima import is_peak
from jhough.ops.sharding import shard
from jhough.runtime.devices import each
from jhough.runtime.programs import program
from jhough.runtime.sizes import pad_to
from jhough.runtime.threads import thread_map

AGREEMENT = 4
# A tile's temporaries stay within a core's cache at the first size. The second is the quicker one
# once the first is less than this many margins wide.
_TILES, _MARGINS = (160, 320), 7
# About this share of a tile is not margin.
_USEFUL = 2 / 3
# Groups of poses that one program tries on a device. All angles take about six.
_GROUPS = 8
# Pixels beyond the template that the filters need, and the share of the way to its corners within
# which it has weight.
_FILTER_REACH, _CORNERS = 3, 0.92
# Near missing pixels, agreement is raised as if at least this share of the template were seen.
_LEAST_SEEN = 0.5
# That share varies slowly, so it is found for blocks of this many pixels each way.
_BLOCK = 4
# Finer levels are noisier, so they bear less sharpening.
_SHARPEN, _MOST_SHARPEN = {1: 0.0, 2: 0.6}, 0.9


class _Bank(NamedTuple):
    """``[groups, size]`` poses, NaN in the groups that are left over, and their spectra."""

    poses: Any
    spectra: list[Any]


class _Search(NamedTuple):
    """The numbers of one sweep's dense search. The centre is the template's, within its pixel."""

    factor: Any
    margin: Any
    sharpen: Any
    centre: Any
    either: Any


def propose(
    level: Raster, bias: Bias, sweep: Sweep, floor: float, count: int, pace: Pace
) -> list[jax.Array]:
    """For each thread, the best `count` peaks above the floor in its tiles of each frame."""
    if (key := ("dense", pace)) not in sweep.kept:
        sweep.kept[key] = _prepared(sweep, pace)
    search, banks = sweep.kept[key]
    found: list[Any] = [_nothing(len(level.values), count, pace)] * pace.threads

    def advance(bank: _Bank, thread: int) -> jax.Array:
        share = pace.put(np.array([floor, thread], np.float32))
        return _propose((level, bias), found[thread], bank, search, share, pace)

    for bank in banks:
        found = thread_map(functools.partial(advance, bank), range(pace.threads))
    return found


@functools.lru_cache(16)
def _nothing(frames: int, count: int, pace: Pace) -> jax.Array:
    rows = np.zeros((frames, count, AGREEMENT + 1), np.float32)
    rows[..., AGREEMENT] = -np.inf
    return pace.put(rows, frames=True)


def best_of(rows: jax.Array, count: int) -> jax.Array:
    """The best of ``[..., 5]`` proposals."""
    rows = rows.reshape(-1, AGREEMENT + 1)
    return rows[lax.top_k(rows[:, AGREEMENT], count)[1]]


def _prepared(sweep: Sweep, pace: Pace) -> tuple[_Search, Kernels]:
    level, groups = sweep.levels[0], in_groups(sweep.poses)
    side, margin = _tiling(sweep)
    sharpen = np.float32(_SHARPEN.get(level.factor, _MOST_SHARPEN))
    search = _Search(
        np.int32(level.factor), np.int32(margin), sharpen, level.centre % 1, np.bool(sweep.either)
    )
    # The groups are dealt out in turn, so that the devices have equal shares.
    devices, size = pace.devices if pace.by_pose else 1, 1 if len(groups) == 1 else _GROUPS
    groups = pad_to(groups, -(-len(groups) // (devices * size)) * devices * size, fill=np.nan)
    batches = groups.reshape(-1, size, devices, *groups.shape[1:]).swapaxes(1, 2)
    zoom = np.float32(level.shrink / level.factor)

    def make(poses: np.ndarray) -> _Bank:
        poses = poses.reshape(-1, *groups.shape[1:])
        bank = _bank(poses, level.picture, level.centre, zoom, sharpen, side, pace)
        return bank if pace.by_pose else pace.put(bank)

    return pace.put(search), Kernels(batches, make)


def _tiling(sweep: Sweep) -> tuple[int, int]:
    """A tile's side, and its margin: the reach of the kernel's weight and of the filters."""
    level = sweep.levels[0]
    upright = level.centre.max() * level.shrink * np.exp(sweep.poses[:, 1].max()) / level.factor
    margin = math.ceil(max(upright + _FILTER_REACH, _CORNERS * sweep.reach / level.factor))
    return tile_side(margin, _TILES[_MARGINS * margin > _TILES[0]]), margin


@program(static=(5, 6))
def _bank(
    poses: Any, picture: Any, centre: Any, zoom: Any, sharpen: Any, side: int, pace: Pace
) -> _Bank:
    def own(poses: jax.Array, picture: Any, centre: Any, zoom: Any, sharpen: Any) -> _Bank:
        weights = template_directions(picture, sharpen)
        # Twice the picture holds it at any angle and at any scale of its octave.
        reach = min(max(picture.shape[1:]), side // 2)

        def one(pose: jax.Array) -> list[jax.Array]:
            scale = zoom * jnp.exp(pose[1])
            posed = posed_field(weights, centre, pose[0], scale, reach, (side, side))
            return spectra(posed.times(scale**-2), (side, side))

        return _Bank(poses, lax.map(each(one), jnp.where(jnp.isnan(poses), 0, poses)))

    return shard(own, pace.mesh if pace.by_pose else None)(poses, picture, centre, zoom, sharpen)


@program(static=(5,))
def _propose(frames: Any, found: Any, bank: _Bank, search: _Search, share: Any, pace: Pace) -> Any:
    """Adds the peaks of one bank of poses to those found so far in each frame."""
    scan = functools.partial(_scan, count=found.shape[1], pace=pace)
    if not pace.by_pose:
        return each_frame(lambda pair, *rest: scan(*pair, *rest), pace)(
            (frames, found), bank, search, share
        )

    def own(bank: _Bank, frames: Any, search: _Search, share: Any, blank: Any) -> jax.Array:
        return each(scan)(frames, blank, bank, search, share)

    new = shard(own, pace.mesh)(bank, frames, search, share, found[0].at[:, AGREEMENT].set(-np.inf))
    return best_of(jnp.concatenate([found, new]), found.shape[1])[None]


def _scan(
    frame: tuple[Raster, Bias],
    found: jax.Array,
    bank: _Bank,
    search: _Search,
    share: jax.Array,
    *,
    count: int,
    pace: Pace,
) -> jax.Array:
    """Goes through one thread's tiles of a frame, and through the bank's groups in each."""
    (level, bias), (floor, thread) = frame, share
    side = bank.spectra[0].shape[-2]
    pixels = bank.poses.shape[1] * level.values.shape[1] * side**2
    together = pace.together(pixels, len(bank.poses))
    at_once = pace.together(together * pixels, math.ceil(len(level.values) / (_USEFUL * side**2)))
    step = side - 2 * search.margin
    across, down = (level.layout[:2] + step - 1) // step
    groups = jnp.sum(~jnp.isnan(bank.poses[:, 0, 0]), dtype=np.int32)

    def prepare(tile: jax.Array) -> tuple[jax.Array, Any]:
        y, x = (at * step - search.margin for at in divmod(tile, across))
        # Tiles overlap by a pixel: each of two may see a peak on the other's side of their seam.
        inner = jnp.abs(2 * jnp.arange(side) - side) <= step
        image, gain = _tile_spectra(
            cut(level, x - MARGIN, y - MARGIN, (side + 2 * MARGIN,) * 2), search
        )
        return jnp.stack([x, y]), (image, gain, bias.square(search.factor, x, y, side), inner)

    def visit(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        first, found = state
        corners, tiles = each(prepare)(first + lax.iota(np.int32, at_once))

        def add(index: Any, found: jax.Array) -> jax.Array:
            some = jax.tree.map(
                lambda a: lax.dynamic_slice_in_dim(a, index * together, together), bank
            )
            best, which = each(each_group)(tiles, some, floor, search.either)
            best, at = lax.top_k(jnp.append(found[:, AGREEMENT], best), count)
            tile, group, row, column = jnp.unravel_index(jnp.maximum(at - count, 0), which.shape)
            xy = search.factor * (corners[tile] + jnp.stack([column, row], 1) + search.centre)
            pose = some.poses[group, which[tile, group, row, column]]
            new = jnp.concatenate([xy, pose, best[:, None]], axis=1)
            return jnp.where(at[:, None] < count, found[jnp.minimum(at, count - 1)], new)

        if together == len(bank.poses):
            return first + pace.threads * at_once, add(0, found)
        found = lax.fori_loop(np.int32(0), (groups + together - 1) // together, add, found)
        return first + pace.threads * at_once, found

    def each_group(tile: Any, some: _Bank, floor: jax.Array, either: jax.Array) -> Any:
        return each(_peaks)(some, *tile, floor, either)

    start = thread.astype(np.int32) * at_once, found
    return lax.while_loop(lambda state: state[0] < across * down, visit, start)[1]


def _tile_spectra(tile: jax.Array, search: _Search) -> tuple[list[jax.Array], jax.Array]:
    """The spectra that all poses share, and the gain that keeps chance agreement level."""
    tile = stored(tile)
    blocks = (~jnp.isnan(inside(tile, MARGIN)[0, ::_BLOCK, ::_BLOCK])).astype(jnp.float32)
    sigma = search.margin.astype(np.float32) / (3 * _BLOCK)
    gain = lax.rsqrt(jnp.maximum(blur(blocks, sigma), _LEAST_SEEN))
    gain = gain.repeat(_BLOCK, 0).repeat(_BLOCK, 1)
    return spectra(image_directions(tile, search.sharpen), gain.shape), gain


def _peaks(
    group: _Bank,
    image: list[jax.Array],
    gain: jax.Array,
    bias: jax.Array,
    inner: jax.Array,
    floor: jax.Array,
    either: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The best agreement over a group of poses, -inf but at its peaks, and which pose has it."""
    kernel = group.spectra
    if kernel[0].shape[1] == len(image[0]):
        agreement = correlate(image, kernel, gain.shape)
        size, negative = jnp.abs(agreement), agreement < 0
    else:  # a grey template may show in any colour
        parts = [
            correlate([a[c, None] for a in image], kernel, gain.shape) for c in range(len(image[0]))
        ]
        colour = jnp.stack(parts, axis=1)
        size, negative = jnp.sqrt(sum(part**2 for part in parts)), darker(colour)
    agreement = jnp.where(negative & ~either, -size, size)
    best, which = agreement[0], jnp.zeros(gain.shape, jnp.uint8)
    for index in range(1, len(agreement)):
        which = jnp.where(agreement[index] > best, index, which)
        best = jnp.maximum(best, agreement[index])
    best = best * gain + bias
    best = jnp.where((best > floor) & ~jnp.isnan(group.poses[0, 0]), best, -jnp.inf)
    return jnp.where(is_peak(best) & inner & inner[:, None], best, -jnp.inf), which
