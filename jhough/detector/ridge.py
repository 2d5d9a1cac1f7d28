"""Kernel ridge regression, by which both detectors learn to move a box's edges."""

import numpy as np
from jaxtyping import Float


def ridge_regression(
    gram: Float[np.ndarray, "n n"], targets: Float[np.ndarray, "n outputs"], ridge: float
) -> tuple[Float[np.ndarray, "outputs n"], Float[np.ndarray, " outputs"]]:
    """The coefficients and the bias of each output. The bias is not penalised."""
    # The last row and column make the coefficients sum to zero, as such a bias needs.
    system = np.pad(gram + float(ridge) * np.eye(len(gram)), (0, 1), constant_values=1)
    system[-1, -1] = 0
    solved = np.linalg.solve(system, np.pad(targets, ((0, 1), (0, 0)))).astype(np.float32)
    return solved[:-1].T, solved[-1]
