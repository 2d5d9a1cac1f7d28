"""The search over boxes of every size and shape in one set of feature maps, for several classes."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jhough.isk.boxes import pool_boxes, score_all_boxes, score_boxes, vote_maps
from jhough.ops.fusion import stored
from jhough.ops.resample import turn
from jhough.ops.suppression import best_kept

# Intervals come in blocks of three lengths at three places. Each pair of blocks gives its best box.
BLOCK = 9
# The best blocks that are read for each box that is wanted. One object leads in up to nine.
_BLOCKS_PER_BOX = 12
# Of two candidates with this IoU, only the better one is moved and scored again.
_SAME = 0.55
# An edge moves by at most this share of the box's side, so that no box turns inside out.
_MAX_DELTA = 0.35
# The outputs of `BoxVotes` after the score.
_COARSE_DELTAS, _FINE_DELTAS = np.s_[1:5], np.s_[5:]


class MapFrame(NamedTuple):
    """Feature maps that cover a rectangle of an image, which may be turned.

    Attributes:
        maps: one for each kind of feature, at any resolution.
        centre, extent: the rectangle's middle in the image, and its width and height.
        radians: how far it is turned, counter-clockwise on screen.
        core: the upright box of the image in which a hit's centre must lie.
    """

    maps: tuple[Float[Any, "_h _w _d"], ...]
    centre: Float[Any, " 2"]
    extent: Float[Any, " 2"]
    radians: Float[Any, ""]
    core: Float[Any, " 4"]

    def poses(self, boxes: Float[Any, "... 4"]) -> Float[Any, "... 5"]:
        """The x, y, width, height and radians in the image of boxes in shares of the frame."""
        xp = boxes.__array_namespace__()
        middle = ((boxes[..., :2] + boxes[..., 2:]) / 2 - 0.5) * self.extent
        xy = self.centre + xp.stack(turn(middle[..., 0], middle[..., 1], self.radians), axis=-1)
        sides = (boxes[..., 2:] - boxes[..., :2]) * self.extent
        return xp.concat([xy, sides, xp.zeros_like(xy[..., :1]) + self.radians], axis=-1)

    def boxes(self, poses: Float[np.ndarray, "n 5"]) -> Float[np.ndarray, "n 4"]:
        """The boxes of the frame that have the centres and the sides of some poses."""
        x, y = (poses[:, :2] - self.centre).T
        middle = np.stack(turn(x, y, -self.radians), axis=-1)
        ends = [(middle + side * poses[:, 2:4] / 2) / self.extent + 0.5 for side in (-1, 1)]
        return np.hstack(ends, dtype=np.float32)


class BoxVotes(NamedTuple):
    """A class's linear functions of a box: its score, four coarse moves of its edges, four fine
    ones, and a move of its angle if it turns.

    Attributes:
        tables: for each kind of feature, each soft word's vote from each cell.
        shape: the weights of `shape_features`.
        bias: the constant terms.
    """

    tables: tuple[Float[Any, "outputs cells cells _d"], ...]
    shape: Float[Any, "outputs 4"]
    bias: Float[Any, " outputs"]


class BoxGrid(NamedTuple):
    """The boxes that one class searches in a frame.

    Attributes:
        xs, ys: intervals in shares of the frame, in blocks. Padding has length 0.
        limits: the least and the greatest logarithm of a box's size, aspect ratio and longer side.
        usual: the mean and the spread of the first two in training.
        clipped: whether boxes stop at the frame.
    """

    xs: Float[Any, "nx 2"]
    ys: Float[Any, "ny 2"]
    limits: Float[Any, "2 3"]
    usual: Float[Any, "2 2"]
    clipped: Bool[Any, ""]


class ScoredBoxes(NamedTuple):
    """The best boxes of one class in a frame, as they were found and after their edges moved.

    Attributes:
        first_box, first_score: on the grid, by the coarse map alone, best first; -inf for padding.
        box, score: moved, and scored again.
        pose: of that box in the image, with its angle moved too.
    """

    first_box: Float[Any, "n 4"]
    first_score: Float[Any, " n"]
    box: Float[Any, "n 4"]
    score: Float[Any, " n"]
    pose: Float[Any, "n 5"]


def shape_features(width: Any, height: Any, usual: Any) -> list[Any]:
    """A box's standardised log size and log aspect ratio, and half their squares."""
    xp = width.__array_namespace__()
    x, y = (xp.log(xp.maximum(side, 1e-3)) for side in (width, height))
    size, aspect = ((x + y) / 2 - usual[0, 0]) / usual[1, 0], (x - y - usual[0, 1]) / usual[1, 1]
    return [size, aspect, size**2 / 2, aspect**2 / 2]


def score_grid(frame: MapFrame, votes: BoxVotes, grid: BoxGrid) -> Float[Array, "ny nx"]:
    """The SVM's decision value for every box of the grid; -inf for those outside its limits."""
    width, height = jnp.diff(grid.xs).T * frame.extent[0], jnp.diff(grid.ys) * frame.extent[1]
    # In a column the shape's term is a parabola in the log height y, and the limits are an
    # interval of y. That leaves little to do for each box.
    x, y = (jnp.log(jnp.maximum(side, 1e-3)) for side in (width, height))
    heights = jnp.exp(grid.usual[0, 0] + np.arange(-1, 2, dtype=np.float32))[:, None]
    shape = shape_features(width, heights, grid.usual)
    below, at, above = sum(map(jnp.multiply, shape, votes.shape[0], strict=True), votes.bias[0])
    parabola = at, (above - below) / 2, (above + below) / 2 - at, y - grid.usual[0, 0]
    size, aspect, longer = grid.limits.T
    minimum = jnp.maximum(2 * size[0] - x, x - aspect[1])
    minimum = jnp.where(x < longer[0], minimum.clip(longer[0]), minimum)
    maximum = jnp.minimum(2 * size[1] - x, x - aspect[0]).clip(max=longer[1])
    maximum = jnp.where((width > 0) & (x <= longer[1]), maximum, -jnp.inf)
    (a, b, c, t), minimum, y, maximum = stored(
        (parabola, minimum, jnp.where(height > 0, y, jnp.nan), maximum)
    )
    score = a + t * (b + t * c)
    for own, table in zip(frame.maps, votes.tables, strict=True):
        score += score_all_boxes(vote_maps(own, table[:1])[0], grid.xs, grid.ys)
    return jnp.where((minimum <= y) & (y <= maximum), score, -jnp.inf)


def score_given(
    frame: MapFrame, votes: BoxVotes, grid: BoxGrid, boxes: Array, outputs: slice
) -> Array:
    """Some of the linear functions for ``[n, 4]`` boxes of the frame, as ``[n, outputs]``."""
    width, height = ((boxes[:, 2:] - boxes[:, :2]) * frame.extent).T
    shape = jnp.stack(shape_features(width, height, grid.usual), axis=1)
    total = votes.bias[outputs] + jnp.sum(shape[:, None] * votes.shape[outputs], axis=2)
    for features, table in zip(frame.maps, votes.tables, strict=True):
        count, cells, _, depth = (own := table[outputs]).shape
        if depth <= count * cells:  # the features are fewer than their votes
            pooled = pool_boxes(features, boxes, cells=cells)
            total += jnp.einsum("nijd,oijd->no", pooled, own, precision="highest")
        else:
            total += score_boxes(vote_maps(features, own), boxes)
    return total


def search_frame(frame: MapFrame, votes: BoxVotes, grid: BoxGrid, *, count: int) -> ScoredBoxes:
    """The `count` best distinct boxes, moved to where their features vote for them.

    The coarse regression moves each box, and is asked again from there. The fine one moves the mean
    of its two answers. Scores and poses are differentiable in the maps and the votes, but the first
    choice is not.
    """
    coarse = _on_one_grid(frame, votes)
    first_box, first_score = _best_boxes(*lax.stop_gradient((*coarse, grid)), count)
    once = _regressed(*coarse, grid, first_box, _COARSE_DELTAS)[0]
    twice = _regressed(*coarse, grid, _in_frame(once), _COARSE_DELTAS)[0]
    free, radians = _regressed(frame, votes, grid, _in_frame((once + twice) / 2), _FINE_DELTAS)
    score = score_given(frame, votes, grid, box := _in_frame(free), np.s_[:1])[:, 0]
    pose = frame.poses(jnp.where(grid.clipped, box, free)).at[:, 4].add(radians)
    return ScoredBoxes(
        first_box, first_score, box, jnp.where(first_score > -jnp.inf, score, -jnp.inf), pose
    )


def _regressed(
    frame: MapFrame, votes: BoxVotes, grid: BoxGrid, box: Array, outputs: slice
) -> tuple[Float[Array, "n 4"], Float[Array, " n"]]:
    """The boxes after one regression, and its radians if it has a fifth output."""
    delta = score_given(frame, votes, grid, box, outputs).clip(-_MAX_DELTA, _MAX_DELTA)
    return box + delta[:, :4] * jnp.tile(box[:, 2:] - box[:, :2], 2), delta[:, 4:].sum(axis=1)


def _in_frame(box: Array) -> Array:
    """Unlike `clip`, this keeps the gradient of an edge that lies exactly on the frame."""
    return jnp.where(box < 0, 0, jnp.where(box > 1, 1, box))


def _on_one_grid(frame: MapFrame, votes: BoxVotes) -> tuple[MapFrame, BoxVotes]:
    """All kinds of feature as one map, as coarse as the first, which is far quicker to search."""
    rows = len(frame.maps[0])

    def shrunk(own: Array) -> Array:
        step = len(own) // rows
        parts = (own[i::step, j::step] for i, j in np.ndindex(step, step))
        return functools.reduce(jnp.add, parts) / step**2

    merged = jnp.concatenate(list(map(shrunk, frame.maps)), axis=-1)
    table = jnp.concatenate(votes.tables, axis=-1)
    return frame._replace(maps=(merged,)), votes._replace(tables=(table,))


def _best_boxes(frame: MapFrame, votes: BoxVotes, grid: BoxGrid, count: int) -> tuple[Array, Array]:
    scores = stored(score_grid(frame, votes, grid)).reshape(-1, BLOCK, len(grid.xs))
    rows = stored(functools.reduce(jnp.maximum, jnp.unstack(scores, axis=1)))
    best = functools.reduce(jnp.maximum, (rows[:, k::BLOCK] for k in range(BLOCK)))
    score, block = lax.top_k(best.ravel(), min(best.size, _BLOCKS_PER_BOX * count))
    down, across = jnp.divmod(block, best.shape[1])
    within = scores.reshape(len(best), BLOCK, -1, BLOCK)[down, :, across].reshape(len(block), -1)
    row, column = jnp.divmod(within.argmax(axis=1), BLOCK)
    ends = grid.xs[across * BLOCK + column], grid.ys[down * BLOCK + row]
    xy = frame.poses(boxes := jnp.stack(ends, axis=2).reshape(-1, 4))[:, :2]
    wanted = jnp.all((xy >= frame.core[:2]) & (xy <= frame.core[2:]), axis=1)
    score, index = best_kept(
        boxes, jnp.where(wanted, score, -jnp.inf), threshold=_SAME, count=count
    )
    whole = np.array([0, 0, 1, 1], np.float32)
    return jnp.where(score[:, None] > -jnp.inf, boxes[index], whole), score


def pose_corners(pose: Float[Any, "... 5"]) -> Float[Any, "... 4 2"]:
    """The corners of turned boxes, clockwise from the top left. NumPy stays NumPy."""
    xp = pose.__array_namespace__()
    x, y, width, height, radians = (pose[..., k, None] for k in range(5))
    across, down = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]], np.float32) / 2
    u, v = turn(across * width, down * height, radians)
    return xp.stack([x + u, y + v], axis=-1)


def corner_poses(corners: Float[np.ndarray, "n 4 2"]) -> Float[np.ndarray, "n 5"]:
    """The inverse of `pose_corners`. Other quadrilaterals give a box of their mean sides."""
    a, b, c, d = (corners @ [1, 1j]).T
    across, down = (b - a + c - d) / 2, (d - a + c - b) / 2
    return np.column_stack([corners.mean(axis=1), abs(across), abs(down), -np.angle(across)])
