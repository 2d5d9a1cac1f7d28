"""Tilted and mirrored templates, the transform of a hit, and the cut at its pose."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage import data

import jhough
from jhough import JhoughError, make_template, match, rectify
from jhough.contrast import hits, warps
from jhough.matcher import mining, targets
from jhough.ops.pyramid import Raster
from tests import reference
from tests.drawn import quick_jit
from tests.matcher.drawn import by_position, camera, mapped, noisy, paste, project, texture

SIZE, ALL = (70, 56), (-180, 180)
PICTURE, GROUND = texture(3, SIZE[::-1], 2.5), texture(1, (170, 260), 3.0)
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * SIZE
FLIP = np.array([[-1, 0, SIZE[0]], [0, 1, 0], [0, 0, 1]])
TILTED = make_template(PICTURE, angles=ALL, scales=(0.9, 1.2), tilt=60, mirror=True, origin=(9, 5))
VIEWS = np.array(
    [camera(SIZE, (64.3, 80.6), 45, 20, 130, 1.1), camera(SIZE, (190.8, 91.2), 30, 100, -25) @ FLIP]
)


def photographed(scene):
    """With noise and in 8 bits, so that all tilted searches share one program."""
    return np.uint8(np.round(20 + 200 * noisy(scene)).clip(0, 255))


SCENE = photographed(project(project(GROUND, PICTURE, VIEWS[0]), PICTURE, VIEWS[1]))


@pytest.fixture(scope="module")
def copies():
    """The hits of the scene."""
    return match(SCENE, TILTED)


@pytest.mark.parametrize(
    ("tilt", "axis", "angle", "scale"), [(0, 0, 0, 1), (30, 90, 75, 0.92), (58, 140, -160, 1.15)]
)
def test_a_tilted_copy_has_the_homography_of_its_camera(tilt, axis, angle, scale):
    view = camera(SIZE, (120.4, 83.7), tilt, axis, angle, scale)
    found = match(photographed(project(GROUND, PICTURE, view)), TILTED)
    assert found.mirrored.tolist() == [False]
    assert_allclose(found.corners[0], mapped(view, CORNERS), atol=0.15)
    assert_allclose(found.corners[0], mapped(found.transform[0], CORNERS), atol=1e-6)
    assert_allclose(found.xy, mapped(view, [(9, 5)]), atol=0.15)
    assert_allclose(found.angle, angle, atol=0.2)
    assert_allclose(found.scale, scale, atol=0.005)


def test_a_mirror_image_says_so_and_is_found_only_on_request(tmp_path):
    jhough.save(tmp_path / "tilted.npz", TILTED)
    found = match(SCENE, jhough.load(tmp_path / "tilted.npz"))
    found = found[np.argsort(found.xy[:, 0])]
    assert found.mirrored.tolist() == [False, True]
    assert_allclose(found.corners, [mapped(view, CORNERS) for view in VIEWS], atol=0.15)
    assert match(SCENE, dataclasses.replace(TILTED, mirror=False)).mirrored.tolist() == [False]


def test_templates_of_a_list_keep_their_labels_and_their_mirror_images():
    other = texture(8, (30, 34), 1.8)
    scene = paste(paste(GROUND, other[:, ::-1], (200, 40)), PICTURE, (60, 100))
    templates = [
        make_template(p, mirror=True, label=str(k)) for k, p in enumerate((PICTURE, other))
    ]
    found = by_position(match(scene, templates))
    assert list(zip(found.label, found.mirrored, strict=True)) == [("1", True), ("0", False)]
    wanted = [[[-1, 0, 217], [0, 1, 25], [0, 0, 1]], [[1, 0, 25], [0, 1, 72], [0, 0, 1]]]
    assert_allclose(found.transform, wanted, atol=0.01)
    heat = jhough.score_map(scene, templates[1])
    assert np.unravel_index(heat.argmax(), heat.shape) == (40, 200)


def test_a_picture_that_is_its_own_mirror_image_is_never_reported_as_mirrored():
    arrow = np.asarray(jhough.polygon([(0, 0), (40, 0), (40, 12), (12, 12), (12, 40), (0, 40)]))
    scene = noisy(paste(np.zeros((120, 130)), arrow[:, ::-1], (60, 55), 10), 0.02)
    found = match(scene, make_template(arrow, angles=ALL, mirror=True))
    assert found.mirrored.tolist() == [False]
    assert_allclose(found.angle, -80, atol=0.3)
    # Within these angles, only the mirror image fits.
    found = match(scene, make_template(arrow, angles=(-20, 20), mirror=True))
    assert found.mirrored.tolist() == [True]
    assert_allclose(found.angle, 10, atol=0.3)


@pytest.mark.parametrize(
    "picture",
    [
        texture(5, (26, 30), 1.5),
        jhough.circle(28),
        jhough.polygon([(0, 0), (70, 10), (20, 60)]),
    ],
    ids=["small", "disc", "triangle"],
)
def test_a_picture_that_cannot_fix_a_homography_gets_an_affine_map(picture):
    size = np.array(picture.shape[::-1])
    view = camera(size, (70.2, 60.7), 40, 65, focal=1e9)
    scene = photographed(project(np.zeros((120, 150)), np.asarray(picture), view))
    found = match(scene, make_template(picture, tilt=45))
    assert_allclose(found.transform[:, 2], [[0, 0, 1]], atol=0)
    assert_allclose(
        mapped(found.transform[0], [0 * size, size]), mapped(view, [0 * size, size]), atol=0.3
    )


def test_a_symmetric_shape_at_a_tilt_reports_the_angle_nearest_0():
    picture = np.pad(np.asarray(jhough.rectangle(64, 40)), ((0, 6), (10, 0)))
    view = camera(picture.shape[::-1], (80.3, 70.1), 25, 0, 40, focal=300)
    scene = photographed(project(np.zeros((140, 170)), picture, view))
    found = match(scene, make_template(picture, angles=(20, 240), tilt=30))
    assert_allclose(found.angle, [40], atol=0.5)
    points = np.array([[0, 0], picture.shape[::-1]])
    assert_allclose(mapped(found.transform[0], points), mapped(view, points), atol=0.3)


def test_unrelated_photographs_give_no_tilted_hit():
    crops = [data.astronaut()[y : y + 64, x : x + 64, 1] for y, x in ((90, 180), (340, 130))]
    templates = [make_template(crop, angles=ALL, tilt=60, mirror=True) for crop in crops]
    for photograph in (data.camera(), data.coins()):
        assert len(match(photograph, templates)) == 0


@pytest.mark.unoptimised
def test_the_map_of_a_tilted_template_is_higher_at_a_tilted_copy():
    small = texture(5, (22, 24))
    scene = project(GROUND, small, camera((24, 22), (100, 80), 50, 30))
    plain, tilted = (jhough.score_map(scene, make_template(small, tilt=t)) for t in (0, 55))
    assert_allclose(np.unravel_index(tilted.argmax(), tilted.shape), (80, 100), atol=1)
    assert tilted.max() > 1.5 * plain[78:83, 98:103].max()


def test_the_gradient_of_a_cut_through_a_tilted_pose_equals_finite_differences():
    target = jax.tree.map(
        jnp.asarray, targets.as_target(TILTED, TILTED.picture.reshape(-1, 1), 0, 1, 1)
    )
    centred = np.array([[1, 0, SIZE[0] / 2], [0, 1, SIZE[1] / 2], [0, 0, 1]])
    start = np.float32(warps.pose_of(VIEWS[:1] @ centred)[:, 0])

    def loss(pixels):
        image = Raster(pixels.reshape(-1, 1), jnp.array(SCENE.shape[::-1]), *jnp.arange(2.0))
        patches, bounds = hits.final_patches(target), target.pose_bounds
        pose = hits.polish(image, target, patches, jnp.ones(1), start, bounds, 20)
        transform = warps.homography(pose[:, None]) @ np.linalg.inv(centred)
        cut = rectify(jnp.float32(GROUND), transform, SIZE)
        return jnp.sum(cut * (PICTURE - 0.5))

    both, pixels = quick_jit(jax.value_and_grad(loss)), np.float32(SCENE / 255)
    gradient = np.asarray(both(pixels)[1])
    direction = gradient / np.abs(gradient).max()
    wanted = reference.slope(lambda moved: both(moved)[0], [pixels], [direction], 1e-2)
    assert wanted > 1
    assert_allclose(np.sum(gradient * direction), wanted, rtol=0.05)


def test_tuning_learns_from_the_windows_at_tilted_and_mirrored_hits(copies):
    example = jhough.make_dataset([SCENE], [copies.box])[0]
    windows = mining.mine(TILTED, example, example.label[0], np.random.default_rng(0))
    seen, wanted = (a[:2] / np.nanstd(a[:2]) for a in (windows.window, windows.picture))
    residuals = seen - wanted
    assert np.nanmax(np.nanstd(residuals, axis=(1, 2, 3))) < 0.15


def test_a_pose_and_its_homography_agree_both_ways():
    pose = np.array([[40.0, 30.0, 2.1, 0.2, -0.15, 0.25, 2e-3, -1e-3]]).T
    (matrix,), points = warps.homography(pose), CORNERS - 30.0
    seen = np.transpose(warps.to_image(pose, *points.T))
    assert_allclose(seen, mapped(matrix, points), atol=1e-4)
    assert_allclose(np.transpose(warps.to_template(pose, *seen.T)), points, atol=1e-3)
    assert_allclose(warps.pose_of(3 * matrix[None]), pose, atol=1e-9)


def test_the_cut_at_a_crop_is_the_crop():
    image = np.uint8(255 * texture(2, (60, 80, 3)).clip(0, 1))
    crop = image[11:40, 23:58]
    shift = [[1, 0, 23], [0, 1, 11], [0, 0, 1]]
    assert_allclose(rectify(image, shift, make_template(crop)), crop, atol=1e-3)
    outside = rectify(image, [shift], (70, 29), fill=-1)
    assert outside.shape == (1, 29, 70, 3)
    assert (outside[0, :, :, 0] == -1).all(axis=0).tolist() == [x >= 57 for x in range(70)]


def test_the_cut_equals_spline_interpolation_and_shows_the_template(copies):
    cuts = rectify(SCENE, copies, TILTED)
    assert np.abs((cuts - 20) / 200 - PICTURE)[:, 3:-3, 3:-3].max() < 0.04
    assert rectify(SCENE, copies[:0], TILTED).shape == (0, *PICTURE.shape)
    y, x = (np.indices((2 * SIZE[1], 2 * SIZE[0])) + 0.5) / 2
    u, v = mapped(VIEWS[0], np.column_stack([x.ravel(), y.ravel()])).T - 0.5
    wanted = ndimage.map_coordinates(GROUND, [v, u]).reshape(x.shape)
    assert_allclose(rectify(GROUND, VIEWS[0], SIZE, zoom=2), wanted, atol=1e-3)


@pytest.mark.unoptimised
def test_a_row_past_the_last_hit_is_filled_and_has_a_finite_gradient():
    rows = jnp.stack([VIEWS[0], np.zeros((3, 3))])
    assert not rectify(GROUND, rows, SIZE, fill=0)[1].any()
    gradient = jax.jit(jax.grad(lambda rows: rectify(GROUND, rows, SIZE, fill=0).sum()))(rows)
    assert np.isfinite(gradient).all()
    assert gradient[0].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_template(PICTURE, tilt=90), "tilt must be one number from 0 to 75"),
        (lambda: make_template(PICTURE, tilt=(0, 30)), "tilt must be one number"),
        (lambda: make_template(PICTURE, tilt=np.nan), "tilt must be one number"),
        (lambda: make_template(PICTURE, tilt=30, score="likelihood"), "has no tilt"),
        (lambda: make_template(PICTURE, mirror="yes"), "mirror must be True or False"),
        (lambda: jhough.score_map(SCENE, TILTED), "narrow the angles, the scales or the tilt"),
        (lambda: rectify(SCENE, np.eye(2), SIZE), "3x3 transforms"),
        (lambda: rectify(SCENE, TILTED, SIZE), "3x3 transforms"),
        (lambda: rectify(SCENE, np.eye(3), PICTURE), "width, height"),
        (lambda: rectify(SCENE, np.eye(3), SIZE, zoom=0), "zoom"),
        (lambda: rectify(SCENE, np.eye(3), SIZE, zoom=1e3), "past the limit"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(JhoughError, match=message):
        call()
