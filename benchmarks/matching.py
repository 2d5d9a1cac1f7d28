"""Accuracy of `match` with its default settings, beside corrmatch and OpenCV's ZNCC.

    python -m benchmarks.matching [poses] [bbs] [leuven] [defocus] [parts] [recall]

The pasted scenes use the Pascal VOC photographs under formats/labels, on which no default was
chosen. bbs and leuven have no split, so they were development sets.
"""

import sys

import corrmatch
import cv2
import numpy as np

import jhough
from benchmarks import matching_scenes as scenes
from benchmarks import sets
from benchmarks.sets import row

SCENES = 100
ALL_ANGLES = (-180, 180)
SCALES = (0.8, 1.25)
CORRMATCH_THRESHOLD = 0.8
PARTS = {
    "leds": (36, None),
    "bearing": (24, ALL_ANGLES),
    "clips": (4, ALL_ANGLES),
    "calculator": (1, None),
}


def errors(pasted, xy, angle):
    return np.hypot(*(xy - pasted.xy)), abs((angle - pasted.angle + 180) % 360 - 180)


def found_share(table):
    return f"{np.mean((table[:, 0] <= 3) & (table[:, 1] <= 3)):.0%}"


def median_error(table):
    return "{:.3f} px, {:.3f}°".format(*np.median(table[:, :2], axis=0))


def by_jhough(pasted, scales=None):
    """The best hit's errors, and whether it passes the default threshold."""
    template = jhough.make_template(pasted.crop, angles=ALL_ANGLES, scales=scales)
    best = jhough.match(pasted.scene, template, top=1)
    error = errors(pasted, best.xy[0], best.angle[0])
    passed = max(error) <= 3 and best.score[0] >= template.min_score
    return *error, passed, abs(best.scale[0] / pasted.scale - 1)


def corrmatch_best(image, crop):
    """Its default of six levels would leave a template of 3 px, which it often refuses."""
    compiled = corrmatch.Template(crop).compile(corrmatch.CompileConfig(max_levels=4))
    config = corrmatch.MatchConfig(rotation="enabled", parallel=True)
    return compiled.matcher(config).match_image(image)


def by_corrmatch(pasted):
    best = corrmatch_best(pasted.scene, pasted.crop)
    error = errors(pasted, np.array([best.x, best.y]) + scenes.CROP / 2, -best.angle_deg)
    return *error, max(error) <= 3 and best.score >= CORRMATCH_THRESHOLD


def false_hits(pasted):
    template = jhough.make_template(pasted.crop, angles=ALL_ANGLES)
    theirs = corrmatch_best(pasted.without, pasted.crop).score >= CORRMATCH_THRESHOLD
    return len(jhough.match(pasted.without, template)) > 0, theirs


def poses(data):
    photographs = [scenes.grey(path) for path in sorted(data.glob("formats/labels/images/*.jpg"))]

    def measure(function, **options):
        return np.array([function(scenes.pasted(photographs, k, **options)) for k in range(SCENES)])

    ours, theirs = measure(by_jhough), measure(by_corrmatch)
    row("found, clean", found_share(ours), f"corrmatch {found_share(theirs)}", "99%")
    row("median error, clean", median_error(ours), median_error(theirs), "0.03 px, 0.03°")
    passing = f"{ours[:, 2].mean():.0%}", f"{theirs[:, 2].mean():.0%} at 0.8"
    row("clean targets above the threshold", *passing, "95%")
    wrong = [f"{share:.0%}" for share in measure(false_hits).mean(axis=0)]
    row("photographs without the target that give a hit", *wrong, "at most 5%")
    ours, theirs = measure(by_jhough, hard=True), measure(by_corrmatch, hard=True)
    row("found, faint and a quarter hidden", found_share(ours), found_share(theirs), "90%")
    row("the same, above the threshold", *(f"{t[:, 2].mean():.0%}" for t in (ours, theirs)), "")
    ours = measure(lambda pasted: by_jhough(pasted, SCALES), scales=SCALES)
    scaled = f"{found_share(ours)} found; {median_error(ours)}, {np.median(ours[:, 3]):.3%}"
    row("with scales from 0.8 to 1.25", scaled, "no scale search", "scale within 0.2%")


def zncc_box(image, picture):
    x, y = cv2.minMaxLoc(cv2.matchTemplate(image, picture, cv2.TM_CCOEFF_NORMED))[3]
    return np.array([x, y, x + picture.shape[1], y + picture.shape[0]], float)


def both_boxes(image, picture):
    ours = jhough.match(image, jhough.make_template(picture), top=1).box[0]
    return np.array([ours, zncc_box(image, picture)])


def bbs(data):
    overlaps = [
        jhough.ops.iou(both_boxes(frame, picture), box[None])[:, 0]
        for picture, frame, box in scenes.bbs_pairs(data)
    ]
    ours, zncc = np.mean(overlaps, axis=0)
    row("bbs, mean IoU", f"{ours:.3f}", f"ZNCC {zncc:.3f}", "0.60")


def leuven(data):
    dark, patches = scenes.leuven(data, seed=0)
    right = [
        np.hypot(*(both_boxes(dark, patch)[:, :2] + scenes.PATCH / 2 - xy).T) <= 3
        for patch, xy in patches
    ]
    ours, zncc = np.mean(right, axis=0)
    row(
        f"leuven, share of {len(patches)} patches found",
        f"{ours:.3f}",
        f"ZNCC {zncc:.3f}",
        "above ZNCC",
    )


def defocus(data):
    right = [
        np.hypot(*(both_boxes(view, patch)[:, :2] - corner).T) <= 3
        for view, patch, corner in scenes.defocused(
            sorted(data.glob("formats/labels/images/*.jpg"))
        )
    ]
    ours, zncc = np.mean(right, axis=0)
    row(
        f"defocused, share of {len(right)} patches found",
        f"{ours:.3f}",
        f"ZNCC {zncc:.3f}",
        "ZNCC's",
    )


def parts(data):
    for name, (count, angles) in PARTS.items():
        template = jhough.make_template(data / f"parts/{name}-template.png", angles=angles)
        row(
            f"parts, {name}",
            len(jhough.match(jhough.read_image(data / f"parts/{name}.png"), template)),
            "",
            count,
        )


def recall(data):
    """The share of the exhaustive search's hits that the usual search has, within a pixel."""
    photographs = [scenes.grey(path) for path in sorted(data.glob("formats/labels/images/*.jpg"))]
    kept = []
    for seed in range(SCENES // 2):
        image, picture, poses = scenes.crowded(photographs, seed)
        template = jhough.make_template(picture, **poses)
        usual, every = (jhough.match(image, template, exhaustive=way) for way in (False, True))
        kept += [np.any(np.hypot(*(usual.xy - xy).T) < 1) for xy in every.xy]
    row(f"share of {len(kept)} exhaustive hits found", f"{np.mean(kept):.2%}", "", "99.5%")


def main(names=()):
    chosen = {part.__name__: part for part in (poses, bbs, leuven, defocus, parts, recall)}
    sets.heading("measure", "jhough", "peer", "target")
    sets.run(chosen, names, sets.folder())


if __name__ == "__main__":
    main(sys.argv[1:])
