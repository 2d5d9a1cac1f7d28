"""Suppression of any number of boxes, with few compiled programs."""

import jax
import numpy as np

from jhough.ops.suppression import suppress
from jhough.runtime.sizes import bucket, pad_to

_suppress = jax.jit(suppress, static_argnames="rule")


def distinct(boxes: np.ndarray, score: np.ndarray, overlap: float, rule: str = "iou") -> np.ndarray:
    """The indices of the upright or rotated boxes that survive `ops.suppress`, best first."""
    keep = score > -np.inf
    if len(score) > 1:
        size = bucket(int(np.ceil(np.sqrt(len(score)))), steps=1) ** 2  # 256, 1,024 and so on
        padded = pad_to(boxes.astype(np.float32), size), pad_to(score, size, fill=-np.inf)
        keep = np.asarray(_suppress(*padded, threshold=float(overlap), rule=rule))
    order = np.argsort(-score, kind="stable")
    return order[keep[order]]
