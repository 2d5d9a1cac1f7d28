"""Inputs on which other template matchers fail, each under the default settings."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data

import jhough
from jhough import JhoughError, circle, make_template, match, rectangle
from jhough.matcher import job
from tests.matcher.drawn import bar, by_position, disc, noisy, paste, texture

PATCH = texture(0)
TEMPLATE = make_template(PATCH)
GROUND = texture(1, (150, 170), 2.0)
SCENE = paste(GROUND, PATCH, (72, 61))


@pytest.mark.parametrize("level", [0, 128])
def test_masked_patch_on_a_flat_image(level):
    patch, mask = np.uint8(255 * texture(2, (16, 16)).clip(0, 1)), disc((16, 16), (8, 8), 7) > 0.5
    image = np.full((96, 96), level, np.uint8)
    image[30:46, 50:66][mask] = patch[mask]
    template = make_template(patch, mask=mask)
    assert np.isfinite(jhough.score_map(image, template)).all()
    assert np.isfinite(match(image, template, top=20).score).all()
    assert_allclose(match(image, template).box, [[50, 30, 66, 46]], atol=0.05)


def test_icon_whose_shape_is_only_in_its_alpha(tmp_path):
    alpha = np.maximum(bar((22, 24), (12, 6), (16, 5), 0), bar((22, 24), (8, 11), (5, 15), 0))
    icon = np.dstack([np.full((22, 24, 3), 200), 255 * alpha]).astype(np.uint8)
    cv2.imwrite(str(tmp_path / "icon.png"), icon)
    image = np.full((90, 110), 0.5)
    image[10:32, 20:44] += 0.4 * alpha
    image[50:72, 70:94] -= 0.4 * alpha
    found = by_position(match(noisy(image), make_template(tmp_path / "icon.png")))
    assert_allclose(found.xy, [[32, 21], [82, 61]], atol=0.1)
    assert list(found.label) == ["icon", "icon"]


def test_constant_template_is_refused():
    with pytest.raises(JhoughError, match=r"30x20.*constant"):
        make_template(np.full((20, 30), 7))


def test_large_or_swapped_template_is_refused_with_both_sizes():
    with pytest.raises(JhoughError, match=r"170x150.*larger.*24x22.*swapped"):
        match(PATCH, make_template(SCENE))
    with pytest.raises(JhoughError, match=r"swapped.*24x22.*170x150"):
        match(TEMPLATE, SCENE)


def test_type_and_range_of_the_image_change_nothing():
    scene = np.round(255 * paste(GROUND, PATCH, (72.3, 61.6)).clip(0, 1))
    forms = [scene.astype(np.uint8), np.int64(16 * scene), scene / 255, np.float32(scene) + 30000]
    first, *others = (match(form, TEMPLATE) for form in forms)
    assert_allclose(first.xy, [[72.3, 61.6]], atol=0.05)
    for found in others:
        assert_allclose(found.xy, first.xy, atol=1e-3)
        assert_allclose(found.score, first.score, atol=1e-4)


@pytest.mark.parametrize("where", [np.s_[100:130, 5:60], np.s_[45:61, 55:72], np.s_[::7, ::5]])
def test_nan_pixels_count_as_masked(where):
    scene, valid = SCENE.copy(), np.ones(SCENE.shape, bool)
    scene[where], valid[where] = np.nan, False
    found = match(scene, TEMPLATE)
    assert_allclose(found.xy, [[72, 61]], atol=0.05)
    assert_allclose(
        match(np.nan_to_num(scene), TEMPLATE, valid=valid).score, found.score, atol=1e-4
    )
    assert np.isfinite(jhough.score_map(scene, TEMPLATE)).all()


@pytest.mark.parametrize("xy", [(6, 70), (164, 70), (80, 5.5), (80, 144.5)])
def test_target_cut_by_the_frame_is_found_at_its_centre(xy):
    assert_allclose(match(paste(GROUND, PATCH, xy), TEMPLATE).xy, [xy], atol=0.1)
    found = match(noisy(disc(GROUND.shape, xy, 12)), make_template(circle(12)))
    assert_allclose(found.xy, [xy], atol=0.1)


def test_awkward_sizes_of_image():
    assert_allclose(match(SCENE[:97, :131], TEMPLATE).xy, [[72, 61]], atol=0.01)
    assert_allclose(match(PATCH, TEMPLATE).box, [[0, 0, 24, 22]], atol=0.01)
    with pytest.raises(JhoughError, match="170x1"):
        match(SCENE[:1], TEMPLATE)


def test_targets_in_the_corners_are_found_once_each():
    places, scene = [(12, 11), (158, 11), (12, 139), (158, 139)], GROUND
    for xy in places:
        scene = paste(scene, PATCH, xy)
    assert_allclose(by_position(match(scene, TEMPLATE)).xy, places, atol=0.01)


def test_targets_on_the_seams_of_tiles_are_found_once_each():
    # Steps of 25 across and 23 down meet every offset from a seam, whatever the tiles' size.
    scene = np.full((23 * 130, 25 * 130), 0.5, np.float32)
    for k in range(130):
        scene[23 * k : 23 * k + 22, 25 * k : 25 * k + 24] = PATCH
    wanted = np.arange(130)[:, None] * [25, 23] + [12, 11]
    assert_allclose(by_position(match(scene, TEMPLATE)).xy, wanted, atol=0.01)


@pytest.mark.parametrize(
    "image",
    [
        np.random.default_rng(0).normal(size=(300, 400)),
        np.add.outer(np.arange(200), 2 * np.arange(300)),
        np.zeros((60, 70)),
        data.camera(),
        data.brick(),
        data.text(),
    ],
    ids=["noise", "ramp", "blank", "camera", "brick", "text"],
)
def test_nothing_is_found_without_the_target(image):
    crop = make_template(data.moon()[60:108, 100:148])
    assert len(match(image, [TEMPLATE, crop, make_template(circle(12))])) == 0


def test_a_higher_threshold_gives_a_subset():
    scene = GROUND
    for k in range(6):
        scene = paste(scene, noisy(PATCH, 0.05 * k, k), (20 + 26 * k, 30 + 17 * k))
    results = [match(scene, TEMPLATE, min_score=least) for least in (0.3, 0.5, 0.7, 0.9, 1.1)]
    counts = [len(found) for found in results]
    assert counts[0] > counts[2] > counts[3] > counts[4] == 0
    for found in results[1:]:
        assert_allclose(found.xy, results[0].xy[: len(found)])


def test_faint_copy_beside_a_strong_one():
    scene = paste(paste(GROUND, PATCH, (60, 61)), 0.45 + 0.1 * PATCH, (84, 61))
    found = by_position(match(noisy(scene, 0.001), TEMPLATE))
    assert_allclose(found.xy, [[60, 61], [84, 61]], atol=0.1)
    assert_allclose(found.contrast, [1, 0.1], rtol=0.05)


def test_polarity():
    shape = GROUND.shape
    image = noisy(0.5 + 0.1 * disc(shape, (40, 50), 12) - 0.4 * disc(shape, (120, 90), 12))
    assert_allclose(match(image, make_template(circle(12))).xy, [[40, 50]], atol=0.1)
    found = by_position(match(image, make_template(circle(12), polarity="either")))
    assert_allclose(found.xy, [[40, 50], [120, 90]], atol=0.1)
    assert_allclose(found.contrast, [0.1, -0.4], rtol=0.15)


@pytest.mark.parametrize("green", [130, 255], ids=["equal luma", "equal mean"])
def test_colour_edges_count(green):
    red = disc((90, 110), (61, 40), 8)[..., None]
    image = np.uint8(red * [255, 0, 0] + (1 - red) * [0, green, 0])
    for picture in (image[29:51, 50:72], circle(8)):
        assert_allclose(match(image, make_template(picture)).xy, [[61, 40]], atol=0.1)


@pytest.mark.parametrize("angle", [0, 45, 90])
def test_long_bar_beats_a_short_decoy_at_any_angle(angle):
    image = bar((160, 220), (70, 80), (80, 12), angle) + bar((160, 220), (170, 70), (40, 12), angle)
    found = match(noisy(image), make_template(rectangle(80, 12), angles=(-180, 180)))
    assert_allclose(found.xy, [[70, 80]], atol=0.2)
    assert_allclose(found.angle, [angle], atol=0.2)
    assert_allclose(np.linalg.norm(np.diff(found.corners[0, :3], axis=0), axis=1), [80, 12])


def test_outline_outranks_a_dense_grid():
    image = np.zeros((120, 260))
    image[40:70, 30:70], image[42:68, 32:68] = 0.3, 0
    image[::4, 120:] = image[1::4, 120:] = image[:, 120::4] = image[:, 121::4] = 1
    found = match(noisy(image), make_template(image[36:74, 26:74]))
    assert_allclose(found.xy, [[50, 55]], atol=0.1)


def test_nine_discs_at_five_radii_give_nine_results():
    radii = [9, 10, 11, 12, 13]
    places = [(30 + 50 * i, 28 + 47 * j) for j in range(3) for i in range(3)]
    image = noisy(sum(disc(GROUND.shape, xy, radii[k % 5]) for k, xy in enumerate(places)))
    wanted = [radii[k % 5] for k in range(9)]
    found = by_position(match(image, [make_template(circle(r), label=r) for r in radii]))
    assert_allclose(found.xy, places, atol=0.1)
    assert list(found.label) == [str(radius) for radius in wanted]
    found = by_position(match(image, make_template(circle(12), scales=(0.72, 1.2))))
    assert_allclose(12 * found.scale, wanted, atol=0.1)


def test_close_turned_bars_are_both_kept():
    places = np.array([[70, 60], [70, 60] + 12 * np.sqrt([0.5, 0.5])])
    image = noisy(sum(bar((140, 150), xy, (60, 8), 45) for xy in places))
    found = by_position(match(image, make_template(rectangle(60, 8), angles=(-180, 180))))
    assert_allclose(found.xy, places, atol=0.2)
    assert jhough.ops.iou(found.box, found.box)[0, 1] > 0.5


@pytest.mark.parametrize("shape", [(22, 24), (21, 23)])
def test_small_shifts_have_no_bias_and_no_pull_to_whole_pixels(shape):
    picture = texture(3, (60, 60))
    template = make_template(picture[20 : 20 + shape[0], 20 : 20 + shape[1]])
    for shift in np.arange(0, 1, 0.1):
        found = match(paste(GROUND, picture, (70 + shift, 70 - shift)), template)
        assert_allclose(found.box[0, :2], [60 + shift, 60 - shift], atol=0.01)


@pytest.mark.parametrize("shape", [(48, 44), (47, 45)])
def test_turns_through_180_degrees_have_no_bias(shape):
    picture = texture(4, shape, 2.0)
    template = make_template(picture, angles=(-180, 180))
    for angle in (-179.7, -135, -90, -0.3, 0, 17.7, 90, 179.6, 180):
        found = match(paste(GROUND, picture, (80.3, 71.8), angle), template)
        assert_allclose(found.xy, [[80.3, 71.8]], atol=0.03)
        assert -180 < found.angle[0] <= 180
        assert abs((found.angle[0] - angle + 180) % 360 - 180) < 0.06


def test_three_thousand_dots_are_all_returned():
    jitter = np.random.default_rng(0).uniform(-1, 1, (50, 60, 2))
    cells = [[disc((14, 14), 7 + shift, 3) for shift in row] for row in jitter]
    found = match(noisy(np.block(cells), 0.02), make_template(circle(3)))
    assert len(found) == 3000
    column, row = (found.xy // 14).astype(int).T
    assert_allclose(found.xy % 14, 7 + jitter[row, column], atol=0.1)


@pytest.mark.parametrize("options", [{}, {"top": 100_000}, {"min_score": 0}])
def test_work_grows_in_step_with_the_dots(options, monkeypatch):
    searches, search = [], job.search_image
    monkeypatch.setattr(job, "search_image", lambda *args: searches.append(1) or search(*args))
    found = match(np.tile(disc((14, 14), (7, 7), 3), (20, 20)), make_template(circle(3)), **options)
    assert np.sum(found.score > 0.9) == 400
    assert len(searches) == 2


def test_a_masked_no_data_value_and_a_few_outliers_change_nothing():
    wanted, scene = match(SCENE, TEMPLATE), np.float32(SCENE)
    scene[140, 160], scene[3, 3:6] = -3.4e38, 1e9
    for found in (match(scene, TEMPLATE, valid=scene >= 0), match(scene, TEMPLATE)):
        assert_allclose(found.xy, wanted.xy, atol=1e-3)
        assert_allclose(found.contrast, wanted.contrast, rtol=1e-3)


@pytest.mark.parametrize(("side", "scales"), [(32, (0.5, 2)), (64, (0.25, 2))])
def test_small_scales_give_no_false_hits(side, scales):
    rng = np.random.default_rng(side)
    for image in (data.camera(), data.coins(), data.moon()):
        for y, x in rng.integers(0, 440, (3, 2)):
            crop = data.astronaut()[y : y + side, x : x + side, 1]
            assert len(match(image, make_template(crop, scales=scales))) == 0


def test_a_barcode_is_found_at_any_pose_from_a_coarse_level():
    label = np.full((70, 150), 0.9)
    label[10:45, 10:140] = np.random.default_rng(0).choice([0.1, 0.9], 65).repeat(2)
    label[50:62, 20:130] = texture(0, (12, 110), 0.8) > 0.5
    template = make_template(label, angles=(-180, 180), scales=(0.8, 1.2))
    found = match(noisy(paste(texture(2, (240, 260), 3), label, (130.4, 120.2), 33, 1.1)), template)
    assert_allclose(found.xy, [[130.4, 120.2]], atol=0.1)
    assert template.analysis.level >= 2


def test_an_exact_crop_of_brickwork_is_found_upside_down():
    template = make_template(np.rot90(data.brick()[106:170, 186:250], 2), angles=(-180, 180))
    found = match(data.brick(), template, top=1)
    assert_allclose(found.xy, [[218, 138]], atol=0.01)
    assert len(match(data.brick(), template, min_score=1)) == 1


def test_exact_crops_of_dense_text_at_odd_offsets_are_their_own_best_hit():
    rng, page = np.random.default_rng(0), np.full((360, 480), 245, np.uint8)
    for y in range(12, 360, 13):
        words = "".join(rng.choice(list("abcdefghiklmnoprstuw    "), 110))
        cv2.putText(page, words, (2, y), 0, 0.4, 20, 1, cv2.LINE_AA)
    for x, y, side in rng.integers((0, 0, 112), (340, 220, 136), (24, 3)) | 1:
        found = match(page, make_template(page[y : y + side, x : x + side]))
        assert_allclose(found.box[:1], [[x, y, x + side, y + side]], atol=0.01)
