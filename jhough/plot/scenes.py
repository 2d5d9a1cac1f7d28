"""Pictures of images and what was found in them, of templates, and of votes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from jhough.metrics.overlap import as_corners
from jhough.plot.canvas import image_panels, legend, panels, show_image, show_map, show_pixels
from jhough.records import Example, Hits

# Bright enough to stand out on photographs.
_COLOURS = (
    "#00e676",
    "#ff4081",
    "#ffd600",
    "#00b0ff",
    "#ff9100",
    "#d500f9",
    "#18ffff",
    "#ff1744",
    "#c6ff00",
    "#8c9eff",
    "#bcaaa4",
    "#ffb3e6",
    "#26a69a",
)
# More captions than this hide the objects.
_MAX_CAPTIONS = 30
_WORDS_SHOWN = 7
_ARROWS_ALONG_A_SIDE = 32


def hits(
    image: Shaped[np.ndarray, "y x *channel"],
    found: Hits,
    *,
    heat: Float[np.ndarray, "y x"] | None = None,
    truth: Example | Float[np.ndarray, "m 4"] | Float[np.ndarray, "m 4 2"] | None = None,
) -> Figure:
    """Draws the hits' rotated outlines, labels and scores on the image.

    Args:
        image: the image that was searched.
        found: its hits. Each score is written at the hit's first corner.
        heat: a score map to draw beside it, such as `score_map` gives.
        truth: labels to draw dashed: an example, upright boxes, or the corners of rotated ones.
    """
    image = np.asanyarray(image)
    figure, row = image_panels(image, 1 if heat is None else 2)
    show_image(row[0], image)
    handles = {}
    if isinstance(truth, Example):
        truth = truth.box if truth.corners is None else truth.corners
    if truth is not None:
        corners = as_corners(truth)
        dashes = {"color": "white", "gapcolor": "black", "linestyle": "--", "linewidth": 1}
        handles["labelled"] = _outlines(row[0], corners, **dashes)
    for index, label in enumerate(np.unique(found.label)):
        own, colour = found[found.label == label], _COLOURS[index % len(_COLOURS)]
        handles[f"{label}: {len(own)}"] = _outlines(row[0], own.corners, color=colour)
        row[0].plot(*own.xy.T, "+", color=colour, markersize=4)
        if len(found) <= _MAX_CAPTIONS:
            _captions(row[0], own, colour)
    if handles:
        _legend_above(row[0], handles)
    if not len(found):
        row[0].set_title("nothing found", loc="right")
    if heat is not None:
        scale = row[1].inset_axes((1.02, 0, 0.03, 1))
        figure.colorbar(show_map(row[1], np.asarray(heat)), cax=scale)
        row[1].set_title("score map")
    return figure


def template(
    picture: Shaped[np.ndarray, "h w *channel"],
    *,
    field: Float[np.ndarray, "h w 2"] | None = None,
    mask: Shaped[np.ndarray, "h w"] | None = None,
    title: str = "",
) -> Figure:
    """Draws a template's picture, its gradient field ``(x, y)`` and its mask."""
    picture = np.asarray(picture)
    figure, (row,) = panels(1, 1 + (field is not None) + (mask is not None), width=4, height=4.2)
    show_image(row[0], picture)
    row[0].set_title("picture")
    if field is not None:
        _show_field(row[1], np.asarray(field))
    if mask is not None:
        mask = np.asarray(mask, float)
        show_pixels(row[-1], mask, mask.shape, cmap="gray", vmin=0, vmax=1)
        row[-1].set_title("mask")
    figure.suptitle(title, parse_math=False)
    return figure


def vote_tables(tables: Mapping[str, Float[np.ndarray, "words rows columns"]]) -> Figure:
    """Draws one row for each label's vote table, with its strongest words' votes.

    A word at a red place in the window votes for the object, and at a blue place against it. The
    first panel shows where the votes of all words weigh most.
    """
    words = min(_WORDS_SHOWN, *(len(table) for table in tables.values()))
    figure, grid = panels(len(tables), 1 + words, width=1.5, height=1.8)
    for row, (name, table) in zip(grid, tables.items(), strict=True):
        table = np.asarray(table)
        row[0].imshow(np.abs(table).sum(axis=0), cmap="magma")
        row[0].set_title(name, parse_math=False, fontsize="medium", fontweight="bold")
        strongest = np.argsort(-np.square(table).sum(axis=(1, 2)))[:words]
        limit = np.abs(table).max() or 1
        for axes, word in zip(row[1:], strongest, strict=True):
            axes.imshow(table[word], cmap="RdBu_r", vmin=-limit, vmax=limit)
            axes.set_title(f"word {word}", fontsize="small")
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    figure.supxlabel("red votes for an object in the window, blue against", fontsize="small")
    return figure


def votes(
    image: Shaped[np.ndarray, "y x *channel"],
    box: Float[np.ndarray, " 4"] | Float[np.ndarray, "4 2"],
    xy: Float[np.ndarray, "n 2"],
    vote: Float[np.ndarray, " n"],
) -> Figure:
    """Draws the features at `xy` that voted for and against one detection, sized by `vote`.

    `box` is the detection's upright box, or its corners.
    """
    image, xy, vote = np.asanyarray(image), np.asarray(xy), np.asarray(vote)
    corners = as_corners(np.asarray(box)[None])
    margin = np.ptp(corners[0], axis=0).max() / 3
    low, high = corners[0].min(axis=0) - margin, corners[0].max(axis=0) + margin
    width, height = high - low
    figure, ((axes,),) = panels(1, 1, width=7, height=1 + 6 * min(height / width, 1))
    show_image(axes, image)
    _outlines(axes, corners, color=_COLOURS[0])
    area = 150 * np.abs(vote) / (np.abs(vote).max(initial=0) or 1)
    handles = {}
    for name, side, colour in (("for", vote > 0, "#ff1744"), ("against", vote < 0, "#2979ff")):
        dots = axes.scatter(*xy[side].T, s=area[side], color=colour, alpha=0.75, linewidths=0)
        handles[f"{name}: {vote[side].sum():+.2f}"] = dots
    axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    _legend_above(axes, handles)
    return figure


def _outlines(axes: Axes, corners: np.ndarray, **style: Any) -> Any:
    """Draws all the outlines as one line with gaps, which stays quick for thousands."""
    gaps = np.full((len(corners), 1, 2), np.nan)
    path = np.concatenate([corners, corners[:, :1], gaps], axis=1).reshape(-1, 2)
    return axes.plot(*path.T, **style)[0]


def _captions(axes: Axes, found: Hits, colour: str) -> None:
    tag = {"facecolor": colour, "edgecolor": "none", "pad": 1}
    for corners, score in zip(found.corners, found.score, strict=True):
        x, y = np.maximum(corners[0], 0)
        axes.text(x, y, f"{score:.2f}", fontsize=7, va="top", bbox=tag, clip_on=True)


def _legend_above(axes: Axes, handles: dict[str, Any]) -> None:
    legend(axes, handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, facecolor="0.7")


def _show_field(axes: Axes, field: np.ndarray) -> None:
    strength = np.hypot(field[..., 0], field[..., 1])
    show_map(axes, strength)
    step = -(-max(strength.shape) // _ARROWS_ALONG_A_SIDE)
    y, x = np.mgrid[0 : field.shape[0] : step, 0 : field.shape[1] : step]
    arrows = field[y, x] * step / (strength[y, x].max() or 1)
    exact: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 0.8, "minlength": 0}
    axes.quiver(x + 0.5, y + 0.5, arrows[..., 0], arrows[..., 1], color="cyan", **exact)
    axes.set_title("gradient field")
