"""Tilted templates with default settings, beside SIFT with RANSAC.

    python -m benchmarks.tilt [graf] [plane] [drawn] [time]

A patch is found if the corners of the first default hit are within 3 px on average. Settings were
chosen on other seeds than these, of graf too, which has no split.
"""

import sys

import cv2
import numpy as np

import jhough
from benchmarks import sets, timing
from benchmarks import tilt_scenes as scenes
from benchmarks.matching_scenes import grey
from benchmarks.sets import row

SEARCH = {"angles": (-45, 45), "scales": (0.8, 1.25), "tilt": 65}
DRAWN_SEARCH = {"angles": (-180, 180), "tilt": 50}
VIEWS = (2, 3, 4)
PATCHES, TIMED = 100, 10
WITHIN = 3
# Lowe's ratio, and RANSAC's threshold in pixels.
RATIO, INLIER = 0.8, 3


def error(corners, case):
    return np.inf if corners is None else np.hypot(*(corners - case.corners).T).mean()


def by_jhough(case, search):
    found = jhough.match(case.image, jhough.make_template(case.picture, **search))
    return error(found.corners[0] if len(found) else None, case)


def described(image):
    """SIFT's keypoints in the continuous frame, and their descriptors."""
    keypoints, descriptors = cv2.SIFT_create(enable_precise_upscale=True).detectAndCompute(
        image, None
    )
    return np.reshape([k.pt for k in keypoints], (-1, 2)) + 0.5, descriptors


def sift_homography(picture, image):
    """From two results of `described`; None if there is none."""
    if len(picture[0]) < 4 or len(image[0]) < 2:
        return None
    nearest = cv2.BFMatcher().knnMatch(picture[1], image[1], k=2)
    pairs = [(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < RATIO * b.distance]
    if len(pairs) < 4:
        return None
    own, seen = np.transpose(pairs)
    return cv2.findHomography(picture[0][own], image[0][seen], cv2.RANSAC, INLIER)[0]


def by_sift(case, image):
    matrix = sift_homography(described(case.picture), image)
    corners = scenes.corners_of(case.picture)
    return error(None if matrix is None else scenes.mapped(matrix, corners), case)


def errors(cases, search):
    """Ours and SIFT's, for cases that share an image."""
    image = described(cases[0].image)
    return np.array([(by_jhough(case, search), by_sift(case, image)) for case in cases])


def summary(own):
    found = own < WITHIN
    return f"{found.mean():.2f}" + (f"; {np.median(own[found]):.2f} px" if found.any() else "")


def graf():
    tables = [errors(scenes.graf(sets.folder(), n, n, PATCHES), SEARCH) for n in VIEWS]
    for view, table in zip(VIEWS, tables, strict=True):
        row(f"graf, image {view}", *map(summary, table.T), "SIFT's")
    row("graf, three views", *map(summary, np.concatenate(tables).T), "0.80")


def plane():
    for tilt in (20, 40, 60):
        table = [errors(scenes.plane(tilt, seed, PATCHES // 5), SEARCH) for seed in range(5)]
        row(f"textured plane at {tilt}°", *map(summary, np.concatenate(table).T), "SIFT's")


def drawn():
    paths = sorted(sets.folder().glob("formats/labels/images/*.jpg"))
    photographs = [grey(path) for path in paths]
    for kind in (scenes.label, scenes.part):
        for tilt in (30, 45):
            cases = (scenes.drawn(kind, tilt, seed, photographs) for seed in range(PATCHES // 2))
            table = np.concatenate([errors([case], DRAWN_SEARCH) for case in cases])
            ours, sift = (f"{summary(own)}; {np.mean(own < 0.3):.2f} in 0.3 px" for own in table.T)
            row(f"drawn {kind.__name__}s at {tilt}°", ours, sift, "0.95; 0.3 px")


def time():
    """The mean warm time of a search in graf. Neither side counts the work on the patch alone."""
    cases = [case for n in VIEWS for case in scenes.graf(sets.folder(), n, n, TIMED)]

    def ours(case, tilt):
        template = jhough.make_template(case.picture, **SEARCH | {"tilt": tilt})
        return timing.warm(lambda: jhough.match(case.image, template))

    def theirs(case):
        picture = described(case.picture)
        return timing.warm(lambda: sift_homography(picture, described(case.image)))

    sift = 1000 * np.mean([theirs(case) for case in cases])
    for tilt, target in ((65, "1x"), (40, "2x")):
        own = 1000 * np.mean([ours(case, tilt) for case in cases])
        row(
            f"time in graf, tilt={tilt}",
            f"{own:.0f} ms; {sift / own:.1f}x",
            f"{sift:.0f} ms",
            target,
        )


def main(names=()):
    sets.heading("share found; median error of corners", "jhough", "SIFT with RANSAC", "target")
    sets.run({part.__name__: part for part in (graf, plane, drawn, time)}, names)


if __name__ == "__main__":
    main(sys.argv[1:])
