"""The paper's Fig. 1: how gradients on real objects stray from their mean, and what the model says.

The paper used peas on a rug. These are the coins that scikit-image ships, brought to one size.
"""

import cv2
import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from scipy import ndimage, stats
from skimage import data

from jhough import ops

SIDE = 33
# The paper's constants for its samples.
ALPHA_A, ALPHA_BETA = 1.0, 200.0

photograph = data.coins() / 255
edges = cv2.morphologyEx(cv2.Canny(data.coins(), 100, 250), cv2.MORPH_CLOSE, np.ones((3, 3)))
labels, _ = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(edges), iterations=6))
crops = []
for rows, columns in ndimage.find_objects(labels):
    centre = ((columns.start + columns.stop - 1) / 2, (rows.start + rows.stop - 1) / 2)
    side = round(1.4 * (rows.stop - rows.start))
    crop = cv2.getRectSubPix(np.float32(photograph), (side, side), centre)
    crops.append(cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA))
fields = np.asarray(jax.jit(jax.vmap(ops.gradient_field))(np.array(crops)))
mean = fields.mean(axis=0)

rng = np.random.default_rng(0)
noise = rng.normal(0, np.sqrt(0.5 / ALPHA_BETA), fields.shape)
gain = rng.normal(1, np.sqrt(0.5 / ALPHA_A), (*fields.shape[:-1], 1))
residuals = {
    f"measured on {len(crops)} coins": fields - mean,
    "model, A = 1": noise,
    # Eq. 5 has β = A b − μ, so for a field b = μ + noise the residual is this.
    "model, A drawn from its prior": gain * (mean + noise) - mean,
}

figure, axes = plt.subplots(1, 4, figsize=(15, 4.4), layout="constrained")
axes[0].imshow(photograph, cmap="gray")
kurtosis = {}
for panel, (name, residual) in zip(axes[1:], residuals.items(), strict=True):
    x, y = residual.reshape(-1, 2).T
    tails = kurtosis[name] = stats.kurtosis(residual, axis=None)
    print(f"{name}: standard deviation {residual.std():.3f}, excess kurtosis {tails:.1f}")
    panel.hist2d(x, y, bins=41, range=[[-0.25, 0.25]] * 2, norm=LogNorm(), cmap="magma")
    panel.set(title=f"{name}\nexcess kurtosis {tails:.1f}", xlabel="βx", ylabel="βy", aspect=1)
figure.savefig("gradient_residuals.png", dpi=100)
