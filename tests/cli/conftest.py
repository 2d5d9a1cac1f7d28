import json
import os
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

import jhough
from jhough.cli import main
from tests.drawn import ring, scene, tiny_model, write, write_image


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def hits(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs commands in a folder with four scenes, their COCO labels and a picture of the ring."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")})
    categories = [{"id": 5, "name": "ring"}, {"id": 6, "name": "cross"}]
    labels = {"info": {}, "images": [], "annotations": [], "categories": categories}
    for seed in range(20, 24):
        image, boxes, _ = scene(seed)
        path = write_image(Path(f"scenes/{seed}.png"), image)
        labels["images"].append({"id": seed, "file_name": str(path)})
        for category, box in zip((5, 6), boxes.tolist(), strict=True):
            record = {"id": 10 * seed + category, "image_id": seed, "category_id": category}
            labels["annotations"].append(
                record | {"bbox": [*box[:2], 32, 32], "area": 1, "iscrowd": 0}
            )
    write(Path("labels.json"), json.dumps(labels))
    write_image(Path("ring.png"), ring())

    def run(command):
        try:
            code = main(shlex.split(command))
        except SystemExit as stop:
            code = stop.code
        return Run(code, *capsys.readouterr())

    return run


@pytest.fixture
def model(run):
    jhough.save("model.npz", tiny_model())
