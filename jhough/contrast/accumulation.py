"""The paper's L over a tile of an image, for the best of a template's poses."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jhough.contrast.likelihood import image_terms, template_terms
from jhough.contrast.poses import posed_field
from jhough.contrast.score import NEIGHBOURHOOD, Settings, mean_field, normalised
from jhough.ops.correlation import Spectrum, correlate, fast_size, spectra
from jhough.ops.gradients import (
    Field,
    channel_sum,
    gaussian_taps,
    gradient_planes,
    inner_gradients,
    inner_smooth,
    inside,
)
from jhough.ops.pyramid import Raster

# Filters end at this many standard deviations.
_WIDTHS = 2.5
_ENERGY_RADIUS = math.ceil(_WIDTHS * NEIGHBOURHOOD)
# Smaller tiles would be mostly margin; larger ones leave the cache.
_MIN_TILE = 384
# A tile is at least this many margins wide.
_MARGINS = 6


class Tiling(NamedTuple):
    """How L is computed. All of it is static.

    Attributes:
        margin: the farthest that a template extends from its centre. L holds inside it.
        radius: the taps on each side of the gradient's filter; 0 for the paper's gradients, which
            are Prewitt's and are not normalised.
    """

    margin: int
    radius: int

    @property
    def shape(self) -> tuple[int, int]:
        """A tile's rows and columns. These waste little of a frame of 720, 1080 or 2160 rows."""
        side = 8 * fast_size(-(-max(_MIN_TILE, _MARGINS * self.margin) // 8))
        return side * 9 // 8, side

    @property
    def step(self) -> tuple[int, int]:
        """The rows and the columns of a tile in which L holds."""
        return self.shape[0] - 2 * self.margin, self.shape[1] - 2 * self.margin


def filter_radius(scale: float) -> int:
    """The taps on each side of a Gaussian of this scale."""
    return math.ceil(_WIDTHS * scale)


def tile_spectra(
    image: Raster,
    corner: Int[Array, " 2"],
    settings: Settings,
    tiling: Tiling,
    *,
    blank: bool = False,
) -> list[Spectrum]:
    """The spectra of the image's five terms, in the tile whose L starts at a corner (x, y).

    A missing pixel adds 0 to L, or with `blank` as much as a pixel without a gradient.
    """
    radius = max(tiling.radius, 1)
    extra = radius + _ENERGY_RADIUS * (tiling.radius > 0)
    tile = image.cut(corner - tiling.margin - extra, *(side + 2 * extra for side in tiling.shape))
    b = inner_gradients(tile, jnp.exp(settings.log_scale) if tiling.radius else None, radius)
    b = b.times(~jnp.isnan(inside(tile, radius)))
    if tiling.radius:
        energy = inner_smooth(
            channel_sum(b.dot(b)), gaussian_taps(NEIGHBOURHOOD, _ENERGY_RADIUS)[0]
        )
        b = normalised(Field(*(inside(part, _ENERGY_RADIUS) for part in b)), energy)
    known = (blank | ~jnp.isnan(inside(tile, extra))).astype(tile.dtype)
    return spectra(image_terms(b, known, **settings.alphas), tiling.shape)


def template_spectra(
    picture: Raster, channels: int, pose: Float[Array, " n"], settings: Settings, tiling: Tiling
) -> list[Spectrum]:
    """The spectra of the five terms' weights, at some radians, log scale and perhaps stretch."""
    side, centre = 2 * tiling.margin + _ENERGY_RADIUS, picture.size / 2
    planes = jnp.broadcast_to(picture.cut((0, 0), side, side), (channels, side, side))
    if tiling.radius:
        mu = mean_field(planes, settings)
    else:
        # As in `gradient_field`, the picture is continued by its border pixels.
        x, y = (jnp.minimum(np.arange(side), length - 1) for length in picture.size)
        mu = gradient_planes(planes[:, y[:, None], x]).times(~jnp.isnan(planes))
    stretch = pose[2:] if len(pose) > 2 else None
    posed = posed_field(
        mu, centre, pose[0], jnp.exp(pose[1]), tiling.margin + 1, tiling.shape, stretch
    )
    return spectra(template_terms(posed, mu_a=settings.mu_a, **settings.alphas), tiling.shape)


def tile_map(
    image: list[Spectrum], kernel: list[Spectrum], either: bool, tiling: Tiling
) -> Float[Array, "... h w"]:
    """L inside a tile's margin. With `either`, the greater of the template's and its negative's."""
    if not either:
        return inside(correlate(image, kernel, tiling.shape), tiling.margin)
    linear, square = (
        correlate(image[part], kernel[part], tiling.shape) for part in (np.s_[:2], np.s_[2:])
    )
    return inside(jnp.abs(linear) + square, tiling.margin)
