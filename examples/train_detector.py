"""Trains a detector on drawn fish, and shows which features voted for and against its best hit."""

import numpy as np

import jhough
from jhough.demo.scenes import pond_scene
from jhough.detector import explain

rng = np.random.default_rng(0)
images, boxes = zip(*(pond_scene(rng) for _ in range(12)), strict=True)
model = jhough.train(jhough.make_dataset(images, boxes, "fish"), front_end="dense", steps=0)

image, _ = pond_scene(rng)
found = jhough.detect(image, model)
xy, votes = explain(image, model, found)
print(f"{len(votes)} features gave {votes.sum():.2f}; with the bias, {found.score[0]:.2f}")
jhough.plot.votes(image, found.box[0], xy, votes).savefig("train_detector.png")
