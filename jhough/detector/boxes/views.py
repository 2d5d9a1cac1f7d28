"""Describes the views of an image, and searches each. The pixels may be traced."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jhough.detector.boxes import layout
from jhough.detector.boxes.encoder import MapEncoder, Maps
from jhough.detector.model import Category
from jhough.isk.box_search import BoxGrid, BoxVotes, MapFrame, ScoredBoxes, search_frame
from jhough.records import JhoughError
from jhough.runtime.images import Pixels
from jhough.runtime.sizes import bucket

# The candidates of one class in one view: at first, and at the most. Each angle has a quarter.
_COUNT, _MAX_COUNT, _EACH_ANGLE = 128, 2048, 4
# Moving a box seldom raises its score by more than this.
_MAX_GAIN = 0.3
# A 100 Mpx image with objects of 20 px has about a tenth of this.
MAX_TOKENS = 2**24


class EncodedView(NamedTuple):
    """A view with its maps, and the stacked grids of the classes in it."""

    view: layout.View
    maps: Maps
    grids: BoxGrid


def see(
    pixels: Pixels,
    encoder: MapEncoder,
    categories: Sequence[Category],
    scales: tuple[float, float] | None = None,
) -> Iterator[EncodedView]:
    """Describes the views that a search for these classes needs, one after another."""
    size, sizes = pixels.size.tolist(), [one.components[0].sizes for one in categories]
    wanted = None if scales is None else np.log(np.outer([one.size for one in categories], scales))
    zooms = list(layout.references(size, encoder.zoom, sizes, wanted))
    tokens = sum(math.prod(size) / (own * encoder.zoom.pitch) ** 2 for own, _ in zooms)
    if tokens > MAX_TOKENS:
        raise JhoughError(
            f"a {size[0]}x{size[1]} image at these scales has {tokens:,.0f} tokens, past the limit "
            f"of {MAX_TOKENS:,}; leave out the smallest scales, or cut the image"
        )
    clipped, turns = [one.clipped for one in categories], encoder.turns
    for reference, ranges in zooms:
        for view in layout.views(size, reference, encoder.zoom, sizes):
            grids = layout.box_grids(view, sizes, ranges, clipped, turns=turns)
            yield EncodedView(view, encoder.maps(encoder.describe(pixels, view)), grids)


def _traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def stacked[Tree](trees: Sequence[Tree]) -> Tree:
    """Some trees, such as the votes of several classes, along a first axis."""
    return jax.tree.map(lambda *own: (jnp if _traced(own) else np).stack(own), *trees)


def from_stack[Tree](tree: Tree, index: Any) -> Tree:
    """One or some of the trees that were `stacked`."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _each(function: Callable[[Any], Any], stack: Any, also_traced: Any) -> Any:
    """`lax.map`; but outside a trace a plain loop, whose program serves a stack of any length."""
    if _traced((stack, also_traced)):
        return jax.lax.map(function, stack)
    count = len(jax.tree.leaves(stack)[0])
    return stacked([function(from_stack(stack, k)) for k in range(count)])


def candidate_count(encoder: MapEncoder, top: int | None) -> int:
    """How many candidates a class has in each frame, if so many hits are wanted."""
    count = min(bucket(top or 0, minimum=_COUNT, steps=1), _MAX_COUNT)
    return count // _EACH_ANGLE if len(layout.search_angles(encoder.angles)) > 1 else count


search_class = jax.jit(search_frame, static_argnames="count")


def search_classes(frame: MapFrame, votes: BoxVotes, grids: BoxGrid, *, count: int) -> ScoredBoxes:
    """`search_frame` for the stacked votes and grids of several classes."""
    search: Any = functools.partial(search_class, frame, count=count)
    search = jax.checkpoint(search) if _traced((frame, votes)) else search
    return _each(lambda own: search(*own), (votes, grids), frame)


def each_angle(function: Any, seen: EncodedView, encoder: MapEncoder, *also_traced: Any) -> Any:
    """The results of a function of a frame, stacked over the angles of a view."""
    return _each(
        lambda radians: function(encoder.frame(seen.maps, seen.view, radians)),
        layout.search_angles(encoder.angles),
        (seen.maps, also_traced),
    )


def search_view(
    seen: EncodedView, encoder: MapEncoder, votes: BoxVotes, thresholds: Any, count: int
) -> tuple[Any, Any, Any]:
    """The ``[k, n, 5]`` poses and ``[k, n]`` scores of each class, and whether they hold all that
    pass its threshold.
    """
    found = each_angle(
        lambda frame: search_classes(frame, votes, seen.grids, count=count), seen, encoder, votes
    )
    complete = (found.first_score[..., -1] < thresholds - _MAX_GAIN).all()
    classes = found.score.shape[1]
    pose, score = found.pose.swapaxes(0, 1), found.score.swapaxes(0, 1)
    return pose.reshape(classes, -1, 5), score.reshape(classes, -1), complete


def search_view_fully(
    seen: EncodedView,
    encoder: MapEncoder,
    votes: BoxVotes,
    thresholds: np.ndarray,
    count: int,
    enough: int = _MAX_COUNT,
) -> tuple[np.ndarray, np.ndarray]:
    """`search_view` on the host, again with more candidates until complete or they are `enough`."""
    pose, score, complete = search_view(seen, encoder, votes, thresholds, count)
    if complete or count >= min(enough, _MAX_COUNT):
        return pose, score
    return search_view_fully(seen, encoder, votes, thresholds, 4 * count, enough)
