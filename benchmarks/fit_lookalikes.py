"""Fits the network that tells look-alikes from copies, and writes it into the package.

    python -m benchmarks.fit_lookalikes [THINGS]

It learns from drawn pairs and scikit-image's photographs alone, and takes some minutes.
"""

import multiprocessing
import sys
from pathlib import Path

import jax
import numpy as np
import optax

import jhough
from benchmarks import lookalike_pairs
from jhough.contrast import lookalikes, residuals, verification
from jhough.matcher.windows import cells_at

THINGS, STEPS, BATCH = 22_000, 20_000, 96
CHANNELS, HIDDEN, NUMBERS = (10, 12, 16, 24, 24), 24, 8


@jax.jit
def described(cells, chance, log_size):
    _, score, found = verification.tolerant_score(cells, chance, jhough.contrast.Settings())
    evidence = residuals.describe(cells, found, log_size)
    return score / chance[0], evidence.maps, evidence.numbers


def examples(seed):
    """The maps, numbers, label and weight of each view that the network would be asked about."""
    picture, views = lookalike_pairs.pairs(seed)
    if np.ptp(picture) < 30 or not np.ptp(picture, axis=(0, 1)).any():
        return []
    found, template = [], jhough.make_template(picture)
    for view in views:
        # A search knows no zoom beforehand, and refines it.
        slack = np.array([np.inf, np.inf, 0.05 * bool(view.pose[2]), 0.05 * bool(view.pose[3])])
        stacked = cells_at(view.image, template, np.array([view.pose]), slack)
        cells, pose = jax.tree.map(lambda leaf: leaf[0], stacked)
        share, maps, numbers = jax.device_get(described(cells, template.analysis.chance, pose[3]))
        if share > 0.85:
            found.append((np.float16(maps), numbers, not view.same, view.weight))
    return found


def start(rng):
    weights = {"hidden": (2 * CHANNELS[-1] + NUMBERS, HIDDEN), "last": (HIDDEN + 1,)}
    for k in range(len(lookalikes.STRIDES)):
        weights |= {
            f"kernel{k}": (3, 3, *CHANNELS[k : k + 2]),
            f"bias{k}": (NUMBERS, CHANNELS[k + 1]),
        }
    fans = {
        name: 200 if "bias" in name else np.prod(shape[:-1] or shape)
        for name, shape in weights.items()
    }
    return {
        name: np.float32(rng.normal(0, (2 / fans[name]) ** 0.5, shape))
        for name, shape in weights.items()
    }


def mirrored(maps, numbers, rng):
    """A batch flipped, transposed and negated at random."""
    maps = np.float32(maps)
    maps[..., :2] *= rng.choice([-1, 1], (len(maps), 1, 1, 1))
    for one in maps:
        # The cells of a small template fill the top-left corner.
        rows, columns = (np.flatnonzero(one[..., -1].any(axis))[-1] + 1 for axis in (1, 0))
        one[:rows, :columns] = one[:rows, :columns][
            :: rng.choice([-1, 1]), :: rng.choice([-1, 1])
        ].copy()
    return (
        (maps.swapaxes(1, 2), numbers[:, [0, 1, 2, 3, 4, 6, 5]])
        if rng.random() < 0.5
        else (maps, numbers)
    )


predict = jax.jit(jax.vmap(lookalikes.log_odds, (0, 0, None)))


def fit(maps, numbers, other, weight):
    rng = np.random.default_rng(0)
    optimiser = optax.adamw(optax.cosine_onecycle_schedule(STEPS, 8e-3), weight_decay=0.03)

    @jax.jit
    def step(weights, state, maps, numbers, other):
        def loss(weights):
            return optax.sigmoid_binary_cross_entropy(predict(maps, numbers, weights), other).mean()

        updates, state = optimiser.update(jax.grad(loss)(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    weights = start(rng)
    state = optimiser.init(weights)
    for some in rng.choice(len(other), (STEPS, BATCH), p=weight / weight.sum()):
        weights, state = step(
            weights, state, *mirrored(maps[some], numbers[some], rng), np.float32(other[some])
        )
    return jax.device_get(weights)


def collect(things):
    with multiprocessing.get_context("spawn").Pool() as pool:
        found = [one for some in pool.imap(examples, range(things), 50) for one in some]
    return [np.array(column) for column in zip(*found, strict=True)]


def main(things=THINGS):
    maps, numbers, other, weight = collect(things)
    held = len(other) // 20
    weights = fit(maps[held:], numbers[held:], other[held:], weight[held:])
    said = np.asarray(predict(np.float32(maps[:held]), numbers[:held], weights)) > 0
    print(f"of {held} held-out views, {said[~other[:held]].mean():.1%} of the copies are refused")
    print(f"and {1 - said[other[:held]].mean():.1%} of the look-alikes pass")
    np.savez(Path(lookalikes.__file__).with_suffix(".npz"), **weights)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
