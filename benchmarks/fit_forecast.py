"""Fits the network that forecasts a candidate's score, and writes it into the package.

    python -m benchmarks.fit_forecast [SEARCHES]

It follows the peaks of seeded searches to the end, with no pruning, and takes a quarter of an hour.
"""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

import jhough
from benchmarks import forecast_scenes
from jhough.contrast import forecast, hits, search
from jhough.contrast.octave import Octave, levels, octaves
from jhough.matcher import job, programs
from jhough.ops.pyramid import build_pyramid

FIRST, SEARCHES, PEAKS, STEPS = 10_000, 5000, 40, 24
STEPS, BATCH, HIDDEN, DECAY = 40_000, 512, (32, 16), 0.02
# Peaks are followed down to this far below the usual floor, as they are for `top`.
BELOW_THE_FLOOR = 0.12


@functools.partial(jax.jit, static_argnames="places")
def followed(image, target, lot, places):
    """The measurements at the best peaks of one colour and octave, and where each one ends."""
    colours, (first, last) = target.colours(image.values.shape[1]), octaves(target)
    number, patches = first + lot % (last - first + 1), hits.final_patches(target)
    pyramid = build_pyramid(
        image,
        colours[lot % len(colours)],
        levels(target)[1] + number,
        step=programs.CPU.pixels,
    )
    octave = Octave.of(pyramid, target, number)
    queue = octave.peaks(bias=None, places=places, batching=programs.CPU)
    floor = search.coarse_floor(octave, target.threshold)

    def follow(queue, _):
        queue, coarse, place = queue.pop(1)

        def measure(state):
            now, inputs = octave.step(state[0])
            return now, state[1] + 1, state[2].at[state[1]].set(inputs[0])

        start = octave.candidates(octave.starts(queue, place, 0)[0], coarse)
        wanted = coarse[0] > floor - BELOW_THE_FLOOR
        measurements = jnp.zeros((STEPS, jax.eval_shape(octave.step, start)[1].size))
        end, count, measurements = lax.while_loop(
            lambda state: wanted & (state[0].level[0] >= 0), measure, (start, 0, measurements)
        )
        soft = hits.is_soft(target, end.sharp[0])

        def examine(turn, state):
            minimum = jnp.where(turn == 1, np.inf, -np.inf)
            pose, verdict = hits.examine(
                pyramid, target, patches, state[1], end.fit[0], end.sharp[0], turn == 0, minimum
            )
            moved = jnp.where(turn == 0, hits.recentred(target, pose, verdict.residuals), state[1])
            return moved, pose, state[3].at[turn].set(verdict.score)

        def more(state):
            return wanted & (
                (state[0] < 2) | ((state[0] == 2) & (state[3][1] >= target.analysis.chance[0]))
            )

        # A rough score if it is soft; its score; and that again, less any loss as a look-alike.
        start = 1 - soft, end.pose[0], end.pose[0], jnp.full(3, -jnp.inf)
        *_, pose, scores = lax.while_loop(
            more, lambda state: (state[0] + 1, *examine(state[0], state)), start
        )
        passes = scores[2] >= target.analysis.chance[0]
        return queue, (measurements, count, pose, scores[1], passes, coarse[0] - floor)

    return lax.scan(follow, queue, length=PEAKS)[1]


def examples(seed):
    """For each candidate that no better one hides: measurements, score, threshold and passing."""
    try:
        image, template = forecast_scenes.search(seed)
        unset = dict.fromkeys(("top", "min_score", "valid", "prior", "region", "overlap"))
        own = job.Job(
            image,
            job.Options(templates=[template], exhaustive=False, batching=programs.CPU, **unset),
        )
    except jhough.JhoughError:  # a blank or tiny picture
        return []
    if own.capacity > 2**20 or len(own.searches[0][0].picture.values) > 2**16:
        return []  # larger buffers would compile again
    raster, target, _ = own.arguments(0)
    measurements, counts, poses, scores, passes, clear = jax.device_get(
        followed(raster, target, seed, own.searches[0][1].places)
    )
    kept = []
    # Of several peaks that lead to one hit, the search needs only one.
    for k in np.argsort(-scores - 0.1 * clear.clip(-1))[: np.count_nonzero(counts)]:
        reach = 0.3 * template.size * np.exp(poses[k, 3])
        if not any(
            np.all(np.abs(poses[k, :2] - poses[j, :2]) < reach)
            and scores[j] > 0.8 * target.threshold
            for j in kept
        ):
            kept.append(k)
    return [
        (np.float16(measurements[k, : counts[k]]), scores[k], target.threshold, passes[k])
        for k in kept
    ]


predict = jax.jit(forecast.forecast)


def fit(inputs, scores, thresholds, passes):
    """Learns whether a score passes its threshold, and any other that `top` or the user may set."""
    rng, sizes, weights = np.random.default_rng(0), (inputs.shape[1], *HIDDEN, 3), {}
    centre, width = inputs[::50].mean(0, np.float32), inputs[::50].std(0, np.float32) + 0.02
    for k in range(forecast.LAYERS):
        weights[f"kernel{k}"] = rng.normal(0, sizes[k] ** -0.5, sizes[k : k + 2])
        weights[f"bias{k}"] = np.zeros(sizes[k + 1])
    weights |= {f"kernel{k}": weights[f"kernel{k}"] / 20, f"bias{k}": np.array([0.4, -2.5, -2])}
    weights = jax.tree.map(np.float32, weights)
    optimiser = optax.adamw(optax.cosine_onecycle_schedule(STEPS, 5e-3), weight_decay=DECAY)

    @jax.jit
    def step(weights, state, inputs, scores, needed, passes):
        def loss(weights):
            own = predict((inputs - centre) / width, weights)
            log_odds = jnp.vstack([(own.median - needed) / own.spread, own.log_odds, own.log_odds])
            labels = jnp.vstack([scores >= needed, passes, passes])
            return optax.sigmoid_binary_cross_entropy(log_odds, labels).mean()

        updates, state = optimiser.update(jax.grad(loss)(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for _ in range(STEPS):
        some = rng.integers(len(scores), size=BATCH)
        near = thresholds[some] + rng.normal(0, 0.03, (3, BATCH))
        needed = np.float32(np.vstack([near, rng.uniform(0.2, 0.97, (3, BATCH))]))
        weights, state = step(weights, state, inputs[some], scores[some], needed, passes[some])
    weights = jax.device_get(weights)
    first = weights["kernel0"] / width[:, None]
    return weights | {"kernel0": first, "bias0": weights["bias0"] - centre @ first}


def by_look(found):
    """The inputs of each step; its candidate's score, threshold and passing; and its number."""
    measurements, *fields = zip(*found, strict=True)
    owner = np.repeat(np.arange(len(measurements)), list(map(len, measurements)))
    return np.concatenate(measurements), *(np.array(field)[owner] for field in fields), owner


def report(found, weights):
    """What the search would lose and save on candidates that the network has not seen."""
    inputs, scores, thresholds, passes, owner = by_look(found)
    last = np.append(np.diff(owner) > 0, True)
    short = predict(np.float32(inputs), weights).bound(last, thresholds) < thresholds
    dropped, hit = np.bincount(owner, short) > 0, (passes & (scores >= thresholds))[last]
    print(f"{dropped[hit].mean():.2%} of {hit.sum()} held-out hits are dropped,")
    print(f"and {dropped[~hit].mean():.1%} of {(~hit).sum()} other candidates")


def main(searches=SEARCHES):
    found = [one for seed in range(FIRST, FIRST + searches) for one in examples(seed)]
    held = len(found) // 10
    weights = fit(*by_look(found[held:])[:-1])
    report(found[:held], weights)
    np.savez(Path(forecast.__file__).with_suffix(".npz"), **weights)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
