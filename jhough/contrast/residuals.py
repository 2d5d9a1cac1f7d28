"""What is left of a window once one gain and one offset have explained what they can."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jhough.contrast.cells import GRID, Cells
from jhough.contrast.score import TINY
from jhough.ops import loops
from jhough.ops.gradients import channel_sum
from jhough.ops.resample import folded_sum

# The fit of gain and offset gives half its weight to a cell with about this residual.
_OUTLYING = 0.1
# Template edges with less than this share of the mean energy count for less: they may be noise.
_WEAK = 0.3
# Edges on or beside the rim count this much, since resampling mixes them with the background.
_AT_RIM = 0.25
# An edge starts to agree, and agrees wholly, at these shares of its own and its misfit's energy.
_CLOSE = (0.6, 0.9)
# A cell starts to differ in value, and differs wholly, at these squared residuals.
_NEAR_IN_VALUE = (0.2**2, 0.3**2)
# A cell differs beyond this, twice the typical residual and this share of the template's slope;
# and always beyond the last.
_MIN_OFF, _OFF_AT_EDGES, _SURELY_OFF = 0.04, 0.15, 0.25
# A cover goes on through cells this near its own colour, if they are this far from the template's.
_LIKE_COVER, _UNLIKE_TEMPLATE = 0.2, 0.4
# Residuals below this hardly differ from none.
_FAINT = 0.01
_BITS = np.arange(GRID, dtype=np.uint32)


class Residuals(NamedTuple):
    """A window against a picture, in units of the picture's range.

    Attributes:
        gain: from the picture to the window.
        known: the cells that both have.
        picture: less its mean; 0 where it is masked.
        residual: the window at the picture's gain and offset, less the picture.
        slope: the energy of the picture's steps to its four neighbours.
        figure: the share that the window has of all in the picture that differs from its rim.
        exact: the share of the picture's edges that the window has in size and direction.
    """

    gain: Float[Array, ""]
    known: Bool[Array, "G G"]
    picture: Float[Array, "c G G"]
    residual: Float[Array, "c G G"]
    slope: Float[Array, "G G"]
    figure: Float[Array, ""]
    exact: Float[Array, ""]


def weighted_mean(values: Float[Array, "... G G"], weight: Any) -> Float[Array, "..."]:
    """The mean over the cells."""
    return folded_sum(values * weight, -2).sum(-1) / (weight.sum() + TINY)


def ramp(value: Array, start: Any, end: Any) -> Array:
    """0 up to `start`, and 1 from `end` on."""
    return jnp.clip((value - start) / (end - start), 0, 1)


def power(planes: Float[Array, "... c G G"]) -> Float[Array, "... G G"]:
    """The mean square over the channels."""
    return channel_sum(jnp.moveaxis(planes**2, -3, 0)) / planes.shape[-3]


def residuals(
    window: Float[Array, "c G G"], picture: Float[Array, "c G G"], agreeing: Array
) -> Residuals:
    """Fits one gain, and an offset for each channel, where the edges are `agreeing`."""
    own, known = ~jnp.isnan(picture[0]), ~jnp.isnan(window[0] + picture[0])
    b, t = jnp.where(known, window, 0), jnp.where(own, picture, 0)
    t = (t - weighted_mean(t, own)[:, None, None]) * own
    span = jnp.sqrt(jnp.mean((t.max((1, 2)) - t.min((1, 2))) ** 2) + TINY)
    t /= span

    def refit(_: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        both = jnp.stack([b, t])
        u, v = both - weighted_mean(both, state[0])[..., None, None]
        uv, vv = weighted_mean(jnp.stack([sum(u * v), sum(v * v)]), state[0])
        gain = jnp.maximum(uv / (vv + TINY), 1e-9)
        residual = known * (u / gain - v)
        return agreeing / (1 + power(residual) / _OUTLYING**2) ** 2, gain, residual

    _, gain, residual = loops.fori_loop(0, 3, refit, (agreeing, jnp.ones((), b.dtype), b))
    both = jnp.stack([jnp.where(own, t, jnp.nan), jnp.where(known, residual, jnp.nan)])
    around = jnp.pad(both, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=jnp.nan)
    steps = [
        around[..., i : i + GRID, j : j + GRID] - both for i, j in ((1, 2), (1, 0), (2, 1), (0, 1))
    ]
    slope, misfit = functools.reduce(jnp.add, (power(jnp.where(jnp.isnan(s), 0, s)) for s in steps))
    edges = slope / (slope + _WEAK * weighted_mean(slope, own) + TINY)
    rim = own & jnp.isnan(sum(step[0, 0] for step in steps))
    edges *= jnp.where(_unpacked(_dilated(_packed(rim))), _AT_RIM, 1)
    exact = weighted_mean(known * ramp(slope / (slope + misfit + TINY), *_CLOSE), edges)
    figure = power(t - weighted_mean(t, rim)[:, None, None]) * own
    figure = weighted_mean(known * (1 - ramp(power(residual), *_NEAR_IN_VALUE)), figure)
    return Residuals(gain / span, known, t, residual, slope, figure, exact)


def _from_the_rim(
    found: Residuals, size: Float[Array, "G G"], typical: Array
) -> Bool[Array, "G G"]:
    """The cells that differ and are joined to the rim: a cover, a line or a neighbour."""
    known = found.known
    off = known & (
        size
        > jnp.minimum(_MIN_OFF + 2 * typical, _SURELY_OFF) + _OFF_AT_EDGES * jnp.sqrt(found.slope)
    )
    unknown, off_bits = _packed(jnp.stack([~known, off]))
    rim = _dilated(unknown, 0xFFFFFFFF) & ~unknown
    entering, shown = _unpacked(rim & off_bits) * size**2, found.picture + found.residual
    alike = power(shown - weighted_mean(shown, entering)[:, None, None]) < _LIKE_COVER**2
    alike &= known & (entering.sum() > 0.1) & (power(shown) > _UNLIKE_TEMPLATE**2)
    # A gap of one cell does not stop it.
    passable = off_bits | (_dilated(off_bits) & ~rim) | _packed(alike)

    def grow(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return _dilated(state[0]) & passable, state[0]

    start = rim & off_bits, jnp.zeros_like(rim)
    return _unpacked(loops.while_loop(lambda state: jnp.any(state[0] != state[1]), grow, start)[0])


def _packed(mask: Bool[Array, "... G G"]) -> Array:
    """Each row of a mask as one integer."""
    return jnp.sum(mask << _BITS, axis=-1, dtype=jnp.uint32)


def _unpacked(rows: Array) -> Bool[Array, "G G"]:
    return (rows[:, None] >> _BITS) & 1 > 0


def _dilated(rows: Array, outside: int = 0) -> Array:
    rows = lax.pad(rows, np.uint32(outside), [(1, 1, 0)])
    rows = rows[:-2] | rows[1:-1] | rows[2:]
    return rows | (rows << 1) | (rows >> 1) | np.uint32(outside & 0x80000001)


def near_edges(found: Residuals) -> Bool[Array, "G G"]:
    """The cells on or beside the picture's edges."""
    return _unpacked(_dilated(_packed(found.slope > 0.1 * found.slope.max())))


class Evidence(NamedTuple):
    """How a window differs from a picture, whatever its gain, offset and channels.

    Attributes:
        size: the greater of each cell's residual and of that within the cell.
        covered: the cells that differ and are joined to the rim.
        maps, numbers: the inputs of `lookalikes.log_odds`. The first two maps have a sign, the last
            marks the known cells, and the last two numbers are for x and y.
    """

    size: Float[Array, "G G"]
    covered: Bool[Array, "G G"]
    maps: Float[Array, "G G 10"]
    numbers: Float[Array, " 7"]


def describe(cells: Cells, found: Residuals, log_size: Any) -> Evidence:
    """The evidence on whether a window holds the same thing."""
    window, product, picture = cells.detail
    within = jnp.maximum(window / found.gain**2 - 2 * product / found.gain + picture, 0)
    sizes = jnp.sqrt(jnp.stack([power(found.residual), within]) + 1e-6)
    logs = jnp.log1p(sizes / _FAINT)
    typical = weighted_mean(logs, found.known)
    covered = _from_the_rim(found, *lax.stop_gradient((sizes[0], _FAINT * jnp.exp(typical[0]))))
    maps = [
        jnp.tanh(2 * found.residual.mean(0)),
        found.picture.mean(0),
        *jnp.tanh(2 * sizes),
        *jnp.minimum(logs - typical[:, None, None], 3) * found.known / 2,
        jnp.sqrt(found.slope + 1e-6),
        3 * jnp.sqrt(jnp.maximum(picture, 0) + 1e-6),
        covered,
        found.known,
    ]
    numbers = jnp.stack([ramp(jnp.abs(log_size), 0.02, 0.1), cells.resampled, found.exact])
    pixels = jnp.tanh(0.5 * (jnp.log(cells.pixels) - jnp.maximum(log_size, 0)))
    numbers = jnp.concatenate([numbers, typical / 2, pixels])
    return Evidence(sizes.max(0), covered, jnp.stack(maps, axis=-1, dtype=sizes.dtype), numbers)
