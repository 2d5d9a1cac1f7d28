import json
import os
import shlex
from typing import NamedTuple

import pytest

from jhough.cli import main
from tests.cli.scenes import write_scenes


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
    write_scenes(tmp_path)

    def run(command):
        try:
            code = main(shlex.split(command))
        except SystemExit as stop:
            code = stop.code
        return Run(code, *capsys.readouterr())

    return run


@pytest.fixture
def options_of(run, monkeypatch):
    """Runs a command as far as its call of a function, and returns that call's keywords."""

    class Called(Exception):
        pass

    def stop(*_, **options):
        raise Called(options)

    def options_of(function, command):
        with monkeypatch.context() as patch, pytest.raises(Called) as call:
            patch.setattr(function, stop)
            run(command)
        return call.value.args[0]

    return options_of
