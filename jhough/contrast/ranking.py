"""The hits of a search so far, in a table of fixed size from which overlapping ones are dropped."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jhough.contrast.warps import TILTED
from jhough.ops.boxes import polygon_area, polygon_intersection, share

# The edge points that each hit keeps, to tell whether another one lies on the same edges.
EDGE_POINTS = 24
# Only this many hits, the nearest, are tested for overlap with a new one.
_NEAR = 12
# Two hits that have less than this share of their edges in common are different hollow parts.
_SHARED_EDGES = 0.4
# They overlap less than this, and lie this share of the way from their thresholds to 1.
_MAX_HOOKED, _SURE = 0.65, 0.25
# A sure hit explains away a weak one that shares its edges, from this overlap on.
_MIN_EXPLAINED = 0.05
# Between overlapping hits, a contrast that is off by a factor of e costs this much score. More
# costs no more, since templates may be in other units than the image.
_TIE_BREAK = 0.01
# Nothing can rank above an exact copy whose contrast is this close to 1.
_SAME_CONTRAST = 1e-4


class Row(NamedTuple):
    """One hit, or a table of them with the hits along the last axis.

    Attributes:
        score: -inf where there is no hit.
        pose: a tilted one, in the frame of the part of the image that was searched.
        offset: where that part starts in the whole image.
        contrast: signed, in the image's units for each of the template's.
        template: the `number` of its target.
        colour: which of that template's colours found it.
        threshold: the score from which the default answer holds it.
        corners: the x and then the y of its rotated box, in the whole image's frame.
        edges: the same of some points on its edges.
    """

    score: Any
    pose: Any
    offset: Any
    contrast: Any
    template: Any
    colour: Any
    threshold: Any
    corners: Any
    edges: Any

    @classmethod
    def of(cls, packed: Any) -> "Row":
        """The fields of an array from `packed`, or of a table. NumPy stays NumPy."""
        ends = np.cumsum(_WIDTHS).tolist()
        return cls(
            *(
                packed[e - 1] if w == 1 else packed[e - w : e]
                for w, e in zip(_WIDTHS, ends, strict=True)
            )
        )

    def packed(self) -> Float[Array, " fields"]:
        """All fields of one hit, end to end."""
        return jnp.concatenate([jnp.ravel(jnp.float32(field)) for field in self])


_WIDTHS = (1, TILTED, 2, 1, 1, 1, 1, 8, 2 * EDGE_POINTS)


class Ranking(NamedTuple):
    """Distinct hits in no order.

    Attributes:
        table: `Row.of` names its fields.
        cutoffs: the score needed for a place in the best so many, for each of `Query.tops`.
            It is infinite once that many cannot be beaten.
        full: whether a hit was left out for lack of space.
    """

    table: Float[Array, "fields capacity"]
    cutoffs: Float[Array, " 2"]
    full: Bool[Array, ""]

    @classmethod
    def empty(cls, capacity: int) -> "Ranking":
        """Space for this many hits."""
        table: Any = np.zeros((sum(_WIDTHS), capacity), np.float32)
        table[0] = -np.inf
        return cls(table, np.full(2, -np.inf, np.float32), np.False_)

    def overflows(self, wanted: Array) -> Bool[Array, ""]:
        """Whether it is full, and too small for this many. The search must then start again."""
        return self.full & (wanted > self.table.shape[1])

    def with_hit(
        self,
        hit: Row,
        on_its_edges: Callable[[Array, Array], Array],
        *,
        tops: Float[Array, " 2"],
        overlap: Float[Array, ""],
        hollow: Bool[Array, ""],
    ) -> "Ranking":
        """Adds a hit unless a better one overlaps it, and drops the worse ones that it overlaps.

        With `hollow`, two hits well above their thresholds may overlap if their edges differ.
        """
        kept, own = Row.of(self.table), hit.corners.reshape(2, 4)
        centres = kept.corners.reshape(2, 4, -1).sum(1) - own.sum(1, keepdims=True)
        closeness = jnp.where(kept.score > -jnp.inf, -jnp.sum(centres**2, axis=0), -jnp.inf)
        nearest = lax.top_k(closeness, _NEAR)[1]
        near = Row.of(self.table[:, nearest])
        boxes = near.corners.reshape(2, 4, -1).T
        common = polygon_intersection(boxes, own.T)
        iou = share(common, polygon_area(boxes) + polygon_area(own.T) - common)
        shared = on_its_edges(*near.edges.reshape(2, EDGE_POINTS, -1)).mean(0) >= _SHARED_EDGES
        sure = _sure(near) & _sure(hit)
        hooked = hollow & sure & ~shared & (iou < _MAX_HOOKED)
        # A weak hit that lies on another's edges is a part of that object, at a wrong pose.
        explained = hollow & ~sure & shared & (iou > _MIN_EXPLAINED) & (_sure(near) | _sure(hit))
        rivals = (((iou >= overlap) & ~hooked) | explained) & (near.score > -jnp.inf)
        wins = ~jnp.any(rivals & (_merit(near) >= _merit(hit)))
        beaten = jnp.any((np.arange(len(kept.score))[:, None] == nearest) & rivals & wins, axis=1)
        score = jnp.where(beaten, -jnp.inf, kept.score)
        slot = jnp.argmin(score)
        enters = wins & (hit.score > score[slot])
        table = self.table.at[0].set(score)
        column = jnp.where(enters, hit.packed(), table[:, slot])
        table = lax.dynamic_update_index_in_dim(table, column, slot, axis=1)
        # One more hit moves a cutoff by one place at most.
        above = table[0] > self.cutoffs[:, None]
        raised = jnp.min(jnp.where(above, table[0], jnp.inf), axis=1)
        cutoffs = jnp.where(above.sum(1) >= tops, raised, self.cutoffs)
        cutoffs = jnp.where(
            jnp.sum(table[0] >= self.cutoffs[:, None], axis=1) < tops, -jnp.inf, cutoffs
        )
        perfect = (table[0] == 1) & (jnp.abs(Row.of(table).contrast - 1) < _SAME_CONTRAST)
        cutoffs = jnp.where(perfect.sum() >= tops, jnp.inf, cutoffs)
        return Ranking(table, cutoffs, self.full | (wins & (score[slot] > -jnp.inf)))


def _sure(hit: Row) -> Array:
    return hit.score >= hit.threshold + _SURE * (1 - hit.threshold)


def _merit(hit: Row) -> Array:
    return hit.score - _TIE_BREAK * jnp.minimum(jnp.abs(jnp.log(jnp.abs(hit.contrast) + 1e-30)), 1)


def best_first(table: Any) -> Any:
    """The order of a table's hits. Of equal scores, the contrast nearest 1 leads."""
    hits = Row.of(table)
    off = table.__array_namespace__().abs(hits.contrast)
    return table.__array_namespace__().lexsort((off + 1 / (off + 1e-30), -hits.score))
