"""Both detectors learn from every box, however many there are."""

import numpy as np
import pytest

from jhough import isk, svm
from jhough.detector.boxes import fitting as box_fitting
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


@pytest.mark.unoptimised
@pytest.mark.parametrize("in_matrix", [8192, 0], ids=["in blocks", "without the matrix"])
def test_the_box_detectors_tables_are_those_of_the_whole_gram_matrix(monkeypatch, in_matrix):
    monkeypatch.setattr(box_fitting, "MAX_IN_MATRIX", in_matrix)
    monkeypatch.setattr(isk.box_kernel, "MAX_IN_MATRIX", in_matrix)
    rng, labels = np.random.default_rng(0), np.resize([1, -1, -1], 230)
    cells = tuple(rng.normal(size=(230, 6, 6, d)).astype("f") for d in (5, 3))
    features = isk.BoxFeatures(cells, rng.normal(labels[:, None], size=(230, 4)).astype("f"))
    problem = box_fitting.Problem(
        features, labels, np.arange(230) % 2, np.ones(230, "f"), labels > 0
    )
    settings = box_fitting.USUAL
    fit = box_fitting.fit_svms(problem, settings, "noise")
    kernel = isk.BoxKernel(features, settings.bandwidth, np.exp(settings.log_gain))
    whole = svm.solve(gram := kernel.gram(), labels, c=settings.c / kernel.size(labels > 0))
    wanted = gram @ whole.coefficients + whole.bias
    pairs = zip(
        (*features.cells, features.shape), (*fit.votes.tables, fit.votes.shape), strict=True
    )
    voted = sum(own.reshape(230, -1) @ table[0].ravel() for own, table in pairs)
    np.testing.assert_allclose([fit.score[0], voted + fit.votes.bias[0]], [wanted] * 2, atol=5e-3)
