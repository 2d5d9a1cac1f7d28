"""What `train` returns: vote tables for each class, on one shared encoder."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from jhough.detector.boxes.encoder import MapEncoder
from jhough.detector.boxes.layout import Sizes
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.shapes import Shape
from jhough.isk import Votes
from jhough.isk.box_search import BoxVotes
from jhough.isk.windows import ScaleWindowKind, WindowKind
from jhough.runtime.calibration import Calibration

Method = Literal["isk", "ism", "m2ht"]
Rule = Literal["covered", "iou"]
# The paper's overlap for its rule, and the IoU that comes to about the same for equal boxes.
USUAL_OVERLAP: dict[Rule, float] = {"covered": 0.5, "iou": 0.3}


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The choices of `train` that are not learned, and that detection and tuning must repeat."""

    method: Method = "isk"
    window: WindowKind = "gaussian"
    scale_window: ScaleWindowKind = "gaussian"
    normalise: bool = True
    mirror: bool | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class KernelSettings:
    """What gradient descent learns for one component.

    Attributes:
        log_bandwidth: of the window function, in model pixels; one number, or ``(x, y)``.
        log_c: the SVM's C, in units of one over the kernel's size.
        log_gain: the weight of each kind of feature.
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


class Learning(NamedTuple):
    """How to learn the settings. `free` is 1 for each that may move, and 0 for the others."""

    free: KernelSettings
    steps: int
    optimiser: optax.GradientTransformation


def free_settings(start: KernelSettings, *, bandwidth: bool, c: bool) -> KernelSettings:
    """Which settings may move. The first gain may not, since only the gains' ratios matter."""
    gains = np.arange(len(start.log_gain)) > 0
    return KernelSettings(log_bandwidth=np.array(bandwidth), log_c=np.array(c), log_gain=gains)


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
    settings: KernelSettings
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
class BoxComponent:
    """The detector for boxes of every size and shape of one class.

    Attributes:
        sizes: of the boxes that it searches.
        mirrored: whether it was trained on mirror images too.
        settings: its bandwidth, C and gains.
        votes: its tables, for the score and for the moves of a box's edges.
        loss_curve: the held-out loss at each step of learning the settings.
    """

    sizes: Sizes = _static()
    mirrored: bool = _static()
    settings: KernelSettings
    votes: BoxVotes
    loss_curve: Float[np.ndarray, " steps"]

    @property
    def table(self) -> Float[np.ndarray, "words rows cols"]:
        """Each soft word's vote from each cell: the network's, and then the hand-made ones."""
        return np.concatenate([np.moveaxis(table[0], -1, 0) for table in self.votes.tables])

    @property
    def bias(self) -> Float[Array, ""]:
        """The votes plus this are the SVM's decision value."""
        return self.votes.bias[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Validation:
    """How a class did on training images that were held out; NaN if there were too few.

    Attributes:
        ap: average precision at an IoU of 0.5.
        precision, recall: at the default threshold.
    """

    ap: float = np.nan
    precision: float = np.nan
    recall: float = np.nan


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
        components: one for all boxes, or one for each aspect ratio of the window detector.
        calibration: from score to probability.
        min_score: the default threshold.
        seen: checksums of its training images, by which `tune` tells them from new ones.
        validation: its accuracy on held-out images.
    """

    label: str = _static()
    size: float = _static()
    clipped: bool = _static()
    suppression: Rule = _static()
    overlap: float = _static()
    components: tuple[Any, ...]
    calibration: Calibration
    min_score: float
    seen: tuple[int, ...] = _static()
    validation: Validation = dataclasses.field(default_factory=Validation)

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
        encoder: what describes an image, for the box detector or for the window detector.
        categories: its classes.
    """

    recipe: TrainingConfig = _static()
    encoder: Encoder | MapEncoder
    categories: tuple[Category, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes."""
        return tuple(category.label for category in self.categories)

    @property
    def trained_on(self) -> tuple[str, ...]:
        """The `io.fingerprint` of each image that it was trained or tuned on."""
        checksums = sorted({checksum for category in self.categories for checksum in category.seen})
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
    def validation(self) -> dict[str, Validation]:
        """The held-out accuracy of each label."""
        return {category.label: category.validation for category in self.categories}

    @property
    def components(self) -> dict[str, Component | BoxComponent]:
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
