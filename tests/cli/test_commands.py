import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile

import jhough
from tests.cli.scenes import SEEDS, assert_refused, is_picture
from tests.drawn import ring, scene, write, write_image

MATCH = "match scenes/20.png --template ring.png"


def test_match_prints_one_line_for_each_hit(run):
    code, _, _ = result = run(MATCH)
    (hit,) = result.hits
    assert (code, hit["image"], hit["label"]) == (0, "scenes/20.png", "ring")
    np.testing.assert_allclose(hit["box"], scene(20)[1][0], atol=0.5)
    assert {"score", "x", "y", "angle", "scale"} <= hit.keys()
    assert len(run(f"{MATCH} --top 3").hits) == 3
    jhough.save("saved.npz", jhough.make_template("ring.png"))
    assert run("match scenes/20.png --template saved.npz").hits == [hit]
    assert run(f"{MATCH} --min-score 2") == (0, "", "")


def test_crop_cuts_the_template_from_a_picture(run):
    crop = ",".join(map(str, scene(21)[1][1]))
    (hit,) = run(f"match scenes/20.png --template scenes/21.png --crop {crop} --label x").hits
    np.testing.assert_allclose(hit["box"], scene(20)[1][1], atol=0.5)
    assert hit["label"] == "x"


def test_drawn_shape_has_its_size_and_polarity(options_of):
    command = "match scenes --rectangle 24x14 --polarity either"
    (template,) = options_of("jhough.match", command)["template"]
    assert (template.label, template.polarity) == ("rectangle", "either")
    np.testing.assert_allclose(np.ptp(template.outline, axis=0), [24, 14])


@pytest.mark.parametrize("source", ["--template ring.png", "--circle 9"])
def test_tilt_and_mirror_are_passed_only_if_given(options_of, source):
    plain = options_of("jhough.make_template", f"match scenes {source}")
    assert not {"tilt", "mirror"} & set(plain)
    given = options_of("jhough.make_template", f"match scenes {source} --tilt 30 --mirror")
    assert given == plain | {"tilt": 30, "mirror": True}


def test_saved_template_takes_new_poses_and_keeps_the_others(options_of):
    jhough.save("saved", jhough.make_template(ring(), label="kept", polarity="either"))
    (template,) = options_of("jhough.match", "match scenes --template saved --scales 1 2")[
        "template"
    ]
    assert (template.label, template.polarity, template.scales) == ("kept", "either", (1, 2))


def test_saved_likelihood_template_keeps_its_threshold_and_takes_no_tilt(run, options_of):
    jhough.save("saved", saved := jhough.make_template(ring(), score="likelihood"))
    command = "match scenes --template saved"
    (template,) = options_of("jhough.match", f"{command} --mirror")["template"]
    assert (template.mirror, template.min_score) == (True, pytest.approx(saved.min_score))
    assert_refused(run(f"{command} --tilt 20"), "tilt")


def test_batch_carries_on_past_bad_files_and_fails(run):
    jpeg = write_image(Path("scenes/half.JPG"), scene(20)[0])
    write(jpeg, jpeg.read_bytes()[:2000])
    write(Path("scenes/0 empty.png"), "")
    write(Path("scenes/.hidden.png"), "")
    write_image(Path("scenes/1 small.png"), ring()[:9, :9])
    result = run("match gone.png scenes --template ring.png -q")
    assert result.code == 1
    assert [hit["image"] for hit in result.hits] == [f"scenes/{seed}.png" for seed in SEEDS]
    named = ("gone.png", "0 empty.png", "1 small.png", "half.JPG")
    assert all(name in line for name, line in zip(named, result.err.splitlines(), strict=True))


def test_each_page_of_a_stack_is_searched(run):
    tifffile.imwrite("stack.tif", np.stack([scene(20)[0], scene(21)[0]]), photometric="minisblack")
    hits = run("match stack.tif --template ring.png").hits
    assert [hit["image"] for hit in hits] == ["stack.tif[0]", "stack.tif[1]"]
    np.testing.assert_allclose(hits[1]["box"], scene(21)[1][0], atol=0.5)


def test_plots_of_namesakes_do_not_overwrite_each_other(run):
    write_image(Path("20.png"), np.zeros((80, 112), np.uint8))
    assert run("match scenes/20.png 20.png --template ring.png --plot out/new").code == 0
    assert is_picture("out/new/20.hits.png")
    assert is_picture("out/new/20.hits-2.png")


def test_evaluate_takes_the_test_split_and_says_so(run):
    for split, seed in (("train", 20), ("test", 21)):
        x, y = scene(seed)[1][0, :2] + 16
        write(Path(f"set/{split}/l.csv"), f"image,x,y\n{seed}.png,{x},{y}")
    command = "evaluate ring.png set --images scenes --size 32 --distance 2x1"
    result = run(command)
    assert "using the split 'test'" in result.err
    assert result.out.startswith("1 images; a hit is right at a distance of at most 2 by 1 px")
    assert result.out.splitlines()[2].split()[:3] == ["object", "1", "1.000"]
    assert run(f"{command} --split all").out.startswith("2 images")


def test_tune_starts_from_the_boxes_or_from_a_file_that_it_may_replace(run, monkeypatch):
    curves = {"loss_curve": np.float32([3, 2, 1]), "held_out_curve": np.float32([3, 1, 2])}
    tuned = dataclasses.replace(jhough.make_template(ring(), label="tuned"), **curves)
    monkeypatch.setattr("jhough.tuning.tune_template", tune := mock.Mock(return_value=tuned))
    assert run("tune labels.json --label cross --steps 2 -o cross.npz --plot out").code == 0
    (start, data), options = tune.call_args
    assert (start, len(data), options["label"], options["steps"]) == (None, 4, "cross", 2)
    assert is_picture("out/descent.png")
    assert run("tune labels.json --template cross.npz -o cross.npz").code == 0
    assert tune.call_args.args[0].label == "tuned"


def test_show_draws_a_template(run):
    assert run("show ring.png -o shown.png").code == 0
    assert is_picture("shown.png")


def test_training_options_are_passed_only_if_given(options_of):
    command = "train labels.json -o m.npz"
    plain = options_of("jhough.train", command)
    assert not {"front_end", "angles", "weights"} & set(plain)
    assert plain["labels"] is None
    assert options_of("jhough.train", f"{command} --front-end auto") == plain | {
        "front_end": "auto"
    }
    given = options_of("jhough.train", f"{command} --front-end dinov2 --angles -9 9 --weights w")
    assert given == plain | {"front_end": "dinov2", "angles": [-9, 9], "weights": "w"}


@pytest.mark.parametrize(
    "command",
    [
        "detect m scenes",
        "evaluate m labels.json",
        "tune labels.json --model m -o n",
        "show m -o a.png",
    ],
)
def test_weights_are_passed_to_load_only_if_given(options_of, command):
    jhough.save("m", jhough.make_template(ring()))
    assert options_of("jhough.cli.inputs.load", command) == {}
    assert options_of("jhough.cli.inputs.load", f"{command} --weights w") == {"weights": "w"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: COMMAND"),
        ("match scenes", "--template --circle --rectangle"),
        ("match scenes --circle -3", "not a positive number"),
        ("match scenes --circle 9 --scales 2 1", "scales"),
        ("match scenes --rectangle 9", "not 2 numbers"),
        ("match empty --circle 9", "holds no images"),
        (f"{MATCH} --format yolo", "needs -o FOLDER"),
        (f"{MATCH} --format yolo -o hits.csv", "must be a folder"),
        ("tune labels.json --mirror -o t.npz", "--mirror needs --template"),
        (f"{MATCH} --top 0", "whole number"),
        (f"{MATCH} --crop 0,0,99,9", "inside ring.png (32x32)"),
        (f"{MATCH} -o ring.png", "also an input"),
        (f"{MATCH} --plot labels.json", "cannot make the folder"),
        (f"{MATCH} --images scenes", "but none is given"),
        (f"{MATCH} --channels 1", "scenes/20.png has 1 channel"),
        (f"{MATCH} --channels red", "whole number"),
        ("detect ring.png scenes", "not a jhough model"),
        ("train gone.json -o m.npz", "no file or folder gone.json"),
        ("train labels.json -o gone/m.npz", "no folder gone"),
        ("train labels.json -o labels.json", "also an input"),
        ("tune labels.json --template ring.png -o ring.png", "also an input"),
        ("tune labels.json --crop 0,0,9,9 -o t.npz", "needs --template"),
        ("evaluate ring.png scenes", "holds no labels"),
        ("show ring.png -o model.txt", "must end in"),
        ("demo --out labels.json", "cannot make the folder"),
    ],
)
def test_mistake_gets_one_line_that_names_its_cause(run, command, cause):
    Path("empty").mkdir()
    assert_refused(run(command), cause)


def test_ctrl_c_ends_quietly(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(jhough, "match", interrupt, raising=False)
    assert run(MATCH) == (130, "", "")


def test_users_own_cache_is_respected(run):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = "mine"
    run("show ring.png -o shown.txt")
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "mine"
    assert not Path("cache").exists()


@pytest.mark.usefixtures("run")
def test_closed_pipe_ends_quietly_and_compilations_are_kept():
    environment = {k: v for k, v in os.environ.items() if "CACHE_DIR" not in k}
    reader, writer = os.pipe()
    os.close(reader)
    # The circle is compiled and the CSV's header is written; a search would only add seconds.
    write(Path("empty.png"), "")
    command = [sys.executable, "-m", "jhough", "match", "empty.png", "--circle=9", "--format=csv"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert ended.returncode == 141
    assert all(b"empty.png" in line for line in ended.stderr.splitlines())
    assert list(Path("cache/jhough").iterdir())


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jhough", "match", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--template" in ended.stdout
    assert "jhough.cli" in ended.stderr
    assert "jax" not in {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
