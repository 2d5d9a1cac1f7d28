"""The weights of the two small networks that ship with the package."""

from importlib import resources

import numpy as np


def fitted_weights(name: str) -> dict[str, np.ndarray]:
    """Those of the module with this name."""
    with (resources.files(__package__) / f"{name}.npz").open("rb") as file, np.load(file) as saved:
        return dict(saved)
