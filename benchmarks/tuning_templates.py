"""What gradient descent gains in matching: the paper's constants on leuven, templates on bccd.

python -m benchmarks.tuning_templates [leuven] [bccd]
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jhough
from benchmarks import matching_scenes as scenes
from benchmarks import sets
from benchmarks.matching import zncc_box
from benchmarks.sets import row
from jhough import contrast, ops
from jhough.matcher.averaging import mean_template
from jhough.runtime.descent import descend

PAPER = {"alpha_a": 1.0, "alpha_beta": 200.0, "mu_a": 1.0}
STEPS = 300
TRAINING_IMAGES = 20
# Hits scored in a test image, several times as many as it has platelets or white cells.
HITS = 12


def accumulate(log_constants, field, patch):
    constants = jax.tree.map(jnp.exp, log_constants)
    # A patch's outermost gradients would need pixels beyond it.
    return contrast.accumulator(field, ops.gradient_field(patch)[1:-1, 1:-1], **constants)


def loss(log_constants, batch):
    field, patch, corner = batch
    log_odds = accumulate(log_constants, field, patch)
    return contrast.position_loss(log_odds, corner, radius=1.5, absence=-jnp.inf)


def leuven(data):
    dark, training = scenes.leuven(data, seed=1)
    _, test = scenes.leuven(data, seed=0)
    field, half = jax.jit(ops.gradient_field)(dark / 255), scenes.PATCH / 2 - 1
    inside = [
        (p, xy)
        for p, xy in training
        if np.all((xy > half) & (xy < np.array(dark.shape[::-1]) - half))
    ]
    batches = [(field, patch / 255, xy - half) for patch, xy in inside]
    start = jax.tree.map(lambda value: np.log(np.float32(value)), PAPER)
    optimiser = optax.chain(
        optax.clip_by_global_norm(10), optax.adam(optax.cosine_decay_schedule(0.15, STEPS))
    )
    learned = descend(loss, start, batches, optimiser=optimiser, steps=STEPS).path[-1]
    best = jax.jit(lambda *args: ops.peaks(accumulate(*args), count=1).xy[0] + half)

    def share(centre_of):
        return f"{np.mean([np.hypot(*(centre_of(patch) - xy)) <= 3 for patch, xy in test]):.3f}"

    before, after = (share(lambda p, c=c: best(c, field, p / 255)) for c in (start, learned))
    zncc = share(lambda patch: zncc_box(dark, patch)[:2] + scenes.PATCH / 2)
    constants = ", ".join(f"{name} {np.exp(value):.3g}" for name, value in learned.items())
    row("leuven, share found by L alone", before, f"{after} ({constants})", f"above ZNCC's {zncc}")


def error(template, test, label):
    found = [jhough.match(example.image, template, top=HITS) for example in test]
    return 1 - jhough.metrics.score_hits(found, test, labels=[label]).ap


def bccd(data):
    training, test = (jhough.read_dataset(data / f"bccd/{name}.json") for name in ("train", "test"))
    for label in ("WBC", "Platelets"):
        few = training[[k for k, e in enumerate(training) if label in e.label][:TRAINING_IMAGES]]
        start, began = mean_template(few, label), time.perf_counter()
        tuned = jhough.tune(start, few, label=label)
        seconds = time.perf_counter() - began
        before, after = (error(template, test, label) for template in (start, tuned))
        result = f"{after:.3f} ({after / before - 1:+.0%}, in {seconds:.0f} s)"
        row(f"bccd {label}, 1 − AP", f"{before:.3f}", result, "a third less, in 120 s")


def main(names=()):
    parts = {"leuven": leuven, "bccd": bccd}
    sets.heading("measure", "untuned", "tuned", "target")
    sets.run(parts, names, sets.folder())


if __name__ == "__main__":
    main(sys.argv[1:])
