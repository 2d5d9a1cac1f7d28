"""Finds a picture that is seen at a slant, face up and face down, and cuts each copy out upright.

`rectify` undoes the hit's homography, so the cuts can be compared pixel by pixel, or read by OCR.
"""

import cv2
import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import jhough

label = np.full((80, 140), 235, np.uint8)
cv2.rectangle(label, (5, 5), (134, 74), 30, 2)
cv2.putText(label, "LOT 42", (16, 50), 0, 1, 30, 2, cv2.LINE_AA)

scene = data.camera()
corners = np.float32([(0, 0), (140, 0), (140, 80), (0, 80)])
for seen in (
    [(330, 60), (455, 110), (440, 160), (305, 115)],
    [(190, 370), (80, 330), (60, 410), (175, 440)],
):
    view = cv2.getPerspectiveTransform(corners, np.float32(seen))
    cv2.warpPerspective(label, view, (512, 512), scene, borderMode=cv2.BORDER_TRANSPARENT)

template = jhough.make_template(label, angles=(-180, 180), tilt=55, mirror=True)
found = jhough.match(scene, template)
cuts = jhough.rectify(scene, found, template)
print(f"scores {found.score.round(2)}, mirrored {found.mirrored}")

figure, axes = plt.subplot_mosaic("AAB\nAAC", figsize=(9, 6), layout="constrained")
axes["A"].imshow(scene, cmap="gray", extent=(0, 512, 512, 0))
for outline, cut, mirrored, name in zip(found.corners, cuts, found.mirrored, "BC", strict=True):
    axes["A"].fill(*outline.T, fill=False, color="tab:orange", linewidth=2)
    axes[name].imshow(cut, cmap="gray")
    axes[name].set_title("face down" if mirrored else "face up")
for axis in axes.values():
    axis.axis("off")
figure.savefig("read_a_tilted_label.png")
