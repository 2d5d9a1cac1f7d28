"""Files of every format version open, and find what they found when they were written.

The files were made from drawn scenes. They must never be made again: add files for a new version.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import jhough
from jhough import storage

FORMATS = Path(__file__).parent / "formats"


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
@pytest.mark.parametrize("name", ["template", "dense", "sift"])
def test_an_old_file_gives_the_same_hits(version, name):
    folder = FORMATS / str(version)
    expected = json.loads((folder / "hits.json").read_text())[name]
    find = jhough.match if name == "template" else jhough.detect
    found = find(jhough.read_image(folder / "scene.png"), jhough.load(folder / f"{name}.npz"))
    assert found.label.tolist() == expected["label"] != []
    np.testing.assert_allclose(found.box, expected["box"], atol=0.2)
    np.testing.assert_allclose(found.score, expected["score"], atol=0.03)


@pytest.mark.parametrize("name", ["rings", "spots"])
def test_a_tuned_template_of_format_1_opens_whole_and_gives_the_same_hits(name, tmp_path):
    folder = FORMATS / "1-tuned"
    expected = json.loads((folder / "hits.json").read_text())[name]
    template = jhough.load(folder / f"{name}.npz")
    with np.load(folder / f"{name}.npz") as arrays:
        np.testing.assert_array_equal(template.picture, arrays["template.picture"])
        np.testing.assert_array_equal(template.loss_curve, arrays["template.loss_curve"])
        np.testing.assert_array_equal(
            template.settings.looks.weights, arrays["template.settings.looks.weights"]
        )
    jhough.save(tmp_path / "again.npz", template)
    for one in (template, jhough.load(tmp_path / "again.npz")):
        found = jhough.match(jhough.read_image(folder / f"{name}.png"), one)
        order = [np.abs(found.box - box).sum(1).argmin() for box in expected["box"]]
        assert len(found) == len(order) > 1
        np.testing.assert_allclose(found.box[order], expected["box"], atol=0.5)
        np.testing.assert_allclose(found.score[order], expected["score"], atol=0.03)
        np.testing.assert_allclose(found.probability[order], expected["probability"], atol=0.1)
