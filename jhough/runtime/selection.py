"""Suppression of any number of boxes, with few compiled programs."""

import jax
import numpy as np

from jhough.ops.suppression import suppress
from jhough.runtime.sizes import bucket, pad_to

_suppress = jax.jit(suppress, static_argnames="rule")


def distinct(
    boxes: np.ndarray, score: np.ndarray, overlap: float, rule: str = "iou", top: int | None = None
) -> np.ndarray:
    """The indices of the upright or rotated boxes that survive `ops.suppress`, best first."""
    order = np.argsort(-score, kind="stable")[: np.count_nonzero(score > -np.inf)]
    if len(order) < 2:
        return order[:top]
    size = bucket(int(np.ceil(np.sqrt(len(order)))), steps=1) ** 2  # 256, 1,024 and so on
    boxes, score = np.float32(boxes[order]), np.float32(score[order])
    padded = pad_to(boxes, size), pad_to(score, size, fill=-np.inf)
    count = size if top is None else min(int(top), size)
    keep = _suppress(*padded, threshold=float(overlap), rule=rule, max_kept=count)
    return order[np.asarray(keep)[: len(order)]]
