"""The training images as words, and the windows on their labelled objects.

Pixels are read an image at a time and let go; only the words are kept, in a bounded amount.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jhough import ops
from jhough.detector.inventory import Inventory
from jhough.detector.pixels import conform
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.shapes import Shape, pyramid_levels
from jhough.detector.windows.views import LEVELS_PER_OCTAVE, Places, Views, WordMap
from jhough.runtime.images import Pixels
from jhough.runtime.progress import progress_bar

# Cells round a window whose keypoints count toward the density inside it.
DENSITY_CONTEXT = 6
# Each box gives a jittered window, or up to this many while its shape has fewer than this many.
# The mirror images give no more than that in all.
_COPIES, _ENOUGH_POSITIVES = 6, 512
# Octaves by which their sizes vary if the objects all lie on one level, and so are never half off.
_ONE_SIZE_JITTER = 1 / 8
# Once the words take this many bytes, further images give their positives but no negatives.
_MAX_BYTES = 2**29
# An image without objects that has no more pixels than this offers few windows, so its mirror
# image is searched too.
_BACKGROUND_CROP = 128**2
# Images whose descriptors are clustered, and the boxes taken from each.
_CODEBOOK_IMAGES, _CODEBOOK_BOXES = 64, 6

# One training window. `source` is a key of `Corpus.maps`; `label` is +1 or -1; `hidden` is how many
# cells are left out along its left, top, right and bottom.
WINDOW = np.dtype(
    [(name, int) for name in ("source", "view", "row", "col", "label", "fold")]
    + [("hidden", int, 4)]
)


class WindowSpec(NamedTuple):
    """One window to train, and the boxes of the inventory that it is for."""

    label: str
    shape: Shape
    boxes: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corpus:
    """The encoded training images, and the positive windows in them.

    Attributes:
        inventory: the images and their boxes.
        encoder: what made the words.
        maps: the words of image i under the key i, and of its mirror image under ~i.
        targets: the windows to train.
        positives: for each target, its `WINDOW` records, without their folds.
    """

    inventory: Inventory
    encoder: Encoder
    maps: dict[int, WordMap]
    targets: list[WindowSpec]
    positives: list[np.ndarray]

    def of(self, label: str) -> list[tuple[WindowSpec, np.ndarray]]:
        """The targets of one class, each with its positives."""
        pairs = zip(self.targets, self.positives, strict=True)
        return [pair for pair in pairs if pair[0].label == label]

    @property
    def searched(self) -> list[int]:
        """The images that have a pyramid."""
        return [index for index in range(len(self.inventory.data)) if self.has_pyramid(index)]

    def has_pyramid(self, source: int) -> bool:
        """Whether an image, or a mirror image, can be searched."""
        return source in self.maps and len(self.maps[source].levels) > 0


def as_windows(source: int, places: Places, label: int, fold: np.ndarray | int = 0) -> np.ndarray:
    """`WINDOW` records for places in one word map."""
    windows = np.zeros(len(places.view), WINDOW)
    windows["view"], windows["row"], windows["col"] = places
    windows["source"], windows["label"], windows["fold"] = source, label, fold
    return windows


def places_of(windows: np.ndarray, margin: int = 0) -> Places:
    """The places of `WINDOW` records, or of blocks that are wider by a margin."""
    return Places(windows["view"], windows["row"] - margin, windows["col"] - margin)


def codebook_samples(
    inventory: Inventory, targets: list[WindowSpec], rng: np.random.Generator
) -> Iterator[tuple[Pixels, Views]]:
    """Views of the objects of every target alike, and of a third as much background."""
    share = -(-_CODEBOOK_IMAGES // len(targets))
    for target in targets:
        image = inventory.image[target.boxes]
        for index in rng.permutation(np.unique(image))[:share]:
            box = inventory.box[rng.permutation(target.boxes[image == index])[:_CODEBOOK_BOXES]]
            views = _jittered(box, target.shape, 0, rng)
            yield conform(inventory.data[index].image, inventory), views
        for index in rng.permutation(len(inventory.data))[: max(1, share // 3)]:
            sizes = np.sqrt(ops.box_area(inventory.box[rng.choice(target.boxes, 2)]))
            centres = rng.random((2, 2)) * inventory.size[index]
            views = Views.around(centres, sizes / target.shape.side, target.shape.cells)
            yield conform(inventory.data[index].image, inventory), views


def gather(
    inventory: Inventory,
    encoder: Encoder,
    targets: list[WindowSpec],
    *,
    mirror: bool,
    rng: np.random.Generator,
    progress: bool,
) -> Corpus:
    """Encodes each image's pyramid, with jittered and mirrored views of its objects."""
    levels = pyramid_levels([target.shape for target in targets])
    margin = 0 if encoder.dense else DENSITY_CONTEXT
    drawn = {
        flip: [_draw(target, flip, rng) for target in targets] for flip in sorted({False, mirror})
    }
    maps: dict[int, WordMap] = {}
    positives: list[list[np.ndarray]] = [[] for _ in targets]
    used = 0
    order = _interleaved_order(inventory, targets, rng)
    for index in progress_bar(order, "finding words", show=progress):
        example, pixels = inventory.data[index], None
        scarce = not len(example.box) and inventory.size[index].prod() <= _BACKGROUND_CROP
        for flip, chosen in drawn.items():
            within_budget = used <= _MAX_BYTES or index in order[: len(targets) + 1]
            searched = within_budget and (scarce or not flip)
            source, pyramid = ~index if flip else index, levels if searched else levels[:0]
            first, views = len(pyramid), []
            for target, boxes, windows in zip(targets, chosen, positives, strict=True):
                box = inventory.box[boxes[inventory.image[boxes] == index]]
                box = mirrored(box, inventory.size[index, 0]) if flip else box
                corner = np.full(len(box), margin)
                places = Places(first + np.arange(len(box)), corner, corner)
                windows.append(as_windows(source, places, 1))
                views.append(_jittered(box, target.shape, margin, rng))
                first += len(box)
            if first:
                pixels = pixels or conform(example.image, encoder)
                seen = dataclasses.replace(pixels, values=pixels.values[:, :: -1 if flip else 1])
                maps[source] = encoder.encode(seen, pyramid, *views).on_host()
                used += sum(array.nbytes for array in maps[source].cells)
    joined = [np.concatenate(windows) for windows in positives]
    return Corpus(
        inventory=inventory, encoder=encoder, maps=maps, targets=targets, positives=joined
    )


def mirrored(box: np.ndarray, width: float) -> np.ndarray:
    """Boxes as they lie in the mirror image."""
    return np.stack([width - box[:, 2], box[:, 1], width - box[:, 0], box[:, 3]], axis=1)


def _draw(target: WindowSpec, flipped: bool, rng: np.random.Generator) -> np.ndarray:
    """The boxes that get a positive window, each as often as another to within one."""
    count = min(_COPIES * len(target.boxes), _ENOUGH_POSITIVES)
    return np.resize(
        rng.permutation(target.boxes), count if flipped else max(count, len(target.boxes))
    )


def _interleaved_order(
    inventory: Inventory, targets: list[WindowSpec], rng: np.random.Generator
) -> list[int]:
    """The images at random, but with every target's among the first."""
    turn = rng.permutation(len(inventory.data)).astype(float)
    for target in targets:
        own = rng.permutation(np.unique(inventory.image[target.boxes]))
        turn[own] = np.minimum(turn[own], np.arange(len(own)) * len(targets))
    return np.argsort(turn, kind="stable").tolist()


def _jittered(box: np.ndarray, shape: Shape, margin: int, rng: np.random.Generator) -> Views:
    """Views of boxes, off by up to half a cell and half a level, as the pyramid's would be."""
    pitch = np.sqrt(ops.box_area(box)) / shape.side
    reach = _ONE_SIZE_JITTER if shape.levels[0] == shape.levels[1] else 0.5 / LEVELS_PER_OCTAVE
    pitch *= 2 ** rng.uniform(-reach, reach, len(box))
    shift = rng.uniform(-0.5, 0.5, (len(box), 2)) * pitch[:, None]
    centres = (box[:, :2] + box[:, 2:]) / 2 + shift
    return Views.around(centres, pitch, np.add(shape.cells, 2 * margin))
