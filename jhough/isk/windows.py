"""How alike two features of one word are, by their places and their scales."""

import dataclasses
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from jhough.ops.sharding import readable
from jhough.records import JhoughError

WindowKind = Literal["gaussian", "epanechnikov", "uniform"]
ScaleWindowKind = Literal["gaussian", "gate"]

# The paper's θ, which it does not state. This one joins neighbours half an octave apart, and
# parts those a whole octave apart.
SCALE_RATIO = 1.5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Window:
    """The paper's window function K_w, and its rule for scales."""

    bandwidth: Float[Array, " 2"]
    scale_ratio: Float[Array, ""]
    kind: WindowKind = dataclasses.field(metadata={"static": True})
    scale_kind: ScaleWindowKind = dataclasses.field(metadata={"static": True})

    def __call__(self, dx: ArrayLike, dy: ArrayLike) -> Array:
        """K_w at an offset in pixels."""
        bx, by = self.bandwidth
        if self.kind == "uniform":  # Without a division, a point at exactly r = b is inside.
            return ((dx * by) ** 2 + (dy * bx) ** 2 <= (bx * by) ** 2).astype(bx.dtype)
        r2 = (dx * (1 / bx)) ** 2 + (dy * (1 / by)) ** 2
        return jnp.exp(-r2 / 2) if self.kind == "gaussian" else jnp.maximum(0, 1 - r2)

    def slope(self, value: Array) -> Array:
        """The derivative of K_w in r²/b², where K_w has this value."""
        if self.kind == "gaussian":
            return -value / 2
        return -((value > 0) & (self.kind == "epanechnikov")).astype(value.dtype)

    def between(self, a: Float[Array, "m 2"], b: Float[Array, "n 2"]) -> Float[Array, "m n"]:
        """K_w between every two points."""
        return self(a[:, None, 0] - b[:, 0], a[:, None, 1] - b[:, 1])

    def between_scales(self, a: Float[Array, " m"], b: Float[Array, " n"]) -> Float[Array, "m n"]:
        """The gate of section 2.4, or a Gaussian in log scale that is one half at its edge."""
        a, ratio = a[:, None], self.scale_ratio
        if self.scale_kind == "gate":
            return ((a < ratio * b) & (b < ratio * a)).astype(a.dtype)
        return jnp.exp2(-(((jnp.log(a) - jnp.log(b)) / jnp.log(ratio)) ** 2))


def make_window(
    bandwidth: ArrayLike,
    window: WindowKind,
    scale_ratio: ArrayLike = SCALE_RATIO,
    scale_window: ScaleWindowKind = "gaussian",
    *,
    dtype: DTypeLike,
) -> Window:
    """Checks a caller's settings, and gathers them in one precision."""
    if window not in get_args(WindowKind):
        raise JhoughError(f"window must be one of {get_args(WindowKind)}, not {window!r}")
    if scale_window not in get_args(ScaleWindowKind):
        kinds = get_args(ScaleWindowKind)
        raise JhoughError(f"scale_window must be one of {kinds}, not {scale_window!r}")
    _check_above("bandwidth", bandwidth, 0)
    _check_above("scale_ratio", scale_ratio, 1)
    width = jnp.asarray(bandwidth, dtype)
    if width.shape not in ((), (2,)):
        raise JhoughError(f"bandwidth must be one number or (x, y), but has shape {width.shape}")
    return Window(
        bandwidth=jnp.broadcast_to(width, (2,)),
        scale_ratio=jnp.asarray(scale_ratio, width.dtype),
        kind=window,
        scale_kind=scale_window,
    )


def _check_above(name: str, value: ArrayLike, minimum: float) -> None:
    known = readable(*jax.tree.leaves(value))
    if known and not np.all(np.isfinite(value) & (np.asarray(value) > minimum)):
        raise JhoughError(f"{name} must be finite and above {minimum}, not {value}")
