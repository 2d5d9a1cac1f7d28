"""`score_map`: the paper's accumulator L over a whole image, in tiles."""

import functools
import itertools
import math
import types
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.likelihood import image_terms, template_terms
from jhough.contrast.poses import posed_field
from jhough.contrast.score import NEIGHBOURHOOD, Settings, levelled, mean_field
from jhough.matcher import study
from jhough.matcher.checks import checked_pair
from jhough.matcher.pace import Pace, pace_for
from jhough.matcher.plan import padded, pixels_for, pose_grid, reach_of
from jhough.matcher.raster import Raster, cut
from jhough.matcher.scene import Scene, scenes
from jhough.matcher.template import Template
from jhough.matcher.tiles import Kernels, in_groups, tile_side
from jhough.ops.correlation import correlate, spectra
from jhough.ops.fusion import stored
from jhough.ops.gradients import Field, gaussian_taps, inner_gradients, inner_smooth, inside
from jhough.runtime.devices import each
from jhough.runtime.programs import program
from jhough.runtime.sizes import bucket, pad_to
from jhough.runtime.threads import thread_map

# Filters end at this many standard deviations.
_WIDTHS = 2.5
_ENERGY_RADIUS = math.ceil(_WIDTHS * NEIGHBOURHOOD)
# Smaller tiles would be mostly margin; larger ones leave the cache.
_LEAST_TILE = 384
# A tile is this much higher than wide, which wastes little of a frame of 720, 1080 or 2160 rows.
_ASPECT = 9 / 8
# An accelerator takes at least this many tiles together, so that small images share a program.
_LEAST_TOGETHER = 8

_Shape = tuple[int, int]
_BANKS: weakref.WeakKeyDictionary[Template, dict[Any, Kernels]] = weakref.WeakKeyDictionary()


def score_map(
    image: Any, template: Template | Sequence[Template], *, valid: Any = None
) -> np.ndarray:
    """The paper's L at each pixel, under the template's settings, for the best of its poses.

    For an h × w template whose top-left pixel lies on ``(i, j)``, the value is at
    ``[i + h // 2, j + w // 2]``. Both gradient fields are first divided by their local root mean
    square, as in `match`, whose score has L as one of three terms. Pixels that are NaN, not
    `valid` or outside the frame add 0.

    Returns:
        A float32 map the size of the image; ``[n, y, x]`` for a list of templates, which share
        the image's spectra if they have the same settings.
    """
    image, templates = checked_pair(image, template, all_must_fit=True)
    tiles, pace = _Tiles(templates, image.shape[2]), pace_for()
    parts = scenes(image, valid=valid, reach=tiles.reach)
    if (first := next(parts)).last and pace.step_pixels:
        heat = tiles.at_once(first, pace)
    else:
        heat = np.empty((len(templates), *image.shape[:2]), np.float32)
        for scene in itertools.chain([first], parts):
            tiles.fill(heat, scene, pace)
    return heat if isinstance(template, list | tuple) else heat[0]


class _Tiles:
    """The maps of some templates, in tiles whose results hold inside a margin."""

    def __init__(self, templates: list[Template], channels: int) -> None:
        self._margin = math.ceil(max(map(_margin, templates)))
        side = tile_side(self._margin, _LEAST_TILE)
        self._shape = int(_ASPECT * side), side
        self._step = np.array(self._shape[::-1]) - 2 * self._margin
        self._banks = [_bank(one, channels, self._shape) for one in templates]
        self._constants = [_constants(one.settings) for one in templates]
        widest = max(_radius(scale) for *_, scale in self._constants)
        self.reach = self._margin + _ENERGY_RADIUS + widest

    def fill(self, heat: np.ndarray, scene: Scene, pace: Pace) -> None:
        """Writes a scene's part of each map, with a thread for each core."""
        raster, (corners, end, size) = pace.put(scene.raster), self._layout(scene, pace)
        inner = np.s_[:, self._margin :, self._margin :]

        def write(start: int) -> None:
            some = corners[start : start + size]
            for whole, maps in zip(heat, self._maps(raster, some, size, pace), strict=True):
                for tile, corner in zip(np.asarray(maps)[inner], some, strict=False):
                    (x, y), (w, h) = corner + scene.offset, np.minimum(end - corner, self._step)
                    whole[y : y + h, x : x + w] = tile[:h, :w]

        thread_map(write, range(0, len(corners), size))

    def at_once(self, scene: Scene, pace: Pace) -> np.ndarray:
        """The maps of a whole image, joined on the device, so that the host copies nothing."""
        raster, (corners, end, size) = pace.put(scene.raster), self._layout(scene, pace)
        starts = range(0, len(corners), size)
        maps = [self._maps(raster, corners[start : start + size], size, pace) for start in starts]
        across, down = (-(-end // self._step)).tolist()
        return _on_host(_joined(maps, (down, across), self._margin))[:, : end[1], : end[0]]

    def _layout(self, scene: Scene, pace: Pace) -> tuple[np.ndarray, np.ndarray, int]:
        """Where each tile's inner part starts, where the last ends, and how many go together."""
        box = scene.biases[1].box
        first, end = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
        columns, rows = map(range, first, end, self._step)
        corners = np.array([(x, y) for y in rows for x in columns], np.int32)
        pixels = scene.raster.values.shape[1] * math.prod(self._shape)
        return corners, end, pace.together(pixels, bucket(len(corners), least=_LEAST_TOGETHER))

    def _maps(self, raster: Raster, corners: np.ndarray, size: int, pace: Pace) -> list[jax.Array]:
        """L in some tiles for each template. Those with the same constants share the spectra."""
        outer = pace.put(pad_to(corners - self._margin, size))
        shared = {
            own: _spectra(
                outer, raster, pace.put(np.array(own, np.float32)), self._shape, _radius(own[2])
            )
            for own in set(self._constants)
        }
        return [
            functools.reduce(jnp.maximum, (_best(shared[own], kernel) for kernel in bank))
            for own, bank in zip(self._constants, self._banks, strict=True)
        ]


@program(static=(1, 2))
def _joined(maps: list[list[jax.Array]], grid: _Shape, margin: int) -> jax.Array:
    tiles = jnp.concatenate([jnp.stack(some) for some in maps], axis=1)
    tiles = inside(tiles[:, : math.prod(grid)], margin)
    count, _, height, width = tiles.shape
    tiles = tiles.reshape(count, *grid, height, width).swapaxes(2, 3)
    return tiles.reshape(count, grid[0] * height, grid[1] * width)


def _on_host(array: jax.Array) -> np.ndarray:
    """A writable NumPy array in pinned memory, which a device fills at the speed of its bus."""
    values = np.asarray(jax.device_put(array, array.sharding.with_memory_kind("pinned_host")))
    # JAX marks its memory read-only, but nothing else can see this copy.
    interface = values.__array_interface__ | {"data": (values.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=values))


def _margin(template: Template) -> float:
    """Resampling reaches a pixel further than the picture does."""
    resampled = any(template.angles) or template.scales != (1, 1)
    return reach_of(template, template.scales[1]) + resampled


def _constants(settings: Settings) -> tuple[float, ...]:
    """All that the image's terms depend on: α_A, α_β and the scale of the gradients."""
    return tuple(map(math.exp, (settings.log_alpha_a, settings.log_alpha_beta, settings.log_scale)))


def _radius(scale: float) -> int:
    return math.ceil(_WIDTHS * scale)


@program(static=(3, 4))
def _spectra(corners: Any, raster: Raster, constants: Any, shape: _Shape, radius: int) -> list[Any]:
    """The spectra of the image's five terms in each tile."""
    alpha_a, alpha_beta, scale = constants
    extra = radius + _ENERGY_RADIUS

    def one(corner: jax.Array) -> list[jax.Array]:
        x, y = corner - extra
        tile = stored(cut(raster, x, y, (shape[0] + 2 * extra, shape[1] + 2 * extra)))
        b = stored(inner_gradients(tile, scale, radius).times(~jnp.isnan(inside(tile, radius))))
        energy = inner_smooth(b.dot(b).sum(0), gaussian_taps(NEIGHBOURHOOD, _ENERGY_RADIUS)[0])
        b = levelled(Field(*(inside(part, _ENERGY_RADIUS) for part in b)), energy)
        known = (~jnp.isnan(inside(tile, extra))).astype(np.float32)
        return spectra(image_terms(b, known, alpha_a=alpha_a, alpha_beta=alpha_beta), shape)

    return each(one)(corners)


@program()
def _best(image: list[jax.Array], kernel: list[jax.Array]) -> jax.Array:
    shape = image[0].shape[-2], 2 * (image[0].shape[-1] - 1)
    return each(lambda tile: correlate(tile, kernel, shape).max(axis=0))(image)


def _bank(template: Template, channels: int, shape: _Shape) -> Kernels:
    """The template's spectra at full size, kept with it. A grey one is matched in each channel."""
    banks = _BANKS.setdefault(template, {})
    if (channels, shape) not in banks:
        pixels = pixels_for(template, channels)
        planes = np.broadcast_to(np.moveaxis(pixels, -1, 0), (channels, *pixels.shape[:2]))
        picture = padded(planes)
        lever = study.lever(pixels) * template.scales[1]
        poses = in_groups(pose_grid(template.angles, np.log(template.scales), lever))
        reach = min(shape[1] // 2, max(picture.shape[1:]) * math.ceil(template.scales[1]))
        fixed = picture, np.float32(template.size / 2), template.settings
        banks[channels, shape] = Kernels(poses, lambda some: _kernels(some, *fixed, reach, shape))
    return banks[channels, shape]


@program(static=(4, 5))
def _kernels(
    poses: Any, picture: Any, centre: Any, settings: Settings, reach: int, shape: _Shape
) -> list[jax.Array]:
    mu = mean_field(picture, settings)

    def one(pose: jax.Array) -> list[jax.Array]:
        posed = posed_field(mu, centre, pose[0], jnp.exp(pose[1]), reach, shape)
        return spectra(template_terms(posed, mu_a=settings.mu_a, **settings.alphas), shape)

    return jax.lax.map(one, poses)
