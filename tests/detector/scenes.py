"""Rings among crosses and bars, all of one size so that the tests share their compiled programs."""

import contextlib
import functools

import cv2
import jax
import numpy as np

import jhough

WORDS = 32
SPOTS = np.array([(x, y) for x in (26, 78, 130) for y in (26, 78)])


def scene(seed, rings=3):
    """A noisy 156 × 104 image and the boxes of its rings, which vary in shape and brightness."""
    rng = np.random.default_rng(seed)
    image = rng.integers(60, 90, (104, 156), np.uint8)
    spots = rng.permutation(SPOTS) + rng.integers(-7, 8, SPOTS.shape)
    for index, spot in enumerate(spots):
        shade = int(rng.integers(150, 250))
        if index < rings:
            cv2.ellipse(image, spot, rng.integers(11, 14, 2), 0, 0, 360, shade, 3)
        else:
            kind = rng.choice([cv2.MARKER_CROSS, cv2.MARKER_TILTED_CROSS, cv2.MARKER_TRIANGLE_UP])
            cv2.drawMarker(image, spot, shade, kind, 24, 2)
    return image, np.hstack([spots[:rings] - 16, spots[:rings] + 16]).astype(float)


def scenes(seeds, rings=3):
    return jhough.make_dataset(*zip(*(scene(seed, rings) for seed in seeds), strict=True), "ring")


def train(data, **options):
    return jhough.train(data, **{"words": WORDS, "steps": 0, "progress": False} | options)


@functools.cache
def ring_model():
    return train(scenes(range(6)))


def train_on_a_cpu(**options):
    """Trains as `ring_model` does, but never on a GPU, which adds in no fixed order."""
    # Naming the device that is the default anyway would trace every program again.
    elsewhere = jax.default_backend() != "cpu"
    with jax.default_device(jax.devices("cpu")[0]) if elsewhere else contextlib.nullcontext():
        return train(scenes(range(6)), **options) if options or elsewhere else ring_model()


def assert_finds_the_rings(model):
    """In new scenes, at the default threshold: every ring and nothing else."""
    for seed in range(100, 104):
        image, truth = scene(seed)
        found = jhough.detect(image, model)
        assert len(found) == len(truth)
        assert jhough.ops.iou(truth, found.box).max(axis=1).min() > 0.6


def held_out_ap(model):
    return jhough.evaluate(model, scenes(range(100, 106)), progress=False).ap
