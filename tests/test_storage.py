import dataclasses
import errno
import json
import os
import zipfile

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jhough
from jhough import JhoughError, load, save, storage
from jhough.detector import KeypointSift
from jhough.io import check_writable
from tests.detector.scenes import ring_model, scene
from tests.drawn import MODEL_FILE, damaged, ring, write


@pytest.fixture(scope="module")
def template():
    mask = np.hypot(*np.mgrid[-16:16, -16:16]) < 16
    return jhough.make_template(ring(), mask=mask, angles=(170, -170), origin=(3, 4), label="é/$")


@pytest.fixture(scope="module")
def saved(template, tmp_path_factory):
    """The bytes of a good file."""
    save(path := tmp_path_factory.mktemp("saved") / "t.npz", template)
    return path.read_bytes()


def assert_same(loaded, original):
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    jax.tree.map(np.testing.assert_array_equal, loaded, original)


def rewrite(path, change):
    """Changes the header or the arrays with NumPy, which leaves the zip's own checksums right."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").item())
    change(header, arrays)
    np.savez(path, header=json.dumps(header), **arrays)


def test_template_comes_back_whole_from_exactly_the_path_given(tmp_path, template, saved):
    save(path := tmp_path / "no suffix", template)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == saved
    assert_same(load(path), template)


def with_front_end(front_end):
    model = load(MODEL_FILE)
    encoder = dataclasses.replace(model.encoder, front_end=front_end)
    return dataclasses.replace(model, encoder=encoder)


def test_loaded_model_gives_the_same_detections(tmp_path):
    save(tmp_path / "m.npz", ring_model())
    loaded, image = load(tmp_path / "m.npz"), scene(100)[0]
    assert_same(loaded, ring_model())
    before, after = (jhough.detect(image, model) for model in (ring_model(), loaded))
    assert len(before) == 3
    np.testing.assert_equal(vars(after), vars(before))


def test_keypoint_front_end_is_saved_with_its_settings(tmp_path):
    save(tmp_path / "m.npz", with_front_end(KeypointSift(stride=3)))
    assert load(tmp_path / "m.npz").encoder.front_end == KeypointSift(stride=3)


def test_own_front_end_is_saved_by_name_and_must_be_given_back(tmp_path):
    class Edges(KeypointSift):
        pass

    save(tmp_path / "m.npz", with_front_end(Edges()))
    for wrong in (None, object()):
        with pytest.raises(JhoughError, match=r"front_end=your Edges"):
            load(tmp_path / "m.npz", front_end=wrong)
    assert load(tmp_path / "m.npz", front_end=(mine := Edges())).encoder.front_end is mine


@pytest.mark.parametrize("kept", [0, 2, 100, -1])
def test_cut_off_file_is_called_cut_off(tmp_path, saved, kept):
    with pytest.raises(JhoughError, match=r"t\.npz is cut off"):
        load(write(tmp_path / "t.npz", saved[:kept]))


def test_flipped_bit_is_called_altered(tmp_path, saved):
    flipped = bytearray(saved)
    flipped[300] ^= 1
    with pytest.raises(JhoughError, match="altered"):
        load(write(tmp_path / "t.npz", bytes(flipped)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, arrays: arrays["template.picture"].fill(1), "altered"),
        (lambda header, arrays: header["content"]["template"].update(range=1), "altered"),
        (lambda header, arrays: header.update(version=3), "newer format, version 3"),
    ],
)
def test_rewritten_file_is_called_altered_or_newer(tmp_path, saved, change, cause):
    rewrite(path := write(tmp_path / "t.npz", saved), lambda *_: None)
    load(path)
    rewrite(path, change)
    with pytest.raises(JhoughError, match=cause):
        load(path)


def test_other_files_are_called_no_model(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=np.zeros(3))
    for path in (tmp_path / "arrays.npz", write(tmp_path / "text.npz", "hello")):
        with pytest.raises(JhoughError, match="not a jhough model"):
            load(path)


def test_loading_unpickles_nothing(tmp_path):
    np.savez(tmp_path / "t.npz", header=np.array({"version": 1}, object))
    with pytest.raises(JhoughError, match="allow_pickle=False"):
        load(tmp_path / "t.npz")


def test_loading_builds_only_listed_classes(tmp_path, saved):
    def change(header, arrays):
        arrays.clear()
        fields = {"recipe": {"class": "fractions.Fraction", "fields": {}}}
        header["content"] = {"class": "model", "fields": fields}
        header["sha256"] = storage._digest(header["content"], {})

    rewrite(path := write(tmp_path / "t.npz", saved), change)
    with pytest.raises(JhoughError, match="unknown entry"):
        load(path)


def test_file_past_the_limit_is_refused_packed_or_not(tmp_path, saved, monkeypatch):
    os.truncate(write(tmp_path / "large.npz", saved), 2**32)
    with pytest.raises(JhoughError, match="limit"):
        load(tmp_path / "large.npz")
    with zipfile.ZipFile(write(tmp_path / "packed.npz", saved), "a") as archive:
        archive.writestr("zeros.npy", bytes(2**21), zipfile.ZIP_DEFLATED)
    monkeypatch.setattr(storage, "MAX_BYTES", 2**20)
    with pytest.raises(JhoughError, match="unpacks to 2 MiB; the limit"):
        load(tmp_path / "packed.npz")


@settings(max_examples=150)
@given(data=st.data())
def test_damaged_file_loads_unchanged_or_gives_the_librarys_error(
    tmp_path_factory, template, saved, data
):
    path = write(tmp_path_factory.getbasetemp() / "damaged.npz", data.draw(damaged(saved)))
    try:
        assert_same(load(path), template)
    except JhoughError as error:
        assert path.name in str(error)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "disk full"), JhoughError)],
)
def test_failed_save_leaves_the_earlier_file(tmp_path, template, monkeypatch, failure, raised):
    def fail(_):
        raise failure

    path = write(tmp_path / "t.npz", "earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        save(path, template)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_save_writes_through_a_link_and_keeps_permissions(tmp_path, template, saved):
    (target := write(tmp_path / "t.npz", "earlier")).chmod(0o600)
    (link := tmp_path / "latest").symlink_to(target)
    save(link, template)
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (saved, 0o600)


def test_unwritable_paths_are_refused(tmp_path):
    check_writable(tmp_path / "fine.npz")
    assert not list(tmp_path.iterdir())
    for path, cause in ((tmp_path, "a folder"), (tmp_path / "gone/t.npz", "no folder")):
        with pytest.raises(JhoughError, match=cause):
            check_writable(path)


def test_swapped_arguments_are_refused(tmp_path, template):
    with pytest.raises(JhoughError, match="takes a path and a template or model"):
        save(template, tmp_path / "t.npz")
