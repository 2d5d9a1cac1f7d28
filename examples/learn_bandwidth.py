"""Learns the kernel's bandwidth and C by gradient descent, with the pure functions alone.

Three kinds of object are drawn as twelve parts that jitter about their places, by a different
amount for each kind, among clutter of the same words. For each, the descent starts far too narrow
and far too wide. The looser the object, the wider the bandwidth at which both end.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

from jhough import isk

PARTS, EXAMPLES = 12, 400
GRID = isk.Grid((24, 32), stride=1)
LABELS = np.where(np.arange(EXAMPLES) % 10 == 0, 1, -1)


def objects(jitter):
    rng = np.random.default_rng(0)
    xy = rng.uniform(-1, 1, (EXAMPLES, 4 * PARTS, 2)) * (16, 12)
    places = rng.uniform(-1, 1, (PARTS, 2)) * (10, 6)
    xy[LABELS > 0, :PARTS] = places + rng.normal(0, jitter, (np.sum(LABELS > 0), PARTS, 2))
    word = np.broadcast_to(np.arange(4 * PARTS) % PARTS, xy.shape[:2])
    return isk.Features(xy, word, np.ones(word.shape))


@jax.jit
@jax.value_and_grad
def loss_and_gradient(logs, features):
    bandwidth, c = jnp.exp(logs)
    folds = np.arange(EXAMPLES)
    return isk.held_out_loss(
        features, LABELS, folds, num_words=PARTS, bandwidth=bandwidth, c=c, grid=GRID, dense=True
    )


def descend(features, bandwidth):
    """The bandwidth, C and loss at each step."""
    logs = jnp.log(jnp.array([bandwidth, 1.0]))
    state, path = isk.HELD_OUT_OPTIMISER.init(logs), []
    for _ in range(11):
        loss, gradient = loss_and_gradient(logs, features)
        path.append((*np.exp(logs), loss))
        updates, state = isk.HELD_OUT_OPTIMISER.update(gradient, state)
        logs = optax.apply_updates(logs, updates)
    return np.array(path)


figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), sharex=True, layout="constrained")
for panel, jitter in zip(panels, (0.7, 1.4, 2.8), strict=True):
    features = objects(jitter)
    for start, colour in (0.4, "tab:blue"), (10.0, "tab:orange"):
        bandwidth, c, loss = descend(features, start).T
        label = f"from {start:g} to {bandwidth[-1]:.2f} px"
        panel.plot(bandwidth, loss, "o--", color=colour, markersize=4, linewidth=1, label=label)
        print(f"jitter {jitter} px: bandwidth {label}, C from 1 to {c[-1]:.2f}")
    widths = np.geomspace(0.4, 10, 14)
    curve = [loss_and_gradient(jnp.log(jnp.array([b, c[-1]])), features)[0] for b in widths]
    panel.plot(widths, curve, color="0.6", zorder=0, label="at the learned C")
    panel.set(title=f"parts jitter by {jitter} px", xlabel="bandwidth, px", xscale="log")
    panel.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    panel.legend(fontsize="small")
panels[0].set_ylabel("held-out loss")
figure.savefig("learn_bandwidth.png", dpi=120)
