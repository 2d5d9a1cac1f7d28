"""`locate` and `score_map` for a model, as pure functions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhough.detector.boxes.searching import BoxSearch
from jhough.detector.detection import prepare_search
from jhough.detector.hits import pose_fields
from jhough.detector.model import Model
from jhough.detector.windows.locating import locate_windows, window_score_map
from jhough.ops import loops
from jhough.records import JhoughError
from jhough.runtime import rasters
from jhough.runtime.located import Located
from jhough.runtime.options import check_integer, check_limits


def locate_model(
    image: Any, model: Model, *, count: int, valid: Any = None, overlap: float | None = None
) -> Located:
    """`jhough.locate` for a model."""
    check_limits(None, None, overlap)
    image = _masked(image, valid)
    return loops.varying_as(
        _locate(image, model, check_integer("count", count, 1), overlap), (image, model)
    )


def model_score_map(image: Any, model: Model, *, valid: Any = None) -> Any:
    """`jhough.score_map` for a model."""
    scores = _score_map(_masked(image, valid), model)
    on_device = isinstance(image, jax.Array) or isinstance(scores, jax.core.Tracer)
    return scores if on_device else np.asarray(scores)


def _masked(image: Any, valid: Any) -> Any:
    image = image if isinstance(image, jax.Array) else rasters.for_device(image)
    if valid is None:
        return image
    if jnp.shape(valid) != image.shape[:2]:
        raise JhoughError(
            f"valid must have the image's shape, {image.shape[:2]}, not {jnp.shape(valid)}"
        )
    return jnp.where(jnp.asarray(valid, bool)[..., None], jnp.atleast_3d(image), np.nan)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _locate(image: Array, model: Model, count: int, overlap: float | None) -> Located:
    search = prepare_search(model, top=count, overlap=overlap)
    pixels = search.conform(image)
    # One more hit of each class tells whether any that passes lies beyond the rows.
    if isinstance(search, BoxSearch):
        pose, score, complete = search.locate(pixels, count + 1)
    else:
        pose, score, complete = locate_windows(search, pixels, count + 1)
    passing = score >= jnp.stack([category.min_score for category in search.categories])[:, None]
    best, index = jax.lax.top_k(score.ravel(), count)
    found, label = best > -jnp.inf, index // (count + 1)
    sizes = jnp.array([category.size for category in search.categories])
    fields = pose_fields(jnp.where(found[:, None], pose.reshape(-1, 5)[index], 1), sizes[label])
    accepted = passing.ravel()[index]
    return Located(
        **{
            key: jnp.where(found.reshape(-1, *[1] * (own.ndim - 1)), own, 0)
            for key, own in fields.items()
        },
        score=best,
        index=label * found,
        accepted=accepted,
        complete=complete & (accepted.sum() == passing.sum()),
    )


@jax.jit
def _score_map(image: Array, model: Model) -> Float[Array, "h w"]:
    search = prepare_search(model, top=1)
    pixels = search.conform(image)
    scores = (
        search.score_map(pixels)
        if isinstance(search, BoxSearch)
        else window_score_map(search, pixels)
    )
    # No box is centred very near the frame.
    return jnp.where(
        scores > -jnp.inf,
        scores,
        jax.lax.stop_gradient(scores).min(where=scores > -jnp.inf, initial=-1),
    )
