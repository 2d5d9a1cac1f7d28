"""The result of `locate`, for a template or a model."""

import dataclasses

import jax
from jaxtyping import Array, Bool, Float, Int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Located:
    """What `locate` found: JAX arrays with `count` rows, best first.

    Attributes:
        xy, box, corners, angle, scale, contrast, transform: as in `Hits`; 0 in the rows past the
            last hit.
        score: what ranks the hits; -inf in the rows past the last.
        index: which template of a list, or which label of a model, each hit is.
        accepted: the rows that `match` or `detect` returns by default.
        complete: false if more such hits may lie beyond these rows.
    """

    xy: Float[Array, "count 2"]
    box: Float[Array, "count 4"]
    corners: Float[Array, "count 4 2"]
    angle: Float[Array, " count"]
    scale: Float[Array, " count"]
    contrast: Float[Array, " count"]
    transform: Float[Array, "count 3 3"]
    score: Float[Array, " count"]
    index: Int[Array, " count"]
    accepted: Bool[Array, " count"]
    complete: Bool[Array, ""]
