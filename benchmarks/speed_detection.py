"""The window detector's training and detection, from NumPy images to NumPy results, beside dlib.

    python -m benchmarks.speed_detection [horses] [bccd]

Training is the whole command, with an empty compilation cache.
"""

import functools
import sys
import tempfile
import time

import dlib

import jhough
from benchmarks import peer_dlib, sets, timing

# The documented faster settings.
RESOLUTIONS = (36, 30)


def ours(model, images):
    return lambda: sum(len(jhough.detect(image, model)) for image in images)


def our_stream(model, images):
    return lambda: sum(map(len, jhough.detect_each(images, model)))


def theirs(saved, images):
    detector = peer_dlib.load(saved)
    return lambda: sum(len(detector(image, 0)) for image in images)


def their_three(saved, doublings, images):
    three = [peer_dlib.load(saved) for _ in range(3)]
    run = dlib.fhog_object_detector.run_multiple
    return lambda: sum(len(run(three, image, doublings)[0]) for image in images)


def trained(name, scratch):
    data, path = sets.folder() / name / "train.json", f"{scratch}/model.npz"
    seconds = timing.command(scratch, "train", data, "-o", path, "--front-end", "dense")
    sets.row(f"`jhough train`, {name}", "the command", f"{seconds:.0f}", "", "", "")
    return path


def report(name, test, contenders):
    images = [peer_dlib.pixels(example) for example in test]
    bound = {by: functools.partial(*parts) for by, parts in contenders.items()}
    timing.report(f"`detect`, each of {len(images)} of {name}", (images,), bound, each=len(images))


def horses():
    data, test = sets.read("horses", "train"), sets.read("horses", "test")
    with tempfile.TemporaryDirectory() as scratch:
        model = jhough.load(path := trained("horses", scratch))
        first, second = (
            timing.command(f"{scratch}/new", "detect", path, test[0].name) for _ in "12"
        )
    sets.row(
        "`jhough detect`, a horse", "the command", f"{first:.1f}", round(1000 * second), "", ""
    )
    start = time.perf_counter()
    saved = peer_dlib.train(data, "horse")
    sets.row("training, horses", "dlib", f"{time.perf_counter() - start:.0f}", "", "", "")
    fast = {size: jhough.train(data, resolution=size, progress=False) for size in RESOLUTIONS}
    ap = {size: sets.test(one, "horses").ap for size, one in fast.items()}
    contenders = {
        "jhough": (ours, model),
        "jhough, `detect_each`": (our_stream, model),
        **{f"jhough, `resolution={k}`, AP {ap[k]:.3f}": (ours, one) for k, one in fast.items()},
        "dlib": (theirs, saved),
    }
    report("horses", test[::4], contenders)


def bccd():
    """dlib refuses the red cells, so it runs a detector of white cells three times."""
    with tempfile.TemporaryDirectory() as scratch:
        model = jhough.load(trained("bccd", scratch))
    saved = peer_dlib.train(sets.read("bccd", "train")[:8], "WBC")
    contenders = {
        "jhough, down to 27 px": (ours, model),
        "dlib, three, down to 40 px": (their_three, saved, 1),
        "dlib, three, down to 80 px": (their_three, saved, 0),
    }
    report("bccd", sets.read("bccd", "test")[:20], contenders)


def main(names):
    timing.heading()
    sets.run({"horses": horses, "bccd": bccd}, names)


if __name__ == "__main__":
    main(sys.argv[1:])
