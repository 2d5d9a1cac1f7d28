"""Learns the box kernel's bandwidth and C in a loop of its own, and detects with the result.

    python examples/learn_and_detect.py [LABELS]

LABELS is any data set of one class; by default, drawn fish. The first run downloads DINOv2.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jhough
from jhough.demo.scenes import pond_scene

drawn = zip(*(pond_scene(np.random.default_rng(seed)) for seed in range(7)), strict=True)
data = jhough.read_dataset(sys.argv[1]) if sys.argv[1:] else jhough.make_dataset(*drawn, "fish")
mined = jhough.detector.mine(data[1:])


@jax.jit
@jax.grad
def gradient(logs, kernel):
    bandwidth, c = jnp.exp(logs)
    return kernel._replace(bandwidth=bandwidth).held_out_loss(mined.labels, mined.folds, c=c)


logs, optimiser = jnp.log(jnp.array([20.0, 1.5])), jhough.isk.HELD_OUT_OPTIMISER
state = optimiser.init(logs)
for _ in range(8):
    updates, state = optimiser.update(gradient(logs, mined.kernel()), state)
    logs = optax.apply_updates(logs, updates)

bandwidth, c = jnp.exp(logs)
kernel = mined.kernel(bandwidth)
solution = jhough.svm.solve(kernel.operator(), mined.labels, c=c / kernel.size(mined.labels > 0))
found = jhough.detect(data[0].image, mined.model(kernel, solution))
print(f"bandwidth {bandwidth:.1f}, C {c:.2f}: {len(found)} hits for {len(data[0].box)} objects")
jhough.plot.hits(data[0].image, found).savefig("learn_and_detect.png")
