"""The kernel for features anywhere in the plane, from the pairs that share a word.

With both sides sorted by word, those pairs lie in a band along the diagonal of the matrix of all
pairs. The band is covered by square tiles. Their number depends on the words, so they run in a
loop of unknown length, and the gradient is a second such loop.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jhough.isk.features import Features
from jhough.isk.gridded import look_up
from jhough.isk.windows import Window
from jhough.records import JhoughError

# The side of a tile: larger ones overhang the band, smaller ones pay more for the loop.
_TILE = 32
# The gradient does more for each tile, so its best side is longer.
_GRADIENT_TILE = 64


class _Values(NamedTuple):
    """What is differentiable in a list of features."""

    x: Float[Array, " m"]
    y: Float[Array, " m"]
    weight: Float[Array, " m"]
    scale: Float[Array, " m"] | None


class _Keys(NamedTuple):
    """A list's order, which is twice the word plus one for padding, and each entry's example."""

    rank: Int[Array, " m"]
    owner: Int[Array, " m"]


class _Sums(NamedTuple):
    """The shape of the result, and whether only the tiles on and above the diagonal go into it."""

    rows: int
    columns: int
    upper: bool = False


@functools.partial(jax.jit, static_argnames="num_words")
def gram(a: Features, b: Features, window: Window, num_words: int) -> Float[Array, "n_a n_b"]:
    """Eq. 9 between every two examples."""
    (values_a, keys_a), (values_b, keys_b) = _by_word(a, num_words), _by_word(b, num_words)
    return _pair_sums(_Sums(len(a.xy), len(b.xy)), window, values_a, values_b, keys_a, keys_b)


@functools.partial(jax.jit, static_argnames="num_words")
def symmetric_gram(a: Features, window: Window, num_words: int) -> Float[Array, "n n"]:
    """Eq. 9 within one set of examples, from each pair of features once."""
    values, keys = _by_word(a, num_words)
    half = _pair_sums(_Sums(len(a.xy), len(a.xy), upper=True), window, values, values, keys, keys)
    return half + half.T


@functools.partial(jax.jit, static_argnames="num_words")
def product(
    a: Features, b: Features, coefficients: Float[Array, " n_b"], window: Window, num_words: int
) -> Float[Array, " n_a"]:
    """Kβ, which is the kernel with one example that holds all of b's features, reweighted."""
    (values_a, keys_a), (values_b, keys_b) = _by_word(a, num_words), _by_word(b, num_words)
    values_b = values_b._replace(weight=values_b.weight * coefficients[keys_b.owner])
    keys_b = keys_b._replace(owner=jnp.zeros_like(keys_b.owner))
    return _pair_sums(_Sums(len(a.xy), 1), window, values_a, values_b, keys_a, keys_b)[:, 0]


def _by_word(features: Features, num_words: int) -> tuple[_Values, _Keys]:
    """Lists all examples' entries by word, and pads the list so that no tile runs off its end."""
    n, f, k = jnp.atleast_3d(features.word).shape
    word, weight = features.word.ravel().astype(jnp.int32), features.weight.ravel()
    known = (word >= 0) & (word < num_words)
    rank = jnp.where(known, 2 * word + (weight == 0), 2 * num_words + 1)
    rank, order = jax.lax.sort_key_val(rank, jnp.arange(n * f * k, dtype=jnp.int32))
    rank = jnp.pad(rank, (0, _GRADIENT_TILE), constant_values=2 * num_words + 1)
    order = jnp.pad(order, (0, _GRADIENT_TILE))
    weight = jnp.where(rank < 2 * num_words, weight[order], 0).astype(features.dtype)
    # Padding may hold anything, and its weight of 0 would not cancel a NaN.
    xy = features.xy.reshape(-1, 2)[order // k].T.astype(features.dtype)
    x, y = jnp.where((weight != 0) | jnp.isfinite(xy), xy, 0)
    scale = features.scale
    if scale is not None:
        scale = scale.ravel()[order // k].astype(features.dtype)
        scale = jnp.where((weight != 0) | (scale > 0), scale, 1)
    return _Values(x, y, weight, scale), _Keys(rank, order // (f * k))


def _over_tiles(visit: Callable, start: Any, a: _Keys, b: _Keys, side: int, upper: bool) -> Any:
    """Folds ``visit(carry, i, j, share)`` over the corners of tiles that cover the band once.

    The share is one half for a tile on the diagonal of an upper band, and otherwise one.
    """
    corners = jnp.arange(0, len(a.rank) - _GRADIENT_TILE, side, dtype=jnp.int32)
    first, last = a.rank[corners], a.rank[corners + side - 1]
    # Padding must meet real features, which give its weight a gradient, but not other padding.
    last = jnp.where((first == last) & (last % 2 == 1), last - 1, last | 1)
    ranks = b.rank[:-_GRADIENT_TILE]
    begin = corners if upper else jnp.searchsorted(ranks, first & ~1)
    end = jnp.searchsorted(ranks, last, side="right")

    def strip(s: Array, carry: Any) -> Any:
        def tile(t: Array, carry: Any) -> Any:
            share = jnp.where(upper & (t == 0), 0.5, 1)
            return visit(carry, corners[s], begin[s] + t * side, share)

        return jax.lax.fori_loop(0, (end[s] - begin[s] + side - 1) // side, tile, carry)

    return jax.lax.fori_loop(0, len(corners), strip, start)


def _cut(lists: Any, corner: Array, side: int) -> Any:
    def cut(array: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(array, corner, side, allow_negative_indices=False)

    return jax.tree.map(cut, lists)


def _offsets(a: _Values, b: _Values) -> tuple[Array, Array]:
    return a.x[:, None] - b.x, a.y[:, None] - b.y


def _word_and_scale_match(
    window: Window, a: _Values, b: _Values, keys_a: _Keys, keys_b: _Keys
) -> Array:
    """The factor of each pair in a tile: 0 unless the words agree, times the scale window."""
    if (a.scale is None) != (b.scale is None):
        raise JhoughError("give scales to both sets of features, or to neither")
    same = (keys_a.rank[:, None] >> 1 == keys_b.rank >> 1).astype(a.weight.dtype)
    if a.scale is None or b.scale is None:
        return same
    return same * window.between_scales(a.scale, b.scale)


def _row_sums(tile: Array, b: _Values) -> Array:
    """Weighted. At full precision, XLA's CPU multiplies two vectors in less time than one."""
    return jnp.dot(tile, jnp.tile(b.weight[:, None], (1, 2)), precision="highest")[:, 0]


def _column_sums(tile: Array, a: _Values) -> Array:
    return jnp.dot(jnp.tile(a.weight, (2, 1)), tile, precision="highest")[0]


def _tile_gradient(
    window: Window, a: _Values, b: _Values, near: Array, counts: Array
) -> tuple[Window, _Values, _Values]:
    """The gradient of one tile's terms, each taken `counts` times, given the window's values.

    Left to JAX, each part of it computes every exponential again, and sums them slowly.
    """

    def along(slope: Array, in_a: Array, in_b: Array, width: Array) -> tuple[Array, Array, Array]:
        """For terms with this slope in ((in_a - in_b) / width)², the gradient in those three."""
        apart = (in_a[:, None] - in_b) * (1 / width)
        pull = slope * apart * (2 / width)
        d_width = -jnp.sum(a.weight * _row_sums(pull * apart, b))
        return a.weight * _row_sums(pull, b), -b.weight * _column_sums(pull, a), d_width

    terms, slope = counts * near, counts * window.slope(near)
    d_xa, d_xb, d_bx = along(slope, a.x, b.x, window.bandwidth[0])
    d_ya, d_yb, d_by = along(slope, a.y, b.y, window.bandwidth[1])
    d_sa, d_sb, d_ratio = None, None, jnp.zeros_like(window.scale_ratio)
    if a.scale is not None and b.scale is not None:
        sizes = a.scale, b.scale, window.scale_ratio
        slope = terms * (-math.log(2) if window.scale_kind == "gaussian" else 0)
        d_sa, d_sb, d_ratio = map(
            jnp.divide, along(slope, *map(jnp.log, sizes)), sizes, strict=True
        )
    return (
        dataclasses.replace(window, bandwidth=jnp.stack([d_bx, d_by]), scale_ratio=d_ratio),
        _Values(d_xa, d_ya, _row_sums(terms, b), d_sa),
        _Values(d_xb, d_yb, _column_sums(terms, a), d_sb),
    )


def _unfused(function: Callable, corner: Array, *rest: Any) -> Any:
    """``function(corner, *rest)``, kept from fusing with what uses it by a branch of two equals.

    Fused into a scatter or a sum, a tile is computed one number at a time, and once for each use.
    """
    return jax.lax.cond(corner >= 0, function, function, corner, *rest)


def _places(sums: _Sums, rows: _Keys, columns: _Keys) -> Int[Array, "tile width"]:
    """Where a tile's terms go in the flat result; one place a row if that has one column."""
    return rows.owner[:, None] * sums.columns + (columns.owner if sums.columns > 1 else 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pair_sums(
    sums: _Sums, window: Window, a: _Values, b: _Values, keys_a: _Keys, keys_b: _Keys
) -> Array:
    def tile(i: Array, j: Array, share: Array) -> tuple[Array, Array]:
        (some_a, rows), (some_b, columns) = _cut((a, keys_a), i, _TILE), _cut((b, keys_b), j, _TILE)
        terms = some_a.weight[:, None] * some_b.weight * window(*_offsets(some_a, some_b))
        terms *= share * _word_and_scale_match(window, some_a, some_b, rows, columns)
        return _places(sums, rows, columns), terms if sums.columns > 1 else terms.sum(1)[:, None]

    def visit(total: Array, *at: Array) -> Array:
        places, terms = _unfused(tile, *at)
        return total.at[places].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)

    dtype = jnp.result_type(a.weight, b.weight, window.bandwidth)
    total = jnp.zeros(sums.rows * sums.columns, dtype)
    return _over_tiles(visit, total, keys_a, keys_b, _TILE, sums.upper).reshape(sums[:2])


def _forward(sums: _Sums, *inputs: Any) -> tuple[Array, tuple]:
    return _pair_sums(sums, *inputs), inputs


def _added(total: Array, part: Array) -> Array:
    return total + part.astype(total.dtype)


def _backward(sums: _Sums, inputs: tuple, d_total: Array) -> tuple:
    window, a, b, keys_a, keys_b = inputs
    d_total, side = d_total.ravel(), _GRADIENT_TILE

    def add_at(total: _Values, part: _Values, corner: Array) -> _Values:
        part = jax.tree.map(_added, _cut(total, corner, side), part)
        return jax.tree.map(lambda x, y: jax.lax.dynamic_update_slice(x, y, [corner]), total, part)

    def visit(totals: tuple, i: Array, j: Array, share: Array) -> tuple:
        (some_a, rows), (some_b, columns) = _cut((a, keys_a), i, side), _cut((b, keys_b), j, side)
        d_terms = _unfused(lambda _: look_up(d_total, _places(sums, rows, columns)), i)
        near, match = _unfused(
            lambda _: (
                window(*_offsets(some_a, some_b)),
                _word_and_scale_match(window, some_a, some_b, rows, columns),
            ),
            i,
        )
        d_window, d_a, d_b = _tile_gradient(window, some_a, some_b, near, share * match * d_terms)
        d_window = jax.tree.map(_added, totals[0], d_window)
        return d_window, add_at(totals[1], d_a, i), add_at(totals[2], d_b, j)

    zeros = jax.tree.map(jnp.zeros_like, (window, a, b))
    return *_over_tiles(visit, zeros, keys_a, keys_b, side, sums.upper), None, None


_pair_sums.defvjp(_forward, _backward)
