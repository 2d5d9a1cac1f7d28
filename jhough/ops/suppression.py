"""Greedy suppression of overlapping boxes."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from jhough.ops import boxes as geometry
from jhough.ops import loops
from jhough.records import JhoughError

# Rotated overlaps cost some fifty upright ones, so only near boxes get them, this many at a time.
_NEAR = 16


def suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    threshold: ArrayLike,
    rule: Literal["iou", "covered"] = "iou",
    max_kept: int | None = None,
) -> Bool[Array, " n"]:
    """Which boxes to keep: going from the best down, those that no kept box overlaps too much.

    Takes time in proportion to the boxes given times the boxes kept. Not differentiable.

    Args:
        boxes: upright ``[n, 4]`` boxes, or the ``[n, 4, 2]`` corners of rotated ones.
        scores: ``[n]``, in any order. Padding has -inf or NaN and is never kept.
        threshold: the overlap, above 0, at which a box is suppressed.
        rule: how to measure overlap: ``"iou"``, or ``"covered"`` for the share of the worse box
            that the better one covers.
        max_kept: stops once this many are kept.
    """
    if rule not in ("iou", "covered"):
        raise JhoughError(f"rule must be 'iou' or 'covered', not {rule!r}")
    shapes = lax.stop_gradient(jnp.asarray(boxes, float))
    score = lax.stop_gradient(jnp.asarray(scores, float))
    if not len(score):
        return jnp.zeros(0, bool)
    rotated = shapes.ndim == 3
    upright = geometry.bounding_box(shapes) if rotated else shapes
    area = geometry.polygon_area(shapes) if rotated else geometry.box_area(shapes)
    order = jnp.argsort(-score)
    rank = jnp.arange(len(score))
    shapes, upright, area = shapes[order], upright[order], area[order]

    def overlaps(common: Array, worse: Array, better: Array) -> Array:
        whole = worse + better - common if rule == "iou" else worse
        return geometry.share(common, whole) >= threshold

    def next_kept(keep: Array, after: ArrayLike) -> Array:
        return jnp.min(rank, where=keep & (rank > after), initial=len(rank))

    def visit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        keep, best, left = state
        common = geometry.intersection(upright, upright[best][None])[:, 0]
        near = keep & (rank > best) & (common > 0)

        def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
            keep, near = state
            waiting, some = lax.top_k(near.astype(jnp.float32), min(_NEAR, len(rank)))
            common = geometry.polygon_intersection(shapes[some], shapes[best])
            suppressed = (waiting > 0) & overlaps(common, area[some], area[best])
            return keep.at[some].set(keep[some] & ~suppressed), near.at[some].set(False)

        if rotated:
            keep = loops.while_loop(lambda state: state[1].any(), settle, (keep, near))[0]
        else:
            keep &= ~(near & overlaps(common, area, area[best]))
        return keep, next_kept(keep, best), left - 1

    def more(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] < len(rank)) & (state[2] > 0)

    real, left = score[order] > -jnp.inf, jnp.int32(len(rank) if max_kept is None else max_kept)
    keep, unvisited, _ = loops.while_loop(more, visit, (real, next_kept(real, -1), left))
    return jnp.zeros_like(keep).at[order].set(keep & (rank < unvisited))


def best_kept(boxes: Array, scores: Array, *, count: int, **options: Any) -> tuple[Array, Array]:
    """The scores and the indices of the best boxes that `suppress` keeps, in order; then -inf."""
    kept = jnp.where(suppress(boxes, scores, max_kept=count, **options), scores, -jnp.inf)
    score, index = lax.top_k(jnp.pad(kept, (0, count), constant_values=-jnp.inf), count)
    return score, jnp.minimum(index, len(scores) - 1)
