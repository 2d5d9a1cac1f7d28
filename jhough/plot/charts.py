"""Charts: precision and recall of an evaluation, and the loss during tuning."""

import numpy as np
from jaxtyping import Float
lazy from matplotlib.figure import Figure

from jhough.plot.canvas import legend, panels
lazy from jhough.metrics import Report

# The false positives per image that papers show.
_FPPI_RANGE = (0.01, 10)


def curves(report: Report) -> Figure:
    """Draws precision against recall, and recall against false positives per image."""
    figure, ((left, right),) = panels(1, 2, width=5, height=4.2)
    handles = {}
    for label, one in report.labels.items():
        curve = one.curve
        recall, precision = np.append(0, curve.recall), np.append(1, curve.precision)
        (handles[f"{label} (AP {one.ap:.3f})"],) = left.step(recall, precision, where="pre")
        fppi = np.concatenate([[0], curve.fppi, [np.inf]]).clip(*_FPPI_RANGE)
        right.step(fppi, np.append(recall, recall[-1]), where="post")
    left.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    right.set(xlabel="false positives per image", ylabel="recall", xscale="log")
    right.set(xlim=_FPPI_RANGE, ylim=(0, 1.02))
    for axes in (left, right):
        axes.grid(alpha=0.3)
    legend(left, handles, loc="lower left")
    figure.suptitle(report.heading)
    return figure


def descent(
    loss: Float[np.ndarray, " steps"],
    held_out: Float[np.ndarray, " steps"] | None = None,
    *,
    title: str = "",
) -> Figure:
    """Draws the training loss and the held-out loss at each step, and marks the minimum."""
    series = {"loss": loss}
    if held_out is not None and not np.array_equal(loss, held_out):
        series["held-out loss"] = held_out
    figure, (row,) = panels(1, len(series), width=4.5, height=3.5)
    for axes, (name, values) in zip(row, series.items(), strict=True):
        axes.plot(values)
        axes.set(xlabel="step", ylabel=name)
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    if np.isfinite(values).any():
        axes.plot(np.nanargmin(values), np.nanmin(values), "o")
    figure.suptitle(title, parse_math=False)
    return figure
