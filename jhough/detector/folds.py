"""Parts the training images into folds for cross-validation."""

import dataclasses

import numpy as np

from jhough.detector.inventory import Inventory

FOLDS = 3


@dataclasses.dataclass(frozen=True)
class Folds:
    """Parts the objects of one class, so that all windows on one object are held out together.

    A fold is a set of whole images, but those that hold much of the objects or of the background
    are cut into strips.
    """

    first: np.ndarray
    cuts: dict[int, np.ndarray]

    @classmethod
    def of(cls, inventory: Inventory, label: str, rng: np.random.Generator) -> "Folds":
        """Deals the images out, the fullest first, so that the folds get about equal shares."""
        image = inventory.image[inventory.label == label]
        box = inventory.box[inventory.label == label]
        order = rng.permutation(len(inventory.data))
        order = order[np.argsort(-np.bincount(image, minlength=len(order))[order], kind="stable")]
        cuts = {}
        if len(with_background := inventory.with_background(label)) < FOLDS:
            cuts = {
                i: inventory.size[i, 0] * np.arange(1, FOLDS) / FOLDS
                for i in with_background.tolist()
            }
        images, counts = np.unique(image, return_counts=True)
        for index in images[(counts > len(image) / 2) | (len(images) < FOLDS)].tolist():
            x = np.sort(box[image == index][:, ::2].mean(axis=1))
            after = np.unique(np.arange(1, FOLDS) * len(x) // FOLDS)
            cuts[index] = (x[after - 1] + x[after])[after > 0] / 2
        return cls(np.argsort(order), cuts)

    def __call__(self, image: int, box: np.ndarray) -> np.ndarray:
        """The fold of each of some boxes in one image."""
        strip = np.searchsorted(self.cuts.get(image, []), box[:, ::2].mean(axis=1))
        return (self.first[image] + strip) % FOLDS

    def within(self, image: int) -> np.ndarray:
        """The folds that have a part of an image."""
        return (self.first[image] + np.arange(len(self.cuts.get(image, [])) + 1)) % FOLDS


def foldable(labels: np.ndarray, folds: np.ndarray) -> bool:
    """Whether both positives and negatives are left when any fold is held out."""
    return all(len(np.unique(folds[labels == label])) > 1 for label in (1, -1))
