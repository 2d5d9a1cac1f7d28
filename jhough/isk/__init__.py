"""The implicit shape kernel of Zhang and Chen, as pure functions."""

from jhough.isk.baselines import Votes, implicit_shape_model, max_margin_hough
from jhough.isk.box_kernel import BoxFeatures, BoxKernel
from jhough.isk.box_search import BoxVotes
from jhough.isk.boxes import pool_boxes, score_all_boxes, score_boxes, vote_maps
from jhough.isk.codebook import Codebook, learn_codebook
from jhough.isk.dense import LocalFeatures, dense_features, dense_margin
from jhough.isk.features import Features, Grid
from jhough.isk.held_out import HELD_OUT_OPTIMISER, held_out_loss, kernel_size
from jhough.isk.kernel import gram, product, vote_table
from jhough.isk.normalisation import dense_weight, local_weights
from jhough.isk.voting import feature_votes, vote

__all__ = [
    "HELD_OUT_OPTIMISER",
    "BoxFeatures",
    "BoxKernel",
    "BoxVotes",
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
    "pool_boxes",
    "product",
    "score_all_boxes",
    "score_boxes",
    "vote",
    "vote_maps",
    "vote_table",
]
