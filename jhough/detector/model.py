"""What `train` returns: vote tables for each class, on one shared encoder."""

import dataclasses
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Float

from jhough.detector.encoder import Encoder
from jhough.detector.shapes import Shape
from jhough.isk import Votes
from jhough.isk.windows import ScaleWindowKind, WindowKind
from jhough.runtime.calibration import Calibration

Method = Literal["isk", "ism", "m2ht"]
Rule = Literal["covered", "iou"]
# The paper's overlap for its rule, and the IoU that comes to about the same for equal boxes.
USUAL_OVERLAP: dict[Rule, float] = {"covered": 0.5, "iou": 0.3}


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The choices of `train` that are not learned, and that detection and tuning must repeat."""

    method: Method
    window: WindowKind
    scale_window: ScaleWindowKind
    normalise: bool
    mirror: bool | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What gradient descent learns for one window.

    Attributes:
        log_bandwidth: of the window function, in model pixels; one number, or ``(x, y)``.
        log_c: the SVM's C, in units of one over `isk.kernel_size`.
        log_gain: the weight of each kind of descriptor.
    """

    log_bandwidth: Float[Array | np.ndarray, "*axes"]
    log_c: Float[Array | np.ndarray, ""]
    log_gain: Float[Array | np.ndarray, " kinds"]

    @property
    def bandwidth(self) -> np.ndarray:
        """The bandwidth in model pixels."""
        return np.exp(np.asarray(self.log_bandwidth))

    @property
    def c(self) -> float:
        """The SVM's C."""
        return float(np.exp(np.asarray(self.log_c)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Component:
    """The detector for one aspect ratio of one class.

    Attributes:
        shape: its window.
        mirrored: whether it was trained on mirror images too.
        settings: its bandwidth, C and gains.
        table: each word's vote from each cell.
        bias: the votes plus this are the SVM's decision value.
        edge_table: each word's vote for moving the four edges, in units of the box's sides.
        edge_bias: the votes plus this are the move.
        loss_curve: the held-out loss at each step of learning the settings.
    """

    shape: Shape = _static()
    mirrored: bool = _static()
    settings: Settings
    table: Float[Array, "words rows cols"]
    bias: Float[Array, ""]
    edge_table: Float[Array, "words rows cols 4"]
    edge_bias: Float[Array, " 4"]
    loss_curve: Float[np.ndarray, " steps"]

    @property
    def votes(self) -> Votes:
        """The table with its bias."""
        return Votes(self.table, self.bias)

    def voting_with(self, votes: Votes) -> "Component":
        """The same component with another table and bias."""
        return dataclasses.replace(self, table=votes.table, bias=votes.bias)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Category:
    """One class.

    Attributes:
        label: its name.
        size: the root of the area of its typical training box, in pixels; a hit's scale is 1 there.
        clipped: whether its boxes stop at the frame, as its labels did.
        suppression: how the overlap of two hits is measured.
        overlap: from this overlap the worse one is dropped.
        components: one for each aspect ratio.
        calibration: from score to probability.
        min_score: the default threshold.
        seen: checksums of its training images, by which `tune` tells them from new ones.
    """

    label: str = _static()
    size: float = _static()
    clipped: bool = _static()
    suppression: Rule = _static()
    overlap: float = _static()
    components: tuple[Component, ...]
    calibration: Calibration
    min_score: float
    seen: np.ndarray

    @property
    def edges(self) -> list[Votes]:
        """Each component's table of the edges' moves, with its bias."""
        return [Votes(part.edge_table, part.edge_bias) for part in self.components]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A trained detector for one class or several. A pytree; `jhough.save` writes it to a file.

    Attributes:
        recipe: how it was trained.
        encoder: its front end and codebooks.
        categories: its classes.
    """

    recipe: Recipe = _static()
    encoder: Encoder
    categories: tuple[Category, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes."""
        return tuple(category.label for category in self.categories)

    @property
    def trained_on(self) -> tuple[str, ...]:
        """The `io.fingerprint` of each image that it was trained or tuned on."""
        checksums = np.unique(np.concatenate([category.seen for category in self.categories]))
        return tuple(f"{checksum:08x}" for checksum in checksums)

    @property
    def thresholds(self) -> dict[str, float]:
        """The default threshold of each label."""
        return {category.label: float(category.min_score) for category in self.categories}

    @property
    def min_score(self) -> float | dict[str, float]:
        """The default threshold: a number for one class, and `thresholds` for several."""
        return self.thresholds if len(self.labels) > 1 else self.thresholds[self.labels[0]]

    @property
    def components(self) -> dict[str, Component]:
        """Every component by name: its label, and a number where the class has several."""
        return {
            category.label + (f" {number}" if len(category.components) > 1 else ""): component
            for category in self.categories
            for number, component in enumerate(category.components, 1)
        }

    def vote_tables(self) -> dict[str, np.ndarray]:
        """The ``[words, rows, cols]`` table of each component, for `plot.vote_tables`."""
        return {name: np.asarray(part.table) for name, part in self.components.items()}

    def curves(self) -> dict[str, np.ndarray]:
        """The held-out loss at each step of learning each component, for `plot.descent`."""
        return {name: part.loss_curve for name, part in self.components.items()}

    def __repr__(self) -> str:
        return f"Model(labels={self.labels}, front_end={self.encoder.front_end})"
