"""What a search is given: a template as arrays, and the limits on its hits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jhough.contrast import warps
from jhough.contrast.cells import GRID
from jhough.contrast.score import Settings
from jhough.ops.pyramid import Raster, Values
from jhough.ops.resample import take

_ENDLESS = np.array([[-np.inf], [np.inf]], np.float32)
# Two hits are one object from this intersection over union of their rotated boxes. Copies that
# hide a third of each other stay apart.
_OVERLAP = 0.3
# Refinement of a tilted pose may leave the ranges by these radians and this log scale. Two tilts in
# turn add up to a small turn, and perspective changes the size across the image.
TILT_SLACK = np.array([0.2, 0.15], np.float32)


class TiltedViews(NamedTuple):
    """The tilted views of a template that the dense search tries.

    Attributes:
        stretch: of each, as in `warps`.
        points: at each level, the edge points of each, from its centre. Padding has weights of 0.
        limits: of the stretch and the perspective of a pose; the last two are 0 for an affine map.
    """

    stretch: Float[Values, "views 2"]
    points: Float[Values, "levels views 4 n"]
    limits: Float[Values, " 4"]


class Analysis(NamedTuple):
    """What a search needs of a template's picture, chosen once when the template is made.

    None of it is learned, and the score of a pose reads the picture itself. All are float32, so
    that `jax.grad` takes a whole template.

    Attributes:
        level: how many times the picture is halved for the dense search.
        points: at each level, the edge points for `propose`, from the pixel that holds the centre.
        patches: those of each level, stacked.
        patch_pixels: the columns and the rows of the patches that fix the final pose.
        shifted_score: at each level, the coarse score of a copy that lies between pixels.
        radius: the root mean square distance of the edges from the centre.
        colour: the weights of the channels that the points and the patches were taken in.
        chance: the scores that an unrelated photograph reaches, at each of `CHANCE_BLURS`.
        order: of rotational symmetry: 1 for none, 4 for a square, and 0 for a disc.
        pivot: the centre of that symmetry, from the picture's centre.
        aliases: the radians after which it looks nearly the same, from 0; NaN for padding.
        views: None unless the template may be tilted.
        checksum: of the picture and the options that all this came from.
    """

    level: Any
    points: Any
    patches: Any
    patch_pixels: Any
    shifted_score: Any
    radius: Any
    colour: Any
    chance: Any
    order: Any
    pivot: Any
    aliases: Any
    views: Any
    checksum: Any


class Target(NamedTuple):
    """A template as arrays alone, so that one program serves many.

    Attributes:
        picture: in 0..1, NaN where it is masked.
        analysis: of the picture.
        settings: the constants of the score.
        bounds: the least and the greatest radians and log scale.
        either: whether the negative counts too.
        shrink: the picture is scored at least this many times smaller.
        range_ratio: the picture's range over the image's, each in its own units.
        contrast: the least and the greatest size of a hit's contrast.
        corners: the x and the y of its box, from its centre.
        threshold: the score from which the default answer holds a hit.
        number: tells its hits from those of other targets.
    """

    picture: Raster
    analysis: Analysis
    settings: Settings
    bounds: Float[Values, "2 2"]
    either: Bool[Values, ""]
    shrink: Int[Values, ""]
    range_ratio: Float[Values, ""]
    contrast: Float[Values, " 2"]
    corners: Float[Values, "2 4"]
    threshold: Float[Values, ""]
    number: Int[Values, ""]

    @property
    def period(self) -> Float[Array, ""]:
        """The radians after which the picture looks the same."""
        return 2 * np.pi / jnp.maximum(self.analysis.order, 1)

    @property
    def wraps(self) -> Bool[Array, ""]:
        """Whether the angles span a period, so that refinement may cross their ends."""
        return self.bounds[1, 0] - self.bounds[0, 0] >= self.period - 1e-4

    @property
    def pose_length(self) -> int:
        """The length of its poses."""
        return warps.PLAIN if self.analysis.views is None else warps.TILTED

    @property
    def pose_bounds(self) -> Float[Array, "2 numbers"]:
        """The least and the greatest pose that refinement may reach."""
        unbounded = (np.arange(4) < 2) | ((np.arange(4) == 2) & self.wraps)
        bounds = jnp.where(unbounded, _ENDLESS, jnp.concatenate([self.bounds] * 2, axis=1))
        if self.analysis.views is None:
            return bounds
        slack = TILT_SLACK * jnp.stack([self.analysis.order > 0, True])
        more = jnp.concatenate([np.zeros(2, np.float32), slack, self.analysis.views.limits])
        return jnp.pad(bounds, [(0, 0), (0, 4)]) + np.sign(_ENDLESS) * more

    @property
    def angles(self) -> Float[Array, " 2"]:
        """The radians to try: a symmetric picture needs one period."""
        return jnp.where(
            self.wraps, np.array([-0.5, 0.5], np.float32) * self.period, self.bounds[:, 0]
        )

    @property
    def cell(self) -> Float[Array, " 2"]:
        """The picture's pixels along one cell of the score, for x and for y."""
        return jnp.maximum(self.picture.size.astype(np.float32) / GRID, self.shrink)

    def colours(self, channels: int) -> Float[Array, "n c"]:
        """The colours of an image that are searched in turn. A grey template may show in any."""
        if self.picture.values.shape[1] == 1:
            return jnp.eye(channels, dtype=jnp.float32)
        return jnp.asarray(self.analysis.colour)[None]


class Query(NamedTuple):
    """Which hits are wanted.

    Attributes:
        minimum: the least score.
        tops: how many hits are wanted at any score, and how many at or above the threshold.
        overlap: the intersection over union from which the worse of two hits is dropped.
        hollow: whether parts that hook into each other may overlap more.
        prune: false scores every peak of the dense search.
        region: the box in which a hit's centre must lie.
        offset: where this part of the image starts in the whole.
        share: of the whole image that this part is.
        prior: what each pixel adds to the score of a hit centred there, and the most that any
            pixel near it does; None for nothing.
    """

    minimum: Float[Values, ""]
    tops: Float[Values, " 2"]
    overlap: Float[Values, ""]
    hollow: Bool[Values, ""]
    prune: Bool[Values, ""]
    region: Float[Values, " 4"]
    offset: Float[Values, " 2"]
    share: Float[Values, ""]
    prior: Float[Values, "2 capacity"] | None

    @classmethod
    def of(cls, overlap: float | None, **fields: Any) -> Query:
        """A query with the suppression that a caller's `overlap` asks for."""
        # At 1, a hit that two peaks or two parts lead to would count twice.
        return cls(
            overlap=np.float32(min(overlap or _OVERLAP, 0.99)),
            hollow=np.bool(overlap is None),
            **fields,
        )

    def bias(self, size: Array, x: Array, y: Array, slack: Array | None = None) -> Array:
        """What the region and the prior add at some points, or the most within `slack` of them."""
        (x0, y0, x1, y1), far = self.region, 0 if slack is None else slack
        inside = (x >= x0 - far) & (x <= x1 + far) & (y >= y0 - far) & (y <= y1 + far)
        if self.prior is None:
            return jnp.where(inside, np.float32(0), -jnp.inf)
        # A hit on a pixel's border, give or take refinement's error, is in the later pixel.
        column, row = (
            jnp.clip(v + 0.25, 0, n - 1).astype(jnp.int32)
            for v, n in zip((x, y), size, strict=True)
        )
        return jnp.where(
            inside, take(self.prior[int(slack is not None)], row * size[0] + column), -jnp.inf
        )
