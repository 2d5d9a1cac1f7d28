"""The implicit shape kernel of Zhang and Chen, as pure functions."""

from jhough.isk.baselines import Votes, implicit_shape_model, max_margin_hough
from jhough.isk.codebook import Codebook, learn_codebook
from jhough.isk.dense import LocalFeatures, dense_features, dense_margin
from jhough.isk.features import Features, Grid
from jhough.isk.held_out import HELD_OUT_OPTIMISER, held_out_loss, kernel_size
from jhough.isk.kernel import gram, product, vote_table
from jhough.isk.normalisation import dense_weight, local_weights
from jhough.isk.voting import feature_votes, vote

__all__ = [
    "HELD_OUT_OPTIMISER",
    "Codebook",
    "Features",
    "Grid",
    "LocalFeatures",
    "Votes",
    "dense_features",
    "dense_margin",
    "dense_weight",
    "feature_votes",
    "gram",
    "held_out_loss",
    "implicit_shape_model",
    "kernel_size",
    "learn_codebook",
    "local_weights",
    "max_margin_hough",
    "product",
    "vote",
    "vote_table",
]
