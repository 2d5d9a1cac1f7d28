"""The paper's section 4.2: an average face as the template, against correlation.

The faces are the small ones of Labeled Faces in the Wild that scikit-image ships. Sixty make the
average; twelve others are pasted into a photograph, each at its own contrast.
"""

import cv2
import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import jhough

faces = np.float32(data.lfw_subset()[:100])
average = faces[:60].mean(axis=0)
rng = np.random.default_rng(0)
scene = np.float32(data.camera()[60:330, 100:460] / 255)
centres = np.array([(45 + 90 * i, 45 + 90 * j) for j in range(3) for i in range(4)])
for (x, y), face in zip(centres, faces[60:], strict=False):
    scene[y - 12 : y + 13, x - 12 : x + 13] = 0.5 + rng.uniform(0.2, 1) * (face - face.mean())


def by_opencv(method):
    return np.pad(cv2.matchTemplate(scene, average, method), 12, mode="minimum")


def best_places(heat):
    """The twelve best peaks that are at least half a face apart."""
    peaks = np.where(heat == cv2.dilate(heat, np.ones((25, 25))), heat, -np.inf)
    return np.column_stack(np.unravel_index(np.argsort(-peaks, None)[:12], heat.shape)[::-1])


heats = {
    "L": jhough.score_map(scene, jhough.make_template(average)),
    "correlation": by_opencv(cv2.TM_CCOEFF),
    "normalised correlation": by_opencv(cv2.TM_CCOEFF_NORMED),
}
found = jhough.match(np.uint8(255 * scene.clip(0, 1)), jhough.make_template(average), top=12)
right = np.linalg.norm(found.xy[:, None] - centres, axis=2).min(axis=1) <= 4
print(f"match: {right.sum()} of the 12 best hits are pasted faces")
figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
axes[0, 0].imshow(scene, cmap="gray")
axes[0, 0].set_title("scene, with the average face inset")
inset = axes[0, 0].inset_axes((0.91, 0.88, 0.09, 0.12), xticks=[], yticks=[])
inset.imshow(average, cmap="gray")
for panel, (name, heat) in zip(axes.flat[1:], heats.items(), strict=True):
    places = best_places(heat)
    right = np.linalg.norm(places[:, None] - centres, axis=2).min(axis=1) <= 4
    print(f"{name}: {right.sum()} of the 12 best peaks are pasted faces")
    panel.imshow(heat, cmap="gray")
    panel.scatter(*places.T, s=250, facecolors="none", edgecolors=np.where(right, "lime", "red"))
    panel.set_title(f"{name}: {right.sum()} of 12")
figure.savefig("average_face.png", dpi=100)
