import dataclasses
import io
import subprocess
import sys

import numpy as np
import pytest

from jhough import make_dataset, plot
from jhough.metrics import score_hits
from tests.drawn import make_hits

# Not valid as mathtext, and hidden from a legend by its underscore.
AWKWARD = r"_cost $\nosuch{$"
HITS = make_hits([[5, 5, 25, 15], [30, 10, 50, 35]], label=[AWKWARD, "b"])
IMAGE = np.random.default_rng(0).random((40, 60))


def texts(figure):
    """Draws the figure, and returns all its text."""
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return " ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))


def test_outlines_lie_on_the_image_in_the_librarys_frame():
    figure = plot.hits(IMAGE, HITS, heat=IMAGE, truth=HITS.box + 1)
    picture, heat = figure.axes[:2]
    assert picture.images[0].get_extent() == heat.images[0].get_extent() == [0, 60, 40, 0]
    outlines = [line.get_xydata()[:4].tolist() for line in picture.lines]
    assert all(corners.tolist() in outlines for corners in [*HITS.corners, HITS.corners[0] + 1])
    assert AWKWARD in texts(figure)


@pytest.mark.parametrize(
    "image",
    [np.full((9, 7), np.nan), np.zeros((1, 5000), bool), np.ones((9, 7, 5), np.uint16)],
    ids=["nan", "one long row", "five channels"],
)
def test_any_image_is_drawn_even_without_hits(image):
    assert "nothing found" in texts(plot.hits(image, HITS[:0]))


def test_large_accumulator_keeps_its_one_pixel_peak():
    heat = np.zeros((3, 5000))
    heat[1, 4001] = 7
    assert plot.hits(heat, HITS, heat=heat).axes[1].images[0].get_array().max() == 7


def test_curves_show_each_label_with_its_ap():
    report = score_hits([HITS[:1]], make_dataset([IMAGE], [HITS.box], [HITS.label]))
    shown = texts(plot.curves(report))
    assert f"{AWKWARD} (AP 1.000)" in shown
    assert "b (AP 0.000)" in shown


def test_descent_marks_the_best_held_out_step():
    figure = plot.descent(np.array([3.0, 2, 1]), np.array([3.0, 1, 2]), title=AWKWARD)
    assert figure.axes[1].lines[1].get_xydata().tolist() == [[1, 1]]
    assert AWKWARD in texts(figure)


def test_vote_tables_show_the_strongest_word_first():
    table = np.random.default_rng(0).normal(size=(3, 4, 6)) * [[[1]], [[1]], [[9]]]
    figure = plot.vote_tables({AWKWARD: table, "b": 0 * table})
    np.testing.assert_array_equal(figure.axes[1].images[0].get_array(), table[2])
    assert AWKWARD in texts(figure)


def test_votes_are_summed_for_and_against():
    shown = texts(plot.votes(IMAGE, HITS.box[0], [[6, 6], [9, 9], [20, 8]], [0.5, -0.25, 1]))
    assert "for: +1.50" in shown
    assert "against: -0.25" in shown


def test_template_shows_picture_field_and_mask():
    field = np.stack(np.gradient(IMAGE)[::-1], axis=-1)
    figure = plot.template(IMAGE, field=field, mask=IMAGE > 0.5, title=AWKWARD)
    assert [axes.get_title() for axes in figure.axes] == ["picture", "gradient field", "mask"]
    assert AWKWARD in texts(figure)


def test_matplotlib_is_imported_only_to_draw_and_pyplot_never():
    code = (
        "import sys, jhough.plot; assert 'matplotlib' not in sys.modules;"
        "jhough.plot.descent([2, 1]); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_rotated_labels_and_hits_are_drawn_by_their_corners():
    corners = np.array([[[20, 5], [40, 20], [34, 28], [14, 13]]])
    found = dataclasses.replace(HITS[:1], corners=corners + 1)
    (example,) = make_dataset([IMAGE], [corners])
    for truth in (example, corners):
        label, hit, _ = plot.hits(IMAGE, found, truth=truth).axes[0].lines
        np.testing.assert_array_equal(label.get_xydata()[:4], corners[0])
        np.testing.assert_array_equal(hit.get_xydata()[:4], corners[0] + 1)
    (outline,) = plot.votes(IMAGE, corners[0], [[20, 9]], [1]).axes[0].lines
    np.testing.assert_array_equal(outline.get_xydata()[:4], corners[0])
