import csv
import struct
import threading

import numpy as np
import pytest
from PIL import Image

from jhough import JhoughError, read_dataset, read_image, read_video, write_hits
from jhough.io.video import is_video, read_ahead
from tests.drawn import make_hits, write, write_video

# Blue stays dark, and red grows with the frame's index.
FRAMES = [np.full((32, 48, 3), (10 * index, 128, 20), np.uint8) for index in range(20)]


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "MJPG"), ("mp4", "mp4v"), ("mkv", "FFV1")])
def test_frames_come_in_order_in_rgb_with_their_times(tmp_path, suffix, codec):
    video = read_video(write_video(tmp_path / f"clip é.{suffix}", FRAMES, codec))
    for _ in range(2):
        np.testing.assert_allclose(np.array(list(video), int), FRAMES, atol=8)
    assert (video.fps, video.times) == (10, pytest.approx(np.arange(20) / 10))
    assert next(iter(read_video(video.path, channels=1))).shape == (32, 48)


def test_video_of_a_turned_phone_is_upright(tmp_path):
    frame = np.zeros((32, 48, 3), np.uint8)
    frame[:, :16] = 255
    content = write_video(path := tmp_path / "a.mp4", [frame] * 3, "mp4v").read_bytes()
    matrix = content.index(b"tkhd") + 44
    clockwise = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    write(path, content[:matrix] + clockwise + content[matrix + len(clockwise) :])
    np.testing.assert_array_equal(next(iter(read_video(path))) > 128, np.rot90(frame, -1) > 128)


def test_name_that_is_not_utf8_is_refused():
    with pytest.raises(JhoughError, match="UTF-8"):
        read_video("\udce9.avi")


def test_cut_off_video_gives_its_frames_and_then_an_error(tmp_path):
    noise = list(np.random.default_rng(0).integers(0, 255, (20, 32, 48, 3), np.uint8))
    content = write_video(path := tmp_path / "a.avi", noise).read_bytes()
    video = read_video(write(path, content[: len(content) // 2]))
    with pytest.raises(JhoughError, match=r"a.avi is cut off.* of the 20 frames"):
        list(video)
    assert 3 < len(video.times) < 12


def test_missing_and_foreign_files_are_refused_by_name(tmp_path):
    for path in (tmp_path / "gone.mp4", write(tmp_path / "text.mp4", "hello")):
        with pytest.raises(JhoughError, match=path.name):
            read_video(path)


def test_moving_gif_is_a_video(tmp_path):
    first, *others = map(Image.fromarray, FRAMES[:4])
    first.save(path := tmp_path / "a.gif", save_all=True, append_images=others, duration=100)
    assert is_video(path)
    np.testing.assert_array_equal(list(read_video(path)), FRAMES[:4])
    with pytest.raises(JhoughError, match="read_video"):
        read_image(path)


def test_hits_carry_frame_and_time_and_read_back(tmp_path):
    video = read_video(write_video(tmp_path / "a.avi", FRAMES))
    found = (make_hits([[1, 2, 9, 9]] * int(i == 12)) for i, _ in enumerate(video))
    write_hits(path := tmp_path / "hits.csv", video.with_frames(found))
    (row,) = csv.DictReader(path.read_text().splitlines())
    assert (row["image"], row["frame"], row["time"]) == (f"{video.path}[12]", "12", "1.2")
    assert read_dataset(path)[0].image[0, 0, 0] == pytest.approx(120, abs=4)


def test_next_item_is_made_while_the_last_is_in_use():
    made = threading.Event()

    def items():
        yield 1
        made.set()
        yield 2

    ahead = read_ahead(items())
    assert next(ahead) == 1
    assert made.wait(10)
    assert list(ahead) == [2]
