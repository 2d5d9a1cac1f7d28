"""`train`: from labelled images to a model."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
from jax.sharding import Mesh

from jhough import isk
from jhough.detector import validation
from jhough.detector.boxes.training import (
    Training,
    labelled_angles,
    new_encoder,
    of_one_size,
    usual_settings,
)
from jhough.detector.front_ends import DenseSift, FrontEnd
from jhough.detector.inventory import Inventory, choose_labels, take_inventory
from jhough.detector.keypoints import KeypointSift
from jhough.detector.model import (
    KernelSettings,
    Learning,
    Method,
    Model,
    TrainingConfig,
    free_settings,
)
from jhough.detector.windows.encoder import MAX_WORDS
from jhough.detector.windows.fitting import Kernel
from jhough.detector.windows.training import learn_categories, prepare
from jhough.features.pretrained import Network, NetworkUnavailableError, load_network
from jhough.io.files import PathLike
from jhough.isk.windows import ScaleWindowKind, WindowKind
from jhough.ops.sharding import check_mesh
from jhough.records import Dataset, JhoughError, JhoughWarning
from jhough.runtime.options import angle_range, check_integer, check_positive, one_of

_FRONT_ENDS: dict[str, FrontEnd] = {"dense": DenseSift(), "sift": KeypointSift()}
# Steps of descent: they reach a factor of nine either way, and the last is 6%.
STEPS = 8
WORDS = 512
# An object spans a descriptor at the least, and the largest window at the most.
_RESOLUTIONS = (20, 320)
# Given this many boxes of each class, the window detector is tried too: if the objects are of one
# size, or else if the box detector has this held-out AP. Below that, a tie is mostly chance: on
# horses the two tie, and the box detector does better on other images.
_ENOUGH_TO_COMPARE, _EASY = 15, 0.99
# For objects of one size, it is kept even if its held-out AP is this much lower.
_NETWORK_GAIN = 0.01


def train(
    data: Dataset,
    *,
    labels: Sequence[str] | str | None = None,
    seed: int = 0,
    front_end: FrontEnd | str = "auto",
    weights: PathLike | None = None,
    angles: tuple[float, float] | None = None,
    words: int | None = None,
    resolution: int | None = None,
    method: Method = "isk",
    window: WindowKind = "gaussian",
    scale_window: ScaleWindowKind = "gaussian",
    bandwidth: float | tuple[float, float] | None = None,
    c: float | None = None,
    normalise: bool = True,
    shapes: int | None = None,
    mirror: bool | None = None,
    steps: int = STEPS,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Model:
    """Trains a detector on labelled boxes. No option is needed.

    There are two detectors. The box detector votes with a pretrained network's features, and suits
    anything. The window detector votes with hand-made words, is far quicker to run, and suits rigid
    things. `words`, `resolution`, `method`, `window`, `shapes` and `mesh` are its options alone,
    and choose it.

    Args:
        data: from `read_dataset` or `make_dataset`.
        labels: the classes to learn; by default all.
        seed: the same seed gives the same model on a CPU.
        front_end: "auto" keeps the network where it pays on held-out images, and "dinov2" always.
            The window detector takes "dense", "sift" for the paper's keypoints, or a `FrontEnd`.
        weights: a folder with DINOv2's model.safetensors. By default it comes from the hub.
        angles: the least and the greatest degrees by which objects may be turned. By default none,
            or those of the labels if they are turned boxes. It needs the network.
        words: the size of the codebook for the first kind of descriptor; by default 512.
        resolution: the root of an object's area in model pixels; by default 36 to 75.
            The time of `detect` goes with its square.
        method: "isk", or one of the paper's baselines: "ism" or "m2ht".
        window: "gaussian", "epanechnikov" or "uniform".
        scale_window: for keypoints: "gaussian" in log scale, or the paper's hard "gate".
        bandwidth: in model pixels, in which an object is some 60 across; one number or ``(x, y)``.
            By default it is learned.
        c: the SVM's C, in units of one over `isk.kernel_size`. By default it is learned.
        normalise: for keypoints: weights each by the inverse of their density.
        shapes: aspect ratios for each class. By default as few as fit its boxes; the paper has 2.
        mirror: trains on mirror images too. By default, if held-out images say that they help.
        steps: of gradient descent on the settings; 0 learns none.
        mesh: devices that share the Gram matrices and the mining.
        progress: shows bars, and each class's held-out accuracy, on standard error.
    """
    names = choose_labels(data, labels)
    recipe = TrainingConfig(
        method=one_of("method", method, get_args(Method)),
        window=one_of("window", window, get_args(WindowKind)),
        scale_window=one_of("scale_window", scale_window, get_args(ScaleWindowKind)),
        normalise=bool(normalise),
        mirror=None if mirror is None else bool(mirror),
    )
    if not isinstance(front_end, FrontEnd):
        one_of("front_end", front_end, ("auto", "dinov2", *_FRONT_ENDS))
    check_positive("bandwidth", bandwidth, [(), (2,)])
    check_positive("c", c, [()])
    job = _Job(
        names=names,
        recipe=recipe,
        given={"log_bandwidth": bandwidth, "log_c": c},
        steps=check_integer("steps", steps, 0),
        seed=check_integer("seed", seed, 0),
        progress=progress,
    )
    windows = functools.partial(
        job.train_windows,
        front_end=front_end
        if isinstance(front_end, FrontEnd)
        else _FRONT_ENDS.get(front_end, DenseSift()),
        words=WORDS if words is None else check_integer("words", words, 1, MAX_WORDS),
        resolution=None
        if resolution is None
        else check_integer("resolution", resolution, *_RESOLUTIONS),
        shapes=None if shapes is None else check_integer("shapes", shapes, 1, 16),
        mesh=check_mesh(mesh),
    )
    for_windows = front_end not in ("auto", "dinov2") or (method, window) != ("isk", "gaussian")
    for_windows |= any(option is not None for option in (words, resolution, shapes, mesh))
    for_boxes = front_end == "dinov2" or angles is not None
    if for_windows and for_boxes:
        raise JhoughError(
            'angles= and front_end="dinov2" need the box detector, and the other options given are '
            "those of the window detector; leave one or the other out"
        )
    angles = own if any(own := angle_range(angles)) else None
    inventory = take_inventory(data, names, progress=progress)
    if for_boxes:
        model, _ = job.train_boxes(inventory, load_network(weights), angles)
    else:
        model = windows(inventory) if for_windows else job.train_either(inventory, weights, windows)
    validation.report(model.categories, show=progress)
    return model


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Job:
    """The options that both detectors share. `given` has the settings that stay fixed."""

    names: list[str]
    recipe: TrainingConfig
    given: dict[str, Any]
    steps: int
    seed: int
    progress: bool

    def start(self, usual: KernelSettings) -> tuple[KernelSettings, Learning]:
        logs = {
            key: np.log(np.float32(value)) for key, value in self.given.items() if value is not None
        }
        free = free_settings(usual, bandwidth="log_bandwidth" not in logs, c="log_c" not in logs)
        learning = Learning(free, self.steps, isk.HELD_OUT_OPTIMISER)
        return dataclasses.replace(usual, **logs), learning

    def train_either(
        self, inventory: Inventory, weights: PathLike | None, windows: Callable[[Inventory], Model]
    ) -> Model:
        """The box detector, unless the network is of no use or cannot be had."""
        # Tight crops give the network nothing of the scenes that it would see later.
        if inventory.tight.mean() > 0.5:
            return windows(inventory)
        try:
            network = load_network(weights)
        except NetworkUnavailableError as error:
            warnings.warn(f"{error}. Training with hand-made features", JhoughWarning, stacklevel=3)
            return windows(inventory)
        model, easy = self.train_boxes(inventory, network, None)
        if not easy:
            return model
        plain, gain = windows(inventory), _NETWORK_GAIN * of_one_size(inventory)
        return plain if _held_out_ap(plain) + gain >= _held_out_ap(model) else model

    def train_boxes(
        self, inventory: Inventory, network: Network, angles: tuple[float, float] | None
    ) -> tuple[Model, bool]:
        """The box detector, and whether the task is so easy that the network may be needless."""
        start, learning = self.start(usual_settings(inventory))
        training = Training(
            inventory,
            new_encoder(inventory, network, angles or labelled_angles(inventory)),
            dict.fromkeys(self.names, start),
            mirror=self.recipe.mirror,
            rng=np.random.default_rng(self.seed),
            progress=self.progress,
        )
        training.run(learning)
        categories = tuple(category for category, _ in training.categories())
        model = Model(recipe=self.recipe, encoder=training.encoder, categories=categories)
        fewest = np.unique(inventory.label, return_counts=True)[1].min()
        guessed = len(training.inventory.label) > len(inventory.label)
        easy = _held_out_ap(model) >= _EASY or of_one_size(inventory)
        return model, easy and fewest >= _ENOUGH_TO_COMPARE and not (guessed or inventory.turned)

    def train_windows(self, inventory: Inventory, *, mesh: Mesh | None, **options: Any) -> Model:
        """The window detector."""
        if inventory.turned:
            message = "the window detector does not turn, so it learns the labels' upright boxes"
            warnings.warn(message, JhoughWarning, stacklevel=2)
        rng, recipe, progress = np.random.default_rng(self.seed), self.recipe, self.progress
        mirror = recipe.mirror is not False
        corpus = prepare(
            inventory, self.names, mirror=mirror, rng=rng, progress=progress, **options
        )
        start, learning = self.start(Kernel.of(corpus.encoder, (1, 1), recipe).usual_settings())
        starts = {label: [start] * len(corpus.of(label)) for label in self.names}
        learned = learn_categories(
            corpus, recipe, starts, learning, rng=rng, progress=progress, mesh=mesh
        )
        return Model(recipe=recipe, encoder=corpus.encoder, categories=tuple(c for c, _ in learned))


def _held_out_ap(model: Model) -> float:
    return float(np.mean([np.nan_to_num(own.ap) for own in model.validation.values()]))
