"""The box detector's training problem in the open, for those who solve or tune it themselves."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from jhough import isk, svm
from jhough.detector.boxes import fitting
from jhough.detector.boxes.training import Training, labelled_angles, new_encoder, usual_settings
from jhough.detector.inventory import choose_labels, take_inventory
from jhough.detector.model import KernelSettings, Learning, Model, TrainingConfig, free_settings
from jhough.detector.validation import uncalibrated
from jhough.features import load_network
from jhough.io.files import PathLike
from jhough.records import Dataset, JhoughError
from jhough.runtime.options import check_integer
from jhough.runtime.sizes import bucket


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MinedBoxes:
    """The objects of one class and its hardest background, as `mine` found them.

    Attributes:
        features: the pooled features of each box.
        labels: +1, -1, or 0 for padding.
        folds: the fold of each box; those of one object or image share one.
        weights: `train` multiplies each box's C by this, so that every object counts the same.
        validated: the boxes that are not mirror images, and so should count when held out.
    """

    features: isk.BoxFeatures
    labels: Int[np.ndarray, " n"]
    folds: Int[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]
    validated: Bool[np.ndarray, " n"]
    _training: Training

    def kernel(self, bandwidth: ArrayLike | None = None, gains: Any = None) -> isk.BoxKernel:
        """The kernel on these boxes; by default with the usual settings. It works under `grad`."""
        bandwidth = self._training.usual.bandwidth if bandwidth is None else bandwidth
        gains = np.exp(self._training.usual.log_gain) if gains is None else gains
        return isk.BoxKernel(self.features, bandwidth, gains)

    def model(self, kernel: isk.BoxKernel, solution: svm.Solution) -> Model:
        """The model whose score is the decision value of your solution with this kernel.

        Its probabilities and threshold come from the same SVM, trained without each fold.
        """
        (learner,), coefficients = self._training.learners, np.asarray(solution.coefficients)
        # The greatest coefficient is C, or else C does not matter.
        c = np.abs(coefficients / self.weights.clip(1e-9)).max() * kernel.size(self.labels > 0)
        log_bandwidth, log_c, log_gain = (
            np.log(np.asarray(v, np.float32)) for v in (kernel.bandwidth, c, kernel.gains)
        )
        learner.settings = KernelSettings(
            log_bandwidth=log_bandwidth, log_c=log_c, log_gain=log_gain
        )
        learner.refit(deltas=True)
        return self._with(
            kernel.votes(coefficients[None], np.ravel(solution.bias)), calibrated=True
        )

    def model_of_table(self, votes: isk.BoxVotes) -> Model:
        """The model that scores with the first output of your own tables.

        Its hits have no probability, and its threshold suits margins at ±1.
        """
        return self._with(votes, calibrated=False)

    def _with(self, votes: isk.BoxVotes, *, calibrated: bool) -> Model:
        training, (learner,) = self._training, self._training.learners
        shapes = [
            [np.shape(leaf)[1:] for leaf in jax.tree.leaves(own)] for own in (votes, learner.deltas)
        ]
        if shapes[0] != shapes[1]:
            raise JhoughError(
                f"one output's tables must have the shapes {shapes[1]}, not {shapes[0]}"
            )
        ((category, _),) = training.categories()
        votes = fitting.with_deltas(jax.device_get(votes), 0, learner.deltas)
        components = (dataclasses.replace(category.components[0], votes=votes),)
        if not calibrated:
            category = uncalibrated(training.inventory, category.label, components)
        category = dataclasses.replace(category, components=components)
        return Model(recipe=TrainingConfig(), encoder=training.encoder, categories=(category,))


def mine(
    data: Dataset,
    *,
    label: str | None = None,
    weights: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
) -> MinedBoxes:
    """Describes the boxes of one class, and mines its negatives under the usual settings.

    Args:
        data: from `read_dataset` or `make_dataset`.
        label: the class, where the data has several.
        weights: a folder with the network, as in `train`.
        seed: draws the boxes and the folds.
        progress: shows bars on standard error.
    """
    if len(names := choose_labels(data, label)) > 1:
        raise JhoughError(f"the data has boxes of {', '.join(names)}; choose one with label=")
    inventory = take_inventory(data, names, progress=progress)
    training = Training(
        inventory,
        new_encoder(inventory, load_network(weights), labelled_angles(inventory)),
        {names[0]: usual_settings(inventory)},
        mirror=None,
        rng=np.random.default_rng(check_integer("seed", seed, 0)),
        progress=progress,
    )
    training.run(
        Learning(free_settings(fitting.USUAL, bandwidth=False, c=False), 0, isk.HELD_OUT_OPTIMISER)
    )
    problem = training.learners[0].problem()
    padded = problem.padded(bucket(len(problem.labels), minimum=1024))
    return MinedBoxes(**padded._asdict(), _training=training)
