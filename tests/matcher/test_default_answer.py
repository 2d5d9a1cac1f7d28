"""With default settings, look-alikes are left out and worn copies are kept."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageDraw, ImageFont

from jhough import circle, make_template, match
from tests.matcher.drawn import bar, by_position, disc, noisy, paste, texture


def control(text, size=(88, 36), face=(20, 120, 70), ink=(255, 255, 255), zoom=1):
    """A framed caption, drawn on whole pixels."""
    width, height = (round(side * zoom) for side in size)
    canvas, inset = Image.new("RGB", (width, height), (226, 226, 232)), round(3 * zoom)
    pen = ImageDraw.Draw(canvas)
    pen.rectangle((inset, inset, width - 1 - inset, height - 1 - inset), face, (90, 90, 90))
    pen.text((width / 2, height / 2), text, ink, ImageFont.load_default(14 * zoom), "mm")
    return np.asarray(canvas)


def key(text):
    return control(text, (42, 38), (250, 250, 250), (20, 20, 60))


def strip(pictures, ground, gap=9):
    """The pictures in a row, and their centres."""
    margin = [(gap, gap), (gap, 0), (0, 0)][: pictures[0].ndim]
    row = np.hstack([np.pad(picture, margin, constant_values=ground) for picture in pictures])
    height, width = pictures[0].shape[:2]
    centres = [
        (gap + width / 2 + k * (gap + width), gap + height / 2) for k in range(len(pictures))
    ]
    return np.pad(row, [(0, 0), (0, gap), (0, 0)][: row.ndim], constant_values=ground), np.array(
        centres
    )


def assert_exactly(found, centres, within=1.0):
    assert len(found) == len(centres)
    assert np.linalg.norm(found.xy[:, None] - centres, axis=2).min(axis=0).max() < within


@pytest.mark.parametrize("quality", [None, 80])
def test_one_key_among_keys_and_none_where_it_is_absent(quality):
    image, centres = strip([key(sign) for sign in "2357869="], 226, gap=2)
    if quality:
        image = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)
    assert_exactly(match(image, make_template(key("8"))), centres[4:5])
    assert len(match(image, make_template(key("R")))) == 0


def test_a_button_with_another_word_is_not_clicked():
    image, centres = strip([control(word) for word in ("Delete", "Revert", "Export")], 226)
    assert len(match(image, make_template(control("Import")))) == 0
    assert_exactly(match(image, make_template(control("Export"))), centres[2:])


def test_each_button_is_found_first_at_another_size():
    words = ["Send", "Resend", "Spend", "Sent", "Second", "Extend"]
    image, centres = strip([control(word, zoom=1.25) for word in words], 226)
    passing = 0
    for word, centre in zip(words, centres, strict=True):
        template = make_template(control(word), scales=(1, 2))
        assert_exactly(best := match(image, template, top=1), [centre], 3)
        passing += best.score[0] >= template.min_score
    assert passing >= 4


def test_a_large_template_is_told_from_a_copy_with_another_digit():
    def form(number):
        canvas = Image.new("L", (400, 280), 255)
        pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
        for k in range(9):
            pen.text(
                (14, 12 + 24 * k), f"Field {k} of this form is the same on every page", 0, font
            )
        pen.text((14, 244), f"Page {number}", 0, font)
        return np.asarray(canvas)

    image, centres = strip([form(number) for number in "3568"], 80, gap=17)
    for number, centre in zip("3568", centres, strict=True):
        found = match(image, make_template(form(number)), top=2)
        assert_exactly(found[:1], [centre], 0.01)
        assert found.score[1] < found.score[0]


def test_pieces_that_differ_only_in_their_fill_get_their_own_labels():
    inside = np.maximum(disc((48, 48), (24, 15), 7), bar((48, 48), (24, 31), (18, 20), 0))
    opacity = cv2.dilate(inside, np.ones((3, 3)))
    fills, truth = {"light": 245, "dark": 75}, ["dark", "light", "light", "dark"]
    squares = [
        fills[name] * inside + (230, 130)[k % 2] * (1 - opacity) for k, name in enumerate(truth)
    ]
    image, centres = strip(squares, 180)
    templates = [
        make_template(fill * inside, mask=opacity, label=name) for name, fill in fills.items()
    ]
    found = by_position(match(image, templates))
    assert_exactly(found, centres)
    assert list(found.label) == truth


def stave():
    """Five lines with twelve heads, on them and between them, each with its stem."""
    page = np.zeros((130, 620))
    for line in range(5):
        page = np.maximum(page, bar(page.shape, (310, 50.6 + 14 * line), (620, 1.4), 0))
    centres = np.array([(30 + 50.4 * k, 50.6 + 7 * (5 * k % 9)) for k in range(12)])
    head = cv2.ellipse(np.zeros((160, 240), np.uint8), (120, 80), (84, 50), -22, 0, 360, 1, -1)
    head = head.reshape(20, 8, 30, 8).mean((1, 3))
    for x, y in centres:
        page = np.max(
            [page, paste(0 * page, head, (x, y)), bar(page.shape, (x + 9.3, y - 22), (1.4, 40), 0)],
            axis=0,
        )
    return 1 - page, centres, 1 - head


def test_a_head_between_two_lines_finds_those_that_a_line_crosses():
    image, centres, _ = stave()
    x, y = np.rint(centres[1]).astype(int)
    assert_exactly(match(image, make_template(image[y - 9 : y + 10, x - 12 : x + 12])), centres, 2)


def test_the_default_answer_has_all_that_top_finds_above_the_threshold():
    image, centres, head = stave()
    template = make_template(head, scales=(0.5, 1.5))
    best = match(image, template, top=20)
    assert_exactly(match(image, template), best.xy[best.score >= template.min_score], 1)
    assert_exactly(best[:12], centres, 1.5)


def test_parts_with_their_own_grain():
    def part(seed):
        plate = np.pad(
            np.pad(np.full((50, 80), 0.55), 11, constant_values=0.85), 2, constant_values=0.2
        )
        return cv2.GaussianBlur(plate, (0, 0), 2.5) + 0.25 * (texture(seed, plate.shape, 1.8) - 0.5)

    image, centres = strip([part(seed) for seed in range(6)], 0.2)
    assert_exactly(match(image, make_template(part(0))), centres, 4)


def test_a_sharp_shape_finds_a_defocused_and_a_stained_copy():
    tee = np.maximum(bar((110, 110), (55, 30), (84, 26), 0), bar((110, 110), (55, 58), (26, 80), 0))
    stained = tee * np.clip(0.4 + 1.6 * (texture(3, tee.shape, 4) - 0.5), 0.05, 1)
    image, centres = strip([tee, cv2.GaussianBlur(tee, (0, 0), 4), stained], 0)
    assert_exactly(match(noisy(image, 0.01), make_template(tee, angles=(-180, 180))), centres, 3)


def test_discs_a_pixel_apart_are_all_found():
    centres = 30.5 + 19 * np.array(list(np.ndindex(6, 5)))
    image = np.max([disc((140, 160), xy, 9) for xy in centres], axis=0)
    assert_exactly(match(image, make_template(circle(9))), centres, 0.3)


def test_rings_that_hook_into_each_other_are_both_kept_unless_an_overlap_is_given():
    ring = disc((84, 84), (42, 42), 37) - disc((84, 84), (42, 42), 29)
    ring *= 1 - bar(ring.shape, (78, 42), (40, 44), 0)
    centres, ground = np.array([(80, 70), (99, 93)]), np.zeros((160, 180))
    image = np.maximum(paste(ground, ring, centres[0]), paste(ground, ring, centres[1], 180))
    template = make_template(ring, angles=(-180, 180))
    assert_exactly(match(image, template), centres, 0.3)
    assert len(match(image, template, overlap=0.3)) == 1


def test_a_partly_hidden_faint_copy_passes():
    picture, ground = texture(8, (60, 64), 2.0), texture(9, (130, 150), 3.0)
    scene = paste(ground, 0.5 + 0.2 * (picture - 0.5), (70.4, 60.7), 30)
    scene[:62, :70] = ground[:62, :70]
    found = match(noisy(scene), make_template(picture, angles=(-180, 180)))
    assert_allclose(found.xy, [[70.4, 60.7]], atol=0.1)


def test_a_caption_whose_letters_moved_at_another_zoom_is_fitted_on_its_whole_window():
    """Letters that start on whole pixels suggest a smaller scale than the button's frame does."""

    def button(zoom):
        width, height, inset, baseline = (round(zoom * length) for length in (80, 28, 2, 18))
        face = np.full((height, width), 240, np.uint8)
        for grey, thickness in (225, cv2.FILLED), (150, 1):
            cv2.rectangle(
                face, (inset, inset), (round(78 * zoom), round(26 * zoom)), grey, thickness
            )
        advances = [cv2.getTextSize(letter, 0, 0.42 * zoom, 1)[0][0] for letter in "Load"]
        x = round((width - sum(advances)) / 2)
        for letter, advance in zip("Load", advances, strict=True):
            cv2.putText(face, letter, (x, baseline), 0, 0.42 * zoom, 0, 1, cv2.LINE_AA)
            x += advance
        return face

    screen = np.pad(button(1.25), 12, constant_values=240)
    found = match(screen, make_template(button(1), scales=(1, 2)))
    assert_allclose(found.xy, [[62, 29.5]], atol=1)
    assert_allclose(found.scale, [1.25], atol=0.02)
    assert found.score[0] > 0.9
