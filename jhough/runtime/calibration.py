"""Turns scores into probabilities, from hits on held-out images."""

import dataclasses

import jax
import numpy as np

# Newton's method on a smooth convex loss in a few unknowns settles in about ten steps.
_NEWTON_STEPS = 25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration:
    """A logistic curve from score to probability. NaN in both means not calibrated."""

    slope: float = np.nan
    offset: float = np.nan

    def probability(self, score: np.ndarray) -> np.ndarray:
        """The probability that a hit with this score is a real object."""
        return 0.5 + 0.5 * np.tanh((self.slope * score + self.offset) / 2)

    @property
    def even_odds(self) -> float:
        """The score at which a hit is as likely right as wrong."""
        return float(-self.offset / self.slope)


def logistic_fit(features: np.ndarray, target: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """Logistic regression by Newton's method: the weights, then the offset, which has no ridge."""
    design = np.column_stack([features, np.ones(len(features))]).astype(np.float64)
    penalty = np.diag([ridge] * features.shape[1] + [0.0])
    line = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        p = 0.5 + 0.5 * np.tanh(design @ line / 2)
        curvature = design.T @ (design * (p * (1 - p))[:, None]) + penalty
        line -= np.linalg.lstsq(curvature, design.T @ (p - target) + penalty @ line)[0]
    return line


def calibrate(score: np.ndarray, correct: np.ndarray) -> Calibration:
    """Fits the curve to hits that are known to be right or wrong, by Platt's method.

    His softened targets keep the slope finite when a threshold separates the two kinds. Returns
    no calibration if one kind is missing, or if higher scores are no more often right.
    """
    right, wrong = np.count_nonzero(correct), np.count_nonzero(~correct)
    if not right or not wrong or np.ptp(score) == 0:
        return Calibration()
    target = np.where(correct, (right + 1) / (right + 2), 1 / (wrong + 2))
    line = logistic_fit(score[:, None], target)
    if not line[0] > 0:
        return Calibration()
    return Calibration(slope=float(line[0]), offset=float(line[1]))
