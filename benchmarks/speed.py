"""Matching, from a NumPy image to NumPy results, beside OpenCV and corrmatch, or PyTorch.

    python -m benchmarks.speed [grid] [top] [angles] [new] [score_map] [stream] [start] [kernels]

The first four time a grid of inputs, with ours and the peer side by side in one process. The others
run each contender in a fresh process, whose first call includes compilation and whose peak memory
is its own. Unset JAX_COMPILATION_CACHE_DIR first.
"""

import functools
import re
import subprocess
import sys
import tempfile
import time

import corrmatch
import cv2
import jax
import numpy as np

import jhough
from benchmarks import frames, sets, timing
from benchmarks.timing import report
lazy from benchmarks.peer_torch import Correlator, turned

HD, ALL_ANGLES, STREAM = frames.FRAMES["1080p"], (-180, 180), 32


def zncc(image, crop):
    return cv2.matchTemplate(image, crop, cv2.TM_CCOEFF_NORMED)


def ours(image, crop, angles=None, top=None):
    template = jhough.make_template(crop, angles=angles)
    return lambda: jhough.match(image, template, top=top)


def opencv(image, crop):
    return lambda: cv2.minMaxLoc(zncc(image, crop))


def corrmatch_best(image, crop, rotation="disabled"):
    """As many levels as leave it a template, up to the four of the accuracy benchmark."""
    for levels in (4, 3, 2, 1):
        template = corrmatch.Template(crop)
        try:
            if rotation == "enabled":
                compiled = template.compile(corrmatch.CompileConfig(max_levels=levels))
            else:
                compiled = template.compile_no_rotation(max_levels=levels)
            matcher = compiled.matcher(corrmatch.MatchConfig(rotation=rotation, parallel=True))
            matcher.match_image(image)
        except RuntimeError, ValueError:
            continue
        return lambda: matcher.match_image(image)
    raise RuntimeError("corrmatch refuses this template")


def torch_best(image, crop, angles=(0,)):
    correlator = Correlator(turned(crop, angles), image.shape)
    return lambda: correlator.best(image)


def side_by_side(title, cells, contender, peer):
    """Prints each cell, then the geometric means and the worst cell."""
    sets.heading(title, "jhough, ms", "peer, ms", "peer over jhough")
    ratios = {}
    for cell in cells:
        times = [timing.warm(prepare(*cell.inputs())) for prepare in (contender, peer)]
        ratios[cell] = times[1] / times[0]
        sets.row(str(cell), *(f"{1000 * t:.1f}" for t in times), f"{ratios[cell]:.2f}")
    groups = {"all": cells, "without 12 Mpx": [c for c in cells if c.frame != "12 Mpx"]}
    for field in ("frame", "kind", "present"):
        values = dict.fromkeys(getattr(cell, field) for cell in cells)
        groups |= {f"{field} {v}": [c for c in cells if getattr(c, field) == v] for v in values}
    sets.heading(title, "geometric mean", "worst", "worst cell")
    for name, group in groups.items():
        worst = min(group, key=ratios.get)
        mean = np.exp(np.mean(np.log([ratios[cell] for cell in group])))
        sets.row(name, f"{mean:.2f}", f"{ratios[worst]:.2f}", str(worst))


def grid():
    side_by_side("`match` and OpenCV", frames.grid(), ours, opencv)


def top():
    best = functools.partial(ours, top=1)
    side_by_side("`top=1` and corrmatch", frames.grid(kinds=["grey"]), best, corrmatch_best)


def angles():
    turning = functools.partial(ours, angles=ALL_ANGLES)
    if timing.on_gpu():
        name, peer = "PyTorch", functools.partial(torch_best, angles=range(0, 360, 2))
    else:
        name, peer = "corrmatch", functools.partial(corrmatch_best, rotation="enabled")
    cells = frames.grid(kinds=["grey"], sides=[side for side in frames.SIDES if side >= 48])
    side_by_side(f"all angles and {name}", cells, turning, peer)


def new():
    def afresh(image, crop):
        return lambda: ours(image, crop)()

    side_by_side("a new template and OpenCV", frames.grid(), afresh, opencv)


def our_maps(image, crops):
    templates = [jhough.make_template(crop) for crop in crops]
    return lambda: len(jhough.score_map(image, templates))


def opencv_maps(image, crops):
    return lambda: len([zncc(image, crop) for crop in crops])


def torch_maps(image, crops):
    correlator = Correlator(crops, image.shape)
    return lambda: len(correlator.maps(image))


def score_map():
    timing.heading()
    image = frames.mosaic(HD)
    peer = {"PyTorch": torch_maps} if timing.on_gpu() else {"cv2.matchTemplate": opencv_maps}
    for count in (1, 8):
        crops = [image[150:214, 100 + 200 * k :][:, :64].copy() for k in range(count)]
        report(f"`score_map`, 1080p, {count} of 64 px", (image, crops), {"jhough": our_maps} | peer)


def our_stream(images, crop):
    template = jhough.make_template(crop)
    return lambda: [found.xy for found in jhough.match_each(images, template)]


def one_by_one(contender, images, crop):
    runs = [contender(image, crop) for image in images]
    return lambda: len([run() for run in runs])


def stream():
    timing.heading()
    image = frames.mosaic(HD)
    name, peer = ("PyTorch", torch_best) if timing.on_gpu() else ("cv2.matchTemplate", opencv)
    problem = [np.roll(image, 7 * k, axis=1) for k in range(STREAM)], image[150:214, 700:764].copy()
    contenders = {"jhough": our_stream, name: functools.partial(one_by_one, peer)}
    report(f"`match_each`, each of {STREAM} of 1080p", problem, contenders, each=STREAM)


FRESH = """
import sys, jhough
image = jhough.read_image(sys.argv[1])
for side in map(int, sys.argv[2:]):
    assert len(jhough.match(image, jhough.make_template(image[150:150 + side, 100:100 + side])))
"""


def start():
    """Whole processes, imports included. The command's second run finds the first's programs."""
    sets.heading("a fresh process", "seconds")
    with tempfile.TemporaryDirectory() as scratch:
        cv2.imwrite(small := f"{scratch}/small.png", frames.mosaic((480, 640)))
        for title, sides in (("one template", [64]), ("five templates", frames.SIDES)):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", FRESH, small, *map(str, sides)], check=True)
            sets.row(f"{title}, 640×480", f"{time.perf_counter() - began:.1f}")
        cv2.imwrite(image := f"{scratch}/image.png", pixels := frames.mosaic(HD))
        cv2.imwrite(crop := f"{scratch}/crop.png", pixels[150:214, 700:764])
        times = [timing.command(scratch, "match", image, "--template", crop) for _ in range(4)]
    sets.row("`jhough match`, 1080p", f"{times[0]:.1f}")
    sets.row("the same again", f"{min(times[1:]):.2f}")


def kernels():
    """What the compiled `locate` is made of, on this device."""
    image, crop = frames.Cell("640×480", "grey", 48, 1, True).inputs()
    search = jax.jit(functools.partial(jhough.locate, count=4))
    text = search.lower(image, jhough.make_template(crop)).compile().as_text()
    loops = [line for line in text.splitlines() if " while(" in line]
    sets.heading("`locate`", "number")
    sets.row("kernels", len(re.findall(r" (?:fusion|dot|convolution|custom-call|sort)\(", text)))
    sets.row("data-dependent loops", sum("known_trip_count" not in line for line in loops))


def main(names):
    print(timing.machine())
    parts = grid, top, angles, new, score_map, stream, start, kernels
    sets.run({part.__name__: part for part in parts}, names)


if __name__ == "__main__":
    main(sys.argv[1:])
