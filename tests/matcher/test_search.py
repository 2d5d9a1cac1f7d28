import dataclasses

import cv2
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skimage import data

import jhough
from jhough import JhoughError, circle, make_template, match, polygon
from jhough.contrast.appearance import AppearancePrior
from jhough.contrast.verification import score_cells
from jhough.matcher import job
from jhough.matcher.windows import cells_at
from jhough.runtime.devices import on_cpu
from tests.matcher.drawn import by_position, disc, noisy, paste, texture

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


@pytest.mark.parametrize("seed", range(6))
def test_the_search_keeps_what_the_exhaustive_one_puts_above_the_threshold(seed):
    rng, scene = np.random.default_rng(seed), texture(seed, (100, 130), 1.5)
    picture = texture(seed + 9, rng.integers(16, 28, 2), rng.uniform(0.8, 2))
    for place in np.ndindex(4, 3):
        worn = noisy(rng.uniform(0.3, 1) * (picture - 0.5) + 0.5, rng.uniform(0, 0.05), seed)
        scene = paste(scene, worn, 17 + 32 * np.array(place) + rng.uniform(-1, 1, 2))
    quick, full = (match(scene, make_template(picture), exhaustive=way) for way in (False, True))
    assert len(full) >= 9
    assert_allclose(by_position(quick).xy, by_position(full).xy, atol=0.02)


def test_the_exhaustive_search_finds_the_best_of_the_scores_at_every_pixel():
    scene = paste(GROUND[:40, :44], noisy(PATCH, 0.15), (21, 19))
    poses = np.array([(x, y, 0, 0) for x in range(12, 33) for y in range(11, 30)], float)
    cells, _ = cells_at(scene, TEMPLATE, poses)
    score = jax.jit(
        lambda one: score_cells(one, TEMPLATE.analysis.chance, TEMPLATE.settings, 0.0).score
    )
    scores = [score(jax.tree.map(lambda leaf, k=k: leaf[k], cells)) for k in range(len(poses))]
    best = match(scene, TEMPLATE, top=1, exhaustive=True)
    assert_allclose(best.xy[0], poses[np.argmax(scores), :2], atol=0.5)
    assert_allclose(best.score[0], max(scores), atol=0.03)


@pytest.mark.parametrize("name", ["camera", "page", "brick"])
def test_every_exact_crop_is_its_own_best_hit(name):
    image, rng = getattr(data, name)(), np.random.default_rng(0)
    for _ in range(25):
        size = rng.integers(16, 130, 2)
        y, x = rng.integers(image.shape - size + 1)
        found = match(image, make_template(image[y : y + size[0], x : x + size[1]]), top=1)
        assert_allclose(found.box[0, :2], [x, y], atol=0.01)
        assert found.score[0] == 1


def test_a_changed_picture_is_analysed_again():
    other = make_template(GROUND[100:122, 20:44])
    changed = dataclasses.replace(TEMPLATE, picture=other.picture)
    assert_allclose(match(GROUND, changed).xy, [[32, 111]], atol=0.01)


def test_contrast_breaks_ties_and_can_be_bounded():
    scene = GROUND
    for k, gain in enumerate((0.3, 1, 3)):
        scene = paste(scene, 0.5 + gain * (PATCH - 0.5), (30 + 50 * k, 61))
    assert_allclose(match(scene, TEMPLATE).contrast, [1, 3, 0.3], rtol=1e-3)
    assert_allclose(match(scene, TEMPLATE, top=1).xy, [[80, 61]], atol=0.01)
    assert_allclose(match(scene, TEMPLATE, contrast=(0.5, np.inf)).contrast, [1, 3], rtol=1e-3)
    assert_allclose(
        match(scene, make_template(PATCH, contrast=(0, 0.5)), top=1).xy, [[30, 61]], atol=0.01
    )


def test_the_better_template_wins_whatever_its_units():
    exact = make_template(PATCH / 10_000, label="exact")
    worn = make_template(noisy(PATCH, 0.03), label="worn")
    image = paste(GROUND, PATCH, (40, 41))
    assert 0.92 < match(image, worn).score[0] < 0.985
    assert list(match(image, [worn, exact]).label) == ["exact"]


def test_shapes_with_holes():
    plate = np.zeros(GROUND.shape)
    plate[20:50, 20:60] = plate[20:50, 90:130] = 1
    plate -= (
        disc(plate.shape, (30, 35), 5)
        + disc(plate.shape, (60, 110), 7)
        - disc(plate.shape, (60, 110), 15)
    )
    plate = noisy(plate + disc(plate.shape, (120, 110), 15))
    corners = [(20, 20), (60, 20), (60, 50), (20, 50)]
    for picture in (
        jhough.rectangle(40, 30, holes=[(-10, 0, 5)]),
        polygon(corners, holes=[(30, 35, 5)]),
    ):
        assert_allclose(match(plate, make_template(picture)).box, [[20, 20, 60, 50]], atol=0.1)
    assert_allclose(
        match(plate, make_template(circle(15, holes=[(0, 0, 7)]))).xy, [[60, 110]], atol=0.1
    )


def test_a_line_drawing_finds_the_solid_part():
    outline = np.array([(8, 8), (60, 8), (60, 24), (34, 24), (34, 48), (8, 48)])
    drawing, part = np.full((56, 68), 255, np.uint8), np.zeros((56, 68))
    cv2.polylines(drawing, [outline], True, 0, 1)
    cv2.circle(drawing, (20, 22), 6, 0, 1, cv2.LINE_AA)
    # OpenCV's points are the middles of pixels.
    fine = cv2.fillPoly(np.zeros((560, 680), np.uint8), [10 * outline + 5], 1)
    part = fine.reshape(56, 10, 68, 10).mean((1, 3)) - disc(part.shape, (20.5, 22.5), 6)
    scene = noisy(0.8 - 0.5 * paste(np.zeros(GROUND.shape), part, (80.3, 70.6), 40))
    template = make_template(jhough.filled(drawing), angles=(-180, 180), polarity="either")
    found = match(scene, template)
    assert_allclose(found.xy, [[80.3, 70.6]], atol=0.2)
    assert_allclose(found.angle, [40], atol=0.3)


@pytest.fixture
def programs(monkeypatch):
    """The types, the shapes and the static arguments of each kind of search that is run."""

    def note_program(*arguments):
        leaves, tree = jax.tree.flatten(arguments[:4])
        seen.add((tree, *map(jax.typeof, leaves), *arguments[4:]))
        return search_image(*arguments)

    seen, search_image = set(), job.search_image
    monkeypatch.setattr(job, "search_image", note_program)
    return seen


def test_two_hundred_sizes_of_image_share_a_handful_of_programs(programs):
    sizes = np.random.default_rng(0).permutation(500).reshape(-1, 2)[:200]
    frames = (np.pad(np.float32(TWO), ((0, dy), (0, dx))) for dx, dy in sizes)
    assert [len(match(frame, TEMPLATE)) for frame in frames] == [2] * 200
    assert 1 <= len(programs) <= 3


def test_tuned_and_colour_templates_and_any_type_of_number_share_one_program(programs):
    looks = dataclasses.replace(AppearancePrior.flat(1), offset=9)
    settings = jhough.contrast.Settings(mu_a=4, log_scale=np.float32(0), looks=looks)
    tuned = dataclasses.replace(TEMPLATE, settings=settings, min_score=np.float64(0.7))
    for template in TEMPLATE, tuned, make_template(np.dstack([PATCH, PATCH / 2, PATCH])):
        assert len(match(TWO, template)) == 2
    assert len(programs) == 1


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
        assert len(taken) == ([2, 3, 4, 4][shift] if on_cpu() else 4)  # or a whole batch
    with pytest.raises(JhoughError, match="170x5"):
        next(results)


def test_a_large_image_is_searched_in_parts_with_the_same_results(monkeypatch):
    image, prior = np.tile(TWO, (2, 3)), -np.indices((300, 510)).sum(0) / 200
    image[:, 340:] *= 0.1
    whole = match(image, TEMPLATE, prior=prior)
    monkeypatch.setattr(
        job, "capacity", lambda width, height, _: 2**30 * (max(width, height) > 130)
    )
    parts = match(image, TEMPLATE, prior=prior)
    assert len(whole) == 12
    for field in ("xy", "score", "contrast"):
        assert_allclose(getattr(parts, field), getattr(whole, field), atol=1e-3)
    assert_allclose(match(image, TEMPLATE, prior=prior, top=3).xy, whole.xy[:3], atol=1e-3)
    assert len(match(image, TEMPLATE, prior=prior, top=14)) == 14


def test_a_perfect_copy_spares_the_later_parts_but_a_fainter_one_does_not(monkeypatch):
    searched, search_image = [], job.search_image
    monkeypatch.setattr(job, "search_image", lambda *own: searched.append(1) or search_image(*own))
    monkeypatch.setattr(job, "capacity", lambda width, height, _: 2**30 * (width > 130))
    counts = []
    for gain in (1, 0.5):
        image = paste(GROUND, 0.5 + gain * (PATCH - 0.5), (30, 31))
        found = match(paste(image, PATCH, (150, 121)), TEMPLATE, top=1)
        assert_allclose(found.xy, [[30, 31] if gain == 1 else [150, 121]], atol=0.01)
        counts.append(len(searched) - sum(counts))
    assert counts[0] == 1 < counts[1]


def test_a_list_takes_the_default_overlap_for_none():
    templates = [TEMPLATE, make_template(PATCH[2:, 2:])]
    assert len(match(TWO, templates, overlap=None)) == len(match(TWO, templates)) == 2


def test_three_equal_channels_are_one():
    template = make_template(np.dstack([PATCH, PATCH**2, 1.2 * PATCH]))
    one, three = (match(image, template, top=3) for image in (TWO, np.dstack([TWO] * 3)))
    assert_allclose(three.score, one.score, atol=1e-6)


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
        (lambda: circle(5, holes=[(9, 0, 2)]), "within"),
        (lambda: jhough.filled(np.eye(20)), "closed outline"),
        (lambda: make_template(PATCH, score="zncc"), "score"),
        (lambda: make_template(PATCH, constants={"alpha_a": 1}), "likelihood"),
        (lambda: make_template(PATCH, score="likelihood", constants={"alpha": 1}), "alpha_beta"),
        (lambda: match(TWO, TEMPLATE, contrast=(-1, 1)), "contrast"),
        (lambda: match(TWO, [TEMPLATE, make_template(PATCH, score="likelihood")]), "same score"),
        (lambda: match(np.zeros((16, 256, 256)), TEMPLATE), "stack.*channels first"),
        (lambda: jax.jit(match)(TWO, TEMPLATE), "locate"),
        (lambda: jax.jit(lambda image: match(image, TEMPLATE))(TWO), "locate"),
        (lambda: match(TWO, []), "empty"),
        (lambda: match(TWO, TEMPLATE, mesh=4), "mesh"),
        (lambda: match(TWO, TEMPLATE, top=-1), "top"),
        (lambda: match(TWO, TEMPLATE, min_score=np.nan), "min_score"),
        (lambda: match(TWO, [TEMPLATE] * 2, min_score=[0.6, 0.8]), "min_score must be one number"),
        (lambda: match(TWO, TEMPLATE, overlap=[0.3, 0.5]), "overlap"),
        (lambda: match(TWO, TEMPLATE, valid=np.ones((3, 3))), "valid"),
        (lambda: match(TWO, TEMPLATE, prior=TWO * np.nan), "prior"),
        (lambda: match(TWO, TEMPLATE, region=(500, 0, 600, 50)), "region"),
        (
            lambda: match(np.dstack([TWO, TWO**2]), make_template(np.dstack([PATCH] * 4))),
            "channels",
        ),
        (
            lambda: jhough.score_map(TWO, make_template(GROUND, angles=(0, 360), scales=(0.2, 8))),
            "poses, past the limit",
        ),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(JhoughError, match=message):
        call()
