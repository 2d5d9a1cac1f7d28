"""Matching, from a NumPy image to NumPy results, beside OpenCV and corrmatch, or PyTorch.

    python -m benchmarks.speed [score_map] [match] [stream] [angles] [command]

Each contender runs in a fresh process with all cores. Its first call includes compilation, unless
JAX_COMPILATION_CACHE_DIR is set, and its peak memory is that whole process's.
"""

import functools
import sys
import tempfile

import corrmatch
import cv2
import numpy as np

import jhough
from benchmarks import matching_scenes, sets, timing
from benchmarks.timing import report

HD, TWELVE_MPX = (1080, 1920), (3000, 4000)
FRAMES = 32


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


def our_stream(frames, crop):
    template = jhough.make_template(crop)
    return lambda: [found.xy for found in jhough.match_each(frames, template)]


def one_by_one(contender, frames, crop):
    return contender([(frame, crop) for frame in frames])


def torch_maps(image, crops):
    from benchmarks.peer_torch import Correlator

    correlator = Correlator(crops, image.shape)
    return lambda: len(correlator.maps(image))


def torch_match(pairs, angles=(0,)):
    from benchmarks.peer_torch import Correlator, turned

    ready = [(Correlator(turned(crop, angles), image.shape), image) for image, crop in pairs]
    return lambda: [correlator.best(image) for correlator, image in ready]


def peers(on_cpu, in_torch):
    """On a GPU, the baseline is the same correlations in PyTorch."""
    return {"PyTorch": in_torch} if timing.on_gpu() else on_cpu


def score_map():
    image = mosaic(HD)
    contenders = {"jhough": our_maps} | peers({"cv2.matchTemplate": opencv_maps}, torch_maps)
    for count in (1, 8):
        crops = [image[150:214, 100 + 200 * k :][:, :64].copy() for k in range(count)]
        report(f"`score_map`, 1080p, {count} of 64 px", (image, crops), contenders)


def match():
    opencv = {"cv2.matchTemplate": opencv_match}
    grey = {"jhough": our_match} | peers(opencv | {"corrmatch": corrmatch_match}, torch_match)
    cases = [("1080p", mosaic(HD), grey), ("12 Mpx", mosaic(TWELVE_MPX), grey)]
    if not timing.on_gpu():
        cases.append(("1080p, colour", mosaic(HD, grey=False), {"jhough": our_match} | opencv))
    for name, image, contenders in cases:
        report(f"`match`, 64 px, {name}", ([(image, image[150:214, 700:764].copy())],), contenders)


def stream():
    image = mosaic(HD)
    frames = [np.roll(image, 7 * k, axis=1) for k in range(FRAMES)]
    others = peers({"cv2.matchTemplate": opencv_match}, torch_match).items()
    contenders = {name: functools.partial(one_by_one, other) for name, other in others}
    work, problem = (
        f"`match_each`, each of {FRAMES} of 1080p",
        (frames, image[150:214, 700:764].copy()),
    )
    report(work, problem, {"jhough": our_stream} | contenders, each=FRAMES)


def angles():
    greys = [matching_scenes.grey(path) for path in photographs()]
    pairs = [
        (case.scene, case.crop) for case in (matching_scenes.pasted(greys, s) for s in range(8))
    ]
    contenders = {"jhough": functools.partial(our_match, angles=(-180, 180))} | peers(
        {"corrmatch": functools.partial(corrmatch_match, rotation="enabled")},
        functools.partial(torch_match, angles=range(0, 360, 2)),
    )
    report("`match`, all angles, 96 px, each of 8 of 1024²", (pairs,), contenders, each=8)


def command():
    """The second run finds the first one's compilations."""
    with tempfile.TemporaryDirectory() as scratch:
        cv2.imwrite(image := f"{scratch}/image.png", pixels := mosaic(HD))
        cv2.imwrite(crop := f"{scratch}/crop.png", pixels[150:214, 700:764])
        first, second = (timing.command(scratch, "match", image, "--template", crop) for _ in "12")
    sets.row("`jhough match`, 1080p", "the command", f"{first:.1f}", round(1000 * second), "", "")


def main(names):
    timing.heading()
    sets.run({part.__name__: part for part in (score_map, match, stream, angles, command)}, names)


if __name__ == "__main__":
    main(sys.argv[1:])
