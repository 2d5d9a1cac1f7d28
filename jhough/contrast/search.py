"""The whole search for one template in one image, as one function of fixed shapes.

It halves the image, scores every place and pose at a coarse level, and takes the peaks best first.
Each is refined from level to level on a few patches, for as long as its forecast can reach the
score that it needs. Those that last are scored on every pixel, and ranked.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jhough.contrast import forecast, hits
from jhough.contrast.alignment import Patches
from jhough.contrast.fitted import fitted_weights
from jhough.contrast.octave import Candidates, Octave, levels, octaves
from jhough.contrast.proposals import Batching, Queue
from jhough.contrast.ranking import Ranking
from jhough.contrast.residuals import ramp
from jhough.contrast.target import Query, Target
from jhough.contrast.verification import plainness
from jhough.contrast.warps import PLAIN
from jhough.ops import loops
from jhough.ops.pyramid import Raster, build_pyramid

# Below this fit a large candidate is scored roughly first. That score may be too low by this share.
_SURE_FIT, _ROUGH_ERROR = 0.9, 0.2
# The score leaps where a covered copy has enough exact edges, so this share of them is near too.
_ROUGH_EXACT = 0.35
# A score this close to 1 is an exact copy's, less rounding.
_EXACT = 1e-4
# No forecast needs to pass this, so that exact copies all come up, and their contrasts decide.
_MAX_NEEDED = 0.95
# The least coarse score of a peak that is taken, as a share of the level's shifted score. For a hit
# at the threshold it is linear in that, within limits, and higher if the template is plain.
_SLOPE, _OFFSET, _LOWEST, _HIGHEST, _IF_PLAIN = 0.65, 0.08, 0.4, 0.66, 0.14
# With so many poses to choose from, chance passes the lowest one nearly everywhere.
_LOWEST_IF_TILTED = 0.55
# It rises to the first of these for a perfect copy, and falls by the second toward a score of 0.
# The rise starts half way, since a grainy or covered copy scores well above what its peak suggests.
_FOR_A_COPY, _FALL = 0.66, 0.9
# Hits below the threshold are looked for among this many peaks, and four more for each one wanted.
_SPARE_PEAKS = 96
# The first batch has at most this many peaks for each hit that is wanted.
_FIRST_PEAKS = 8
# Where a thing is drawn again at another size, its details move a little and mislead the patches.
# So a candidate that is within the first of these under chance is fitted again on its whole window.
# That counts only from the second, since a look-alike would otherwise have two chances to pass.
_NEAR_MISS, _CONVINCING = 0.15, 0.9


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
    colours, patches = target.colours(image.values.shape[1]), hits.final_patches(target)
    first, last = octaves(target)

    def search_colour(colour: Array, ranking: Ranking) -> Ranking:
        top = levels(target)[1] + last
        pyramid = build_pyramid(image, colours[colour], top, step=batching.pixels)

        def search_octave(number: Array, ranking: Ranking) -> Ranking:
            octave = Octave.of(pyramid, target, number)
            own = PeakSearch(octave, patches, query, colour, batching)
            bias = None if query.prior is None else lambda place: own.bias(*octave.centres(place))
            queue = octave.peaks(bias=bias, places=places, batching=batching, axis_name=axis_name)
            return own.run(queue, ranking)

        return loops.fori_loop(first, last + 1, search_octave, ranking)

    return loops.fori_loop(0, len(colours), search_colour, ranking)


def coarse_floor(octave: Octave, needed: Array) -> Float[Array, ""]:
    """The least coarse score of a peak that may lead to a hit with this score."""
    analysis = octave.target.analysis
    lowest = _LOWEST if analysis.views is None else _LOWEST_IF_TILTED
    usual = jnp.clip(_SLOPE * octave.chance + _OFFSET, lowest, _HIGHEST)
    usual += _IF_PLAIN * plainness(octave.chance)
    rise = jnp.maximum(_FOR_A_COPY - usual, 0) * ramp(needed, (1 + analysis.chance[0]) / 2, 1)
    return octave.shifted_score * (usual + rise - _FALL * ramp(needed, analysis.chance[0], 0))


class Survivors(NamedTuple):
    """Candidates that have been through all levels.

    Attributes:
        pose, fit, sharp: as in `Candidates`.
        expected: the median of its forecast, with the prior's bias.
        bound: the most that it may score; -inf once it is dropped or ranked.
        rough: whether its next score is a rough one.
        refitted: whether it has had its second try, after a near miss.
    """

    pose: Float[Array, "n numbers"]
    fit: Float[Array, " n"]
    sharp: Bool[Array, " n"]
    expected: Float[Array, " n"]
    bound: Float[Array, " n"]
    rough: Bool[Array, " n"]
    refitted: Bool[Array, " n"]


class _Refining(NamedTuple):
    """Candidates, the prior's bias at each, and their latest forecasts as in `Survivors`."""

    candidate: Candidates
    bias: Float[Array, " n"]
    expected: Float[Array, " n"]
    bound: Float[Array, " n"]


class Progress(NamedTuple):
    """The hits so far, the peaks taken, and the score that a further hit needs."""

    ranking: Ranking
    taken: Int[Array, ""]
    needed: Float[Array, ""]


class PeakSearch(NamedTuple):
    """Follows up the peaks of one octave.

    Attributes:
        octave: where they lie.
        patches: those that fix the final pose.
        query, batching: as given to `search`.
        colour: which of the target's colours this is.
    """

    octave: Octave
    patches: Patches
    query: Query
    colour: Int[Array, ""]
    batching: Batching

    def bias(self, x: Array, y: Array) -> Array:
        """The most that the region and the prior add within refinement's reach of some points."""
        return self.query.bias(self.octave.pyramid.image.size, x, y, 2 << self.octave.level)

    def progress(self, ranking: Ranking, taken: Array) -> Progress:
        """The progress, with the score that the next hit needs.

        Hits above the threshold are always looked for. Those below it, which `top` may want, are
        looked for among the first peaks that are taken.
        """
        query = self.query
        sure = jnp.where(query.minimum > -jnp.inf, query.minimum, self.octave.target.threshold)
        sure = jnp.maximum(ranking.cutoffs[1], sure)
        early = taken < _SPARE_PEAKS * query.share + 4 * query.tops[0]
        spare = early & (query.minimum == -jnp.inf)
        needed = jnp.where(spare, jnp.minimum(ranking.cutoffs[0], sure), sure)
        return Progress(ranking, taken, jnp.where(query.prune, needed, -jnp.inf))

    def run(self, queue: Queue, ranking: Ranking) -> Ranking:
        """Takes peaks until the best one left cannot lead to a score that is wanted."""
        aliases, batch = self.octave.target.analysis.aliases, self.batching.candidates
        alias_count = jnp.sum(~jnp.isnan(aliases), dtype=jnp.int32)

        def floor(now: Progress) -> Array:
            finite = jnp.abs(now.needed) < jnp.inf
            return jnp.where(finite, coarse_floor(self.octave, now.needed), now.needed)

        def more(state: tuple[Queue, Progress]) -> Array:
            queue, now = state
            return (queue.best.max() > floor(now)) & ~now.ranking.overflows(self.query.tops[1])

        def take_batch(state: tuple[Queue, Progress]) -> tuple[Queue, Progress]:
            # While few hits are wanted, the first few peaks may spare the rest their refinement.
            maximum = state[1].taken + _FIRST_PEAKS * jnp.maximum(self.query.tops[1], 1)
            queue, coarse, place = state[0].pop(batch, maximum)

            def try_alias(alias: Array, now: Progress) -> Progress:
                poses, allowed = self.octave.starts(queue, place, aliases[alias])
                wanted = allowed & (coarse > floor(now))
                return self.verify(self.refine_and_prune(poses, coarse, wanted, now.needed), now)

            now = loops.fori_loop(0, alias_count, try_alias, state[1])
            taken = now.taken + alias_count * jnp.sum(coarse > -jnp.inf, dtype=jnp.int32)
            return queue, self.progress(now.ranking, taken)

        start = queue, self.progress(ranking, jnp.int32(0))
        return loops.while_loop(more, take_batch, start)[1].ranking

    def refine_and_prune(
        self, poses: Array, coarse: Array, wanted: Array, needed: Array
    ) -> Survivors:
        """Refines peaks from level to level, until their forecasts fall short."""
        octave, weights = self.octave, fitted_weights("forecast")
        bias = jnp.where(wanted, self.bias(poses[:, 0], poses[:, 1]), -jnp.inf)
        settings, chance = octave.target.settings, octave.target.analysis.chance[0]
        slack = jnp.maximum(needed - jnp.maximum(_MAX_NEEDED, chance), 0)
        slack += forecast.allowance(settings)
        # A template that is tuned to spare look-alikes lets them pass.
        chance = jnp.where(settings.strictness < 1, np.inf, chance)
        large = (octave.target.cell.max() > hits.ROUGH_PHASES) & (needed > -jnp.inf)

        def step(state: _Refining) -> _Refining:
            now, inputs = octave.step(state.candidate)
            own = forecast.forecast(inputs, weights)
            bound = own.bound(now.level < 0, chance, slack) + state.bias
            # Aliasing can spoil the first steps of a copy, so a strong peak gets some more.
            exempt = octave.is_strong(now.coarse) & (now.level == octave.coarsest)
            bound = jnp.where(exempt | (bound >= needed), bound, -jnp.inf)
            return _Refining(now, state.bias, own.median + state.bias, bound)

        def urgency(state: _Refining) -> Array:
            return jnp.where(state.bound > -jnp.inf, state.candidate.level, -1)

        # The queue's scores include the prior.
        start = octave.candidates(poses, coarse - jnp.where(bias > -jnp.inf, bias, 0))
        end, _, expected, bound = loops.work_through(
            step, urgency, _Refining(start, bias, bias, bias), self.batching.refined
        )
        rough = (large & (jnp.abs(end.fit) < _SURE_FIT)) | ~end.sharp
        return Survivors(
            end.pose, end.fit, end.sharp, expected, bound, rough, jnp.zeros_like(rough)
        )

    def verify(self, left: Survivors, now: Progress) -> Progress:
        """Scores and ranks the candidates that may still be hits, the likeliest first.

        After a rough score, one comes up again if that is near enough.
        """
        target, query, pyramid = self.octave.target, self.query, self.octave.pyramid
        zooms = (target.bounds[0, 1] < target.bounds[1, 1]) & (target.pose_length == PLAIN)

        def priorities(state: tuple[Survivors, Progress]) -> Array:
            left, now = state
            alive = (left.bound >= now.needed) & (left.bound > -jnp.inf)
            return jnp.where(alive, left.expected, -jnp.inf)

        def rank_best(state: tuple[Survivors, Progress]) -> tuple[Survivors, Progress]:
            (left, now), best = state, jnp.argmax(priorities(state))
            start, fit, sharp, _, bound, rough, refitted = (field[best] for field in left)
            pose, scored = hits.examine(
                pyramid, target, self.patches, start, fit, sharp, rough, query.minimum - _EXACT
            )
            score = jnp.where(scored.score > 1 - _EXACT, 1, scored.score)
            score += query.bias(pyramid.image.size, pose[0], pose[1])
            unranked = rough | (refitted & (scored.score < _CONVINCING))
            ranked = scored._replace(score=jnp.where(unranked, -jnp.inf, score))
            ranking = hits.rank(now.ranking, target, query, pose, ranked, self.colour)
            near = score >= now.needed - _ROUGH_ERROR * jnp.abs(now.needed)
            again = rough & (near | (scored.residuals.exact >= _ROUGH_EXACT))
            shortfall = target.analysis.chance[0] - scored.score
            missed = (shortfall > 0) & (shortfall < _NEAR_MISS)
            retry = missed & zooms & ~rough & ~refitted
            again, sharp = again | retry, sharp & ~retry
            moved = loops.cond(
                again & hits.is_soft(target, sharp),
                lambda: hits.recentred(target, pose, scored.residuals),
                lambda: start,
            )
            here = np.arange(len(left.fit)) == best
            left = left._replace(
                pose=jnp.where(here[:, None], moved, left.pose),
                bound=jnp.where(here, jnp.where(again, bound, -jnp.inf), left.bound),
                rough=left.rough & ~here,
                refitted=left.refitted | (here & retry),
                sharp=jnp.where(here, sharp, left.sharp),
            )
            return left, self.progress(ranking, now.taken)

        def more(state: tuple[Survivors, Progress]) -> Array:
            return priorities(state).max() > -jnp.inf

        return loops.while_loop(more, rank_best, (left, now))[1]
