"""What the commands write, and what they must leave alone."""

import json
import os
import shutil
import signal
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jhough
from jhough.cli import cache
from tests.cli.scenes import SEEDS, assert_refused
from tests.drawn import MODEL_FILE, lay_out, make_hits, scene, write, write_image

SEARCH = "match scenes --template ring.png"
YOLO = {
    "set/data.yaml": "train: train.txt\nnames: names.txt",
    "set/train.txt": "a.png",
    "set/names.txt": "cell",
    "set/a.txt": "0 .5 .5 .2 .2",
    "set/a.png": None,
    "w/model.safetensors": "weights",
}


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("match scan-1.png scan-2.png --template ring.png --plot scan.png", "give a folder"),
        ("match scan-1.png --template ring.png --plot scan-1.png", "also an input"),
        ("match scan-1.png scan-1.hits.png --template ring.png --plot .", "also an input"),
        (f"{SEARCH} --counts scenes/21.png", "also an input"),
        (f"{SEARCH} -o link", "also an input"),
        (f"{SEARCH} -o a.csv --counts ./a.csv", "two outputs"),
        ("match set/data.yaml --template ring.png -o set/train.txt", "also an input"),
        ("train set -o set/data.yaml", "also an input"),
        ("train set -o set/train.txt", "also an input"),
        ("train set -o set/names.txt", "also an input"),
        ("train set --weights w -o w/model.safetensors", "also an input"),
        ("tune set -o set/a.txt", "also an input"),
        ("evaluate ring.png set --split train --plot set/a.png", "also an input"),
        ("show ring.png -o ring.png", "also an input"),
        ("show model.npz --image scan-1.png -o scan-1.png", "also an input"),
        ("detect model.npz scenes -o model.npz", "also an input"),
    ],
)
def test_no_path_that_is_read_is_written(run, command, cause):
    lay_out(Path(), YOLO | dict.fromkeys(["scan-1.png", "scan-2.png", "scan-1.hits.png"]))
    shutil.copy(MODEL_FILE, "model.npz")
    Path("link").symlink_to("scenes/22.png")
    before = all_files()
    code, out, err = run(command)
    assert (code, out) == (1, "")
    assert cause in err.splitlines()[-1]
    assert all_files() == before


def test_batch_in_which_every_image_fails_leaves_the_earlier_files(run):
    lay_out(Path(), {"hits.csv": "earlier", "counts.csv": "earlier", "bad.png": "text"})
    before = all_files()
    assert run("match bad.png --template ring.png -o hits.csv --counts counts.csv").code == 1
    assert all_files() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stopped_batch_keeps_the_earlier_file_and_the_finished_results(run, monkeypatch, stop):
    searched = []

    def match(image, **_):
        if len(searched) == 2:
            signal.raise_signal(stop)
        searched.append(image)
        return make_hits([1, 2, 3, 4], label="ring")

    monkeypatch.setattr(jhough, "match", match, raising=False)
    lay_out(Path("out"), {"hits.json": "earlier", "hits.partial.json": "earlier too"})
    # A process that a shell starts in the background ignores SIGINT, and under nohup SIGHUP.
    inherited = signal.signal(stop, signal.default_int_handler)
    try:
        code, _, err = run("match labels.json --template ring.png -o out/hits.json")
    finally:
        assert signal.signal(stop, inherited) is signal.default_int_handler
    assert code == 128 + stop
    assert err.rstrip().endswith("hits.partial-2.json")
    files = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert [hit["image_id"] for hit in json.loads(files.pop("hits.partial-2.json"))] == [20, 21]
    assert files == {"hits.json": "earlier", "hits.partial.json": "earlier too"}


def test_yolo_labels_read_back_and_corrected_ones_are_kept(run, monkeypatch):
    corrected = {"scenes/classes.txt": "cross\nring\n", "scenes/20.txt": "0 .5 .5 .25 .25"}
    lay_out(Path(), corrected)
    code, out, err = run(f"{SEARCH} --format yolo -o scenes --counts counts.csv")
    assert (code, out, "kept as they are: 1, which is scenes/20.txt" in err) == (0, "", True)
    assert {name: Path(name).read_text() for name in corrected} == corrected
    data = jhough.read_dataset("scenes")
    assert [example.label.tolist() for example in data] == [["cross"]] + [["ring"]] * 3
    assert data[1].corners is None
    for seed, example in zip(SEEDS[1:], data[1:], strict=True):
        np.testing.assert_allclose(example.box, scene(seed)[1][:1], atol=0.5)
    monkeypatch.setattr(jhough, "match", lambda *_, **__: pytest.fail("searched"))
    assert_refused(run(f"{SEARCH} --format yolo -o scenes"), "none is overwritten")


def test_stopped_batch_keeps_its_finished_yolo_labels(run, monkeypatch):
    match = mock.Mock(side_effect=[make_hits([1, 2, 3, 4], label="ring"), KeyboardInterrupt])
    monkeypatch.setattr(jhough, "match", match)
    assert run(f"{SEARCH} --format yolo -o labels").code == 130
    assert sorted(path.name for path in Path("labels").iterdir()) == ["20.txt", "classes.txt"]


@pytest.mark.parametrize("target", ["one", "one/shown.jpg"])
def test_pictures_in_the_searched_folder_are_not_searched(run, target):
    write_image(Path("one/a.png"), scene(20)[0])
    command = "match one --template ring.png --min-score 2 --counts counts.csv"
    assert run(f"{command} --plot {target}").code == 0
    assert len(list(Path("one").iterdir())) == 2
    assert run(command).code == 0
    assert Path("counts.csv").read_text() == "image,label,count\none/a.png,ring,0\n"


def test_damaged_cache_entry_is_replaced_in_silence(tmp_path, monkeypatch):
    def compile_anew():
        return jax.jit(lambda x: x * 3 + 1)(2.0)

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    wanted = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    earlier, lines = {name: getattr(jax.config, name) for name in wanted}, []
    try:
        for name, value in wanted.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()
        compile_anew()
        (entry,) = tmp_path.iterdir()
        os.truncate(entry, 10)
        with warnings.catch_warnings(action="always"):
            warnings.showwarning = lambda text, *_: lines.append(cache.handle_warning(str(text)))
            assert compile_anew() == 7
    finally:
        for name, value in earlier.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()
    assert lines == [None]
    assert entry.stat().st_size > 10


def test_cache_that_cannot_be_written_gets_one_line(run, monkeypatch):
    def match(image, **_):
        fault = f"Error writing persistent compilation cache entry for 'jit_{image.sum()}': full"
        warnings.warn(fault, stacklevel=1)
        return make_hits([])

    monkeypatch.setattr(jhough, "match", match, raising=False)
    code, _, err = run(SEARCH)
    (line,) = err.splitlines()
    assert code == 0
    assert "cannot write to the compilation cache" in line


def test_cache_drops_its_oldest_entries_past_the_limit(run, monkeypatch):
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    for age in range(4):
        os.utime(write(Path(f"cache/jhough/{age}-cache"), "0123456789"), (9 - age, 9 - age))
    run("show ring.png -o shown.txt")
    assert sorted(path.name for path in Path("cache/jhough").iterdir()) == ["0-cache", "1-cache"]
