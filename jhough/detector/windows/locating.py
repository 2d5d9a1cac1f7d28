"""The window detector's search as a pure function, with gradients through its hard words.

Values are those of the hard words, and so are the gradients in the tables. The gradients in the
pixels and the codebooks are a surrogate's: each word is replaced by a softmax over its group.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jhough import isk
from jhough.detector.hits import box_poses
from jhough.detector.model import Component
from jhough.detector.pixels import unit_values
from jhough.detector.windows.describing import checked_descriptors
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.regression import fit_and_suppress, fitted_box
from jhough.detector.windows.scanning import HoughPeaks, ScanPlan, hough_tiles, scan, tile_votes
from jhough.detector.windows.searching import WindowSearch
from jhough.detector.windows.views import TILE, CellWords, Places
from jhough.records import JhoughError
from jhough.runtime.images import Pixels

# The softmax's temperature, as a share of the mean squared distance to the nearest word.
_TEMPERATURE = 0.5


def locate_windows(search: WindowSearch, pixels: Pixels, count: int) -> tuple[Array, Array, Array]:
    """The ``[k, count, 5]`` poses and the scores of each class's best hits, and whether the
    candidates held all that pass their thresholds.
    """
    cells, plans, image = _words(search, pixels)
    poses, scores, complete = [], [], []
    for category, limits, own in zip(search.categories, search.limits, plans, strict=True):
        fixed = lax.stop_gradient(category)
        scanned = [
            scan(s, cells, part.votes) for s, part in zip(own, fixed.components, strict=True)
        ]
        detections = fit_and_suppress(scanned, fixed.edges, limits.for_count(limits.capacity))
        padded = jnp.pad(detections.score, (0, count), constant_values=-jnp.inf)
        score, index = lax.top_k(padded, count)
        box, again, first = jnp.ones((count, 4)).at[:, :2].set(0), jnp.zeros(count), 0
        for part, one, places in zip(category.components, scanned, detections.places, strict=True):
            mine = (index >= first) & (index < first + len(places.view))
            some = Places(*(column.take(index - first, mode="clip") for column in places))
            measure = functools.partial(_box_and_score, search.encoder, image, part, one)
            found = lax.map(jax.checkpoint(measure), some)
            box, again = jnp.where(mine[:, None], found[0], box), jnp.where(mine, found[1], again)
            first += len(places.view)
        poses.append(box_poses(box.clip(0, np.tile(pixels.size, 2)) if category.clipped else box))
        scores.append(jnp.where(score > -jnp.inf, again, -jnp.inf))
        passing = sum(jnp.sum(one.peaks >= category.min_score) for one in scanned)
        complete.append(passing <= limits.capacity)
    return jnp.stack(poses), jnp.stack(scores), jnp.stack(complete).all()


def window_score_map(search: WindowSearch, pixels: Pixels) -> Float[Array, "h w"]:
    """The best score of the windows that are centred nearest each pixel."""
    cells, plans, image = _words(search, pixels)
    views = search.encoder.views(pixels, search.levels)
    best = jnp.full(pixels.values.shape[:2], -jnp.inf)
    parts = (part for category in search.categories for part in category.components)
    for part, plan in zip(parts, (plan for own in plans for plan in own), strict=True):
        sides, table = np.array(part.shape.cells[::-1]), part.table[..., None]
        own = np.flatnonzero(part.shape.searches(search.levels))
        number = np.flatnonzero(np.isin(views.tiles().view, own))
        tiles = CellWords(*(array[number] for array in cells))
        pieces = lax.map(functools.partial(tile_votes, table=part.table), tiles)
        pieces = jnp.pad(pieces, [(0, len(plan.number) - len(number)), (0, 0), (0, 0)])
        hough = hough_tiles(plan, pieces).ravel() + part.bias
        for view in own:
            (rows, cols), origin, pitch = views.shape[view], views.origin[view], views.pitch[view]
            index = views.index(np.array(view), *np.indices((rows, cols), sparse=True))
            corner = origin - pitch * (sides // 2)
            zeros = _surrogate((rows, cols), search.encoder, image, table, corner, pitch)
            level = hough[index - number[0] * TILE**2] + zeros[..., 0]
            x, y = (
                np.floor((np.arange(n) + 0.5 - at) / pitch + 0.5 * (1 - side % 2)).astype(int)
                for n, at, side in zip(pixels.size, origin, sides, strict=True)
            )
            best = jnp.maximum(best, level[y.clip(0, rows - 1)][:, x.clip(0, cols - 1)])
    return best


def _words(search: WindowSearch, pixels: Pixels) -> tuple[CellWords, list[list[ScanPlan]], Array]:
    """An image's hard words, the plans of each class, and the image as the front end sees it."""
    if not search.encoder.dense:
        raise JhoughError(
            "this model's keypoints are found on the host, so it cannot be traced; use detect, or "
            "train with another front end"
        )
    tiled, plans = jax.tree.map(jnp.asarray, search.upload(lax.stop_gradient(pixels)))
    image = (unit_values(pixels, search.encoder.channels) - tiled.source.low) * tiled.source.gain
    return lax.stop_gradient(search.encoder).dense_cells(tiled), plans, image


def _box_and_score(
    encoder: Encoder, image: Array, part: Component, scanned: HoughPeaks, place: Places
) -> tuple[Array, Array]:
    """The box and the score of one window, as differentiable functions."""
    views = scanned.plan.views
    tables = jnp.concatenate([part.table[..., None], part.edge_table], axis=-1)
    corner, pitch = views.corner(place), views.pitch[place.view]
    zero = _surrogate((1, 1), encoder, image, tables, corner, pitch)[0, 0]
    word, weight = map(jnp.asarray, views.cut(scanned.cells, place, part.shape.cells))
    score = isk.feature_votes(word.astype(int), weight, part.table).sum() + part.bias + zero[0]
    return fitted_box(scanned, isk.Votes(part.edge_table, part.edge_bias), place, zero[1:]), score


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _surrogate(
    windows: tuple[int, int], encoder: Encoder, image: Array, tables: Array, corner: Any, pitch: Any
) -> Float[Array, "rows cols outputs"]:
    """Zeros with the gradient of soft words' votes, for a block of windows from a corner on."""
    return jnp.zeros((*windows, tables.shape[-1]), tables.dtype)


@_surrogate.defjvp
def _surrogate_jvp(windows: tuple[int, int], primals: Any, tangents: Any) -> Any:
    _, _, tables, corner, pitch = primals
    rows, cols = np.add(windows, tables.shape[1:3]) - 1

    def soft_votes(encoder: Encoder, image: Array) -> Array:
        stride, margin = encoder.front_end.stride, encoder.front_end.margin or 0
        side, scale = max(rows, cols), jnp.full(2, stride / pitch, image.dtype)
        shape = (side * stride + 2 * margin,) * 2 + image.shape[2:]
        shift = (margin - corner * scale).astype(image.dtype)
        patch = jax.image.scale_and_translate(image, shape, (1, 0), scale, shift, "linear")
        kinds = checked_descriptors(encoder.front_end(patch).descriptors, side**2)
        pairs = zip(encoder.codebooks, kinds, strict=True)
        words = jnp.hstack([codebook.soft(kind, _TEMPERATURE) for codebook, kind in pairs])
        words = words.reshape(1, side, side, -1)[:, :rows, :cols].astype(tables.dtype)
        layout = "NHWC", "IHWO", "NHWC"
        return lax.conv_general_dilated(words, tables, (1, 1), "VALID", dimension_numbers=layout)[0]

    return _surrogate(windows, *primals), jax.jvp(soft_votes, primals[:2], tangents[:2])[1]
