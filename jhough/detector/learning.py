"""What both detectors learn alike: the kernel's settings, and the moves of a box's edges."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jhough.detector.model import KernelSettings, Learning
from jhough.runtime.descent import Descent, descend

# Takes the settings, their squared distance from the usual ones, and a batch. Must be hashable.
Loss = Callable[[KernelSettings, Any, Any], jax.Array]


def descend_settings(
    loss: Loss,
    batch: Any,
    start: KernelSettings,
    usual: KernelSettings,
    learning: Learning,
    *,
    progress: bool,
) -> Descent[KernelSettings]:
    """Descends a held-out loss in the settings that are free."""
    return descend(
        _InFreeSettings(loss),
        start,
        [jax.device_put((learning.free, usual, batch))],
        optimiser=learning.optimiser,
        steps=learning.steps,
        description="learning the settings",
        progress=progress,
    )


@dataclasses.dataclass(frozen=True)
class _InFreeSettings:
    """Equal for equal losses, unlike a closure, so that its program is compiled once."""

    loss: Loss

    def __call__(self, settings: KernelSettings, given: Any) -> jax.Array:
        free, usual, batch = given
        settings = jax.tree.map(jnp.where, free, settings, jax.lax.stop_gradient(settings))
        apart = jax.tree.map(lambda f, a, b: jnp.sum(f * (a - b) ** 2), free, settings, usual)
        return self.loss(settings, sum(jax.tree.leaves(apart)), batch)


def ridge_regression(
    gram: Float[np.ndarray, "n n"], targets: Float[np.ndarray, "n outputs"], ridge: float
) -> tuple[Float[np.ndarray, "outputs n"], Float[np.ndarray, " outputs"]]:
    """The coefficients and the bias of each output. The bias is not penalised."""
    # The last row and column make the coefficients sum to zero, as such a bias needs.
    system = np.pad(gram + float(ridge) * np.eye(len(gram)), (0, 1), constant_values=1)
    system[-1, -1] = 0
    solved = np.linalg.solve(system, np.pad(targets, ((0, 1), (0, 0)))).astype(np.float32)
    return solved[:-1].T, solved[-1]
