"""Several devices, and an accelerator's large steps, find what one CPU finds."""

import jax
import pytest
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


@pytest.fixture(scope="module")
def wanted():
    return [jhough.match(frame, TEMPLATE) for frame in FRAMES]


@pytest.fixture
def float64_by_default():
    jax.config.update("jax_enable_x64", True)  # unlike `jax.enable_x64`, in every thread
    yield
    jax.config.update("jax_enable_x64", False)


def assert_same(results, wanted):
    for found, alone in zip(results, wanted, strict=True):
        assert len(alone) == 2
        for field in ("xy", "angle", "score"):
            assert_allclose(getattr(found, field), getattr(alone, field), atol=1e-3)


@pytest.mark.unoptimised
def test_an_accelerators_batches_shard_over_a_mesh_also_in_float64(wanted, monkeypatch, request):
    request.getfixturevalue("float64_by_default")
    batching = programs.ACCELERATOR._replace(
        frames=2, pixels=2**14, points=16, candidates=32, refined=32
    )
    monkeypatch.setattr(programs, "ACCELERATOR", batching)
    monkeypatch.setattr(programs, "on_cpu", lambda mesh: False)
    mesh = jax.make_mesh((2, 1), ("a", "b"), devices=jax.devices("cpu")[:2])
    template = jhough.make_template(PICTURE, angles=(-180, 180))
    assert_same(jhough.match_each(iter(FRAMES), template, mesh=mesh), wanted)


@pytest.mark.unoptimised
def test_poses_shard_over_four_devices(wanted, monkeypatch):
    monkeypatch.setattr(programs, "ACCELERATOR", programs.CPU)
    monkeypatch.setattr(programs, "on_cpu", lambda mesh: False)  # which compiles as the mark says
    mesh = jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))
    assert_same((jhough.match(frame, TEMPLATE, mesh=mesh) for frame in FRAMES), wanted)
