"""`locate`: the whole search as one pure function."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhough.contrast import hits, warps
from jhough.contrast.cells import GRID
from jhough.contrast.likelihood_search import likelihood_near
from jhough.contrast.ranking import Ranking, Row, best_first
from jhough.contrast.target import Query, Target
from jhough.matcher import checks, targets
from jhough.matcher.analysis import grey_weights
from jhough.matcher.geometry import geometry
from jhough.matcher.programs import Program, batching_for, program_for
from jhough.matcher.template import Template
from jhough.ops import loops
from jhough.ops.pyramid import Raster, capacity
from jhough.runtime import rasters
from jhough.runtime.images import check_layout
from jhough.runtime.located import Located
from jhough.runtime.options import check_integer, check_limits
from jhough.runtime.sizes import bucket

# The ranking has space for this many more hits than are returned, since a late one may drop some.
_SPARE = 32
# Steps of refinement that take a pose to the precision of float64.
_STEPS_IN_FLOAT64 = 200


def locate(
    image: Any,
    finder: Template | Sequence[Template],
    *,
    count: int,
    valid: Any = None,
    overlap: float | None = None,
) -> Located:
    """The `count` best hits of a template, as a pure function of fixed shapes.

    These are the hits of ``match(image, finder, top=count)``. It runs under `jit`, `vmap`,
    `lax.scan`, `shard_map` and `grad`. The score, the pose and the contrast have gradients in the
    pixels, the template's picture and its settings; the pose's by implicit differentiation.

    Args:
        image: ``[y, x]`` or ``[y, x, channel]``, of any type and range. NaN pixels are masked.
        finder: a template or a list of them, traced or closed over.
        count: the number of rows, which is static.
        valid: ``[y, x]``, true for the pixels that count.
        overlap: as in `match`; static.
    """
    check_integer("count", count, 1)
    check_limits(None, None, overlap)
    templates = checks.as_templates(finder, image)
    if not isinstance(image, jax.Array):
        image = rasters.for_device(image)
    check_layout(image)
    (height, width), batching = image.shape[:2], batching_for(None)
    chosen = {
        k: dataclasses.replace(templates[k], label="", trained_on=())
        for k in checks.fitting(templates, image)
    }
    for template in chosen.values():
        targets.pixels_for(template, 1 if image.ndim == 2 else image.shape[2])
    if valid is not None:
        checks.check_shape(jnp.shape(valid), "valid", (width, height))
    sides = targets.with_mirror_images(chosen).values()
    places = max(
        targets.places_needed(width, height, targets.extent(one), batching) for one in sides
    )
    programs = tuple(program_for(one, bucket(places, minimum=2**16), batching) for one in sides)
    return loops.varying_as(
        _locate(image, valid, chosen, count, overlap, programs), (image, valid, chosen)
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _locate(
    image: Array,
    valid: Any,
    templates: dict[int, Template],
    count: int,
    overlap: float | None,
    programs: tuple[Program, ...],
) -> Located:
    height, width = image.shape[:2]
    ranged = any(map(targets.needs_range, templates.values()))
    size = capacity(width, height, programs[0].batching.pixels)
    raster, span, grey = rasters.traced_raster(image, valid, ranged=ranged, capacity=size)
    sides = targets.with_mirror_images(templates)
    wanted = [_target(one, k, raster, span, grey, width * height) for k, one in sides.items()]
    query = Query.of(
        overlap,
        minimum=np.float32(-np.inf),
        tops=np.array([count, count + 1], np.float32),
        prune=np.True_,
        region=np.array([0, 0, width, height], np.float32),
        offset=np.zeros(2, np.float32),
        share=np.float32(1),
        prior=None,
    )
    search: Any = functools.partial(_best_rows, query=query, count=count + 1, programs=programs)
    if programs[0].batching.frames == 1:
        # A CPU gains nothing from lockstep, and each image then stops when its own search does.
        search = jax.custom_batching.sequential_vmap(search)
    table = search(*jax.lax.stop_gradient((raster, wanted)))
    passing = Row.of(table).score >= Row.of(table).threshold
    rows = Row.of(table[:, :count].astype(raster.low.dtype))
    found = rows.score > -jnp.inf
    fields: dict[str, Any] = {}
    for (k, template), target, program in zip(sides.items(), wanted, programs, strict=True):
        mine = found & (rows.template == k)
        phases = tuple(
            -(-max(side, GRID * template.shrink) // GRID) for side in template.picture.shape[1::-1]
        )
        again = functools.partial(_measured_again, phases=phases, program=program)
        measured = (
            again(raster, target, rows, mine)
            if rows.score.dtype == np.float64
            else _with_gradient(again, raster, target, rows, mine)
        )
        own = geometry(templates[k // 2], rows._replace(pose=measured[:-2]), (width, height))
        for name, value in (own | {"score": measured[-2], "contrast": measured[-1]}).items():
            fields[name] = jnp.where(
                mine.reshape(-1, *[1] * (value.ndim - 1)), value, fields.get(name, 0)
            )
    fields["score"] = jnp.where(found, fields["score"], -jnp.inf)
    return Located(
        **fields,
        index=rows.template.astype(jnp.int32) // 2,
        accepted=passing[:count],
        complete=~passing[count:].any(),
    )


def _target(
    template: Template, number: int, image: Raster, span: Array, grey: Array, area: int
) -> Target:
    """The arrays of a template, whose colours are made grey if the image's channels are equal."""
    analysis = jax.lax.stop_gradient(template.analysis)
    pixels = targets.pixels_for(template, image.values.shape[1])
    if pixels.shape[2] > 1:
        pixels = jnp.where(grey, targets.in_grey(pixels), pixels)
        analysis = analysis._replace(
            colour=jnp.where(grey, grey_weights(pixels.shape[2]), analysis.colour)
        )
    values = jnp.reshape(pixels, (-1, pixels.shape[2])).astype(image.low.dtype)
    return targets.as_target(
        dataclasses.replace(template, analysis=analysis), values, number, area, span
    )


def _best_rows(
    image: Raster, wanted: list[Target], *, query: Query, count: int, programs: tuple[Program, ...]
) -> Float[Array, "fields capacity"]:
    """The table of the search, best first. Templates of one shape share a compiled search."""
    ranking = jax.tree.map(jnp.asarray, Ranking.empty(count + _SPARE))

    def kind(pair: tuple[Target, Program]) -> Any:
        return jax.tree.structure(pair[0]), pair[0].picture.values.shape[1], pair[1]

    for (*_, program), pairs in itertools.groupby(zip(wanted, programs, strict=True), kind):
        stacked = jax.tree.map(_stacked, *(pair[0] for pair in pairs))

        def add(
            k: Array, ranking: Ranking, stacked: Target = stacked, program: Program = program
        ) -> Ranking:
            return program.run(image, jax.tree.map(lambda leaf: leaf[k], stacked), query, ranking)

        ranking = loops.fori_loop(0, len(stacked.number), add, ranking)
    return ranking.table[:, best_first(ranking.table)]


def _stacked(*leaves: Any) -> Array:
    """Leaves along a new axis. Flat pictures are padded to the longest."""
    if not jnp.ndim(leaves[0]):
        return jnp.stack(leaves)
    length = max(map(len, leaves))
    return jnp.stack([jnp.pad(a, [(0, length - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in leaves])


def _measured_again(
    image: Raster,
    target: Target,
    rows: Row,
    mine: Array,
    *,
    phases: tuple[int, ...],
    program: Program,
) -> Float[Array, "10 count"]:
    """The pose, the score and the contrast of some hits, as differentiable functions."""
    patches, kind = hits.final_patches(target), rows.pose.dtype
    colours, steps = target.colours(image.values.shape[1]), _STEPS_IN_FLOAT64 * (kind == np.float64)

    def one(row: tuple[Array, Array, Array]) -> Array:
        pose, contrast, colour = row[0][: target.pose_length], *row[1:]
        bounds, weights, own = target.pose_bounds, colours[colour.astype(jnp.int32)], target
        if program.tiling is not None:
            likelihood, bounds = likelihood_near(
                image, target, pose, tiling=program.tiling, either=program.either
            )
            weights, own = colours.mean(0), target._replace(either=jnp.bool(True))
        pose = hits.polish(image, own, patches, weights, pose, bounds.astype(kind), steps)
        scored = hits.measure(
            image, own, patches, pose, jnp.where(contrast < 0, -1, 1).astype(kind), phases
        )
        return jnp.append(
            warps.as_tilted(pose),
            jnp.stack([scored.score if program.tiling is None else likelihood, scored.contrast]),
        ).astype(kind)

    def if_mine(row: tuple[Any, Array]) -> Array:
        return loops.cond(row[1], lambda: one(row[0]), lambda: jnp.zeros(warps.TILTED + 2, kind))

    return jax.lax.map(jax.checkpoint(if_mine), ((rows.pose.T, rows.contrast, rows.colour), mine)).T


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_gradient(again: Any, image: Raster, target: Target, rows: Row, mine: Array) -> Array:
    """What the search measured, with the gradient of `again`, which runs only for that."""
    return jnp.where(mine, jnp.vstack([rows.pose, rows.score, rows.contrast]), 0)


@_with_gradient.defjvp
def _with_gradient_jvp(again: Any, primals: Any, tangents: Any) -> Any:
    image, target, rows, mine = primals

    def of_learnable(values: Array, picture: Array, settings: Any, span: Any) -> Array:
        own = target._replace(
            picture=target.picture._replace(values=picture), settings=settings, range_ratio=span
        )
        return again(image._replace(values=values), own, rows, mine)

    point, direction = (
        (i.values, t.picture.values, t.settings, t.range_ratio)
        for i, t in (primals[:2], tangents[:2])
    )
    return _with_gradient(again, *primals), jax.jvp(of_learnable, point, direction)[1]
