"""Follows a part through a video in one `lax.scan`, and keeps to it when a twin comes into view.

Each step asks `locate` for three hits, and takes the one nearest to where the part should be.
"""

import cv2
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import jhough

FRAMES, SIDE = 24, 40
part = data.camera()[130:170, 235:275].astype(np.float32)
ground = cv2.resize(data.moon(), (240, 160), interpolation=cv2.INTER_AREA).astype(np.float32)


def pasted(image, xy, angle):
    matrix = cv2.getRotationMatrix2D((SIDE / 2 - 0.5,) * 2, angle, 1)
    matrix[:, 2] += xy - SIDE / 2
    shown = cv2.warpAffine(part, matrix, (240, 160), borderMode=cv2.BORDER_REPLICATE)
    return image + cv2.warpAffine(np.ones_like(part), matrix, (240, 160)) * (shown - image)


time = np.linspace(0, 1, FRAMES)
path = np.column_stack([35 + 170 * time, 55 + 22 * np.sin(7 * time)])
twin = np.column_stack([260 - 200 * time, np.full(FRAMES, 130)])
video = np.stack(
    [pasted(pasted(ground, b, 0), a, 200 * t) for a, b, t in zip(path, twin, time, strict=True)]
)
video += np.random.default_rng(0).normal(0, 3, video.shape)
template = jhough.make_template(part, angles=(-180, 180))


def step(state, frame):
    xy, velocity = state
    hits = jhough.locate(frame, template, count=3)
    distance = jnp.where(hits.accepted, jnp.linalg.norm(hits.xy - xy - velocity, axis=1), jnp.inf)
    best = distance.argmin()
    # With no hit, the part is taken to have gone on as before.
    new = jnp.where(hits.accepted[best], hits.xy[best], xy + velocity)
    return (new, new - xy), (new, hits.angle[best])


_, (track, angles) = jax.lax.scan(step, (jnp.float32(path[0]), jnp.zeros(2)), video)
error = np.abs(track - path).max()
print(f"the track is off by {error:.3f} px at most")

figure, axes = plt.subplots(figsize=(7, 4.8), layout="constrained")
axes.imshow(video[-1], cmap="gray", extent=(0, 240, 160, 0))
axes.quiver(
    *track.T, np.cos(np.radians(angles)), np.sin(np.radians(angles)), color="orange", width=0.004
)
axes.set_title("The last frame, with the part's place and angle in each")
figure.savefig("track_with_scan.png")
