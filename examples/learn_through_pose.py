"""Trains a front end through the pose that `locate` finds, with no label but the true position.

A lens shifts each colour a little, so a match in grey is off by about half a pixel. The front end
mixes the three channels into one. Descent on the error of the found position teaches it a mix that
the lens does not move.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from scipy import ndimage

import jhough

SHIFTS = np.array([[1.1, 0.2], [0, 0], [0.5, 1.0]])  # of red, green and blue, in x and y
rng = np.random.default_rng(0)
world = ndimage.gaussian_filter(rng.normal(size=(64, 80)), 1.8)
world /= world.std()
template = jhough.make_template(world[20:44, 26:54])


def photograph():
    """The world at a random place through the lens, and where the template's centre truly lies."""
    moved = rng.uniform(-6, 6, 2)
    channels = np.dstack([ndimage.shift(world, (moved + shift)[::-1]) for shift in SHIFTS])
    return np.float32(channels + rng.normal(0, 0.03, channels.shape)), moved + np.array([40, 32])


def loss(logits, image, xy):
    found = jhough.locate(image @ jax.nn.softmax(logits), template, count=1)
    return jnp.linalg.norm(found.xy[0] - xy)


optimiser = optax.adam(0.15)


@jax.jit
def step(logits, state, image, xy):
    error, gradient = jax.value_and_grad(loss)(logits, image, xy)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(logits, updates), state, error


logits, errors, mixes = jnp.zeros(3, jnp.float32), [], []
state = optimiser.init(logits)
for _ in range(40):
    logits, state, error = step(logits, state, *photograph())
    errors.append(float(error))
    mixes.append(np.asarray(jax.nn.softmax(logits)))
print(f"the error falls from {errors[0]:.2f} to {errors[-1]:.2f} px")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(errors, color="black")
left.set(xlabel="step", ylabel="error of the found position, px")
for shares, colour in zip(np.transpose(mixes), ("red", "green", "blue"), strict=True):
    right.plot(shares, color=colour)
right.set(xlabel="step", ylabel="share of each channel in the mix")
figure.savefig("learn_through_pose.png")
