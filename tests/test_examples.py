"""Runs the code of the README, the manual and the examples, and checks what each finds.

With JHOUGH_REDRAW=1, the pictures in docs/ are replaced by those that the code draws.
"""

import os
import re
import runpy
from pathlib import Path

import cv2
import huggingface_hub
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

import jhough
from examples import recipe_inputs
from jhough import demo
from jhough.demo import scenes
from tests.detector import networks

ROOT = Path(__file__).parent.parent
PRETRAINED = "JHOUGH_DATA" in os.environ
# The random stand-in for the network finds horses less well.
MIN_AP = 0.95 if PRETRAINED else 0.6


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """An empty folder. Without real data, a small random network stands in for DINOv2."""
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example"])
    if not PRETRAINED:
        stand_in = str(networks.folder() / "model.safetensors")
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: stand_in)
    yield
    plt.close("all")


def run_page(page):
    """Runs a page's Python blocks in order, and returns the names that they define."""
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        exec(code, names)
    return names


def run_recipe(name):
    names = run_page(f"docs/recipes/{name}.md")
    check_picture(name, "docs/recipes")
    return names


def run_example(name):
    names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    check_picture(name)
    return names


def check_picture(name, folder=None):
    with Image.open(f"{name}.png") as drawn:
        picture = drawn.convert("RGB")
    assert np.std(picture) > 10
    if folder and os.environ.get("JHOUGH_REDRAW"):
        picture.thumbnail((900, 440), Image.Resampling.LANCZOS)
        picture.save(ROOT / folder / f"{name}.jpg", quality=85, optimize=True)


def paired(xy, truth, within):
    """How many true points have a hit of their own within so many pixels."""
    near = np.linalg.norm(np.asarray(xy)[:, None] - truth, axis=2) <= within
    return near[linear_sum_assignment(near, maximize=True)].sum()


def test_every_example_and_recipe_has_a_test():
    source = Path(__file__).read_text("utf-8")
    scripts = {path.stem for path in ROOT.glob("examples/*.py")} - {"recipe_inputs"}
    assert scripts == set(re.findall(r'run_example\("(\w+)"\)', source))
    recipes = {path.stem for path in ROOT.glob("docs/recipes/*.md")}
    assert recipes == set(re.findall(r'run_recipe\("([\w-]+)"\)', source))


def test_readme_finds_its_keys_under_jit_vmap_and_grad():
    demo.write_scenes(Path("jhough-demo/scenes"))
    names = run_page("README.md")
    keys, hits, frame = names["keys"], names["hits"], np.asarray(names["frames"][0])
    truth = np.array(scenes.keys_scene(np.random.default_rng(0))[1])[:, :2]
    assert len(keys) == paired(keys.xy, truth, 0.5) == 4
    assert hits.accepted.all()
    assert paired(hits.xy[0], truth, 0.5) == paired(hits.xy[1], frame.shape[::-1] - truth, 0.5) == 4
    # Moving the whole image a pixel to the right moves the hit as far.
    assert np.sum(names["slopes"][0] * -np.gradient(frame, axis=1)) == pytest.approx(1, abs=0.25)

    figure = jhough.plot.hits(jhough.read_image("jhough-demo/scenes/keys.png"), keys)
    (scene,) = figure.axes
    for caption in scene.get_legend(), *scene.texts:
        caption.remove()
    key = scene.inset_axes((-0.2, 0.35, 0.17, 0.3), title="template")
    key.imshow(scenes.key_picture(), cmap="gray")
    scene.axis("off"), key.axis("off")
    figure.savefig("demo.png", bbox_inches="tight")
    check_picture("demo", "docs")


def test_matching_page_finds_its_crop_upright_and_tilted():
    names = run_page("docs/matching.md")
    assert names["found"].xy == pytest.approx(np.array([[258, 168]]), abs=0.05)
    assert np.abs(names["cuts"] - names["patch"]).mean() < 5


def test_jax_page_finds_its_discs_and_trains_its_svm():
    names = run_page("docs/jax.md")
    assert names["best"].xy[:, 0].tolist() == [[30, 20], [30, 20]]
    assert names["hits"].xy[:, 0].round(2).tolist() == [[40.5, 30.5]] * 2
    assert names["hits"].accepted.sum() == 2
    assert names["solution"].converged
    assert names["hough"].item() > 0


def test_devices_page_solves_alike_with_and_without_a_matrix():
    names = run_page("docs/devices.md")
    assert abs(names["solution"].coefficients - names["matrix_free"].coefficients).max() < 0.01


def test_button_recipe_finds_save_and_no_other_button():
    box = recipe_inputs.screen()
    assert run_recipe("button")["found"].box == pytest.approx(np.array([box]), abs=0.05)


def test_video_recipe_straightens_the_plate_in_every_frame():
    truth = recipe_inputs.belt()
    names = run_recipe("video")
    assert np.array(names["poses"]) == pytest.approx(truth, abs=0.2)
    plate = jhough.read_image("plate.png").ravel()
    assert min(np.corrcoef(cut[..., 0].ravel(), plate)[0, 1] for cut in names["cuts"]) > 0.95


def test_cells_recipe_counts_from_three_boxes_and_from_dots():
    centres = recipe_inputs.cells()
    with pytest.warns(jhough.JhoughWarning):
        names = run_recipe("cells")
    assert paired(np.reshape(names["boxes"], (3, 2, 2)).mean(axis=1), centres, 0) == 3
    for found in names["found"], names["counted"]:
        assert abs(len(found) - len(centres)) <= 2
        assert paired(found.xy, centres, 6) >= 38


def test_photographs_recipe_finds_the_horses_of_new_images():
    recipe_inputs.horses()
    names = run_recipe("photographs")
    assert names["report"].ap > MIN_AP
    assert names["report"].count_error < (0.2 if PRETRAINED else 0.7)
    assert names["report"].trained_on == 0
    if PRETRAINED:
        assert_finds_the_horse(names["found"], 0)


def assert_finds_the_horse(found, index):
    (overlaps,) = jhough.ops.iou(jhough.read_dataset("test.csv")[index].box, found.box)
    assert len(overlaps) == 1
    assert overlaps[0] > 0.6


def test_optax_recipe_learns_constants_that_match_and_detect_use():
    recipe_inputs.discs(), recipe_inputs.horses()
    names = run_recipe("optax")
    images, centres = names["images"][12:], names["corners"][12:] + 8.5

    def share_found(template):
        xy = np.array([jhough.match(image, template, top=1).xy[0] for image in images])
        return np.mean(np.linalg.norm(xy - centres, axis=1) < 2)

    before = jhough.make_template(names["picture"], score="likelihood", constants=names["paper"])
    assert share_found(before) < 0.5
    assert share_found(names["template"]) > 0.9
    assert names["detect_losses"][-1] < names["detect_losses"][0] - 0.1
    # A gradient of exactly 0 would leave a value where it started.
    assert all(abs(np.log(names["learned"][k] / v)) > 0.05 for k, v in names["start"].items())
    assert jhough.evaluate(names["model"], jhough.read_dataset("test.csv")).ap > MIN_AP
    if PRETRAINED:
        assert_finds_the_horse(names["horses"], 0)


def test_front_end_recipe_finds_a_horse_by_its_own_votes():
    recipe_inputs.horses()
    names = run_recipe("front-end")
    assert_finds_the_horse(names["found"], 1)
    assert names["votes"].sum() > 0


def test_average_face_beats_plain_correlation():
    names = run_example("average_face")
    right = {
        name: paired(names["best_places"](heat), names["centres"], 4)
        for name, heat in names["heats"].items()
    }
    assert right == {"L": 5, "correlation": 0, "normalised correlation": 5}
    assert paired(names["found"].xy, names["centres"], 4) >= 6


def test_likelihood_ranks_squares_better_than_the_papers_baselines():
    areas = list(run_example("circles_and_squares")["areas"].values())
    assert areas == pytest.approx([0.90, 0.61, 0.64, 0.78, 0.65], abs=0.02)


def test_one_circle_finds_each_of_the_24_coins():
    names = run_example("geometric_templates")
    edges = cv2.dilate(cv2.Canny(names["photograph"], 100, 250), np.ones((3, 3)))
    coins, count = ndimage.label(
        ndimage.binary_erosion(ndimage.binary_fill_holes(edges), iterations=8)
    )
    centres = np.fliplr(ndimage.center_of_mass(coins > 0, coins, np.arange(count) + 1))
    assert count == paired(names["found"].xy, centres, 4) == 24
    assert names["passing"] >= 20


def test_residuals_have_heavier_tails_than_the_model():
    names = run_example("gradient_residuals")
    assert len(names["crops"]) == 24
    assert list(names["kurtosis"].values()) == pytest.approx([7.1, 0, 3.9], abs=0.3)


def test_learned_convolutions_find_a_disc_by_its_texture():
    names = run_example("learn_front_end")
    assert names["before"] < 0.8
    assert names["after"] > 0.95


def test_descent_through_the_pose_undoes_colour_fringes():
    errors = run_example("learn_through_pose")["errors"]
    assert errors[0] > 0.4
    assert errors[-1] < 0.05


def test_tilted_labels_are_cut_out_upright():
    names = run_example("read_a_tilted_label")
    assert sorted(names["found"].mirrored) == [False, True]
    for cut in names["cuts"]:
        assert np.corrcoef(cut.ravel(), names["label"].ravel())[0, 1] > 0.85


def test_two_processes_train_the_same_svm_as_one_device():
    names = run_example("several_devices")
    np.testing.assert_allclose(names["gram"], names["gram_alone"], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(names["decisions"], names["decisions_alone"], atol=1e-3)


def test_tracker_keeps_to_its_part_and_not_the_twin():
    names = run_example("track_with_scan")
    assert np.abs(names["track"] - names["path"]).max() < 0.2
