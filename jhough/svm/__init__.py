"""A differentiable solver for the SVM's dual. Pure; knows nothing of images."""

from jhough.svm.acceleration import accelerated_projected_gradient
from jhough.svm.matrix import Gram, Precomputed, multiply
from jhough.svm.projection import project
from jhough.svm.solver import Solution, solve

__all__ = [
    "Gram",
    "Precomputed",
    "Solution",
    "accelerated_projected_gradient",
    "multiply",
    "project",
    "solve",
]
