"""The box detector's search of a whole image: its hits, its map of scores and a hit's votes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jhough.detector.boxes import layout, views
from jhough.detector.boxes.encoder import MapEncoder
from jhough.detector.hits import class_hits, pose_boxes
from jhough.detector.model import Category
from jhough.detector.pixels import conform
from jhough.isk.box_search import (
    BoxGrid,
    BoxVotes,
    MapFrame,
    score_grid,
    shape_features,
)
from jhough.isk.boxes import entry_votes, vote_maps
from jhough.ops.resample import turn
from jhough.ops.suppression import best_kept
from jhough.records import Hits
from jhough.runtime.images import Pixels
from jhough.runtime.selection import distinct

# A map of scores has this many points to a token. A box reaches this share of its side.
_MAP_POINTS, _MAP_REACH = 4, 0.13


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxSearch:
    """Some classes of a model, with the threshold of each, and the limits on the hits."""

    encoder: MapEncoder
    categories: list[Category]
    thresholds: list[float]
    top: int | None
    scales: tuple[float, float] | None

    @functools.cached_property
    def votes(self) -> BoxVotes:
        """Those of all the classes, stacked."""
        return views.stacked([category.components[0].votes for category in self.categories])

    def conform(self, image: Any) -> Pixels:
        """Checks an image."""
        return conform(image, self.encoder)

    def see(self, pixels: Pixels) -> Iterator[views.EncodedView]:
        """The described views of an image."""
        return views.see(pixels, self.encoder, self.categories, self.scales)

    def start(self, pixels: Pixels) -> Callable[[], Hits]:
        """Sets the device to work, and returns the function that reads each class's hits back."""
        seen = self.see(pixels)
        first = next(seen)

        def finish() -> Hits:
            minimum = np.array(self.thresholds)
            # With `top`, a view has candidates enough for those hits.
            needed = minimum if self.top is None else np.full(len(minimum), np.inf)
            count = views.candidate_count(self.encoder, self.top)
            search = functools.partial(
                views.search_view_fully,
                encoder=self.encoder,
                votes=self.votes,
                thresholds=needed,
                count=count,
            )
            found = [search(first), *map(search, seen)]
            poses, scores = (np.concatenate(own, axis=1) for own in zip(*found, strict=True))
            return Hits.joined(
                list(map(self._hits, self.categories, poses, scores, minimum, strict=True))
            )

        return finish

    def on_mesh(self, mesh: Mesh) -> Callable[[list[Pixels]], Callable[[], list[Hits]]]:
        """`start` for batches of frames, which this process's devices of a mesh take in turn."""
        encoders = (jax.device_put(self.encoder, device) for device in mesh.local_devices)
        searches = [dataclasses.replace(self, encoder=encoder) for encoder in encoders]

        def start(frames: list[Pixels]) -> Callable[[], list[Hits]]:
            started = list(map(BoxSearch.start, itertools.cycle(searches), frames))
            return lambda: [finish() for finish in started]

        return start

    def locate(self, pixels: Pixels, count: int) -> tuple[Array, Array, Array]:
        """The ``[k, count, 5]`` poses and the scores of each class's best hits, and whether the
        candidates held all that pass their thresholds. A pure function.
        """
        minimum = jnp.stack([category.min_score for category in self.categories])
        candidates = views.candidate_count(self.encoder, self.top)
        found = [
            views.search_view(s, self.encoder, self.votes, minimum, candidates)
            for s in self.see(pixels)
        ]
        poses, scores, complete = zip(*found, strict=True)

        def best(category: Category, pose: Array, score: Array) -> tuple[Array, Array]:
            boxes, rule = pose_boxes(pose, turned=self.encoder.turns), category.suppression
            score, index = best_kept(
                boxes, score, count=count, threshold=category.overlap, rule=rule
            )
            return pose[index], score

        joined = jnp.concatenate(poses, axis=1), jnp.concatenate(scores, axis=1)
        pose, score = views.stacked(list(map(best, self.categories, *joined, strict=True)))
        return pose, score, jnp.stack(complete).all()

    def score_map(self, pixels: Pixels) -> Float[Array, "h w"]:
        """The best score of the boxes centred near each pixel; -inf where there is none."""
        best = jnp.full(pixels.values.shape[:2], -jnp.inf)
        for seen in self.see(pixels):
            (x0, y0), (x1, y1) = (
                np.round(seen.view.core).astype(int).reshape(2, 2).clip(0, pixels.size)
            )
            x = np.arange(x0, x1, dtype=np.float32) + 0.5
            y = np.arange(y0, y1, dtype=np.float32) + 0.5
            scores = functools.partial(_scores_at, votes=self.votes, grids=seen.grids, x=x, y=y)
            own = views.each_angle(scores, seen, self.encoder, self.votes).max(axis=0)
            best = best.at[y0:y1, x0:x1].set(jnp.maximum(best[y0:y1, x0:x1], own))
        return best

    def explain(self, pixels: Pixels, hit: Hits) -> tuple[np.ndarray, np.ndarray] | None:
        """The places and the votes of the features of a hit, if its one class finds it."""
        (category,), count = self.categories, views.candidate_count(self.encoder, len(hit))
        for seen in self.see(pixels):
            for radians in layout.search_angles(self.encoder.angles):
                frame = self.encoder.frame(seen.maps, seen.view, radians)
                found = jax.device_get(
                    views.search_classes(frame, self.votes, seen.grids, count=4 * count)
                )
                off = (
                    np.abs(found.score[0] - hit.score[0])
                    + np.hypot(*(found.pose[0, :, :2] - hit.xy[0]).T) / 100
                )
                if off.min() < 1e-3:
                    return _voters(
                        frame,
                        category.components[0].votes,
                        found.box[0, off.argmin()],
                        seen.grids.usual[0],
                    )
        return None

    def _hits(
        self, category: Category, pose: np.ndarray, score: np.ndarray, minimum: float
    ) -> Hits:
        score = np.where(score.astype(float) >= minimum, score, -np.inf)
        boxes = pose_boxes(pose, turned=self.encoder.turns)
        kept = distinct(boxes, score, category.overlap, category.suppression, self.top)
        return class_hits(category, pose[kept], score[kept])


@jax.jit
def _scores_at(frame: MapFrame, votes: BoxVotes, grids: BoxGrid, x: Array, y: Array) -> Array:
    """The best score of any class at each pair of some columns and rows of the image."""
    points = _MAP_POINTS * np.array(frame.maps[0].shape[1::-1])

    def near(intervals: Array, count: int) -> Array:
        apart = jnp.abs(
            intervals.mean(axis=1) - (np.arange(count, dtype=np.float32)[:, None] + 0.5) / count
        )
        return jnp.where(apart <= _MAP_REACH * jnp.diff(intervals).T + 1 / count, 0, -jnp.inf)

    def on_lattice(own: tuple[BoxVotes, BoxGrid]) -> Array:
        columns = jnp.max(score_grid(frame, *own) + near(own[1].xs, points[0])[:, None], axis=2)
        return jnp.max(columns + near(own[1].ys, points[1])[:, None], axis=2)

    lattice = jax.lax.map(jax.checkpoint(on_lattice), (votes, grids)).max(axis=0)
    shifts = turn(x - frame.centre[0], y[:, None] - frame.centre[1], -frame.radians)
    column, row = (
        ((shift / extent + 0.5) * count).astype(int).clip(0, count - 1)
        for shift, extent, count in zip(shifts, frame.extent, points, strict=True)
    )
    return lattice[row, column]


def _voters(
    frame: MapFrame, votes: BoxVotes, box: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's place and its vote on a box. The box's own shape votes from its centre."""
    pose = frame.poses(box)
    xy = [pose[None, :2]]
    cast = [np.array([np.dot(shape_features(pose[2], pose[3], usual), votes.shape[0])])]
    for features, table in zip(frame.maps, votes.tables, strict=True):
        own = np.asarray(entry_votes(vote_maps(features, table[:1])[0], box))
        at = (np.argwhere(own)[:, ::-1] + 0.5) / own.shape[::-1]
        xy.append(frame.poses(np.tile(at, 2))[:, :2])
        cast.append(own[own != 0])
    return np.concatenate(xy), np.concatenate(cast)
