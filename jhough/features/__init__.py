"""The box detector's front ends, as pure functions: a pretrained network, and hand-made cells."""

from jhough.features.cells import cell_features
from jhough.features.dinov2 import tokens
from jhough.features.pretrained import Network, load_network

__all__ = ["Network", "cell_features", "load_network", "tokens"]
