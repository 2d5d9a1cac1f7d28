"""One colour and one octave of scales: its peaks, and their refinement from level to level."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jhough.contrast import forecast, warps
from jhough.contrast.alignment import Patches, fit_patches, stepped
from jhough.contrast.forecast import Probes
from jhough.contrast.proposals import PoseGrid, Queue, propose
from jhough.contrast.target import Target
from jhough.contrast.verification import chance_at, undersampling
from jhough.ops.pyramid import Pyramid
from jhough.ops.resample import take, turn

_LOG_2 = np.float32(np.log(2))
# Steps of refinement at the coarsest level, with two more for angle or one for scale. Each finer
# level has one, and the finest two. A tilted pose takes this many at every level.
_FIRST_STEPS, _TILTED_STEPS = 2, 3
# A peak is strong from this share of the level's shifted score.
_STRONG = 0.9
# A strong one takes up to this many more steps at a level, while they are this share of its pixels
# and raise its fit by this much. Steps that gain less lead a soft or grainy copy astray.
_MORE_STEPS, _SETTLED, _GAIN = 3, 0.15, 0.05
# A level moves a pose only if it fits this share as well as the coarse ones.
_SHARP = 0.7


class Candidates(NamedTuple):
    """Peaks on their way through the levels.

    Attributes:
        level: of the template, for the next step; -1 after the last.
        done: the steps taken at that level.
        coarse: the score of the peak.
        trial: the pose of the next step.
        pose: from the finest level at which it fitted well.
        fit: the correlation of its patches there; negated for a negative.
        latest: the size of that correlation at the last step.
        sharp: whether that level was the last. A soft or grainy copy would drift at finer ones.
        features: of the last step.
        coarse_features: of the last step at the coarsest level, which blur and grain spoil least.
    """

    level: Int[Array, " n"]
    done: Int[Array, " n"]
    coarse: Float[Array, " n"]
    trial: Float[Array, "n numbers"]
    pose: Float[Array, "n numbers"]
    fit: Float[Array, " n"]
    latest: Float[Array, " n"]
    sharp: Bool[Array, " n"]
    features: Float[Array, "n features"]
    coarse_features: Float[Array, "n features"]


def octaves(target: Target) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The first and the last octave of a target's scales."""
    first, last = jnp.floor(target.bounds[:, 1] / _LOG_2 + 0.5).astype(jnp.int32)
    return first, last


def levels(target: Target) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The finest and the coarsest of a target's levels that a search at scale 1 reads."""
    finest = 31 - lax.clz(target.shrink)
    return finest, jnp.maximum(target.analysis.level.astype(jnp.int32), finest)


class Octave(NamedTuple):
    """What a search in one colour and one octave works with.

    Attributes:
        pyramid: the image in that colour.
        target: the template.
        probes: of its picture.
        bounds: the least and the greatest pose.
        poses: those of the dense search, with scales measured within the octave.
        number: the image's level lies this much above the template's.
        coarsest, finest: the template's levels that candidates pass through.
        chance: the score that chance reaches at this size.
    """

    pyramid: Pyramid
    target: Target
    probes: Probes
    bounds: Float[Array, "2 numbers"]
    poses: PoseGrid
    number: Int[Array, ""]
    coarsest: Int[Array, ""]
    finest: Int[Array, ""]
    chance: Float[Array, ""]

    @classmethod
    def of(cls, pyramid: Pyramid, target: Target, number: Array) -> "Octave":
        """The scales around 2 to the power of `number`."""
        finest, coarsest = (jnp.maximum(level, -number) for level in levels(target))
        ends = _LOG_2 * (number + np.array([-0.5, 0.5], np.float32))
        log_scales, analysis = jnp.clip(ends, *target.bounds[:, 1]), target.analysis
        ranges = jnp.stack([target.angles, log_scales - _LOG_2 * number], axis=1)
        return cls(
            pyramid=pyramid,
            target=target,
            probes=Probes.of(target.picture),
            bounds=target.pose_bounds,
            poses=PoseGrid.over(ranges, analysis.radius * jnp.exp(ranges[1, 1]) / (1 << coarsest)),
            number=number,
            coarsest=coarsest,
            finest=finest,
            chance=chance_at(analysis.chance, undersampling(target.cell * jnp.exp(log_scales[1]))),
        )

    @property
    def level(self) -> Int[Array, ""]:
        """The image's level of the dense search."""
        return self.coarsest + self.number

    @property
    def shifted_score(self) -> Float[Array, ""]:
        """The coarse score of a copy that lies between pixels."""
        return self.target.analysis.shifted_score[self.coarsest]

    def is_strong(self, coarse: Array) -> Array:
        """Whether peaks score as a copy would."""
        return coarse > _STRONG * self.shifted_score

    def peaks(self, **options: Any) -> Queue:
        """The dense search, with the other options of `propose`."""
        own = self.target.analysis
        points = own.points[:, None] if own.views is None else own.views.points
        either = self.target.either
        return propose(
            self.pyramid, self.level, points[self.coarsest], self.poses, either=either, **options
        )

    def centres(self, place: Array) -> tuple[Array, Array]:
        """The centres of some pixels of the dense search's level, in the image's frame."""
        pitch, factor = jnp.maximum(self.pyramid.layout[self.level, 3], 1), 1 << self.level
        x, y = (2 * index + 1 for index in (lax.rem(place, pitch), lax.div(place, pitch)))
        return x * factor * np.float32(0.5), y * factor * np.float32(0.5)

    def starts(
        self, queue: Queue, place: Array, alias: Array
    ) -> tuple[Float[Array, "n numbers"], Array]:
        """The poses of some peaks, turned further about the pivot, and which are allowed."""
        pitch, factor = self.pyramid.layout[self.level, 3], 1 << self.coarsest
        analysis, index = self.target.analysis, take(queue.pose, place + pitch + 1) & 0xFFFF
        radians, log_scale = self.poses.at(index)
        log_scale += _LOG_2 * self.number
        between = queue.summits(place, pitch) * (1 << self.level)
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

    def candidates(self, poses: Float[Array, "n numbers"], coarse: Array) -> Candidates:
        """Peaks before their first step."""
        none, fit = jnp.zeros((len(poses), forecast.FEATURES), jnp.float32), jnp.zeros_like(coarse)
        done = jnp.zeros(len(poses), jnp.int32)
        return Candidates(
            done + self.coarsest, done, coarse, poses, poses, fit, fit, fit == 0, none, none
        )

    def step(self, before: Candidates) -> tuple[Candidates, Float[Array, "n inputs"]]:
        """Takes one Gauss-Newton step for each candidate. Also gives the inputs of its forecast.

        All are taken to be at the level of the first. A strong one takes more steps at each level,
        while they make it fit better.
        """
        analysis, either = self.target.analysis, self.target.either
        level, done, free = before.level[0], before.done, self.bounds[0] < self.bounds[1]
        depth, finest = self.coarsest - level, level == self.finest
        patches = Patches(*(own[level] for own in analysis.patches))
        x, y = jax.vmap(patches.placed)(before.trial)
        shrink = 1 / (1 << (level + self.number)).astype(jnp.float32)
        seen = self.pyramid.sample(level + self.number, x * shrink, y * shrink)

        def measure(seen: Array, pose: Array, done: Array) -> tuple[Array, Array, Array]:
            # Perspective waits until the rest of the pose is near.
            near = (np.arange(len(free)) < warps.AFFINE) | (depth > 0) | (done >= _FIRST_STEPS)
            fit = fit_patches(seen, patches, free & near, either, coarse=True)
            sign = jnp.where(fit.correlation < 0, np.float32(-1), 1)
            colours, gain = self.probes.features(
                self.pyramid.image, self.pyramid.colour, pose, sign
            )
            way = jnp.abs(fit.step).max() / (1 << level)
            features = [jnp.minimum(way, 1), *forecast.patch_features(fit, patches, gain), *colours]
            return fit.step, fit.correlation, jnp.stack(features)

        step, correlation, features = jax.vmap(measure)(seen, before.trial, done)
        own, fit = jnp.abs(correlation), jnp.abs(before.fit)
        first_steps = _FIRST_STEPS + jnp.where(free[2], 2, free[3].astype(jnp.int32))
        steps = jnp.where(depth == 0, first_steps, 1 + finest)
        steps = steps if analysis.views is None else jnp.maximum(steps, _TILTED_STEPS)
        strong = self.is_strong(before.coarse)
        moving = strong & (jnp.abs(step).max(1) > _SETTLED * (1 << level))
        moving &= (done == 0) | (own > before.latest + _GAIN)
        step *= (moving | (done < steps))[:, None]
        move = jax.vmap(stepped, (0, 0, None, None, None))
        trial = move(before.trial, step, self.bounds, analysis.radius, 1 << level)
        last = done + 1 >= steps + _MORE_STEPS * moving
        sharp = (depth == 0) | (own >= _SHARP * fit)
        # Within a finer level, each step is compared with the fit that the level began with.
        renewed = (depth == 0) | (last & ((depth == 1) | (strong & (own > fit))))
        # Defocus spoils the fit of a strong one, so it keeps most of its coarser fit.
        correlation = jnp.where(strong & ~sharp, _SHARP * before.fit, correlation)
        now = Candidates(
            level=jnp.where(last, jnp.where(finest, -1, level - 1), level),
            done=(done + 1) * ~last,
            coarse=before.coarse,
            trial=trial,
            pose=jnp.where((sharp & last)[:, None], trial, before.pose),
            fit=jnp.where(renewed, correlation, before.fit),
            latest=own,
            sharp=sharp,
            features=features,
            coarse_features=jnp.where(depth == 0, features, before.coarse_features),
        )
        context = jax.vmap(self._context, (None, 0))(level, done)
        history = features, before.features, before.coarse_features
        return now, jnp.hstack([before.coarse[:, None], *history, context])

    def _context(self, level: Array, done: Array) -> Float[Array, " n"]:
        """What the forecast is told of the stage and of the template, each within about 0 to 1."""
        depth, free = self.coarsest - level, self.bounds[0] < self.bounds[1]
        stage = [depth == 0, jnp.minimum(depth, 3) / 3, done == 0, level == self.finest]
        stage += [jnp.minimum(level + self.number, 4) / 4, self.shifted_score, self.chance]
        kind = free[2], free[3], len(free) == warps.TILTED, len(self.probes.values) > 1
        area = jnp.log(self.target.picture.size.prod() / 4.0**self.coarsest) / 4 - 1
        return jnp.stack([jnp.float32(value) for value in (*stage, *kind, area)])
