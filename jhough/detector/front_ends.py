"""Front ends, which find and describe local features: their interface, and the default one."""

import dataclasses
from typing import Any, Protocol, runtime_checkable

from jhough import isk
from jhough.isk import LocalFeatures


@runtime_checkable
class FrontEnd(Protocol):
    """Turns an ``[h, w, channels]`` image of about 0..1 into local features. Must be hashable.

    A front end with a `margin` is dense. It is a JAX function, run on square tiles of the image at
    every scale, and returns a feature for each `stride` × `stride` cell inside the margin, row by
    row. One whose `margin` is None finds keypoints. It is run once, on a whole NumPy image, and
    returns any number of features, each with a scale.
    """

    @property
    def stride(self) -> int:
        """Model pixels from one cell of the voting grid to the next."""

    @property
    def margin(self) -> int | None:
        """Pixels of context that a dense front end needs round its cells."""

    def __call__(self, image: Any) -> LocalFeatures:
        """The features of an image or a tile."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DenseSift:
    """Descriptors of edges and colour at every cell, computed in JAX: `isk.dense_features`."""

    stride: int = 5

    @property
    def margin(self) -> int:
        """Pixels of context round the cells."""
        return isk.dense_margin(self.stride)

    def __call__(self, image: Any) -> LocalFeatures:
        """The features of a tile."""
        return isk.dense_features(image, stride=self.stride)
