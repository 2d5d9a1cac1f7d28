"""Accuracy on public photographs, with default settings. These tests skip without JHOUGH_DATA."""

import cv2
import numpy as np
import pytest

from jhough import make_template, match, read_image


@pytest.mark.parametrize(
    ("name", "angles", "count"),
    [
        ("leds", None, 36),
        ("bearing", (-180, 180), 24),
        ("clips", (-180, 180), 4),
        ("calculator", None, 1),
    ],
)
def test_real_parts_are_counted(public_data, name, angles, count):
    template = make_template(public_data / f"parts/{name}-template.png", angles=angles)
    assert len(match(read_image(public_data / f"parts/{name}.png"), template)) == count


def test_small_patches_are_found_in_falling_light_more_often_than_by_zncc(public_data):
    bright, dark = (
        cv2.imread(str(public_data / f"leuven/img{n}.png"), cv2.IMREAD_GRAYSCALE) for n in (1, 6)
    )
    storage = cv2.FileStorage(str(public_data / "leuven/H1to6p.xml"), cv2.FILE_STORAGE_READ)
    homography, right = storage.getNode("H16").mat(), []
    for y, x in np.random.default_rng(0).integers(0, np.array(bright.shape) - 16, (60, 2)):
        if (patch := bright[y : y + 17, x : x + 17]).std() < 2:
            continue
        centre = cv2.perspectiveTransform(np.array([[[x + 8.0, y + 8.0]]]), homography)[0] + 0.5
        ours = match(dark, make_template(patch), top=1).xy[0]
        zncc = np.add(cv2.minMaxLoc(cv2.matchTemplate(dark, patch, cv2.TM_CCOEFF_NORMED))[3], 8.5)
        right.append(np.linalg.norm([ours, zncc] - centre, axis=1) <= 3)
    ours, zncc = np.mean(right, axis=0)
    assert ours > max(zncc, 0.7)  # 0.76 was measured, and 0.69 for ZNCC
