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


def test_vmap_over_images_and_stacked_templates_gives_the_hits_of_match():
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *TEMPLATES)
    each = jax.vmap(jax.vmap(functools.partial(locate, count=3), (None, 0)), (0, None))
    rows = quick_jit(each)(FRAMES[:2], stacked)
    for k, j in np.ndindex(2, 2):
        assert_same(row(rows, k, j), FRAMES[k], TEMPLATES[j])
    assert rows.accepted.sum(axis=2).tolist() == [[2, 1]] * 2


def test_scan_inside_shard_map_with_a_list_that_is_closed_over():
    colour = np.uint8(255 * np.stack([FRAMES] * 3, axis=-1).clip(0, 1))
    templates = [
        make_template(np.dstack([p, p**2, p])[k:], **POSES) for k, p in enumerate(PICTURES)
    ]

    def on_device(frames):
        return jax.lax.scan(
            lambda _, image: (None, locate(image, templates, count=2)), None, frames
        )[1]

    mesh, split = (
        jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("frames", "spare")),
        PartitionSpec("frames"),
    )
    rows = quick_jit(jax.shard_map(on_device, mesh=mesh, in_specs=split, out_specs=split))(colour)
    for k, image in enumerate(colour):
        assert_same(row(rows, k), image, templates)
    assert not rows.complete.any()
    assert set(rows.index.ravel().tolist()) == {0, 1}


def summary(image, picture, settings):
    """The pose, the contrast and the score of the two best hits."""
    rows = locate(image, dataclasses.replace(TEMPLATE, picture=picture, settings=settings), count=2)
    return jnp.column_stack([rows.xy, rows.angle, rows.scale, rows.contrast, rows.score])


@pytest.mark.parametrize(("x64", "step", "tolerance"), [(True, 1e-3, 5e-3), (False, 1e-2, 0.1)])
def test_gradients_equal_finite_differences(x64, step, tolerance):
    with jax.enable_x64(x64):
        start = jax.tree.map(
            lambda a: jnp.asarray(a, float), (FRAMES[0], TEMPLATE.picture, TEMPLATE.settings)
        )
        weights = jnp.asarray(
            np.random.default_rng(0).uniform(0.5, 1, (2, 6)) * [1, 1, 0.2, 10, 1, 5]
        )
        both = quick_jit(jax.value_and_grad(lambda inputs: jnp.sum(weights * summary(*inputs))))
        gradient = both(start)[1]
        for k in range(3):
            direction = jax.tree.map(
                lambda g: g / np.sqrt(np.mean(np.square(g)) + 1e-20) / 10, gradient[k]
            )

            def moved(by, k=k, direction=direction):
                own = jax.tree.map(lambda a, d: a + by * d, start[k], direction)
                return float(both((*start[:k], own, *start[k + 1 :]))[0])

            found = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient[k], direction)))
            assert found > 1e-3
            assert_allclose(
                found, (moved(step) - moved(-step)) / (2 * step), rtol=tolerance, err_msg=str(k)
            )
        blank = both((jnp.zeros_like(start[0]), *start[1:]))
        assert blank[0] == -np.inf
        assert not any(np.any(leaf) for leaf in jax.tree.leaves(blank[1]))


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
