"""The implicit shape kernel of Zhang and Chen, as pure functions."""

from jhough.isk.features import Features, Grid
from jhough.isk.kernel import gram, product, vote_table
from jhough.isk.normalisation import dense_weight, local_weights

__all__ = [
    "Features",
    "Grid",
    "dense_weight",
    "gram",
    "local_weights",
    "product",
    "vote_table",
]
