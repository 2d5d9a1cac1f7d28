"""`score_map`: the paper's accumulator L over a whole image, in tiles."""

import itertools
import math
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
from jhough.matcher.pace import each, pace_for
from jhough.matcher.plan import padded, pixels_for, pose_grid, reach_of
from jhough.matcher.raster import Raster, cut
from jhough.matcher.scene import Scene, scenes
from jhough.matcher.template import Template
from jhough.matcher.tiles import Kernels, in_groups, tile_side
from jhough.ops.correlation import correlate, spectra
from jhough.ops.fusion import stored
from jhough.ops.gradients import Field, gaussian_taps, inner_gradients, inner_smooth, inside
from jhough.runtime.programs import program
from jhough.runtime.sizes import batches
from jhough.runtime.threads import thread_map

# Filters end at this many standard deviations.
_WIDTHS = 2.5
_ENERGY_RADIUS = math.ceil(_WIDTHS * NEIGHBOURHOOD)
# Smaller tiles would be mostly margin; larger ones leave the cache.
_LEAST_TILE = 384
# A tile is this much higher than wide, which wastes little of a frame of 720, 1080 or 2160 rows.
_ASPECT = 9 / 8

_Shape = tuple[int, int]
# Each template's kernels and map, grouped by α_A, α_β and the scale of the gradients.
_Maps = dict[tuple[float, ...], list[tuple[Kernels, np.ndarray]]]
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
    heat = np.empty((len(templates), *image.shape[:2]), np.float32)
    margin = math.ceil(max(map(_margin, templates)))
    side = tile_side(margin, _LEAST_TILE)
    shape = int(_ASPECT * side), side
    alike: _Maps = {}
    for one, whole in zip(templates, heat, strict=True):
        settings = one.settings.log_alpha_a, one.settings.log_alpha_beta, one.settings.log_scale
        bank = _bank(one, image.shape[2], shape)
        alike.setdefault(tuple(map(math.exp, settings)), []).append((bank, whole))
    reach = margin + _ENERGY_RADIUS + max(_radius(scale) for *_, scale in alike)
    for scene in scenes(image, valid=valid, reach=reach):
        _fill(scene, shape, margin, alike)
    return heat if isinstance(template, list | tuple) else heat[0]


def _margin(template: Template) -> float:
    """Resampling reaches a pixel further than the picture does."""
    resampled = any(template.angles) or template.scales != (1, 1)
    return reach_of(template, template.scales[1]) + resampled


def _radius(scale: float) -> int:
    return math.ceil(_WIDTHS * scale)


def _fill(scene: Scene, shape: _Shape, margin: int, alike: _Maps) -> None:
    """Writes a scene's part of each map."""
    raster, box = jax.device_put(scene.raster), scene.biases[1].box
    first, end = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
    step = np.array(shape[::-1]) - 2 * margin
    corners = np.array(list(itertools.product(*map(range, first, end, step))), np.int32)
    pace = pace_for()
    size = pace.together(raster.values.shape[1] * math.prod(shape), pace.tiles)

    def write(start: int) -> None:
        some = corners[start : start + size]
        (outer,) = next(batches(size, some - margin))
        for constants, maps in alike.items():
            given, radius = np.array(constants, np.float32), _radius(constants[2])
            image = _spectra(outer, raster, given, shape, radius)
            for best, whole in [(_best_of(image, bank), whole) for bank, whole in maps]:
                for tile, corner in zip(np.asarray(best), some, strict=False):
                    (x, y), (w, h) = corner + scene.offset, np.minimum(end - corner, step)
                    whole[y : y + h, x : x + w] = tile[margin : margin + h, margin : margin + w]

    thread_map(write, range(0, len(corners), size))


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


def _best_of(image: list[jax.Array], bank: Kernels) -> jax.Array:
    """L in each tile, for the best of all poses."""
    kernels = iter(bank)
    best = _best(image, next(kernels))
    for kernel in kernels:
        best = jnp.maximum(best.block_until_ready(), _best(image, kernel))
    return best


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
