"""The implicit shape kernel of Zhang and Chen, as pure functions."""

from jhough.isk.features import Features, Grid
from jhough.isk.held_out import HELD_OUT_OPTIMISER, held_out_loss, kernel_size
from jhough.isk.kernel import gram, product, vote_table
from jhough.isk.normalisation import dense_weight, local_weights

__all__ = [
    "HELD_OUT_OPTIMISER",
    "Features",
    "Grid",
    "dense_weight",
    "gram",
    "held_out_loss",
    "kernel_size",
    "local_weights",
    "product",
    "vote_table",
]
