"""The paper's method as it stands: the peaks of L over every place and pose, ranked by L."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhough.contrast import hits
from jhough.contrast.accumulation import Tiling, template_spectra, tile_map, tile_spectra
from jhough.contrast.appearance import NATS_PER_SCORE
from jhough.contrast.proposals import PoseGrid
from jhough.contrast.ranking import Ranking
from jhough.contrast.target import Query, Target
from jhough.ops import loops
from jhough.ops.correlation import Spectrum
from jhough.ops.maxima import is_peak
from jhough.ops.pyramid import Raster

# Refinement stays within this share of a step from its peak, which can so be told from the pose.
_WITHIN = 0.499


def _poses(target: Target) -> PoseGrid:
    ranges = jnp.stack([target.angles, target.bounds[:, 1]], axis=1)
    return PoseGrid.over(ranges, target.analysis.radius * jnp.exp(ranges[1, 1]))


def _map(image: list[Spectrum], target: Target, pose: Array, either: bool, tiling: Tiling) -> Array:
    kernel = template_spectra(target.picture, len(image[0].real), pose, target.settings, tiling)
    return tile_map(image, kernel, either, tiling)


def search_likelihood(
    image: Raster, target: Target, query: Query, ranking: Ranking, *, tiling: Tiling, either: bool
) -> Ranking:
    """Adds the peaks of L to a ranking. Each keeps its L, and its pose is refined within its step.

    Only L's linear term knows the contrast's sign, so the polarity goes by the fitted contrast.
    Missing pixels count as blank: if they added 0, the frame's corners would beat a fair match.
    """
    (rows, columns), poses, patches = tiling.step, _poses(target), hits.final_patches(target)
    # Tiles overlap by the neighbours that a peak is compared with.
    step = np.array([columns - 2, rows - 2], np.int32)
    across, down = -(-image.size // step)
    colour = target.colours(image.values.shape[1]).mean(0)
    signed = target._replace(either=jnp.bool(True))

    def search_tile(tile: Array, ranking: Ranking) -> Ranking:
        corner = jnp.stack([tile % across, tile // across]) * step - 1
        spectra = tile_spectra(image, corner, target.settings, tiling, blank=True)

        def add_pose(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            own = _map(spectra, target, jnp.stack(poses.at(index)), either, tiling).astype(
                jnp.float32
            )
            return jnp.maximum(best[0], own), jnp.where(own > best[0], index, best[1])

        lowest = jnp.full(tiling.step, -jnp.inf, jnp.float32), jnp.zeros(tiling.step, jnp.int32)
        score, index = loops.fori_loop(0, poses.counts[0] * poses.counts[1], add_pose, lowest)
        row, column = np.indices(tiling.step, np.float32)
        x, y = (corner + target.picture.size % 2 * np.float32(0.5))[:, None, None] + np.stack(
            [column, row]
        )
        score += NATS_PER_SCORE * query.bias(image.size, x, y)
        inner = np.pad(np.ones(step[::-1], bool), 1)
        score = jnp.where(
            is_peak(score) & inner & (score >= query.minimum), score, -jnp.inf
        ).ravel()

        def rank_best(state: tuple[Array, Ranking]) -> tuple[Array, Ranking]:
            score, ranking = state
            best = jnp.argmax(score)
            pose = jnp.stack([x.ravel()[best], y.ravel()[best], *poses.at(index.ravel()[best])])
            bounds = _bounds(target, pose)
            pose = hits.polish(
                image, signed, patches, colour, jnp.clip(pose, *bounds), bounds, hits.LAST_STEPS
            )
            scored = hits.measure(image, signed, patches, pose, None)
            # A blank window has no sign, and is no hit.
            wanted = (either | (scored.contrast > 0)) & (
                jnp.abs(scored.contrast) * target.range_ratio > 1e-7
            )
            scored = scored._replace(score=jnp.where(wanted, score[best], -jnp.inf))
            return score.at[best].set(-jnp.inf), hits.rank(
                ranking, target, query, pose, scored, jnp.int32(0)
            )

        def more(state: tuple[Array, Ranking]) -> Array:
            return (state[0].max() > state[1].cutoffs[1]) & ~state[1].overflows(query.tops[1])

        return loops.while_loop(more, rank_best, (score, ranking))[1]

    return loops.fori_loop(0, across * down, search_tile, ranking)


def _bounds(target: Target, peak: Array) -> Float[Array, "2 4"]:
    reach = _WITHIN * jnp.concatenate([np.ones(2, np.float32), _poses(target).step])
    return jnp.clip(jnp.stack([peak - reach, peak + reach]), *target.pose_bounds)


def likelihood_near(
    image: Raster, target: Target, pose: Array, *, tiling: Tiling, either: bool
) -> tuple[Array, Any]:
    """L at the peak that a hit's pose came from, differentiable; and the bounds of that pose."""
    poses, half = _poses(target), target.picture.size % 2 * np.float32(0.5)
    corner = jnp.round(pose[:2] - half)
    turned = poses.first + poses.step * jnp.round(
        (pose[2:] - poses.first) / jnp.maximum(poses.step, 1e-9)
    )
    spectra = tile_spectra(image, corner.astype(jnp.int32), target.settings, tiling, blank=True)
    peak = jnp.concatenate([corner + half, turned]).astype(jnp.float32)
    return _map(spectra, target, turned, either, tiling)[0, 0], _bounds(target, peak)
