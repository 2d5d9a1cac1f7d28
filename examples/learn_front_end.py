"""Trains a small convolutional front end, end to end through the accumulator.

The disc is as bright as its surroundings and differs only in being rough, so it has no edge to
match. Two layers learn to turn roughness into brightness from labelled positions alone.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

from jhough import contrast, ops

SIDE, WINDOW, FILTERS, STEPS = 48, 21, 4, 250
DISC = np.asarray(jax.jit(lambda: contrast.soft_circle(7.0, shape=(WINDOW, WINDOW)))())
rng = np.random.default_rng(0)


def scenes(count):
    corners = rng.integers(0, SIDE - WINDOW, (count, 2))
    roughness = np.full((count, SIDE, SIDE), 0.5)
    for one, (x, y) in zip(roughness, corners, strict=True):
        one[y : y + WINDOW, x : x + WINDOW] += 0.7 * DISC
    return np.float32(roughness * rng.normal(size=roughness.shape)), corners


def front_end(weights, image):
    hidden = jax.nn.relu(jax.lax.conv(image[None, None], weights[0], (1, 1), "SAME"))
    return jax.lax.conv(hidden, weights[1], (1, 1), "SAME")[0, 0]


def accumulate(weights, image):
    fields = (ops.gradient_field(a) for a in (front_end(weights, image), DISC))
    return contrast.accumulator(*fields, alpha_a=4.0, alpha_beta=1.0)


@jax.jit
def step(weights, state, images, corners):
    def loss(weights):
        def one(image, corner):
            return contrast.position_loss(accumulate(weights, image), corner, absence=-jnp.inf)

        return jax.vmap(one)(images, corners).mean()

    value, gradient = jax.value_and_grad(loss)(weights)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(weights, updates), state, value


@jax.jit
def share_found(weights, images, corners):
    best = jax.vmap(lambda image: ops.peaks(accumulate(weights, image), count=1).xy[0])(images)
    return jnp.mean(jnp.abs(best - corners).max(axis=1) <= 2)


start = weights = [
    np.float32(rng.normal(0, 0.1, s)) for s in ((FILTERS, 1, 3, 3), (1, FILTERS, 3, 3))
]
optimiser = optax.adam(0.02)
state, losses = optimiser.init(weights), []
for _ in range(STEPS):
    weights, state, value = step(weights, state, *scenes(4))
    losses.append(value)
images, corners = scenes(50)
before, after = (share_found(w, images, corners) for w in (start, weights))
print(f"found in new scenes: {before:.0%} before, {after:.0%} after")

figure, axes = plt.subplots(1, 4, figsize=(14, 3.6), layout="constrained")
shown = images[0], jax.jit(front_end)(weights, images[0]), jax.jit(accumulate)(weights, images[0])
for panel, picture, title in zip(axes, shown, ("scene", "learned front end", "L"), strict=False):
    panel.imshow(picture, cmap="gray")
    panel.set_title(title)
axes[3].plot(losses)
axes[3].set(xlabel="step", ylabel="loss", title=f"{before:.0%} found, then {after:.0%}")
figure.savefig("learn_front_end.png", dpi=100)
