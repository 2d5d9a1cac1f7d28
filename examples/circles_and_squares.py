"""The paper's section 4.3: find the 9 px squares among circles and other squares, at any contrast.

Draws the scene, the accumulator, and the ROC against the paper's four baselines.
"""

import cv2
import jax
import matplotlib.pyplot as plt
import numpy as np

from jhough import contrast, ops

SIDE, CELL, WINDOW, NOISE, SCENES = 241, 48, 15, 2.0, 10
# Grey levels. The paper gives none for this test; α_β suits the noise, and A may be far from 1.
CONSTANTS = {"alpha_a": 0.5, "alpha_beta": 0.25, "mu_a": 1.0}
square = jax.jit(lambda s, n: contrast.soft_rectangle(s, s, shape=(n, n)), static_argnums=1)
disc = jax.jit(lambda s, n: contrast.soft_circle(s / 2, shape=(n, n)), static_argnums=1)
gradient = jax.jit(ops.gradient_field)
accumulator = jax.jit(contrast.accumulator)

# Five rows of shapes on a ramp, so that their contrast falls from left to right.
ROWS = [(disc, 9.0), (square, 7.0), (square, 9.0), (square, 11.0), (disc, 11.0)]
clean = np.tile(np.linspace(0, 100, SIDE), (SIDE, 1))
for row, (shape, size) in enumerate(ROWS):
    for column in range(5):
        cell = clean[row * CELL :, column * CELL :][: CELL + 1, : CELL + 1]
        cell += np.asarray(shape(size, CELL + 1)) * (100 - cell)
is_target = np.repeat(np.arange(5) == 2, 5)
picture = 40 * np.asarray(square(9.0, WINDOW))


def correlation(image, template):
    return cv2.matchTemplate(np.float32(image), np.float32(template), cv2.TM_CCORR)


def maps(image):
    b, mu = np.asarray(gradient(image)), np.asarray(gradient(picture))
    size, own = np.linalg.norm(b, axis=2), np.linalg.norm(mu, axis=2)
    return {
        "contrast marginalised": np.asarray(accumulator(b, mu, **CONSTANTS)),
        "correlation": correlation(image, picture - picture.mean()),
        "gradient magnitude": correlation(size, own),
        "binary edges": correlation(size > 2 * NOISE, own > own.max() / 2),
        "Kerbyson and Atherton": correlation(b, mu),
    }


def responses(heat):
    """The best value within 3 px of each object."""
    starts = CELL * np.arange(5) + CELL // 2 - WINDOW // 2 - 3
    return [heat[y : y + 7, x : x + 7].max() for y in starts for x in starts]


images = clean + np.random.default_rng(0).normal(0, NOISE, (SCENES, SIDE, SIDE))
results = [maps(image) for image in images]
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4.3), layout="constrained")
left.imshow(images[0], cmap="gray")
left.set_title("scene; the targets are the middle row")
middle.imshow(results[0]["contrast marginalised"], cmap="magma")
middle.set_title("L for a 9 px square")
areas = {}
for name in results[0]:
    score = np.concatenate([responses(result[name]) for result in results])
    right_ones = np.tile(is_target, SCENES)[np.argsort(-score)]
    true, false = (np.append(0, np.cumsum(k) / k.sum()) for k in (right_ones, ~right_ones))
    area = areas[name] = np.trapezoid(true, false)
    print(f"{name}: area under the ROC {area:.3f}")
    right.plot(false, true, label=f"{name} ({area:.2f})")
right.set(xlabel="false positive rate", ylabel="true positive rate", title="ROC over 250 objects")
right.legend()
figure.savefig("circles_and_squares.png", dpi=100)
