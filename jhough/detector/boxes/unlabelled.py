"""Self-training, for images in which a few objects are boxed and most are not.

Such objects would be the hardest negatives, and would teach the SVM to find nothing else. So where
hits that score like held-out objects far outnumber the labels, they become labels themselves.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jhough import ops
from jhough.detector.boxes.learner import Learner
from jhough.detector.inventory import Inventory
from jhough.detector.validation import Found
from jhough.runtime.selection import distinct

# Rounds of guessing labels and training on them, and the hits of an image that are looked at.
ROUNDS, MAX_HITS = 3, 1024
# A hit's likeness is 0 at the median held-out score of the background, and 1 at that of the
# objects. From the first of these it is an object, and from the second no background.
_SURE, _DOUBTFUL = 0.85, 0.6
# The labels are clearly incomplete if each has this many sure hits, and this many in all where a
# doubtful one counts as a half.
_SURE_PER_LABEL, _UNLABELLED_PER_LABEL = 1.5, 3.0
# A first model that is merely weak has such hits too. So a class must have at most this many boxes,
# or have them in at most this many images, and the guessed labels must reach this held-out AP.
_FEW_BOXES, _FEW_IMAGES, CONSISTENT = 15, 3, 0.5
# A box lies on another object if this share of either is in the other.
_ON_ANOTHER = 0.4


class Guesses(NamedTuple):
    """The unlabelled objects of a class.

    Attributes:
        hits: by image, with their likeness as the score.
        labelled: how many objects have a label.
    """

    hits: dict[int, Found]
    labelled: int

    @property
    def sure(self) -> int:
        """How many of the hits are taken for objects."""
        return int(sum(np.count_nonzero(own.score >= _SURE) for own in self.hits.values()))

    @property
    def outnumber_the_labels(self) -> bool:
        """Whether there are so many that the labels must be incomplete."""
        likely = (self.sure + sum(len(own.score) for own in self.hits.values())) / 2
        return min(self.sure / _SURE_PER_LABEL, likely / _UNLABELLED_PER_LABEL) >= self.labelled


def may_be_incomplete(inventory: Inventory, learner: Learner) -> bool:
    """Whether a class has so few labels, of things so alike in size, that they may be a sample."""
    images = inventory.image[inventory.label == learner.sampler.label]
    few = len(images) <= _FEW_BOXES or len(np.unique(images)) <= _FEW_IMAGES
    return few and not learner.sampler.sizes.any_distance


def guess(inventory: Inventory, learner: Learner, found: dict[int, Found]) -> Guesses:
    """The hits that lie on no labelled object, in the images that have labels of their class."""
    own, labels = inventory.label == learner.sampler.label, learner.examples.label
    scores = learner.held_out_scores() if learner.examples.foldable else learner.fit.score[0]
    background, objects = (np.median(scores[labels == kind]) for kind in (-1, 1))
    hits = {}
    for image in np.intersect1d(inventory.image[own], list(found)).tolist():
        (box, score), labelled = found[image], inventory.data[image].box
        likeness = (score - background) / max(objects - background, 1e-3)
        shared = np.maximum(ops.covered(box, labelled), ops.covered(labelled, box).T)
        likeness[(shared >= _ON_ANOTHER).any(axis=1) | (likeness < _DOUBTFUL)] = -np.inf
        kept = distinct(box, likeness, _ON_ANOTHER, "covered")
        hits[image] = Found(box[kept], likeness[kept])
    return Guesses(hits, int(own.sum()))


def with_guesses(inventory: Inventory, guesses: Mapping[str, Guesses]) -> Inventory:
    """The same images with the sure guesses as objects, and the doubtful ones marked difficult."""
    examples, usable = list(inventory.data), list(inventory.usable)
    for label, own in guesses.items():
        for image, (box, likeness) in own.hits.items():
            example, sure = examples[image], likeness >= _SURE
            usable[image] = np.append(usable[image], sure)
            examples[image] = dataclasses.replace(
                example,
                box=np.vstack([example.box, box]),
                label=np.append(example.label, np.full(len(box), label)),
                difficult=np.append(example.difficult, ~sure),
                crowd=np.append(example.crowd, np.zeros(len(box), bool)),
            )
    data = dataclasses.replace(inventory.data, examples=tuple(examples))
    return dataclasses.replace(inventory, data=data, usable=usable)
