"""The search as a pure function: under jit, vmap, scan, shard_map and grad."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from numpy.testing import assert_allclose

import jhough
from jhough import JhoughError, locate, make_template, match
from tests.drawn import quick_jit
from tests.matcher.drawn import noisy, paste, texture

PICTURES = [texture(seed, (30, 34), 1.8) for seed in (0, 3)]
POSES = {"angles": (-40, 40), "scales": (0.85, 1.2)}
TEMPLATES = [make_template(picture, **POSES) for picture in PICTURES]
TEMPLATE = TEMPLATES[0]


def frame(k):
    """Two copies of the first picture, and one of the second."""
    scene = paste(texture(k + 10, (90, 120), 2.5), PICTURES[0], (30.3 + k, 28.6), 20, 1.1)
    scene = paste(scene, noisy(PICTURES[0], 0.03), (88.7, 55.2 - k), -11, 0.93)
    return np.float32(noisy(paste(scene, PICTURES[1], (35.5, 69.1), 5), 0.01, k))


FRAMES = np.stack([frame(k) for k in range(4)])


def assert_same(rows, image, template):
    """The rows that pass the threshold are `match`'s, and the others come in order."""
    wanted = match(image, template)
    assert rows.accepted.tolist() == [k < len(wanted) for k in range(len(rows.score))]
    assert rows.complete == (len(wanted) <= len(rows.score))
    best = match(image, template, top=len(rows.score))
    for field in ("xy", "box", "corners", "angle", "scale", "score", "contrast"):
        assert_allclose(getattr(rows, field), getattr(best, field), atol=5e-3)


def row(rows, *index):
    return jax.tree.map(lambda leaf: leaf[index], rows)


def test_vmap_in_scan_in_shard_map_gives_the_hits_of_match_and_rectify_takes_them():
    """One program has it all: colour, tilt, a list, a traced template and a mirrored constant."""
    frames = np.uint8(255 * np.stack([FRAMES[:2]] * 3, axis=-1).clip(0, 1))
    first, second = (np.dstack([p, p**2, p]) for p in PICTURES)
    traced = [make_template(p, tilt=15, **POSES) for p in (first, first[::-1])]
    constant = make_template(second[1:, ::-1], tilt=15, mirror=True, **POSES)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *traced)

    def cut(image, template):
        rows = locate(image, [template, constant], count=2)
        return rows, jhough.rectify(image, rows, template)

    def on_device(frames):
        each = jax.vmap(cut, (None, 0))
        return jax.lax.scan(lambda _, image: (None, each(image, stacked)), None, frames)[1]

    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("frames", "spare"))
    split = PartitionSpec("frames")
    spread = quick_jit(jax.shard_map(on_device, mesh=mesh, in_specs=split, out_specs=split))
    rows, cuts = jax.device_get(spread(frames))
    for k, j in np.ndindex(2, 2):
        assert_same(row(rows, k, j), frames[k], [traced[j], constant])
    assert rows.accepted.sum(axis=2).tolist() == [[2, 1]] * 2
    assert rows.complete.tolist() == [[False, True]] * 2
    assert set(rows.index[rows.accepted].tolist()) == {0, 1}
    found = match(frames[1], [traced[0], constant], top=2)
    assert_allclose(cuts[1, 0], jhough.rectify(frames[1], found, traced[0]), atol=0.2)


def test_gradients_equal_finite_differences():
    """In float64. The README's test has float32."""
    weights = np.random.default_rng(0).uniform(0.5, 1, (2, 6)) * [1, 1, 0.2, 10, 1, 5]

    @quick_jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def both(inputs):
        image, picture, settings = inputs
        own = dataclasses.replace(TEMPLATE, picture=picture, settings=settings)
        rows = locate(image, own, count=2)
        fields = rows.xy, rows.angle, rows.scale, rows.contrast, rows.score
        return jnp.sum(weights * jnp.column_stack(fields)), rows

    start = jax.tree.map(np.float64, (FRAMES[0], TEMPLATE.picture, TEMPLATE.settings))
    with jax.enable_x64():
        (_, rows), gradient = jax.device_get(both(start))
        for k, own in enumerate(gradient):
            way = jax.tree.map(lambda g: g / np.sqrt(np.mean(g**2) + 1e-20) / 10, own)

            def moved(by, k=k, way=way):
                changed = jax.tree.map(lambda a, d: a + by * d, start[k], way)
                return float(both((*start[:k], changed, *start[k + 1 :]))[0][0])

            found = sum(jax.tree.leaves(jax.tree.map(np.vdot, own, way)))
            assert found > 1e-3
            assert_allclose(found, (moved(1e-3) - moved(-1e-3)) / 2e-3, rtol=5e-3, err_msg=str(k))
        (value, _), gradient = both((0 * start[0], *start[1:]))
        assert value == -np.inf
        assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradient))
    assert_same(rows, FRAMES[0], TEMPLATE)


def test_a_failed_trace_leaves_the_template_usable():
    def fails(image):
        return float(locate(image, TEMPLATE, count=1).score[0])

    with pytest.raises(jax.errors.ConcretizationTypeError):
        jax.jit(fails)(FRAMES[0])
    assert len(match(FRAMES[0], TEMPLATE)) == 2


def test_it_lowers_for_accelerators_with_no_callback_and_products_in_full_precision():
    search = jax.jit(functools.partial(locate, count=2))
    text = jax.export.export(search, platforms=["cuda", "tpu"])(FRAMES[0], TEMPLATE).mlir_module()
    products = [
        line for line in text.splitlines() if "dot_general" in line and "stablehlo." in line
    ]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert not re.search(r"custom_call @\w*callback", text)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: locate(FRAMES[0], TEMPLATE, count=0), "count"),
        (lambda: locate(FRAMES[0][:9], TEMPLATE, count=1), "larger than the image"),
        (lambda: locate(jnp.asarray(FRAMES[None]), TEMPLATE, count=1), "shape"),
        (lambda: locate(FRAMES[0], TEMPLATE, count=1, valid=FRAMES[0].T), "valid"),
        (lambda: jhough.locate(TEMPLATE, FRAMES[0], count=1), "swapped"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(JhoughError, match=message):
        call()
