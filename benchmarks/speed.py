"""Whole jobs, from a NumPy image to NumPy results, beside OpenCV, corrmatch and dlib.

    python -m benchmarks.speed [score_map] [match] [detect]

Each contender runs in a fresh process with all cores. Its first call includes compilation, unless
JAX_COMPILATION_CACHE_DIR is set, and its peak memory is that whole process's.
"""

import functools
import sys
import time

import corrmatch
import cv2
import numpy as np

import jhough
from benchmarks import matching_scenes, peer_dlib, sets
from benchmarks.timing import machine, measure

HD, TWELVE_MPX = (1080, 1920), (3000, 4000)


def photographs():
    return sorted(sets.folder().glob("formats/labels/images/*.jpg"))


def mosaic(shape, *, grey=True):
    """Photographs side by side, so that a large image has the detail of a small one."""
    tiles = (cv2.resize(jhough.read_image(path), (500, 375)) for path in photographs())
    rows, columns = -(-shape[0] // 375), -(-shape[1] // 500)
    whole = np.vstack([np.hstack([next(tiles) for _ in range(columns)]) for _ in range(rows)])
    whole = np.ascontiguousarray(whole[: shape[0], : shape[1]])
    return cv2.cvtColor(whole, cv2.COLOR_RGB2GRAY) if grey else whole


def zncc(image, crop):
    return cv2.matchTemplate(image, crop, cv2.TM_CCOEFF_NORMED)


def our_maps(image, crops):
    templates = [jhough.make_template(crop) for crop in crops]
    return lambda: len(jhough.score_map(image, templates))


def opencv_maps(image, crops):
    return lambda: len([zncc(image, crop) for crop in crops])


def our_match(pairs, angles=None):
    ready = [(image, jhough.make_template(crop, angles=angles)) for image, crop in pairs]
    return lambda: [jhough.match(*pair).xy for pair in ready]


def opencv_match(pairs):
    return lambda: [cv2.minMaxLoc(zncc(*pair)) for pair in pairs]


def corrmatch_match(pairs, rotation="disabled"):
    """Four levels, as in the accuracy benchmark, with the template compiled beforehand."""

    def matcher(crop):
        template = corrmatch.Template(crop)
        if rotation == "enabled":
            compiled = template.compile(corrmatch.CompileConfig(max_levels=4))
        else:
            compiled = template.compile_no_rotation(max_levels=4)
        return compiled.matcher(corrmatch.MatchConfig(rotation=rotation, parallel=True))

    ready = [(matcher(crop), image) for image, crop in pairs]
    return lambda: [one.match_image(image).x for one, image in ready]


def our_detect(images, model, _):
    return lambda: sum(len(jhough.detect(image, model)) for image in images)


def dlib_detect(images, _, saved):
    detector = peer_dlib.load(saved)
    return lambda: sum(len(detector(image, 0)) for image in images)


def report(work, problem, contenders, each=1):
    """One row a contender; the first is ours. The warm time is for one of `each` images."""
    ours = None
    for name, prepare in contenders.items():
        first, warm, peak, _ = measure(prepare, problem)
        ours = ours or warm
        ratio = f"{warm / ours:.2f}"
        sets.row(work, name, f"{first:.2f}", f"{1000 * warm / each:.0f}", ratio, round(peak))


def score_map():
    image, contenders = mosaic(HD), {"jhough": our_maps, "cv2.matchTemplate": opencv_maps}
    for count in (1, 8):
        crops = [image[150:214, 100 + 200 * k :][:, :64].copy() for k in range(count)]
        report(f"`score_map`, 1080p, {count} of 64 px", (image, crops), contenders)


def match():
    images = {
        "1080p": mosaic(HD),
        "12 Mpx": mosaic(TWELVE_MPX),
        "1080p, colour": mosaic(HD, grey=False),
    }
    for name, image in images.items():
        contenders = {"jhough": our_match, "cv2.matchTemplate": opencv_match}
        contenders |= {"corrmatch": corrmatch_match} if image.ndim == 2 else {}
        report(f"`match`, 64 px, {name}", ([(image, image[150:214, 700:764].copy())],), contenders)
    greys = [matching_scenes.grey(path) for path in photographs()]
    pairs = [
        (case.scene, case.crop) for case in (matching_scenes.pasted(greys, s) for s in range(8))
    ]
    contenders = {
        "jhough": functools.partial(our_match, angles=(-180, 180)),
        "corrmatch": functools.partial(corrmatch_match, rotation="enabled"),
    }
    report("`match`, all angles, 96 px, each of 8 of 1024²", (pairs,), contenders, each=8)


def detect():
    data, trained = sets.read("horses", "train"), []
    trainers = {
        "jhough": lambda: jhough.train(data, progress=False),
        "dlib": lambda: peer_dlib.train(data, "horse"),
    }
    for name, train in trainers.items():
        start = time.perf_counter()
        trained.append(train())
        sets.row("`train`, horses", name, f"{time.perf_counter() - start:.0f}", "", "", "")
    images = [peer_dlib.pixels(example) for example in sets.read("horses", "test")[::4]]
    contenders = {"jhough": our_detect, "dlib": dlib_detect}
    work = f"`detect`, each of {len(images)} horse images"
    report(work, (images, *trained), contenders, each=len(images))


def main(names):
    print(f"\n{machine()}")
    sets.heading("work", "by", "first call, s", "warm, ms", "time over ours", "peak MB")
    sets.run({"score_map": score_map, "match": match, "detect": detect}, names)


if __name__ == "__main__":
    main(sys.argv[1:])
