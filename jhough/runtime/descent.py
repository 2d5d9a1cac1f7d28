"""The one optimisation loop, which tunes templates and models alike."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax

from jhough.runtime.progress import progress_bar


@dataclasses.dataclass(frozen=True, kw_only=True)
class Descent[Params]:
    """The course of a descent, with one entry for the start and one for each step.

    Attributes:
        path: the parameters that were visited.
        loss: the loss at each.
        held_out: what `validate` said of each; the loss itself without `validate`.
    """

    path: list[Params]
    loss: np.ndarray
    held_out: np.ndarray

    @property
    def best(self) -> Params:
        """The parameters that scored best on held-out data, which may be the start."""
        return self.path[int(np.argmin(np.nan_to_num(self.held_out, nan=np.inf)))]


@functools.partial(jax.jit, static_argnames=("loss", "optimiser"))
def _step[Params](
    params: Params,
    state: optax.OptState,
    batch: Any,
    *,
    loss: Callable[[Params, Any], jax.Array],
    optimiser: optax.GradientTransformation,
) -> tuple[Params, optax.OptState, jax.Array]:
    value, grad = jax.value_and_grad(loss)(params, batch)
    # Line searches, as in L-BFGS, need the extra arguments; other optimisers ignore them.
    updates, state = optax.with_extra_args_support(optimiser).update(
        grad, state, params, value=value, grad=grad, value_fn=lambda p: loss(p, batch)
    )
    return optax.apply_updates(params, updates), state, value


def descend[Params](
    loss: Callable[[Params, Any], jax.Array],
    start: Params,
    batches: Sequence[Any],
    *,
    optimiser: optax.GradientTransformation,
    steps: int,
    validate: Callable[[Params], float] | None = None,
    description: str = "tuning",
    progress: bool = True,
) -> Descent[Params]:
    """Minimises ``loss(params, batch)`` with any optax optimiser, taking the batches in turn.

    The step compiles once for each loss, optimiser and batch shape. `validate` scores parameters on
    held-out data, lower being better; without it the loss must itself be a held-out one.
    """
    params, state = start, optimiser.init(start)
    path, losses, held_out = [], [], []
    for index in progress_bar(range(steps + 1), description, show=progress):
        path.append(params)
        batch = batches[index % len(batches)]
        params, state, value = _step(params, state, batch, loss=loss, optimiser=optimiser)
        losses.append(float(value))
        held_out.append(losses[-1] if validate is None else validate(path[-1]))
    return Descent(path=path, loss=np.array(losses), held_out=np.array(held_out))
