"""The windows that tuning learns from: labelled objects, and what `match` mistakes for them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jhough.contrast import warps
from jhough.contrast.cells import Cells
from jhough.contrast.score import Settings
from jhough.contrast.verification import lookalike_loss, tolerant_score
from jhough.matcher.averaging import boxes_of
from jhough.matcher.geometry import from_centre
from jhough.matcher.search import match
from jhough.matcher.template import Template, analysed
from jhough.matcher.windows import cells_at
from jhough.metrics import IGNORED, RIGHT, curve, mark_hits
from jhough.ops.boxes import bounding_box, covered, iou
from jhough.ops.resample import transformed
from jhough.records import Dataset, Example, Hits, JhoughError
from jhough.runtime.sizes import pad_to

# Hits taken from an image, beside two for each of its objects.
_HITS = 16
# A hit is an object from this intersection over union, as in scoring; and a rival below this one.
_RIGHT, _WRONG = 0.5, 0.4
# Hits that overlap less than this are all learned from, so that a part is a rival of the whole.
_ALIKE = 0.6
# The windows taken from an image, and how many of them may be objects.
WINDOWS, _MAX_OBJECTS = 16, 6


class Windows(NamedTuple):
    """`WINDOWS` windows of one image, pooled as `match` pools them.

    Attributes:
        window, picture: ``[WINDOWS, c, h, w]`` cells. Padding is NaN.
        log_size: the log scale of each.
        raised, lowered: what full tolerance adds to each one's score, and full strictness takes.
        right: ``[WINDOWS, WINDOWS]``; row k marks the window of object k.
    """

    window: Any
    picture: Any
    log_size: np.ndarray
    raised: np.ndarray
    lowered: np.ndarray
    right: np.ndarray

    @property
    def real(self) -> Any:
        """Which of them are not padding."""
        return (self.window == self.window).any(axis=(1, 2, 3))


class Trial(NamedTuple):
    """How a template fared on some images: the scores and marks of all its hits."""

    score: np.ndarray
    marks: np.ndarray
    ap: float


def _hits(template: Template, example: Example, label: str, **options: Any) -> Hits:
    """What `match` finds in one image, far below its threshold."""
    top = _HITS + 2 * int(np.sum(example.label == label))
    try:
        return match(example.image, template, top=top, **options)
    except JhoughError as error:
        raise JhoughError(f"{example.name}: {error}") from error


def trial(template: Template, data: Dataset, label: str) -> Trial:
    """Runs `match` far below its threshold, and marks what it finds."""
    found, marks = [], []
    for example in data:
        own = example.label == label
        found.append(_hits(template, example, label))
        flags = {"difficult": example.difficult[own], "crowd": example.crowd[own]}
        marks.append(mark_hits(found[-1].box, example.box[own], iou=_RIGHT, **flags))
    score, mark = np.concatenate([one.score for one in found]), np.concatenate(marks)
    objects = sum(len(boxes_of(example, label)) for example in data)
    ap = curve(score, mark, objects=objects).ap
    return Trial(score[mark != IGNORED], mark[mark != IGNORED] == RIGHT, ap)


def mine(template: Template, example: Example, label: str, rng: np.random.Generator) -> Windows:
    """The best hit on each object, or its box if it has none, and the best hits on nothing."""
    found = _hits(template, example, label, overlap=_ALIKE)
    objects = rng.permutation(boxes_of(example, label))[:_MAX_OBJECTS]
    poses = _poses_of_hits(template, found)
    on_object = iou(objects, found.box) >= _RIGHT
    right = _poses_of_boxes(template, objects)
    for k in np.flatnonzero(on_object.any(axis=1)):
        right[k] = poses[on_object[k].argmax()]
    own = example.label == label
    overlap = np.where(
        example.crowd[own], *(f(found.box, example.box[own]) for f in (covered, iou))
    )
    rows = np.concatenate([right, poses[np.all(overlap < _WRONG, axis=1)]])[:WINDOWS]
    rows = rows if len(rows) else _poses_of_boxes(template, np.array([[-1e4, -1e4, -9e3, -9e3]]))
    cells, poses = cells_at(example.image, template, rows[:, :-1], mirrored=rows[:, -1] > 0)
    log_size = np.asarray(warps.log_size(poses.T))
    chance = analysed(template).analysis.chance
    terms = np.array(
        [
            _terms(jax.tree.map(lambda leaf, k=k: leaf[k], cells), chance, template.settings, own)
            for k, own in enumerate(log_size)
        ]
    )
    raised, lowered = np.nan_to_num(terms).T
    return Windows(
        window=pad_to(np.asarray(cells.window), WINDOWS, fill=np.nan),
        picture=pad_to(np.asarray(cells.picture), WINDOWS, fill=np.nan),
        log_size=pad_to(log_size, WINDOWS),
        raised=pad_to(raised, WINDOWS),
        lowered=pad_to(lowered, WINDOWS),
        right=np.diag(np.arange(WINDOWS) < len(objects)),
    )


@jax.jit
def _terms(
    cells: Cells, chance: jax.Array, settings: Settings, log_size: jax.Array
) -> tuple[jax.Array, jax.Array]:
    sharp, tolerant, found = tolerant_score(cells, chance, settings)
    return tolerant - sharp, lookalike_loss(cells, found, sharp, tolerant, chance, log_size)


def _poses_of_hits(template: Template, found: Hits) -> np.ndarray:
    """For each hit, its pose and then 1 if it is a mirror image."""
    centred = found.transform @ np.linalg.inv(from_centre(template, 1.0 - 2 * found.mirrored))
    return np.vstack([warps.pose_of(centred), found.mirrored]).T


def _poses_of_boxes(template: Template, box: np.ndarray) -> np.ndarray:
    own, corners = bounding_box(template.outline).reshape(2, 2), box.reshape(-1, 2, 2)
    scale = np.sqrt(np.prod(np.diff(corners, axis=1)[:, 0] / (own[1] - own[0]), axis=1))
    angle = np.full(len(box), np.radians(np.clip(0, *template.angles)))
    poses = np.stack([*corners.mean(axis=1).T, angle, np.log(scale.clip(*template.scales))])
    poses[:2] = transformed(warps.homography(poses), *(template.size / 2 - own.mean(axis=0)))
    return np.vstack([warps.as_tilted(poses), np.zeros(len(box))]).T
