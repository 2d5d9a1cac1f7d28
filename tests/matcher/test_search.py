import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jhough
from jhough import JhoughError, circle, make_template, match, polygon
from jhough.contrast import accumulator, score
from jhough.matcher.plan import padded
from jhough.ops.gradients import window_field
from jhough.runtime.devices import on_cpu
from tests.matcher.drawn import disc, noisy, paste, texture

PATCH, LARGE = texture(0), texture(4, (48, 44), 2.0)
TEMPLATE = make_template(PATCH)
GROUND = texture(1, (150, 170), 2.0)
TWO = paste(paste(GROUND, PATCH, (40, 41)), noisy(PATCH, 0.03), (120, 101))


def test_a_crop_is_found_at_its_own_box_with_score_one():
    found = match(GROUND, make_template(GROUND[20:42, 10:34], origin=(2, 3), label="crop"))
    assert_allclose(found.box, [[10, 20, 34, 42]], atol=1e-3)
    assert_allclose(found.corners, [[[10, 20], [34, 20], [34, 42], [10, 42]]], atol=1e-3)
    assert_allclose(found.xy, [[12, 23]], atol=1e-3)
    assert_allclose([found.score, found.contrast, found.scale, found.angle + 1], 1, atol=1e-3)
    assert list(found.label) == ["crop"]
    assert np.isnan(found.probability).all()


@given(st.integers(0, 200), st.integers(0, 200), st.floats(1e-3, 1e3), st.floats(-1e4, 1e4))
def test_matches_move_with_a_shift_and_ignore_gain_and_offset(dx, dy, gain, offset):
    before = match(TWO, TEMPLATE)
    after = match(gain * np.pad(TWO, ((dy, 0), (dx, 0)), mode="edge") + offset, TEMPLATE)
    assert len(before) == 2
    assert_allclose(after.xy, before.xy + np.array([dx, dy]), atol=0.01)
    assert_allclose(after.score, before.score, atol=1e-3)


def test_top_and_min_score():
    assert len(match(TWO, TEMPLATE, top=0)) == 0
    assert_allclose(match(TWO, TEMPLATE, top=1).xy, [[40, 41]], atol=0.01)
    seven = match(TWO, TEMPLATE, top=7)
    assert len(seven) == 7
    assert np.all(np.diff(seven.score) <= 0)
    assert np.triu(jhough.ops.iou(seven.box, seven.box), 1).max() < 0.3
    assert len(match(TWO, TEMPLATE, top=7, min_score=0.8)) == 2
    assert len(match(TWO, dataclasses.replace(TEMPLATE, min_score=0.999))) == 1


def test_prior_reranks_and_rules_out():
    plain, prior = match(TWO, TEMPLATE), np.full(TWO.shape, 7.0)
    prior[:, :80] -= 4
    found = match(TWO, TEMPLATE, prior=prior)
    assert_allclose(found.score, [plain.score[1], plain.score[0] - 0.2], atol=1e-4)
    prior[:, :80] = -np.inf
    assert np.all(match(TWO, TEMPLATE, prior=prior, top=9).xy[:, 0] > 79)


def test_region_keeps_the_hits_centred_in_it():
    found = match(TWO, TEMPLATE, region=(115, 95, 500, 110))
    assert_allclose(found.xy, match(TWO, TEMPLATE).xy[1:], atol=1e-3)
    assert len(match(TWO, TEMPLATE, region=(50, 0, 110, 150))) == 0


def test_coarse_to_fine_agrees_with_the_exhaustive_search():
    template = make_template(LARGE, angles=(170, -150), scales=(0.9, 1.2))
    scene = paste(paste(GROUND, LARGE, (45.2, 50.7), 175, 1.13), LARGE, (120, 100), 90)
    scene = noisy(paste(scene, 0.3 * LARGE, (50, 120), -160, 0.93))
    quick, full = (match(scene, template, exhaustive=way) for way in (False, True))
    for found in (quick, full):
        assert_allclose(found.xy, [[45.2, 50.7], [50, 120]], atol=0.05)
        assert_allclose(found.angle, [175, -160], atol=0.1)
        assert_allclose(found.scale, [1.13, 0.93], rtol=0.003)
    assert_allclose(quick.score, full.score, atol=0.005)


@pytest.mark.parametrize("scale", [0.55, 0.71, 1.42, 2.3])
def test_scales_across_octaves(scale):
    scene = paste(GROUND, LARGE, (80.4, 70.1), 0, scale)
    found = match(scene, make_template(LARGE, scales=(0.5, 2.5)))
    assert_allclose(found.xy, [[80.4, 70.1]], atol=0.15)
    assert_allclose(found.scale, [scale], rtol=0.005)


def test_symmetric_shapes_report_the_angle_nearest_zero():
    turns = np.radians([0, 120, 240])
    triangle = polygon(22 * np.column_stack([np.sin(turns), -np.cos(turns)]))
    ground = np.zeros(GROUND.shape)
    scene = noisy(paste(ground, np.asarray(triangle, float), (80, 70), 140))
    found = match(scene, make_template(triangle, angles=(-180, 180), origin=(22.5, 25.5)))
    assert_allclose(found.angle, [20], atol=0.2)
    # The origin is the triangle's centroid, 5.5 px below the picture's centre.
    centroid = [80 + 5.5 * np.sin(np.radians(140)), 70 + 5.5 * np.cos(np.radians(140))]
    assert_allclose(found.xy, [centroid], atol=0.1)
    assert_allclose(match(scene, make_template(triangle, angles=(100, 170))).angle, [140], atol=0.2)
    found = match(disc(GROUND.shape, (50, 60), 20), make_template(circle(20), angles=(-180, 180)))
    assert list(found.angle) == [0]
    assert_allclose(found.box, [[30, 40, 70, 80]], atol=0.05)


@pytest.mark.parametrize("angle", [10, 100, -170, -80])
def test_a_small_mark_breaks_the_symmetry(angle):
    chip = np.zeros((48, 48))
    chip[6:42, 6:42], chip[11:14, 11:14] = 1, 0.4
    scene = noisy(paste(np.zeros(GROUND.shape), chip, (80, 70), angle))
    assert_allclose(match(scene, make_template(chip, angles=(-180, 180))).angle, [angle], atol=0.2)


def test_score_map_is_the_accumulator_of_the_levelled_fields_across_tiles():
    image = paste(texture(5, (300, 340)), PATCH, (262, 261))
    heat = jhough.score_map(image, TEMPLATE)
    assert np.unravel_index(heat.argmax(), heat.shape) == (261, 262)

    @jax.jit
    def whole(image, picture, settings):
        b = window_field(image[None], 1.0)
        fields = score.levelled(b, score.local_energy(b)), score.mean_field(picture, settings)
        fields = (jax.numpy.stack([part[0] for part in field], -1) for field in fields)
        return accumulator(*fields, mu_a=settings.mu_a, **settings.alphas)

    wanted = whole(image, padded(PATCH[None]), TEMPLATE.settings)[10:-10, 10:-10]
    assert_allclose(heat[21:-22, 22:-21], wanted, atol=0.02 * np.ptp(wanted))
    assert_allclose(jhough.score_map(image, [TEMPLATE, TEMPLATE]), [heat, heat], atol=1e-3)


def test_two_hundred_sizes_of_image_compile_a_handful_of_programs(caplog):
    # Nothing else has compiled programs for this type of pixel.
    sizes, first = np.random.default_rng(0).permutation(500).reshape(-1, 2)[:200], 999 * TWO
    frames = (np.pad(first.astype(np.int16), ((0, dy), (0, dx))) for dx, dy in sizes)
    with jax.log_compiles():
        counts = [len(found) for found in jhough.match_each(frames, TEMPLATE)]
    assert 1 <= caplog.text.count("Compiling") <= 8
    assert counts == [2] * 200


def test_frames_are_read_lazily_and_a_bad_one_fails_in_its_turn():
    taken, reused = [], np.empty_like(TWO)

    def camera():
        for shift in range(4):
            taken.append(shift)
            reused[...] = np.roll(TWO, shift, axis=1)
            yield reused
        yield TWO[:5]

    results = jhough.match_each(camera(), TEMPLATE, top=1)
    for shift in range(4):
        assert_allclose(next(results).xy, [[40 + shift, 41]], atol=0.01)
        assert len(taken) == ([1, 3, 4, 4][shift] if on_cpu() else 4)  # or a whole batch
    with pytest.raises(JhoughError, match="170x5"):
        next(results)


def test_only_pixels_go_up_and_only_hits_come_down(monkeypatch):
    match(TWO, TEMPLATE)
    uploads, downloads, put, read = [], [], jax.device_put, np.asarray

    def note(value, *args, **options):
        if isinstance(value, jax.Array):
            downloads.append(value.nbytes)
        return read(value, *args, **options)

    monkeypatch.setattr(jax, "device_put", lambda *args: uploads.append(1) or put(*args))
    monkeypatch.setattr(np, "asarray", note)
    assert len(match(TWO, TEMPLATE)) == 2
    assert len(uploads) == len(downloads) == 1
    assert downloads[0] < 2**14


def test_a_large_image_is_searched_in_parts_with_the_same_results(monkeypatch):
    image, prior = np.tile(TWO, (2, 3)), -np.indices((300, 510)).sum(0) / 200
    image[:, 340:] *= 0.1
    whole, heat = match(image, TEMPLATE, prior=prior), jhough.score_map(image, TEMPLATE)
    monkeypatch.setattr("jhough.matcher.scene._PART", 43)
    parts = match(image, TEMPLATE, prior=prior)
    assert len(whole) == 12
    for field in ("xy", "score", "contrast"):
        assert_allclose(getattr(parts, field), getattr(whole, field), atol=1e-3)
    monkeypatch.setattr("jhough.matcher.scene._PART", 200)
    assert_allclose(jhough.score_map(image, TEMPLATE), heat, atol=1e-3 * heat.max())


def test_a_colour_template_serves_a_grey_image():
    colour = np.dstack([PATCH, PATCH / 2, PATCH + 0.1])
    assert_allclose(match(TWO, make_template(colour), top=1).xy, [[40, 41]], atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_template(PATCH, angles=30), "angles"),
        (lambda: make_template(PATCH, scales=(2, 1)), "scales"),
        (lambda: make_template(PATCH, scales=(0.05, 1)), "too small"),
        (lambda: make_template(PATCH, polarity="both"), "polarity"),
        (lambda: make_template(PATCH, mask=np.ones((3, 4))), "4x3.*24x22"),
        (lambda: make_template(PATCH, mask=0 * PATCH), "hides"),
        (lambda: make_template(PATCH * np.nan), "constant"),
        (lambda: circle(-3), "shape must be"),
        (lambda: polygon([(0, 0), (1, 1)]), "points"),
        (lambda: match(TWO, []), "empty"),
        (lambda: match(TWO, TEMPLATE, mesh=4), "mesh"),
        (lambda: match(TWO, TEMPLATE, top=-1), "top"),
        (lambda: match(TWO, TEMPLATE, min_score=np.nan), "min_score"),
        (lambda: match(TWO, TEMPLATE, valid=np.ones((3, 3))), "valid"),
        (lambda: match(TWO, TEMPLATE, prior=TWO * np.nan), "prior"),
        (lambda: match(TWO, TEMPLATE, region=(500, 0, 600, 50)), "region"),
        (lambda: match(np.dstack([TWO] * 3), make_template(np.dstack([PATCH] * 4))), "channels"),
        (
            lambda: match(
                TWO, make_template(GROUND, angles=(0, 360), scales=(0.2, 32)), exhaustive=True
            ),
            "poses, past the limit",
        ),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(JhoughError, match=message):
        call()
