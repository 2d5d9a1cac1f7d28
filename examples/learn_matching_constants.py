"""Learns α_A, α_β, μ_A and a disc's radius with optax, on the pure functions alone.

`vmap` runs the loss over a batch of images, and then over a grid of settings to draw its surface.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from scipy import ndimage

from jhough import contrast, ops

SIDE, WINDOW, RADIUS = 48, 17, 5.0
rng = np.random.default_rng(0)


def scenes(count):
    """A faint disc and a strong square on blotches; and where the disc's window starts."""
    images = 0.15 * ndimage.gaussian_filter(rng.normal(size=(count, SIDE, SIDE)), (0, 1.5, 1.5))
    corners = rng.integers(0, [8, SIDE - WINDOW], (count, 2))
    disc = np.asarray(jax.jit(lambda: contrast.soft_circle(RADIUS, shape=(WINDOW, WINDOW)))())
    for image, (x, y) in zip(images, corners, strict=True):
        image[y : y + WINDOW, x : x + WINDOW] += rng.uniform(0.04, 0.1) * disc
        image[20:29, 32:41] += 0.8
    return images, corners


def accumulate(logs, image):
    p = jax.tree.map(jnp.exp, logs)
    picture = 0.2 * contrast.soft_circle(p.pop("radius"), shape=(WINDOW, WINDOW))
    return contrast.accumulator(ops.gradient_field(image), ops.gradient_field(picture), **p)


def loss(logs, images, corners):
    def one(image, corner):
        return contrast.position_loss(accumulate(logs, image), corner, absence=-jnp.inf)

    return jax.vmap(one)(images, corners).mean()


@jax.jit
def share_found(logs, images, corners):
    best = jax.vmap(lambda image: ops.peaks(accumulate(logs, image), count=1).xy[0])(images)
    return jnp.mean(jnp.abs(best - corners).max(axis=1) <= 1)


@jax.jit
def step(logs, state):
    updates, state = optimiser.update(jax.grad(loss)(logs, *training), state)
    return optax.apply_updates(logs, updates), state


training, test = scenes(12), scenes(60)
start = {"alpha_a": 1.0, "alpha_beta": 200.0, "mu_a": 1.0, "radius": 4.4}  # the paper's constants
path = [jax.tree.map(lambda value: np.log(np.float32(value)), start)]
optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adam(0.05))
state = optimiser.init(path[0])
for _ in range(120):
    logs, state = step(path[-1], state)
    path.append(logs)
print({name: round(float(np.exp(value)), 3) for name, value in logs.items()})
before, after = (share_found(p, *test) for p in (path[0], logs))
print(f"found in new scenes: {before:.0%} before, {after:.0%} after")

a, beta = np.geomspace(0.05, 5, 14), np.geomspace(30, 5000, 14)
at = lambda a, beta: loss(logs | {"alpha_a": a, "alpha_beta": beta}, *training)  # noqa: E731
surface = jax.jit(jax.vmap(jax.vmap(at, (0, None)), (None, 0)))(np.log(a), np.log(beta))
figure, panel = plt.subplots(figsize=(6.5, 5), layout="constrained")
figure.colorbar(panel.contourf(a, beta, np.log10(surface + 0.01), 20), label="log₁₀ (loss + 0.01)")
panel.plot(*np.exp([[p["alpha_a"], p["alpha_beta"]] for p in path]).T, ".-", color="white")
panel.set(xscale="log", yscale="log", xlabel="α_A", ylabel="α_β")
panel.set_title(f"from the paper's constants: {before:.0%} found, then {after:.0%}")
figure.savefig("learn_matching_constants.png", dpi=100)
