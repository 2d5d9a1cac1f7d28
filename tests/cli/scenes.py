"""The files that the commands are tested on."""

import json

import jhough
from tests.drawn import ring, scene, write, write_image

SEEDS = range(20, 24)


def write_scenes(folder):
    """Writes scenes/20.png and three more, labels.json, and ring.png."""
    categories = [{"id": 5, "name": "ring"}, {"id": 6, "name": "cross"}]
    labels = {"info": {}, "images": [], "annotations": [], "categories": categories}
    for seed in SEEDS:
        image, boxes, _ = scene(seed)
        write_image(folder / f"scenes/{seed}.png", image)
        labels["images"].append({"id": seed, "file_name": f"scenes/{seed}.png"})
        for category, box in zip((5, 6), boxes.tolist(), strict=True):
            record = {"id": 10 * seed + category, "image_id": seed, "category_id": category}
            labels["annotations"].append(
                record | {"bbox": [*box[:2], 32, 32], "area": 1, "iscrowd": 0}
            )
    write(folder / "labels.json", json.dumps(labels))
    write_image(folder / "ring.png", ring())


def is_picture(path):
    return jhough.read_image(path).std() > 10


def assert_refused(result, cause):
    """A mistake gets an exit code, no output, and one line that names its cause."""
    assert result.code in (1, 2)
    assert not result.out
    (line,) = result.err.splitlines()
    assert cause in line
