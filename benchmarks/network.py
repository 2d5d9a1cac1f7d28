"""The network beside Hugging Face's own in PyTorch: its tokens, and the time of a whole `detect`.

    python -m benchmarks.network

Needs `pip install torch transformers`.
"""

import dataclasses

import cv2
import jax
import numpy as np
import torch
import transformers

import jhough
from benchmarks import sets, timing
from jhough.detector.boxes.layout import views
from jhough.features.pretrained import DEFAULT_NETWORK

# A frame, and the tokens across it at which it is searched.
SIZE, ACROSS = (640, 480), (14, 22, 30, 44, 55)


def main():
    peer = transformers.Dinov2Model.from_pretrained(DEFAULT_NETWORK).eval()
    data = sets.read("few/raccoon", "train")
    model = jhough.train(data, front_end="dinov2", steps=0, progress=False)
    sizes, tokens = [model.categories[0].components[0].sizes], jax.jit(jhough.features.tokens)
    sets.heading("tokens", "greatest difference", "`detect`, ms", "PyTorch, ms", "ratio")
    ratios = []
    image = cv2.resize(data[0].image, SIZE)
    for across in ACROSS:
        zoom = dataclasses.replace(model.encoder.zoom, pitch=1 / across)
        zoomed = dataclasses.replace(model, encoder=dataclasses.replace(model.encoder, zoom=zoom))
        (view,) = views(SIZE, zoom.reference(SIZE), zoom, sizes)
        pixels = cv2.resize(image, [14 * side for side in view.tokens]) / np.float32(255)
        standard = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        batch = torch.tensor(standard.transpose(2, 0, 1)[None], dtype=torch.float32)

        @torch.inference_mode()
        def theirs(batch=batch):
            return peer(batch).last_hidden_state[0, 1:].numpy()

        ours = np.reshape(tokens(model.encoder.network.weights, pixels), (-1, 384))
        difference = np.abs(ours - theirs()).max()
        times = [timing.warm(lambda m=zoomed: jhough.detect(image, m)), timing.warm(theirs)]
        ratios.append(times[1] / times[0])
        sets.row(len(ours), f"{difference:.0e}", *(round(1000 * t) for t in times), ratios[-1])
    sets.row("geometric mean", "", "", "", np.exp(np.mean(np.log(ratios))))


if __name__ == "__main__":
    main()
