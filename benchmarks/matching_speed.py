"""Warm times of `match` and `score_map` beside OpenCV and corrmatch, from NumPy to NumPy.

python -m benchmarks.matching_speed
"""

import os
import time
from pathlib import Path

import corrmatch
import cv2
import jax
import numpy as np

import jhough
from benchmarks import matching_scenes as scenes

RUNS = 5
HD, TWELVE_MPX = (1080, 1920), (3000, 4000)


def milliseconds(job):
    job()
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times)


def compare(work, ours, peer, theirs):
    a, b = milliseconds(ours), milliseconds(theirs)
    print(f"| {work} | {a:.0f} ms | {peer} | {b:.0f} ms | {b / a:.2f}x |", flush=True)


def mosaic(paths, shape):
    """Photographs side by side, so that a large image has the detail of a small one."""
    tiles = (cv2.resize(jhough.read_image(path), (500, 375)) for path in paths)
    rows, columns = -(-shape[0] // 375), -(-shape[1] // 500)
    whole = np.vstack([np.hstack([next(tiles) for _ in range(columns)]) for _ in range(rows)])
    return np.ascontiguousarray(whole[: shape[0], : shape[1]])


def zncc(image, crop):
    return cv2.matchTemplate(image, crop, cv2.TM_CCOEFF_NORMED)


def corrmatcher(crop, rotation):
    """Four levels, as in the accuracy benchmark, with the template compiled beforehand."""
    template = corrmatch.Template(crop)
    if rotation == "enabled":
        compiled = template.compile(corrmatch.CompileConfig(max_levels=4))
    else:
        compiled = template.compile_no_rotation(max_levels=4)
    return compiled.matcher(corrmatch.MatchConfig(rotation=rotation, parallel=True))


def upright(name, image):
    crop = image[150:214, 700:764].copy()
    template = jhough.make_template(crop)
    peers = {"matchTemplate and its peak": lambda: cv2.minMaxLoc(zncc(image, crop))}
    if image.ndim == 2:
        matcher = corrmatcher(crop, "disabled")
        peers["corrmatch"] = lambda: matcher.match_image(image)
    for peer, job in peers.items():
        compare(f"match, 64 px, {name}", lambda: jhough.match(image, template), peer, job)


def all_angles(photographs):
    cases = [scenes.pasted(photographs, seed) for seed in range(8)]
    ours = [(c.scene, jhough.make_template(c.crop, angles=(-180, 180))) for c in cases]
    theirs = [(corrmatcher(c.crop, "enabled"), c.scene) for c in cases]
    for name, top in (("default threshold", None), ("top=1", 1)):
        compare(
            f"match, all angles, 96 px in 1024², 8 scenes, {name}",
            lambda top=top: [jhough.match(*pair, top=top) for pair in ours],
            "corrmatch",
            lambda: [matcher.match_image(scene) for matcher, scene in theirs],
        )


def dense(image, count):
    crops = [image[150:214, 100 + 200 * k :][:, :64].copy() for k in range(count)]
    templates = [jhough.make_template(crop) for crop in crops]
    compare(
        f"score_map, 1080p, {count} of 64 px",
        lambda: jhough.score_map(image, templates),
        "matchTemplate",
        lambda: [zncc(image, crop) for crop in crops],
    )


def main():
    paths = sorted(Path(os.environ["JHOUGH_DATA"]).glob("formats/labels/images/*.jpg"))
    print(f"| work (JAX {jax.__version__}) | jhough | peer | its time | speed-up |")
    print("| --- | --- | --- | --- | --- |")
    colour = mosaic(paths, HD)
    grey, large = (cv2.cvtColor(a, cv2.COLOR_RGB2GRAY) for a in (colour, mosaic(paths, TWELVE_MPX)))
    for name, image in (("1080p", grey), ("12 Mpx", large), ("1080p in colour", colour)):
        upright(name, image)
    all_angles([scenes.grey(path) for path in paths])
    dense(grey, 1)
    dense(grey, 8)


if __name__ == "__main__":
    main()
