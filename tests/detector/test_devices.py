"""Several devices, and an accelerator's large steps, change no result."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import jhough
from jhough.detector.windows import scanning, searching
from jhough.detector.windows.encoder import Encoder
from jhough.runtime import devices
from tests.detector import scenes

MESH = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))
# They leave the last batch short, and the third has more peaks than a first pick takes.
FRAMES = [
    np.tile(scenes.scene(100 + k)[0], tiling)
    for k, tiling in enumerate([(1, 1), (2, 1), (3, 3), (1, 2), (1, 1)])
]


def assert_same(found, wanted):
    assert len(found) == len(wanted) > 0
    np.testing.assert_allclose(found.score, wanted.score, atol=1e-4)
    apart = np.abs(found.box[:, None] - wanted.box).max(axis=2)  # copies tie, in any order
    assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) < 0.01


@pytest.mark.parametrize("options", [{}, {"min_score": -9}], ids=["default", "overflowing"])
def test_frames_shard_over_four_devices(options):
    model = scenes.ring_model()
    results = jhough.detect_each(iter(FRAMES), model, mesh=MESH, **options)
    for frame, found in zip(FRAMES, results, strict=True):
        assert_same(found, jhough.detect(frame, model, **options))


@pytest.mark.parametrize("mesh", [None, MESH], ids=["one device", "four"])
def test_a_camera_may_reuse_its_array(mesh):
    def camera():
        for image in images:
            reused[...] = image
            yield reused

    images, reused = [scenes.scene(seed)[0] for seed in range(100, 103)], FRAMES[0].copy()
    results = list(jhough.detect_each(camera(), scenes.ring_model(), mesh=mesh))
    for image, found in zip(images, results, strict=True):
        assert_same(found, jhough.detect(image, scenes.ring_model()))


def test_training_shards_its_gram_matrices_and_its_mining():
    shared, alone = scenes.train_on_a_cpu(mesh=MESH), scenes.train_on_a_cpu()
    found, wanted = (jhough.detect(FRAMES[0], model) for model in (shared, alone))
    np.testing.assert_allclose(found.score, wanted.score, atol=0.01)
    np.testing.assert_allclose(found.box, wanted.box, atol=0.1)


@pytest.mark.parametrize(("step", "count"), [(None, 5), (4, 5), (4, 10), (256, 3), (None, 0)])
def test_an_accelerators_steps_map_the_same_items_as_a_cpus(monkeypatch, step, count):
    monkeypatch.setattr(devices, "on_cpu", lambda: step is None)
    monkeypatch.setattr(devices, "_ACCELERATOR_STEP", step)
    items = np.arange(30).reshape(10, 3)
    found = jax.jit(lambda count: devices.map_first(np.cumsum, items, count))(count)
    np.testing.assert_array_equal(found[:count], items.cumsum(axis=1)[:count])


def test_an_accelerators_steps_give_the_same_hits(monkeypatch):
    wanted = jhough.detect(FRAMES[1], model := scenes.ring_model())
    asked = []
    monkeypatch.setattr(devices, "on_cpu", lambda: asked.append(1) or False)
    stages = (Encoder, "dense_cells"), (scanning, "_peaks"), (searching, "fit_and_suppress")
    for owner, name in stages:  # a new function is traced again
        stage = functools.partial(getattr(owner, name).__wrapped__)
        monkeypatch.setattr(owner, name, jax.jit(stage))
    assert_same(jhough.detect(FRAMES[1], model), wanted)
    assert len(asked) == 4  # the loops for words, votes, peaks and boxes


def test_frames_before_a_bad_one_are_still_yielded():
    results = jhough.detect_each([FRAMES[0], "a path", FRAMES[0]], scenes.ring_model())
    assert len(next(results)) == 3
    with pytest.raises(jhough.JhoughError, match="array of pixels"):
        next(results)


def test_a_frame_never_comes_back_to_the_host(monkeypatch):
    model, fetched, fetch = scenes.ring_model(), [], np.asarray

    def watching(array, *args, **kwargs):
        fetched.extend([array.size] if isinstance(array, jax.Array) else [])
        return fetch(array, *args, **kwargs)

    jhough.detect(FRAMES[0], model)
    monkeypatch.setattr(np, "asarray", watching)
    (found,) = jhough.detect_each(FRAMES[:1], model)
    assert len(found) == 3
    assert 0 < max(fetched) <= 4 * 256  # the boxes that a pick has room for
