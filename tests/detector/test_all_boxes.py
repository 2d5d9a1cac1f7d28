"""The window detector learns from every box, however many there are."""

import numpy as np

from jhough.detector.windows import corpus, fitting
from tests.detector import scenes


def test_every_box_gives_a_positive_window():
    target = corpus.WindowSpec("ring", None, np.arange(3000))
    drawn = corpus._draw(target, False, np.random.default_rng(0))
    assert sorted(drawn) == list(range(3000))


def test_training_without_the_gram_matrix_finds_the_same_rings(monkeypatch):
    with_matrix = scenes.ring_model().components["ring"].table
    monkeypatch.setattr(fitting, "MAX_IN_MATRIX", 0)
    model = scenes.train(scenes.scenes(range(6)))
    scenes.assert_finds_the_rings(model)
    assert np.corrcoef(np.ravel(model.components["ring"].table), np.ravel(with_matrix))[0, 1] > 0.95
