"""Codebooks: from descriptors to the words that vote."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jhough.ops.fusion import stored
from jhough.ops.kmeans import kmeans, nearest

# Each principal axis is divided by its variance to this power. On validation images, half of a
# full whitening beat both none and all.
_WHITENING = 0.25
# Axes with less than this share of the first one's variance are not amplified further.
_MIN_VARIANCE = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Codebook:
    """The words for one kind of descriptor.

    Attributes:
        projection: takes a descriptor to the space of the centres.
        centres: one for each word.
        picks: how many words a feature gets: the nearest in each of so many interleaved groups,
            which takes one pass over the distances.
    """

    projection: Float[Array, "d dimensions"]
    centres: Float[Array, "words dimensions"]
    picks: int = dataclasses.field(metadata={"static": True})

    def __call__(self, descriptors: Float[Array, "*n d"]) -> Int[Array, "*n picks"]:
        """The words of each descriptor. Not differentiable."""
        # Dense descriptors lie in memory with the features last, and stay so.
        points = jnp.einsum("da,...d->a...", self.projection, descriptors, precision="highest")
        points = jnp.moveaxis(stored(points), 0, -1)
        return nearest(points, self.centres, groups=self.picks)[0]

    def soft(self, descriptors: Float[Array, "n d"], temperature: float) -> Float[Array, "n words"]:
        """A differentiable stand-in for the one-hot words: a softmax over each group.

        The temperature is a share of the mean squared distance to the nearest word.
        """
        points = jnp.matmul(descriptors, self.projection, precision="highest")
        distance = jnp.sum((points[:, None] - self.centres) ** 2, axis=-1)
        logits = -distance / jax.lax.stop_gradient(temperature * distance.min(axis=1).mean() + 1e-9)
        groups = jnp.arange(len(self.centres)) % self.picks == jnp.arange(self.picks)[:, None]
        return jax.nn.softmax(logits[:, None], where=groups).sum(axis=1)


def learn_codebook(
    key: PRNGKeyArray, descriptors: Float[Array, "n d"], *, words: int, picks: int, dimensions: int
) -> Codebook:
    """Clusters descriptors by k-means, on their first principal axes. All sizes are static."""
    centred = descriptors - descriptors.mean(axis=0)
    variance, axes = jnp.linalg.eigh(jnp.matmul(centred.T, centred, precision="highest"))
    share = variance / jnp.maximum(variance[-1], jnp.finfo(variance.dtype).tiny)
    projection = (axes / (jnp.maximum(share, 0) + _MIN_VARIANCE) ** _WHITENING)[:, -dimensions:]
    points = jnp.matmul(descriptors, projection, precision="highest")
    centres = kmeans(key, points, count=words)
    return Codebook(projection=projection, centres=centres, picks=min(picks, words))
