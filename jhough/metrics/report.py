"""The figures of an evaluation, as a record, a table and JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping

from jhough.metrics.curves import Curve

_HEADINGS = {
    "ap": "AP",
    "ap_voc07": "VOC07 AP",
    "ap_coco": "COCO AP",
    "ap_coco50": "COCO AP50",
    "eer": "EER",
    "recall_at_1_fppi": "R@1 FPPI",
    "recall_at_01_fppi": "R@0.1 FPPI",
    "count_error": "count error",
}
_ROTATED_HEADINGS = {"angle_error": "angle error", "direction_error": "direction error"}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Figures:
    """How well objects were found. All but the errors run from 0 to 1, the best.

    Attributes:
        ap: average precision over all points.
        ap_voc07: the same at the 11 recalls of Pascal VOC 2007.
        ap_coco: COCO's AP, the mean over IoU 0.5 to 0.95, whatever `iou` and `distance` are.
        ap_coco50: COCO's AP at IoU 0.5.
        eer: the recall at which precision equals it.
        recall_at_1_fppi: the recall with one false positive per image.
        recall_at_01_fppi: the recall with one in ten images.
        count_error: the mean absolute error of an image's count, at the default threshold.
        angle_error: the median angle between the sides of a right hit and those of its rotated
            label, from 0 to 45 degrees. NaN for upright labels, or if no hit is right.
        direction_error: the same between their first edges, from 0 to 180 degrees. It is meaningful
            if each label starts at its object's own top left corner.
    """

    ap: float
    ap_voc07: float
    ap_coco: float
    ap_coco50: float
    eer: float
    recall_at_1_fppi: float
    recall_at_01_fppi: float
    count_error: float
    angle_error: float = math.nan
    direction_error: float = math.nan


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LabelReport(Figures):
    """The figures of one label, and the `curve` that they come from."""

    curve: Curve = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Report(Figures):
    """The mean figures over labels. ``report[label]`` has one label's own; ``print`` shows all.

    Attributes:
        labels: the figures of each label.
        images: how many were scored.
        criterion: when a hit is right, in words.
        rotated: whether the labels are rotated boxes.
        trained_on: how many of the images the model or template was trained or tuned on.
    """

    labels: Mapping[str, LabelReport] = dataclasses.field(repr=False)
    images: int
    criterion: str
    rotated: bool = False
    trained_on: int = 0

    @property
    def heading(self) -> str:
        """What the figures were measured on, and how."""
        heading = f"{self.images} images; a hit is right at {self.criterion}"
        leak = f"\n{self.trained_on} of these images served for training: the figures are too high"
        return heading + leak * bool(self.trained_on)

    def __getitem__(self, label: str) -> LabelReport:
        return self.labels[label]

    def __str__(self) -> str:
        table = [["label", "objects", *self._headings.values()]]
        table += [self._row(name, str(one.curve.objects), one) for name, one in self.labels.items()]
        table += [self._row("mean", "", self)] if len(self.labels) > 1 else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
            for row in table
        ]
        return "\n".join([self.heading, *lines])

    def to_json(self) -> str:
        """The figures as one JSON object, without the curves. NaN becomes null."""
        labels = {
            name: {"objects": one.curve.objects, **self._json(one)}
            for name, one in self.labels.items()
        }
        summary = {name: getattr(self, name) for name in ("images", "trained_on", "criterion")}
        return json.dumps({**summary, **self._json(self), "labels": labels})

    @property
    def _headings(self) -> dict[str, str]:
        return _HEADINGS | _ROTATED_HEADINGS if self.rotated else _HEADINGS

    def _json(self, figures: Figures) -> dict[str, float | None]:
        values = {name: getattr(figures, name) for name in self._headings}
        return {name: None if math.isnan(value) else value for name, value in values.items()}

    def _row(self, name: str, objects: str, figures: Figures) -> list[str]:
        values = self._json(figures).values()
        return [name, objects, *("-" if value is None else f"{value:.3f}" for value in values)]
