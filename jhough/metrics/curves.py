"""Precision, recall and false positives as the threshold falls, and the figures read off them."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jhough.metrics.marking import IGNORED, RIGHT


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """One point for each hit that counts, best first.

    Attributes:
        score: the threshold that admits this hit and all better ones.
        precision: the fraction of those hits that is right.
        recall: the fraction of the objects that they find.
        fppi: wrong hits for each image.
        objects: how many there are to find.
    """

    score: Float[np.ndarray, " n"]
    precision: Float[np.ndarray, " n"]
    recall: Float[np.ndarray, " n"]
    fppi: Float[np.ndarray, " n"]
    objects: int

    @property
    def ap(self) -> float:
        """Average precision over all points, as in Pascal VOC since 2010."""
        return float(np.diff(self.recall, prepend=0) @ self._envelope())

    @property
    def eer(self) -> float:
        """Recall where it equals precision, which is at as many hits as there are objects."""
        return float(self.recall[: self.objects].max(initial=0))

    def sampled_ap(self, points: int) -> float:
        """Mean precision at evenly spaced recalls: 11 in VOC 2007, 101 in COCO."""
        first = np.searchsorted(self.recall, np.linspace(0, 1, points))
        return float(np.append(self._envelope(), 0)[first].mean())

    def recall_at(self, fppi: float) -> float:
        """The highest recall with at most this many false positives per image."""
        return float(self.recall[self.fppi <= fppi].max(initial=0))

    def _envelope(self) -> np.ndarray:
        """The best precision at each recall or any higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]


def curve(
    score: Float[np.ndarray, " n"], marks: Int[np.ndarray, " n"], *, objects: int, images: int = 1
) -> Curve:
    """Ranks marked hits, pooled over images in any order.

    `objects` counts the labelled boxes that are neither difficult nor crowds.
    """
    score, marks = np.asarray(score), np.asarray(marks)
    order = np.argsort(-score, kind="stable")
    order = order[marks[order] != IGNORED]
    right = np.cumsum(marks[order] == RIGHT)
    admitted = np.arange(1, len(order) + 1)
    return Curve(
        score=score[order],
        precision=right / admitted,
        recall=right / max(objects, 1),
        fppi=(admitted - right) / images,
        objects=objects,
    )
