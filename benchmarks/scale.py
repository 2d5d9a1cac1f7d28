"""How time and memory grow with the job.

    python -m benchmarks.scale [tenfold] [huge]

`python -m benchmarks.kernel 2000 20000` does the same for the kernel's examples.
"""

import dataclasses
import functools
import sys
import time

import numpy as np

import jhough
from benchmarks import sets, timing
from benchmarks.frames import FRAMES, mosaic

HD = FRAMES["1080p"]
CROP = np.s_[150:214, 700:764]


@functools.cache
def horse_model():
    return jhough.train(
        sets.read("horses", "train")[::3], front_end="dense", steps=0, progress=False
    )


def enlarged(image, height, width):
    """Copies side by side, with no temporary of the whole size."""
    return image[np.arange(height)[:, None] % len(image), np.arange(width) % image.shape[1]]


def matching(times=1, angles=None):
    image = enlarged(mosaic(HD), HD[0] * times, HD[1])
    image[HD[0] :] = image[HD[0] :, ::-1]  # so that the template is there once
    template = jhough.make_template(image[CROP], angles=angles)
    return lambda: len(jhough.match(image, template))


def detecting(model, times=1, classes=1):
    image, (one,) = enlarged(mosaic(HD, grey=False), HD[0] * times, HD[1]), model.categories
    copies = tuple(dataclasses.replace(one, label=str(k)) for k in range(classes))
    model = dataclasses.replace(model, categories=copies)
    return lambda: len(jhough.detect(image, model))


def training(times):
    data = jhough.Dataset(tuple(sets.read("horses", "train")[::2]) * times)
    return lambda: len(jhough.train(data, front_end="dense", steps=0, progress=False).labels)


def tenfold():
    sets.heading("ten times the", "warm, ms", "ten times", "ratio", "peak MB", "ten times")
    model = horse_model()
    for name, prepare, usual, larger in [
        ("pixels, `match` at 1080p", matching, (1,), (10,)),
        ("poses, `match` over 36°", matching, (1, (-18, 18)), (1, (-180, 180))),
        ("pixels, `detect` at 1080p", detecting, (model,), (model, 10)),
        ("classes, `detect` at 1080p", detecting, (model,), (model, 1, 10)),
        ("images, `train` on 50", training, (1,), (10,)),
    ]:
        (_, a, small, _), (_, b, large, _) = (timing.measure(prepare, p) for p in (usual, larger))
        sets.row(name, round(1000 * a), round(1000 * b), f"{b / a:.1f}", round(small), round(large))


def once(model, dtype):
    """The seconds, and the MB beyond the image itself, with all that JAX and its compiler take."""
    small = mosaic(HD, grey=False).astype(dtype)
    image, start = enlarged(small, 10_000, 10_000), time.perf_counter()
    found = (
        jhough.detect(image, model)
        if model
        else jhough.match(image, jhough.make_template(small[CROP]))
    )
    return (
        len(found),
        round(time.perf_counter() - start),
        round(timing.peak_memory() - image.nbytes / 1e6),
    )


def huge():
    sets.heading("100 Mpx in colour", "hits", "first call, s", "peak MB beyond the image")
    for name, model in {"match": None, "detect": horse_model()}.items():
        for dtype in ("uint8", "float32"):
            sets.row(f"`{name}`, {dtype}", *timing.apart(once, model, dtype))


if __name__ == "__main__":
    print(timing.machine())
    sets.run({"tenfold": tenfold, "huge": huge}, sys.argv[1:])
