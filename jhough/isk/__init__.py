"""The implicit shape kernel of Zhang and Chen, as pure functions."""

from jhough.isk.baselines import Votes, implicit_shape_model, max_margin_hough
from jhough.isk.features import Features, Grid
from jhough.isk.held_out import HELD_OUT_OPTIMISER, held_out_loss, kernel_size
from jhough.isk.kernel import gram, product, vote_table
from jhough.isk.normalisation import dense_weight, local_weights

__all__ = [
    "HELD_OUT_OPTIMISER",
    "Features",
    "Grid",
    "Votes",
    "dense_weight",
    "gram",
    "held_out_loss",
    "implicit_shape_model",
    "kernel_size",
    "local_weights",
    "max_margin_hough",
    "product",
    "vote_table",
]
