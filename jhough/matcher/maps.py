"""`score_map`: the paper's accumulator L over a whole image, in tiles."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.accumulation import Tiling, template_spectra, tile_map, tile_spectra
from jhough.contrast.score import Settings
from jhough.matcher import checks, targets
from jhough.matcher.template import Template
from jhough.ops.correlation import Spectrum
from jhough.ops.pyramid import Raster
from jhough.runtime import rasters
from jhough.runtime.images import check_image, check_layout

# The spectra of this many poses are held at once, and share each tile's.
_POSES = 16
# A CPU transforms this many tiles together.
_TILES = 2


def score_map(image: Any, template: Template | Sequence[Template], *, valid: Any = None) -> Any:
    """The paper's L at each pixel, under the template's settings, for the best of its poses.

    For an h × w template whose top-left pixel lies on ``(i, j)``, the value is at
    ``[i + h // 2, j + w // 2]``. Unless the template has ``score="likelihood"``, both gradient
    fields are first divided by their local root mean square, as in the default score. Pixels that
    are NaN, not `valid` or outside the frame add 0.

    It is a pure function, with gradients in the pixels, the picture and the settings.

    Returns:
        A float32 map the size of the image; ``[n, y, x]`` for a list of templates, which share
        the image's spectra if they have the same settings. It is a JAX array if the image is one
        or anything is traced, and else a NumPy array.
    """
    templates = checks.as_templates(template, image)
    leaves = [image, valid, *(jax.tree.leaves((one.picture, one.settings)) for one in templates)]
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(leaves))
    sides = targets.with_mirror_images(dict(enumerate(templates)))
    maps = (_traced_maps if traced else _maps)(image, list(sides.values()), valid)
    if len(sides) > len(templates):
        xp, owner = maps.__array_namespace__(), np.array(list(sides)) // 2
        maps = xp.stack([maps[owner == k].max(axis=0) for k in range(len(templates))])
    maps = maps if isinstance(template, list | tuple) else maps[0]
    return jnp.asarray(maps) if isinstance(image, jax.Array) else maps


def _maps(image: Any, templates: list[Template], valid: Any) -> np.ndarray:
    """Runs compiled tiles one after another, so that the image's size compiles nothing."""
    image = rasters.one_channel_if_grey(check_image(image))
    checks.fitting(templates, image, all_must_fit=True)
    (height, width, channels), tiling = image.shape, targets.tiling(templates)
    valid = (
        None if valid is None else checks.check_map(valid, "valid", (width, height)).astype(bool)
    )
    plain = image.dtype == np.uint8 and tiling.radius
    low, span = (0, 255.0) if plain else rasters.robust_range(image, valid)
    raster = jax.device_put(
        rasters.as_raster(image, valid, low, span, rasters.whole_capacity(image))
    )
    maps = np.empty((len(templates), height, width), np.float32)
    corners = _corners(width, height, tiling)
    batches = np.resize(corners, (-(-len(corners) // _TILES), _TILES, 2))
    for group in _sharing(templates):
        settings = targets.settings_for(templates[group[0]], span)
        either = tuple(templates[k].polarity == "either" for k in group)
        for turn, kernels in enumerate(
            _kernels([templates[k] for k in group], channels, span, tiling)
        ):
            running = (_tiles(raster, some, kernels, settings, either, tiling) for some in batches)
            # The device works on one batch while the one before it is copied.
            for some, (tiles, _) in zip(
                batches, itertools.pairwise(itertools.chain(running, [None])), strict=True
            ):
                for k, own in zip(group, tiles or (), strict=True):
                    for (x, y), tile in zip(some, np.asarray(own), strict=True):
                        part = maps[k, y : y + len(tile), x : x + tile.shape[1]]
                        tile = tile[: len(part), : part.shape[1]]
                        part[...] = np.maximum(part, tile) if turn else tile
    return maps


def _traced_maps(image: Any, templates: list[Template], valid: Any) -> jax.Array:
    image = image if isinstance(image, jax.Array) else rasters.for_device(image)
    check_layout(image)
    raster, span, grey = rasters.traced_raster(image, valid, ranged=True)
    (height, width), tiling = image.shape[:2], targets.tiling(templates)
    checks.fitting(templates, image, all_must_fit=True)
    corners, (rows, columns) = _corners(width, height, tiling), tiling.step
    channels = raster.values.shape[1]

    def one_map(template: Template) -> jax.Array:
        settings, either = targets.settings_for(template, span), (template.polarity == "either",)
        # Equal channels are one, so the others are masked.
        pixels = jnp.broadcast_to(
            targets.pixels_for(template, channels), (*template.picture.shape[:2], channels)
        )
        if channels > 1:
            first = jnp.where(np.arange(channels) == 0, targets.in_grey(pixels), np.nan)
            pixels = jnp.where(grey, first, pixels)
        picture = targets.as_picture(
            template, pixels.reshape(-1, channels).astype(raster.low.dtype)
        )

        @jax.checkpoint
        def add_poses(best: jax.Array, poses: jax.Array) -> tuple[jax.Array, None]:
            kernels = [_spectra(picture, poses, settings, channels, tiling)]
            at = functools.partial(_tiles, raster, kernels=kernels, settings=settings)
            (tiles,) = jax.lax.map(lambda own: at(own[None], either=either, tiling=tiling), corners)
            return jnp.maximum(best, tiles[:, 0]), None

        groups = _pose_groups(template)
        tiles = add_poses(-jnp.inf, groups[0])[0]
        tiles = jax.lax.scan(add_poses, tiles, groups[1:])[0] if len(groups) > 1 else tiles
        tiles = tiles.reshape(-(-height // rows), -1, rows, columns).swapaxes(1, 2)
        return tiles.reshape(len(tiles) * rows, -1)[:height, :width]

    return jnp.stack([one_map(template) for template in templates])


def _corners(width: int, height: int, tiling: Tiling) -> np.ndarray:
    rows, columns = map(range, (0, 0), (height, width), tiling.step, strict=True)
    return np.array([(x, y) for y in rows for x in columns], np.int32)


def _sharing(templates: list[Template]) -> list[list[int]]:
    """The templates in groups that need the same terms of the image, and have one pose each."""
    groups: dict[Any, list[int]] = {}
    for k, one in enumerate(templates):
        own = one.settings.log_alpha_a, one.settings.log_alpha_beta, one.settings.log_scale
        single = np.ptp(one.angles) == np.ptp(one.scales) == one.tilt == 0
        groups.setdefault((*map(float, own), one.own_units) if single else k, []).append(k)
    return list(groups.values())


def _pose_groups(template: Template) -> np.ndarray:
    """The ``[groups, size, numbers]`` poses, of which some come twice to fill the last group."""
    poses = targets.dense_poses(template)
    size = 1 if len(poses) == 1 else _POSES
    return np.resize(poses, (-(-len(poses) // size), size, poses.shape[1]))


def _kernels(
    templates: list[Template], channels: int, span: float, tiling: Tiling
) -> Iterator[list[Any]]:
    """For each group of poses, the spectra of each template."""
    pictures = [targets.as_picture(one, targets.host_pixels(one, channels)) for one in templates]
    settings = [targets.settings_for(one, span) for one in templates]
    for groups in zip(*map(_pose_groups, templates), strict=True):
        yield [
            _spectra(*own, channels, tiling) for own in zip(pictures, groups, settings, strict=True)
        ]


@functools.partial(jax.jit, static_argnames=("channels", "tiling"))
def _spectra(
    picture: Raster, poses: Any, settings: Settings, channels: int, tiling: Tiling
) -> list[Spectrum]:
    return jax.vmap(lambda pose: template_spectra(picture, channels, pose, settings, tiling))(poses)


@functools.partial(jax.jit, static_argnames=("either", "tiling"))
def _tiles(
    image: Raster,
    corners: Any,
    kernels: list[Any],
    settings: Settings,
    either: tuple[bool, ...],
    tiling: Tiling,
) -> list[jax.Array]:
    """For each template, L in some tiles at the best of a group of poses."""
    tiles = [tile_spectra(image, corner, settings, tiling) for corner in corners]
    return [
        jnp.stack([tile_map(tile, kernel, own, tiling).max(axis=0) for tile in tiles])
        for kernel, own in zip(kernels, either, strict=True)
    ]
