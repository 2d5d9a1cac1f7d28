"""The paper's central claim, on the models that `train` really returns."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jhough
from jhough import isk
from jhough.detector.keypoints import KeypointSift
from jhough.detector.model import KernelSettings, TrainingConfig
from jhough.detector.pixels import conform
from jhough.detector.windows import fitting
from jhough.detector.windows.density import weighted
from jhough.detector.windows.encoder import Encoder
from jhough.detector.windows.scanning import scan_each
from jhough.detector.windows.shapes import pyramid_levels
from jhough.detector.windows.views import CellWords, Places, Views, WordMap
from tests.detector import scenes


@pytest.fixture(scope="module", params=["dense", "sift"])
def trained(request):
    """A model, and the examples and coefficients from which its table was made."""
    made, collect = [], fitting.vote_table

    def spy(features, coefficients, settings, kernel):
        made.append(
            (collect(features, coefficients, settings, kernel), features, coefficients, kernel)
        )
        return made[-1][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "vote_table", spy)
        model = scenes.train(scenes.scenes(range(6)), front_end=request.param)
    component = model.components["ring"]
    (svm,) = [rest for table, *rest in made if table is component.table]
    return model, component, *svm


def pyramid(model, component, image):
    words = model.encoder.encode(conform(image, model.encoder), np.array([-1, 0, 3])).on_host()
    return weighted(words, model.encoder, model.recipe, component.settings)


def decision_values(trained, cells):
    """Σ α K(window, example) + bias, from the Gram matrix, summed in float64."""
    _, component, examples, coefficients, kernel = trained
    a, b = (
        kernel.gained(features, component.settings)
        for features in (kernel.features(cells, len(cells.word)), examples)
    )
    gram = np.asarray(isk.gram(a, b, **kernel.options(component.settings)), float)
    return gram @ np.asarray(coefficients, float) + float(component.bias)


def test_hough_map_equals_svm_decision_value_at_every_position_and_scale(trained):
    model, component = trained[:2]
    words, cells = pyramid(model, component, scenes.scene(50)[0][:80, :110]), component.shape.cells
    maps, places = [], []
    for view, shape in enumerate(words.views.shape):
        # From the window that overlaps the view's top-left cell alone, to its bottom-right one.
        corner = Places(np.array([view]), *(1 - np.array(cells))[:, None])
        word, weight = (array[0] for array in words.cut(corner, shape + 2 * np.array(cells) - 2))
        maps.append(isk.vote(word, weight.astype("f"), component.table) + component.bias)
        row, col = np.indices(maps[-1].shape).reshape(2, -1)
        places.append((np.full_like(row, view), row + corner.row, col + corner.col))
    expected = decision_values(trained, words.cut(Places(*np.hstack(places)), cells))
    assert expected.max() > 0 > expected.min()
    np.testing.assert_allclose(np.concatenate([m.ravel() for m in maps]), expected, atol=5e-5)


@pytest.mark.parametrize("window", ["gaussian", "epanechnikov", "uniform"])
def test_keypoints_have_the_local_weights_of_their_cells(window):
    rng, stride, bandwidth = np.random.default_rng(0), 6, np.array([9, 14], np.float32)
    views = Views.around(np.zeros((2, 2)), np.ones(2), [[32, 48], [16, 16]])
    present = rng.random((7, 16, 16, 2)) < 0.1
    words = WordMap(size=None, levels=None, views=views, cells=CellWords(present, present))
    encoder = Encoder(codebooks=(), front_end=KeypointSift(stride=stride), channels=1)
    settings = KernelSettings(log_bandwidth=np.log(bandwidth), log_c=0, log_gain=0)
    found = weighted(words, encoder, TrainingConfig(window=window), settings).cells.weight
    tile, row, col, _ = np.nonzero(present)
    view, top, left = views.tiles().take(tile)
    xy = np.column_stack([left + col, top + row + 1000 * view]) * stride / bandwidth
    r2 = np.sum((xy - xy[:, None]) ** 2, axis=2)
    k_w = {"gaussian": np.exp(-r2 / 2), "epanechnikov": (1 - r2).clip(0), "uniform": r2 <= 1}
    np.testing.assert_allclose(found[present], 1 / k_w[window].sum(axis=1), rtol=1e-4)
    assert not found[~present].any()


def test_keypoints_are_learned_from_with_the_kernel_that_they_vote_with():
    """Many words take the Gram matrix from pairs, and learning takes local weights from counts."""
    rng, bandwidth, shape = np.random.default_rng(0), np.array([9, 14], np.float32), (4, 7, 9, 2)
    encoder = Encoder(codebooks=(), front_end=KeypointSift(), channels=1)
    kernel = fitting.Kernel(encoder.grid((3, 5)), (300,), TrainingConfig(), None)
    settings = KernelSettings(log_bandwidth=np.log(bandwidth), log_c=0, log_gain=np.zeros(1, "f"))
    word, present = rng.integers(0, 20, shape), rng.random(shape) < 0.4
    inner = CellWords(word[:, 2:-2, 2:-2], present[:, 2:-2, 2:-2].astype("f"))
    features = fitting.locally_weighted(
        kernel.features(inner, 4), present.sum(axis=3, dtype="f"), settings, kernel
    )
    for example, own in enumerate(present):
        apart = (
            features.xy[example][:, None] - (np.argwhere(own)[:, 1::-1] - [4, 3]) * 6
        ) / bandwidth
        real, density = features.weight[example] > 0, np.exp(-(apart**2).sum(2) / 2).sum(1)
        assert real.sum() == inner.weight[example].sum()
        np.testing.assert_allclose(features.weight[example][real], 1 / density[real], rtol=1e-4)
    assert kernel.gram_options(settings)["grid"] is None
    on_grid = isk.gram(features, features, **kernel.options(settings))
    np.testing.assert_allclose(fitting.gram_and_size(features, settings, kernel)[0], on_grid, 1e-4)


def test_the_scores_of_detect_are_decision_values(trained):
    model, component = trained[:2]
    image = scenes.scene(51)[0]
    words = pyramid(model, component, image)
    (candidates,) = scan_each([words], component.shape, component.votes)
    expected = decision_values(trained, words.cut(candidates.places, component.shape.cells))
    np.testing.assert_allclose(candidates.score, expected, atol=5e-5)
    assert np.isin(jhough.detect(image, model, top=10).score, candidates.score).all()


def test_tiles_find_every_peak_of_the_whole_hough_map(trained):
    model, component = trained[:2]
    image = np.tile(scenes.scene(55)[0], (2, 2))
    words = pyramid(model, component, image)
    level_0 = dataclasses.replace(component.shape, levels=(0, 0))
    (found,) = scan_each([words], level_0, component.votes)
    word, weight = (
        a[0] for a in words.cut(Places(*np.array([[1], [0], [0]])), words.views.shape[1])
    )
    hough = isk.vote(word, weight.astype("f"), component.table) + component.bias
    xy, score = jhough.ops.peaks(jnp.pad(hough, 1, constant_values=np.inf), count=30)
    wanted = {
        (y - 1, x - 1): s for (x, y), s in zip(xy.tolist(), score, strict=True) if np.isfinite(s)
    }
    seen = dict(zip(zip(found.places.row, found.places.col, strict=True), found.score, strict=True))
    assert len(wanted) > 10
    np.testing.assert_allclose([seen[place] for place in wanted], [*wanted.values()], atol=1e-5)


def test_a_training_view_holds_the_words_that_detection_sees_there(trained):
    model, component = trained[:2]
    image, cells = scenes.scene(52)[0], component.shape.cells
    place = Places(np.array([0]), np.array([9]), np.array([11]))  # across a corner of four tiles
    whole = pyramid(model, component, image).views
    own = Views(origin=whole.corner(place), pitch=whole.pitch[:1], shape=np.array([cells]))
    words = model.encoder.encode(
        conform(image, model.encoder), pyramid_levels([component.shape]), own
    ).on_host()
    both = Places(np.array([0, len(words.levels)]), np.array([9, 0]), np.array([11, 0]))
    word, weight = words.cut(both, cells)
    assert weight.sum() > 20
    same = (word[0] == word[1]) & (weight[0] == weight[1])
    assert same[weight.any(axis=0)].mean() > 0.97  # rounding can tip a tie


def test_the_votes_that_explain_a_hit_add_up_to_its_score(trained):
    model, component = trained[:2]
    image = scenes.scene(53)[0]
    hit = jhough.detect(image, model, top=2)[1]
    xy, votes = jhough.detector.explain(image, model, hit)
    assert votes.sum() + component.bias == pytest.approx(hit.score[0], abs=1e-4)
    assert np.abs(xy - hit.xy).max() < 30
    with pytest.raises(jhough.JhoughError, match="does not find"):
        jhough.detector.explain(image, model, dataclasses.replace(hit, score=hit.score + 9))


def test_both_front_ends_find_the_rings(trained):
    assert scenes.held_out_ap(trained[0]) > 0.95


def test_a_model_is_a_pytree(trained):
    model, image = trained[0], scenes.scene(54)[0]
    passed = jax.jit(lambda model: model)(model)
    np.testing.assert_array_equal(
        jhough.detect(image, passed, top=3).box, jhough.detect(image, model, top=3).box
    )
