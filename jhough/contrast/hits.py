"""The last steps for one candidate: its pose at full size, its score, and its rank."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jhough.contrast import alignment, warps
from jhough.contrast.alignment import Patches, cut_patches, fit_patches
from jhough.contrast.cells import GRID, Cells, pool_cells
from jhough.contrast.ranking import EDGE_POINTS, Ranking, Row
from jhough.contrast.residuals import Residuals, near_edges, power
from jhough.contrast.score import TINY
from jhough.contrast.target import Query, Target
from jhough.contrast.verification import Scored, score_cells
from jhough.ops import loops
from jhough.ops.fusion import stored
from jhough.ops.pyramid import Pyramid, Raster, project
from jhough.ops.resample import take

# The most steps of refinement at full size. A copy settles in three or four.
LAST_STEPS = 10
# A candidate that fits less than this is too noisy to settle, and takes the second number of steps.
_WORTH_POLISH, _STEPS = 0.7, {warps.PLAIN: (LAST_STEPS, 2), warps.TILTED: (20, 10)}
# A rough score reads this many pixels along each cell.
ROUGH_PHASES = 2
# In `recentred`, a cell with this residual has a quarter of the weight. That shortens the step, so
# it is taken this many times as far.
_OUTLYING, _OVERSHOOT = 0.25, 1.3
# The cells across a soft edge, which bound that step, and its damping along a straight one.
_EDGE_CELLS, _DAMPING = 2, 0.01


def final_patches(target: Target) -> Patches:
    """The patches that fix the final pose."""
    picture = target.picture
    weights = target.analysis.colour if picture.values.shape[1] > 1 else np.ones(1, np.float32)
    column, row = jnp.int32(target.analysis.patch_pixels)
    return cut_patches(
        lambda index: picture.read_colour(weights, stored(jnp.uint32(index))),
        picture.size,
        picture.size.astype(picture.low.dtype) / 2,
        column,
        row,
        target.analysis.radius,
        blur=True,
        numbers=target.pose_length,
    )


def _image_step(pose: Array, data: Any) -> Array:
    image, colour, patches, free, either = data
    seen = image.sample_colour(colour, *patches.placed(pose), cubic=True)
    return fit_patches(seen, patches, free, either).step


def polish(
    image: Raster,
    target: Target,
    patches: Patches,
    colour: Array,
    pose: Array,
    bounds: Array,
    steps: Any,
) -> Float[Array, " n"]:
    """Refines a pose at full size. Differentiable in the image and the patches."""
    data = image, colour, patches, bounds[0] < bounds[1], target.either
    return alignment.refine(_image_step, data, pose, bounds, target.analysis.radius, steps)


def cut_cells(
    image: Raster,
    target: Target,
    patches: Patches,
    pose: Array,
    sign: Array | None,
    phases: Any = None,
) -> tuple[Cells, Array]:
    """The cells under a template at a pose, and the sign of the contrast that they were read at.

    Without a `sign`, the patches give it. `phases` is as in `pool_cells`, and the least by default.
    """
    grey_in_colour = image.values.shape[1] > target.picture.values.shape[1]
    if grey_in_colour or sign is None:
        seen = image.sample(*patches.placed(pose))
        seen = (
            seen
            if grey_in_colour or len(seen) == 1
            else project(seen, target.analysis.colour)[None]
        )
        value = jnp.where(patches.samples[2] > 0, patches.samples[3] * patches.moments[0], jnp.nan)
        colour, darker = alignment.strongest_colour(seen, value)
        sign = jnp.where(target.either, darker, 1).astype(pose.dtype)
    # Second moments keep their precision if they are taken about a value nearby.
    column, row = jnp.clip(pose[:2].astype(jnp.int32), 0, image.size - 1)
    nearby = lax.stop_gradient(image.read(row * image.size[0] + column).mean())
    nearby = jnp.where(lax.is_finite(nearby), nearby, 0)

    def read(x: Array, y: Array) -> Array:
        planes = image.sample(x, y) - nearby
        # XLA computes a quotient once, and a product again for each of its readers.
        return (project(planes, colour)[None] if grey_in_colour else planes) / sign

    phases = jnp.ceil(target.cell).astype(jnp.int32) if phases is None else phases
    return pool_cells(read, target.picture, target.cell, phases, pose), sign


def measure(
    image: Raster,
    target: Target,
    patches: Patches,
    pose: Array,
    sign: Array | None,
    phases: Any = None,
    minimum: ArrayLike = -np.inf,
) -> Scored:
    """Scores a pose on every pixel. With plain numbers for `phases`, it is differentiable."""
    cells, sign = cut_cells(image, target, patches, pose, sign, phases)
    scored = score_cells(
        cells, target.analysis.chance, target.settings, warps.log_size(pose), minimum
    )
    return scored._replace(contrast=sign * scored.contrast / target.range_ratio)


def is_soft(target: Target, sharp: Array) -> Array:
    """Whether a candidate is left to `recentred`, since the patches cannot refine it."""
    return ~sharp & (target.pose_length == warps.PLAIN)


def examine(
    pyramid: Pyramid,
    target: Target,
    patches: Patches,
    pose: Array,
    fit: Array,
    sharp: Array,
    rough: Array,
    minimum: ArrayLike,
) -> tuple[Array, Scored]:
    """The final pose and the score of a candidate; if `rough`, after one step and on few pixels.

    A copy whose pose is still rough can seem a look-alike, so it is not tested for that. Nor is one
    that scores below `minimum`.
    """
    steps = jnp.where(jnp.abs(fit) > _WORTH_POLISH, *_STEPS[target.pose_length])
    steps = jnp.where(rough, 1, steps) * ~is_soft(target, sharp)
    phases = jnp.ceil(target.cell).astype(jnp.int32)
    phases = jnp.where(rough, jnp.minimum(phases, ROUGH_PHASES), phases)
    pose = polish(pyramid.image, target, patches, pyramid.colour, pose, target.pose_bounds, steps)
    sign = jnp.where(fit < 0, np.float32(-1), 1)
    return pose, measure(
        pyramid.image, target, patches, pose, sign, phases, jnp.where(rough, np.inf, minimum)
    )


def recentred(target: Target, pose: Array, found: Residuals) -> Float[Array, " n"]:
    """The pose after one robust Gauss-Newton step on the residuals of its whole window.

    This is for a soft copy. Within a small patch a blurred edge is a ramp, which fixes no place.
    """
    cell, radius, bounds = target.cell, target.analysis.radius, target.pose_bounds
    planes = jnp.where(found.known, found.picture, jnp.nan)
    planes = jnp.pad(planes, [(0, 0), (1, 1), (1, 1)], "edge")
    dx = (planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]) / (2 * cell[0])
    dy = (planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1]) / (2 * cell[1])
    rows, columns = np.indices((GRID, GRID), np.float32) + 0.5
    x, y = (v * cell[k] - target.picture.size[k] / 2 for k, v in enumerate((columns, rows)))
    motions = warps.motions(x, y, dx, dy, radius, len(pose))
    # The gain and the offset are fitted again with the step.
    terms = jnp.stack([*motions, found.picture, jnp.ones_like(dx), found.residual])
    weight = found.known / (1 + power(found.residual) / _OUTLYING**2)
    terms = jnp.where(jnp.isnan(dx + dy), 0, terms * weight).reshape(len(terms), -1)
    terms *= jnp.append(bounds[0] < bounds[1], np.ones(3, bool))[:, None]
    system = jnp.dot(terms[:-1], terms.T, precision="highest")
    diagonal = np.eye(*system.shape, dtype=np.float32)
    damping = _DAMPING * (system[0, 0] + system[1, 1]) + TINY
    step = alignment.solve(system + damping * diagonal)[: len(pose)] * _OVERSHOOT
    return alignment.stepped(pose, step, bounds, radius, _EDGE_CELLS * cell.max())


def rank(
    ranking: Ranking, target: Target, query: Query, pose: Array, scored: Scored, colour: Array
) -> Ranking:
    """Adds a candidate, which was found in one of the target's colours, if the query wants it."""
    size, level = jnp.abs(scored.contrast), target.analysis.level.astype(jnp.int32)
    wanted = (
        (scored.score >= query.minimum)
        & (size >= target.contrast[0])
        & (size <= target.contrast[1])
    )
    points = target.analysis.points[level, :2, :EDGE_POINTS] * (1 << level)
    x, y = jnp.hstack([target.corners, points])
    placed = jnp.stack(warps.to_image(pose, x, y)) + query.offset[:, None]
    hit = Row(
        score=jnp.where(wanted, scored.score, -jnp.inf),
        pose=warps.as_tilted(pose),
        offset=query.offset,
        contrast=scored.contrast,
        template=target.number,
        colour=colour,
        threshold=target.threshold,
        corners=placed[:, :4].ravel(),
        edges=placed[:, 4:].ravel(),
    )

    def on_its_edges(x: Array, y: Array) -> Array:
        own = jnp.stack(warps.to_template(pose, x - query.offset[0], y - query.offset[1]), axis=-1)
        cell = jnp.floor((own + target.picture.size / 2) / target.cell).astype(jnp.int32)
        inside = jnp.all((cell >= 0) & (cell < GRID), axis=-1)
        edges = near_edges(scored.residuals).ravel()
        return inside & take(edges, (cell[..., 1] * GRID + cell[..., 0]) * inside)

    return loops.cond(
        hit.score > -jnp.inf,
        lambda: ranking.with_hit(
            hit, on_its_edges, tops=query.tops, overlap=query.overlap, hollow=query.hollow
        ),
        lambda: ranking,
    )
