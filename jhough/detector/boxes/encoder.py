"""From pixels to maps of soft words: the network's tokens, and hand-made features twice as fine."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jhough.detector.boxes.layout import View, Zoom, turned_side
from jhough.detector.pixels import unit_values
from jhough.features import dinov2
from jhough.features.cells import cell_features, steering
from jhough.features.pretrained import Network
from jhough.isk.box_search import MapFrame
from jhough.ops.resample import turn
from jhough.runtime.images import Pixels
from jhough.runtime.sizes import bucket

# The principal axes that are kept of each kind of feature.
_AXES = (160, 24)
# Each is divided by its variance to this power, down to this share of the first one's variance.
_WHITENING, _MIN_VARIANCE = 0.3, 1e-3
# An image is read at every so many pixels, as long as this many lie along each of the network's.
_MIN_SAMPLES = 2

# The maps of a view: its projected tokens, and its hand-made features.
Maps = tuple[Float[Any, "rows cols axes"], Float[Any, "2*rows 2*cols d"]]


class Projection(NamedTuple):
    """Centres one kind of feature, and takes it to its half-whitened principal axes."""

    mean: Float[Any, " d"]
    axes: Float[Any, "d axes"]

    def __call__(self, features: Float[Array, "... d"]) -> Float[Array, "... axes"]:
        """The soft words of some features."""
        return jnp.matmul(features - self.mean, self.axes, precision="highest")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MapEncoder:
    """Describes the views of an image for the box detector.

    Attributes:
        network: gives the tokens.
        colours: takes the image's channels to the network's red, green and blue.
        projections: for the tokens and for the hand-made features.
        zoom: how large it sees an image.
        angles: the least and the greatest degrees to search; None for upright boxes.
        balanced: whether each channel has a range of its own.
    """

    network: Network
    colours: Float[Any, "channels 3"]
    projections: tuple[Projection, ...]
    zoom: Zoom = dataclasses.field(metadata={"static": True})
    angles: tuple[float, float] | None = dataclasses.field(metadata={"static": True})
    balanced: bool = dataclasses.field(metadata={"static": True})

    @property
    def front_end(self) -> str:
        """The name of the network."""
        return self.network.name

    @property
    def channels(self) -> int:
        """The channels of the images that it was trained on."""
        return len(self.colours)

    @property
    def turns(self) -> bool:
        """Whether its boxes may be turned."""
        return self.angles is not None

    def describe(self, pixels: Pixels, view: View) -> tuple[Array, Array]:
        """A view's tokens and hand-made features as they come. The pixels may be traced."""
        image = _render(*_cut(pixels, view), self.channels, view.tokens)
        return _describe(self.network.weights, self.colours, image)

    def maps(self, described: Sequence[Any]) -> Maps:
        """What `frame` needs of the result of `describe`."""
        return _unit_words(self.projections[0], described[0]), described[1]

    def frame(self, maps: Maps, view: View, radians: Any) -> MapFrame:
        """The soft words of a view, on axes that are turned by an angle if the model turns."""
        start, end = view.box[:2], view.box[2:]
        upright = MapFrame(maps, (start + end) / 2, end - start, radians, view.core)
        if self.angles is None:
            return upright._replace(maps=_upright_words(maps, self.projections[1]))
        side = turned_side(view.tokens)
        extent = np.full(2, side * math.sqrt(np.prod(upright.extent / view.tokens)), np.float32)
        turned = _turned_words(upright, self.projections[1], extent, side)
        return upright._replace(maps=turned, extent=extent)


def colour_weights(channels: int) -> np.ndarray:
    """Shares any number of channels out among red, green and blue, in their order."""
    edges = np.linspace(0, channels, 4)
    own = np.arange(channels)[:, None]
    overlap = (np.minimum(own + 1, edges[1:]) - np.maximum(own, edges[:-1])).clip(0)
    return (overlap / overlap.sum(axis=0)).astype(np.float32)


def learn_projections(samples: Sequence[np.ndarray]) -> tuple[Projection, ...]:
    """Principal component analysis of ``[n, d]`` samples of each kind. The words get length 1."""
    projections = []
    for sample, count in zip(samples, _AXES, strict=True):
        centred = sample - (mean := sample.mean(axis=0))
        variance, axes = (
            a[..., -count:] for a in np.linalg.eigh(centred.T @ centred / len(sample))
        )
        gain = (variance.clip(0) + _MIN_VARIANCE * variance[-1] + 1e-12) ** -_WHITENING
        gain /= np.sqrt(variance.clip(0) @ gain**2 + 1e-12)
        projections.append(Projection(mean, axes * gain))
    return tuple(projections)


def _cut(pixels: Pixels, view: View) -> tuple[Pixels, np.ndarray]:
    """The pixels under a view, padded to one of a few sizes, and the view's box among them."""
    start, end = view.box[:2], view.box[2:]
    zoom = (end - start) / np.multiply(view.tokens, dinov2.PATCH)
    step = np.maximum(zoom // _MIN_SAMPLES, 1).astype(int)
    first = np.minimum(np.floor(start).astype(int) + step // 2, pixels.size - 1)
    columns, rows = map(slice, first, np.ceil(end).astype(int), step, strict=True)
    values = pixels.values[rows, columns]
    padding = [(0, bucket(length, minimum=256) - length) for length in values.shape[:2]]
    values = values.__array_namespace__().pad(values, [*padding, (0, 0)], mode="edge")
    box = (view.box.reshape(2, 2) - first - 0.5) / step + 0.5
    return dataclasses.replace(pixels, values=values), box.astype(np.float32)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _render(pixels: Pixels, box: Array, channels: int, tokens: tuple[int, int]) -> Array:
    size = np.multiply(tokens, dinov2.PATCH)
    scale, planes = size / (box[1] - box[0]), jnp.moveaxis(unit_values(pixels, channels), -1, 0)
    planes = jax.image.scale_and_translate(
        planes, (channels, *size[::-1]), (2, 1), scale, -box[0] * scale, "linear"
    )
    return jnp.moveaxis(planes, 0, -1)


@jax.jit
def _describe(weights: dinov2.Weights, colours: Array, image: Array) -> tuple[Array, Array]:
    rgb = jnp.sum(image[..., None] * colours, axis=-2)
    return dinov2.tokens(weights, rgb), cell_features(image)


@jax.jit
def _unit_words(projection: Projection, tokens: Array) -> Array:
    words = projection(tokens)
    return words * jax.lax.rsqrt(jnp.sum(words**2, axis=-1, keepdims=True) + 1e-9)


@jax.jit
def _upright_words(maps: Maps, projection: Projection) -> Maps:
    return maps[0].astype(np.float32), projection(maps[1])


@functools.partial(jax.jit, static_argnums=(3,))
def _turned_words(upright: MapFrame, projection: Projection, extent: Array, side: int) -> Maps:
    """Resamples the maps along turned axes. Tokens stay as they are, and edge directions turn."""
    tokens, cells = upright.maps
    steered = jnp.matmul(cells, steering(upright.radians, cells.shape[2]).T, precision="highest")

    def resampled(words: Array, count: int) -> Array:
        shape = np.array(words.shape[1::-1])
        x, y = ((np.arange(count, dtype=np.float32) + 0.5) / count - 0.5) * extent[:, None]
        at = (
            jnp.stack(turn(x, y[:, None], upright.radians), axis=-1) / upright.extent + 0.5
        ) * shape - 0.5
        total = jnp.zeros((count, count, words.shape[2]))
        for corner in np.ndindex(2, 2):
            index = jnp.floor(at).astype(int) + np.array(corner)
            weight = jnp.prod((1 - jnp.abs(at - index)) * (index >= 0) * (index < shape), axis=-1)
            total += weight[..., None] * words.at[index[..., 1], index[..., 0]].get(mode="clip")
        return total

    return resampled(tokens, side), resampled(projection(steered), 2 * side)
