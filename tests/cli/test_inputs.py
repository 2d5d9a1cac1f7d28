"""Videos, stacks and label files in place of images, and the counts of what they hold."""

import csv
import json
from pathlib import Path

import numpy as np
import tifffile

from tests.drawn import scene, write, write_image, write_video


def rows(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_video_in_a_folder_gives_frames_times_and_counts_with_zeros(run):
    frames = [scene(20)[0], np.full((80, 112), 70, np.uint8), scene(21)[0]]
    write_image(Path("mixed/a.png"), scene(22)[0])
    write(Path("mixed/c.heic"), "")
    write_video(Path("mixed/b.avi"), frames, "FFV1")
    result = run("match mixed --template ring.png --channels 0 --counts counts.csv")
    assert result.code == 0
    assert "c.heic" in result.err
    assert [(hit["image"], hit.get("frame"), hit.get("time")) for hit in result.hits] == [
        ("mixed/a.png", None, None),
        ("mixed/b.avi[0]", 0, 0),
        ("mixed/b.avi[2]", 2, 0.2),
    ]
    np.testing.assert_allclose(result.hits[2]["box"], scene(21)[1][0], atol=0.5)
    assert rows("counts.csv") == [
        ["image", "label", "count", "frame", "time"],
        ["mixed/a.png", "ring", "1", "", ""],
        ["mixed/b.avi[0]", "ring", "1", "0", "0.0"],
        ["mixed/b.avi[1]", "ring", "0", "1", "0.1"],
        ["mixed/b.avi[2]", "ring", "1", "2", "0.2"],
    ]


def test_video_that_cannot_be_searched_gets_one_line(run):
    write_video(Path("small.avi"), [np.zeros((16, 16), np.uint8)] * 5)
    result = run("match small.avi scenes/20.png --template ring.png")
    (line,) = result.err.splitlines()
    assert (result.code, len(result.hits), "small.avi[0]" in line) == (1, 1, True)


def test_projected_stack_finds_each_object_of_the_chosen_channel_once(run):
    stack = np.array([[scene(20)[0], scene(21)[0]]] * 3)
    tifffile.imwrite("z.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    planes = run("match z.tif --template ring.png --channels 1")
    assert (len(planes.hits), "--project max" in planes.err) == (3, True)
    crop = ",".join(map(str, scene(21)[1][0]))
    (hit,) = run(f"match z.tif --template z.tif --crop {crop} --channels 1 --project max").hits
    assert hit["image"] == "z.tif"
    np.testing.assert_allclose(hit["box"], scene(21)[1][0], atol=0.5)


def test_label_file_names_the_images_wherever_they_lie(run):
    write(Path("far/away/points.csv"), "image,x,y\n21.png,5,5")
    (hit,) = run("match far/away/points.csv --images scenes --template ring.png").hits
    assert hit["image"] == "scenes/21.png"


def test_coco_2017_layout_with_polygons_is_read_by_search_and_scoring(run):
    write_image(Path("coco/val2017/a.png"), scene(20)[0])
    write_image(Path("coco/train2017/a.png"), scene(21)[0])
    x0, y0, x1, y1 = scene(20)[1][0].tolist()
    labels = {
        "images": [{"id": 8, "file_name": "a.png"}],
        "categories": [{"id": 0, "name": "dummy"}, {"id": 1, "name": "washer"}],
        "annotations": [
            {"image_id": 8, "category_id": 1, "segmentation": [[x0, y0, x1, y0, x1, y1]]}
        ],
    }
    path = write(Path("coco/annotations/instances_val2017.json"), json.dumps(labels))
    (hit,) = json.loads(run(f"match {path} --template ring.png --format coco").out)
    assert (hit["image_id"], hit["category_id"]) == (8, 1)
    assert json.loads(run(f"evaluate ring.png {path} --json").out)["ap"] == 1
