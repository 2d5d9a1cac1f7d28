"""The whole search for one template in one image, as one function of fixed shapes.

It halves the image, scores every place and pose at a coarse level, and takes the peaks best first.
Each is refined from level to level on a few patches. Those that can still reach the score that they
need are scored on every pixel, and ranked.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jhough.contrast import hits, warps
from jhough.contrast.alignment import Patches, fit_patches, stepped
from jhough.contrast.proposals import Batching, PoseGrid, Queue, propose
from jhough.contrast.ranking import Ranking
from jhough.contrast.residuals import ramp
from jhough.contrast.target import Query, Target
from jhough.contrast.verification import chance_at, plainness, undersampling
from jhough.ops import loops
from jhough.ops.pyramid import Pyramid, Raster, build_pyramid, level_layout
from jhough.ops.resample import take, turn

_LOG_2 = np.float32(np.log(2))
# Steps of refinement at the coarsest level, with two more for angle or one for scale. Each finer
# level has one, and the finest two. A tilted pose takes this many at every level.
_FIRST_STEPS, _TILTED_STEPS = 2, 3
# The shares of its floor that a fit needs: before any step, if the level is steady; then at the
# coarsest level, at the next, at those below and at the finest. Blur spoils the fine ones.
_FLOOR_SHARES = np.array([0.8, 1.0, 1.0, 0.75, 0.35], np.float32)
# It needs this much of those if its angle may still be off.
_IF_TURNING = np.array([0.7, 0.7, 1, 1, 1], np.float32)
# A peak is strong from this share of the level's steadiness.
_STRONG = 0.9
# A strong one takes up to this many more steps at a level, while they are this share of its pixels
# and raise its fit by this much. Steps that gain less lead a soft or grainy copy astray.
_MORE_STEPS, _SETTLED, _GAIN = 3, 0.15, 0.05
# A level moves a pose only if it fits this share as well as the coarse ones.
_SHARP = 0.7
# The steps at full size for a candidate that fits better than this, and for one that does not,
# which is too noisy to settle.
_WORTH_POLISH = 0.7
_POLISH_STEPS = {warps.PLAIN: (hits.LAST_STEPS, 2), warps.TILTED: (20, 10)}
# Below this fit a candidate is scored roughly first, on this many pixels along each cell. That
# score may be too low by this share.
_SURE_FIT, _ROUGH_PHASES, _ROUGH_ERROR = 0.9, 2, 0.2
# The score leaps where a covered copy has enough exact edges, so this share of them is near too.
_ROUGH_EXACT = 0.35
_NO_FLOORS = np.array([-1, -1, -np.inf], np.float32)
# A score this close to 1 is an exact copy's, less rounding.
_EXACT = 1e-4
# The floors are pairs: the least coarse score, as a share of the level's steadiness, and the least
# fit. For a hit at the threshold they are linear in it, within limits, and higher if the template
# is plain. `python -m benchmarks.matching recall` shows what they lose.
_SLOPE, _OFFSET, _LOWEST, _HIGHEST, _IF_PLAIN = np.array(
    [[0.65, 1.0], [0.08, -0.35], [0.4, 0.2], [0.66, 0.48], [0.14, 0.38]], np.float32
)
# With so many poses to choose from, chance passes the lowest ones nearly everywhere.
_LOWEST_IF_TILTED = np.array([0.55, 0.28], np.float32)
# They rise to the first of these for a perfect copy, and fall by the second toward a score of 0.
# The rise starts half way, since a grainy or covered copy scores well above what its fit suggests.
_FOR_A_COPY, _FALL = np.array([[0.66, 0.55], [0.9, 2.0]], np.float32)
# Hits below the threshold are looked for among this many peaks, and four more for each one wanted.
_SPARE_PEAKS = 96
# Until a hit has this score, those peaks need only this share of the least fit.
_CONVINCING, _LENIENT = 0.9, 0.5


def search(
    image: Raster,
    target: Target,
    query: Query,
    ranking: Ranking,
    *,
    places: int,
    batching: Batching,
    axis_name: Any = None,
) -> Ranking:
    """Adds the hits of a template in an image to a ranking. It is not differentiable.

    `places`, `batching` and `axis_name` are as in `propose`.
    """
    analysis, layout = target.analysis, level_layout(image.size)
    colours, patches = target.colours(image.values.shape[1]), hits.final_patches(target)
    first, last = jnp.floor(target.bounds[:, 1] / _LOG_2 + 0.5).astype(jnp.int32)
    finest = 31 - lax.clz(target.shrink)
    coarsest = jnp.maximum(analysis.level.astype(jnp.int32), finest)

    def search_colour(colour: Array, ranking: Ranking) -> Ranking:
        pyramid = build_pyramid(
            image, colours[colour], layout, coarsest + last, step=batching.pixels
        )

        def search_octave(octave: Array, ranking: Ranking) -> Ranking:
            level = jnp.maximum(coarsest, -octave)
            log_scales = jnp.clip(
                _LOG_2 * (octave + np.array([-0.5, 0.5], np.float32)), *target.bounds[:, 1]
            )
            ranges = jnp.stack([target.angles, log_scales - _LOG_2 * octave], axis=1)
            sweep = OctaveSearch(
                pyramid=pyramid,
                target=target,
                patches=patches,
                query=query,
                bounds=target.pose_bounds,
                poses=PoseGrid.over(ranges, analysis.radius * jnp.exp(ranges[1, 1]) / (1 << level)),
                colour=colour,
                octave=octave,
                coarsest=level,
                finest=jnp.maximum(finest, -octave),
                chance=chance_at(
                    analysis.chance, undersampling(target.cell * jnp.exp(log_scales[1]))
                ),
            )
            queue = propose(
                pyramid,
                level + octave,
                analysis.points[level][None]
                if analysis.views is None
                else analysis.views.points[level],
                sweep.poses,
                either=target.either,
                bias=None
                if query.prior is None
                else lambda place: sweep.bias(*sweep.centres(place)),
                places=places,
                batching=batching,
                axis_name=axis_name,
            )
            return sweep.drain(queue, ranking, batching.candidates)

        return loops.fori_loop(first, last + 1, search_octave, ranking)

    return loops.fori_loop(0, len(colours), search_colour, ranking)


class Candidates(NamedTuple):
    """A batch of peaks on their way through the levels.

    Attributes:
        poses: from the finest level at which each fitted well.
        fit: the correlation of its patches.
        sharp: whether that level was the last. A soft or grainy copy would drift at finer ones.
        alive: whether it may still be a hit.
    """

    poses: Float[Array, "n numbers"]
    fit: Float[Array, " n"]
    sharp: Bool[Array, " n"]
    alive: Bool[Array, " n"]


class Floors(NamedTuple):
    """The least coarse score, fit of patches and rough score of a candidate that is followed up."""

    coarse: Float[Array, ""]
    fit: Float[Array, ""]
    score: Float[Array, ""]


class OctaveSearch(NamedTuple):
    """The search in one colour and one octave of scales.

    Attributes:
        pyramid: the image in that colour.
        target, query: as given to `search`.
        patches: those that fix the final pose.
        bounds: the least and the greatest pose.
        poses: those of the dense search, with scales measured within the octave.
        colour: which of the target's colours this is.
        octave: the image's level lies this much above the template's.
        coarsest, finest: the template's levels that candidates pass through.
        chance: the score that chance reaches at this size.
    """

    pyramid: Pyramid
    target: Target
    patches: Patches
    query: Query
    bounds: Float[Array, "2 numbers"]
    poses: PoseGrid
    colour: Int[Array, ""]
    octave: Int[Array, ""]
    coarsest: Int[Array, ""]
    finest: Int[Array, ""]
    chance: Float[Array, ""]

    def centres(self, place: Array) -> tuple[Array, Array]:
        """The centres of some pixels of the dense search's level, in the image's frame."""
        level = self.coarsest + self.octave
        pitch, factor = jnp.maximum(self.pyramid.layout[level, 3], 1), 1 << level
        x, y = (2 * index + 1 for index in (lax.rem(place, pitch), lax.div(place, pitch)))
        return x * factor * np.float32(0.5), y * factor * np.float32(0.5)

    def bias(self, x: Array, y: Array) -> Array:
        """The most that the region and the prior add within refinement's reach of some points."""
        return self.query.bias(self.pyramid.image.size, x, y, 2 << (self.coarsest + self.octave))

    def floors(self, ranking: Ranking, taken: Array) -> Floors:
        """What a candidate needs in order to lead to a wanted hit.

        Hits above the threshold are always looked for. Those below it, which `top` may want, are
        looked for among the first peaks that are taken.
        """
        query, analysis = self.query, self.target.analysis
        sure = jnp.where(query.minimum > -jnp.inf, query.minimum, self.target.threshold)
        spare = (taken < _SPARE_PEAKS + 4 * query.tops[0]) & (query.minimum == -jnp.inf)
        sure = jnp.maximum(ranking.cutoffs[1], sure)
        needed = jnp.where(spare, jnp.minimum(ranking.cutoffs[0], sure), sure)
        above = ramp(needed, (1 + analysis.chance[0]) / 2, 1)
        below = ramp(needed, analysis.chance[0], 0)
        lowest = _LOWEST if analysis.views is None else _LOWEST_IF_TILTED
        usual = jnp.clip(_SLOPE * self.chance + _OFFSET, lowest, _HIGHEST)
        usual += _IF_PLAIN * plainness(self.chance)
        floors = usual + jnp.maximum(_FOR_A_COPY - usual, 0) * above - _FALL * below
        lenient = jnp.where(spare & (needed < _CONVINCING) & (floors[1] > 0), _LENIENT, 1)
        floors *= jnp.stack([analysis.steadiness[self.coarsest], lenient.astype(np.float32)])
        floors = jnp.append(floors, needed - _ROUGH_ERROR * jnp.abs(needed))
        return Floors(*jnp.where(query.prune & (needed > -jnp.inf), floors, _NO_FLOORS))

    def drain(self, queue: Queue, ranking: Ranking, batch: int) -> Ranking:
        """Takes peaks until the best one left cannot lead to a score that is wanted."""
        aliases = self.target.analysis.aliases
        alias_count = jnp.sum(~jnp.isnan(aliases), dtype=jnp.int32)
        steadiness = self.target.analysis.steadiness[self.coarsest]

        def more(state: tuple[Queue, Ranking, Array, Floors]) -> Array:
            queue, ranking, _, floors = state
            return (queue.best.max() > floors.coarse) & ~ranking.overflows(self.query.tops[1])

        def take_batch(state: tuple[Queue, Ranking, Array, Floors]) -> tuple[Any, ...]:
            (queue, coarse, place), taken = state[0].pop(batch), state[2]

            def try_alias(alias: Array, state: tuple[Ranking, Floors]) -> tuple[Ranking, Floors]:
                poses, allowed = self.starts(queue, place, aliases[alias])
                alive, strong = allowed & (coarse > state[1].coarse), coarse > _STRONG * steadiness
                candidates = self.approach(poses, alive, strong, state[1].fit)
                return self.verify(candidates, *state, taken)

            ranking, _ = loops.fori_loop(0, alias_count, try_alias, (state[1], state[3]))
            taken += batch * alias_count
            return queue, ranking, taken, self.floors(ranking, taken)

        start = queue, ranking, jnp.int32(0), self.floors(ranking, jnp.int32(0))
        return loops.while_loop(more, take_batch, start)[1]

    def starts(
        self, queue: Queue, place: Array, alias: Array
    ) -> tuple[Float[Array, "n numbers"], Array]:
        """The poses of some peaks, turned further about the pivot, and which are allowed."""
        pitch, factor = self.pyramid.layout[self.coarsest + self.octave, 3], 1 << self.coarsest
        analysis, index = self.target.analysis, take(queue.pose, place + pitch + 1) & 0xFFFF
        radians, log_scale = self.poses.at(index)
        log_scale += _LOG_2 * self.octave
        between = queue.summits(place, pitch) * (factor * jnp.exp2(self.octave))
        xy = jnp.stack(self.centres(place)) + between
        if analysis.views is None:
            # The edge points were measured from the middle of the pixel that holds the centre.
            shift = (self.target.picture.size % (2 * factor) - factor) * np.float32(0.5)
            xy += jnp.stack(turn(shift[0], shift[1], radians, jnp.exp(log_scale)))
            poses = jnp.vstack([xy, radians, log_scale])
        else:
            stretch = analysis.views.stretch[self.poses.view(index)].T
            poses = jnp.vstack([xy, radians, log_scale, stretch, jnp.zeros_like(stretch)])
        middle = self.target.angles.mean()
        turned = (radians + alias - middle + np.pi) % (2 * np.pi) - np.pi + middle
        poses = jnp.clip(warps.turned_about(poses, analysis.pivot, turned).T, *self.bounds)
        return poses, jnp.abs(poses[:, 2] - turned) <= self.poses.step[0] + 1e-3

    def approach(self, poses: Array, alive: Array, strong: Array, floor: Array) -> Candidates:
        """Refines candidates from level to level, and drops those whose patches do not fit.

        A `strong` one has the coarse score of a copy. Aliasing can spoil a copy's fit, so it stays
        until the finest level, and takes more steps at each level while they make it fit better.
        """
        analysis, either = self.target.analysis, self.target.either
        free = self.bounds[0] < self.bounds[1]
        first_steps = _FIRST_STEPS + jnp.where(free[2], 2, free[3].astype(jnp.int32))
        steady = analysis.steadiness[self.coarsest] ** 3
        shares = _FLOOR_SHARES * jnp.where(free[2], _IF_TURNING, 1)
        shares *= jnp.where(np.arange(len(shares)) == 0, steady, 1)

        def step(state: tuple[Array, Array, Array, Array, Candidates]) -> tuple[Any, ...]:
            level, done, poses, previous, before = state
            depth, finest = self.coarsest - level, level == self.finest
            patches = Patches(*(own[level] for own in analysis.patches))
            x, y = jax.vmap(patches.placed)(poses)
            shrink = 1 / (1 << (level + self.octave)).astype(jnp.float32)
            seen = self.pyramid.sample(level + self.octave, x * shrink, y * shrink)
            # Perspective waits until the rest of the pose is near.
            near = (depth > 0) | (done >= _FIRST_STEPS)
            own_free = free & ((np.arange(len(free)) < warps.AFFINE) | near)
            fits = jax.vmap(lambda seen: fit_patches(seen, patches, own_free, either, coarse=True))(
                seen
            )
            own, fit = (jnp.where(either, jnp.abs(v), v) for v in (fits.correlation, before.fit))
            steps = jnp.where(depth == 0, first_steps, 1 + finest)
            steps = jnp.where(len(free) == warps.TILTED, _TILTED_STEPS, steps)
            moving = strong & before.alive & (jnp.abs(fits.step).max(1) > _SETTLED * (1 << level))
            moving &= (done == 0) | (own > previous + _GAIN)
            poses = jax.vmap(
                lambda pose, step: stepped(pose, step, self.bounds, analysis.radius, 1 << level)
            )(poses, fits.step * (moving | (done < steps))[:, None])
            last = done + 1 >= steps + _MORE_STEPS * moving.any()
            stage = jnp.select([depth == 0, depth == 1, finest], [jnp.minimum(done, 1), 2, 4], 3)
            needed = jnp.minimum(
                shares[stage] * jnp.where(last | (depth == 0), 1, 0.5) * floor, floor
            )
            sharp = (depth == 0) | (own >= _SHARP * fit)
            # Defocus spoils the fit of a strong one, so it keeps most of its coarser fit.
            soft = strong & ~sharp
            alive = (jnp.where(soft, _SHARP * fit, own) >= needed) | (strong & ~(finest & last))
            # Within a finer level, each step is compared with the fit that the level began with.
            renewed = (depth == 0) | (last & ((depth == 1) | (strong & (own > fit))))
            mean = jnp.where(soft, _SHARP * before.fit, fits.correlation)
            now = Candidates(
                poses=jnp.where((sharp & last)[:, None], poses, before.poses),
                fit=jnp.where(renewed, mean, before.fit),
                sharp=sharp,
                alive=before.alive & alive,
            )
            finer = jnp.where(finest, -1, level - 1)
            return jnp.where(last, finer, level), (done + 1) * ~last, poses, own, now

        def more(state: tuple[Array, Array, Array, Array, Candidates]) -> Array:
            return (state[0] >= 0) & state[4].alive.any()

        start = Candidates(poses, jnp.zeros(len(poses), jnp.float32), alive, alive)
        state = self.coarsest, jnp.int32(0), poses, start.fit, start
        return loops.while_loop(more, step, state)[4]

    def verify(
        self, candidates: Candidates, ranking: Ranking, floors: Floors, taken: Array
    ) -> tuple[Ranking, Floors]:
        """Ranks the candidates that may be hits, the best first.

        One that fits less than a copy first gets a rough score, after one step of refinement and
        on a few pixels of each cell. It comes up again if that is near enough. A soft one, which
        the patches cannot refine, is then moved by the residuals of that rough look.
        """
        target, query, image = self.target, self.query, self.pyramid.image
        poses, correlation, sharp, alive = candidates
        fits = jnp.where(target.either, jnp.abs(correlation), correlation)
        steps = (sharp | (target.numbers == warps.TILTED)) * jnp.where(
            fits > _WORTH_POLISH, *_POLISH_STEPS[target.numbers]
        )
        signs = jnp.where(target.either & (correlation < 0), np.float32(-1), 1)
        phases = jnp.ceil(target.cell).astype(jnp.int32)

        def rank_best(state: tuple[Array, Array, Array, Ranking, Floors]) -> tuple[Any, ...]:
            fits, doubtful, poses, ranking, floors = state
            best = jnp.argmax(fits)
            rough = doubtful[best] & ((floors.score > -jnp.inf) | (steps[best] == 0))
            own_steps = jnp.where(rough, jnp.minimum(steps[best], 1), steps[best])
            own_phases = jnp.where(rough, jnp.minimum(phases, _ROUGH_PHASES), phases)
            pose = hits.polish(
                image,
                target,
                self.patches,
                self.pyramid.colour,
                poses[best],
                self.bounds,
                own_steps,
            )
            verdict = hits.measure(image, target, self.patches, pose, signs[best], own_phases)
            score = jnp.where(verdict.score > 1 - _EXACT, 1, verdict.score)
            score += query.bias(image.size, pose[0], pose[1])
            verdict = verdict._replace(score=jnp.where(rough, -jnp.inf, score))
            ranking = hits.rank(ranking, target, query, pose, verdict, self.colour)
            # A copy whose pose is still rough can seem a look-alike.
            near = (score + verdict.loss >= floors.score) | (
                verdict.residuals.exact >= _ROUGH_EXACT
            )
            fit = jnp.where(rough & near, fits[best], -jnp.inf)
            pose = loops.cond(
                rough & near & (steps[best] == 0),
                lambda: hits.recentred(target, pose, verdict.residuals, self.bounds),
                lambda: poses[best],
            )
            left = fits.at[best].set(fit), doubtful.at[best].set(False), poses.at[best].set(pose)
            return *left, ranking, self.floors(ranking, taken)

        doubtful = (fits < _SURE_FIT) | ~sharp
        fits = jnp.where(alive, fits + self.bias(poses[:, 0], poses[:, 1]), -jnp.inf)
        start = fits, doubtful, poses, ranking, floors
        return loops.while_loop(lambda state: state[0].max() > state[4].fit, rank_best, start)[3:]
