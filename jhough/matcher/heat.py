"""`score_map`: the paper's accumulator L over a whole image, in tiles."""

import functools
import math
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
from jhough.matcher.plan import padded, pixels_for, pose_grid, reach_of
from jhough.matcher.scene import Scene
from jhough.matcher.template import Template
from jhough.matcher.tiles import Kernels, Tiling
from jhough.ops.correlation import correlate, spectra
from jhough.ops.gradients import Field, gaussian_taps, gradient_planes, smooth
from jhough.runtime.threads import thread_map

# Filters end at this many standard deviations.
_WIDTHS = 2.5
_ENERGY_RADIUS = math.ceil(_WIDTHS * NEIGHBOURHOOD)
# Smaller tiles would be mostly margin; larger ones leave the cache.
_LEAST_TILE = 320


@functools.partial(jax.jit, static_argnames="radius")
def _tile_field(tile: jax.Array, settings: Settings, *, radius: int) -> tuple[Field, jax.Array]:
    """The gradients and their local energy. Fused into the terms, they would be made five times."""
    b = gradient_planes(tile, scale=jnp.exp(settings.log_scale), radius=radius)
    b = b.times(~jnp.isnan(tile))
    return b, smooth(b.dot(b).sum(0), gaussian_taps(NEIGHBOURHOOD, _ENERGY_RADIUS)[0])


@jax.jit
def _tile_spectra(
    tile: jax.Array, b: Field, energy: jax.Array, settings: Settings
) -> list[jax.Array]:
    """The spectra of the five image terms and of the mask."""
    shape, known = tile.shape[1:], ~jnp.isnan(tile)
    terms = spectra(image_terms(levelled(b, energy), **settings.alphas), shape)
    constant = jnp.zeros_like(terms[0]).at[:, 0, 0].set(math.prod(shape))
    mask = jax.lax.cond(
        known.all(),
        lambda: constant,
        lambda: spectra([1.0 * known], shape)[0].astype(constant.dtype),
    )
    return [*terms, mask]


@functools.partial(jax.jit, static_argnames=("reach", "side"))
def _kernels(
    picture: jax.Array,
    centre: jax.Array,
    settings: Settings,
    poses: jax.Array,
    *,
    reach: int,
    side: int,
) -> list[jax.Array]:
    mu = mean_field(picture, settings)

    def one(pose: jax.Array) -> list[jax.Array]:
        posed = posed_field(mu, centre, pose[0], jnp.exp(pose[1]), reach, (side, side))
        return spectra(template_terms(posed, mu_a=settings.mu_a, **settings.alphas), (side, side))

    return jax.lax.map(one, poses)


@jax.jit
def _best(image: list[jax.Array], kernel: list[jax.Array]) -> jax.Array:
    side = image[0].shape[1]
    return correlate(image, kernel, (side, side)).max(axis=0)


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
    pyramid = Scene(image, valid=valid).pyramid
    radius = max(math.ceil(_WIDTHS * math.exp(t.settings.log_scale)) for t in templates)
    reach = max(reach_of(t, t.scales[1]) for t in templates)
    tiling = Tiling.with_margin(reach + 1 + radius + _ENERGY_RADIUS, _LEAST_TILE)
    side, margin = tiling
    banks = [_bank(one, pyramid.channels, side) for one in templates]
    heat = np.empty((len(templates), *image.shape[:2]), np.float32)

    def fill(corner: tuple[int, int]) -> None:
        x, y = corner
        tile, shared = pyramid.square(1, x - margin, y - margin, side), {}
        for one, bank, whole in zip(templates, banks, heat, strict=True):
            settings = one.settings
            key = tuple(
                map(float, (settings.log_alpha_a, settings.log_alpha_beta, settings.log_scale))
            )
            if key not in shared:
                shared[key] = _tile_spectra(
                    tile, *_tile_field(tile, settings, radius=radius), settings
                )
            best = functools.reduce(
                np.maximum, (np.asarray(_best(shared[key], k)) for _, k in bank)
            )
            part = whole[y : y + tiling.step, x : x + tiling.step]
            part[...] = best[margin : margin + part.shape[0], margin : margin + part.shape[1]]

    thread_map(fill, tiling.corners(image.shape[:2]))
    return heat if isinstance(template, list | tuple) else heat[0]


def _bank(template: Template, channels: int, side: int) -> Kernels:
    """The template's spectra at full size. A grey one is matched in each channel."""
    pixels = pixels_for(template, channels)
    planes = np.broadcast_to(np.moveaxis(pixels, -1, 0), (channels, *pixels.shape[:2]))
    picture = padded(planes)
    lever = study.lever(pixels) * template.scales[1]
    poses = pose_grid(template.angles, np.log(template.scales), lever)
    reach = min(side // 2, max(picture.shape[1:]) * math.ceil(template.scales[1]))
    fixed = picture, np.float32(template.size / 2), template.settings
    return Kernels(poses, functools.partial(_kernels, *fixed, reach=reach, side=side))
