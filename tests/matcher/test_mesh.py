"""Several devices, and an accelerator's large steps, find what one CPU finds."""

import os
import subprocess
import sys

import jax
from numpy.testing import assert_allclose

import jhough
from jhough.matcher import programs
from tests.matcher.drawn import noisy, paste, texture

PICTURE = texture(4, (48, 44), 2.0)
TEMPLATE = jhough.make_template(PICTURE, angles=(-180, 180))
# Frames of different sizes, with copies at angles that different devices try.
FRAMES = [
    noisy(paste(paste(ground, PICTURE, (45.2, 50.7), 70 * k), PICTURE, (120, 90 + k), 160 + 70 * k))
    for k, ground in enumerate(texture(k, (150 + 40 * k, 170 + 30 * k), 2.0) for k in range(5))
]


def assert_same(results):
    for frame, found in zip(FRAMES, results, strict=True):
        wanted = jhough.match(frame, TEMPLATE)
        assert len(wanted) == 2
        for field in ("xy", "angle", "score"):
            assert_allclose(getattr(found, field), getattr(wanted, field), atol=1e-3)


def on_four_devices():
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    assert_same(jhough.match(frame, TEMPLATE, mesh=mesh) for frame in FRAMES)
    assert_same(jhough.match_each(iter(FRAMES), TEMPLATE, mesh=mesh))


def test_poses_and_frames_shard_over_four_devices():
    code = "from tests.matcher.test_mesh import *; on_four_devices()"
    # The new process also shows that a search runs where float64 is the default.
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    environment = os.environ | settings
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_an_accelerators_batches_give_the_same_hits(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            programs, "CPU", programs.ACCELERATOR._replace(frames=2, points=16, candidates=32)
        )
        results = list(jhough.match_each(FRAMES, TEMPLATE))
    assert_same(results)
