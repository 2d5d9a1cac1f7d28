"""Files of every format version open, and find what they found when they were written.

The files were made from `tests.drawn`. They must never be made again: add files for a new version.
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
