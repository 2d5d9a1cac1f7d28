"""`score_map`: the paper's accumulator L over a whole image, in tiles."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jhough.contrast.likelihood import image_spectra, template_terms
from jhough.contrast.poses import posed_field
from jhough.contrast.score import Settings, levelled, local_energy, mean_field
from jhough.matcher import study
from jhough.matcher.plan import pixels_for, pose_grid, reach_of
from jhough.matcher.scene import Scene
from jhough.matcher.search import checked_pair
from jhough.matcher.template import Template
from jhough.matcher.tiles import Tiling, kernels
from jhough.ops.correlation import correlate, spectra
from jhough.ops.gradients import window_field


@jax.jit
def _tile_spectra(tile: jax.Array, settings: Settings) -> list[jax.Array]:
    b = window_field(tile, jnp.exp(settings.log_scale))
    b = levelled(b, local_energy(b))
    return image_spectra(b, ~jnp.isnan(tile), tile.shape[1:], **settings.alphas)


@functools.partial(jax.jit, static_argnames="side")
def _kernels(
    picture: jax.Array, settings: Settings, poses: jax.Array, *, side: int
) -> list[jax.Array]:
    mu = mean_field(picture, settings)
    centre = jnp.array(picture.shape[:0:-1]) / 2

    def one(pose: jax.Array) -> list[jax.Array]:
        posed = posed_field(mu, centre, pose[0], jnp.exp(pose[1]), side // 2, (side, side))
        return spectra(template_terms(posed, mu_a=settings.mu_a, **settings.alphas), (side, side))

    return jax.lax.map(one, poses)


@jax.jit
def _best(image: list[jax.Array], kernel: list[jax.Array]) -> jax.Array:
    side = image[0].shape[1]
    return correlate(image, kernel, (side, side)).max(axis=0)


def score_map(image: Any, template: Template, *, valid: Any = None) -> np.ndarray:
    """The paper's L under the template's settings, at each pixel, for the best of its poses."""
    image, (template,) = checked_pair(image, template)
    pyramid = Scene(image, valid=valid).pyramid
    pixels = pixels_for(template, pyramid.channels)
    picture = np.broadcast_to(np.moveaxis(pixels, -1, 0), (pyramid.channels, *pixels.shape[:2]))
    poses = pose_grid(template.angles, np.log(template.scales), study.lever(pixels))
    tiling = Tiling.for_reach(reach_of(template, template.scales[1]))
    side, margin = tiling
    make = functools.partial(_kernels, picture, template.settings, side=side)
    heat, kept = np.full(image.shape[:2], -np.inf, np.float32), {}
    for x, y in tiling.corners(heat.shape):
        seen = _tile_spectra(pyramid.square(1, x - margin, y - margin, side), template.settings)
        part = heat[y : y + tiling.step, x : x + tiling.step]
        for _, kernel in kernels(poses, make, kept):
            best = np.asarray(_best(seen, kernel))[margin:, margin:]
            np.maximum(part, best[: part.shape[0], : part.shape[1]], out=part)
    return heat
