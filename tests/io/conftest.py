import pytest

from tests.drawn import lay_out


@pytest.fixture
def folder(tmp_path):
    """A folder with the images a.png and b.png, 200 wide and 100 high."""
    return lay_out(tmp_path, {"a.png": None, "b.png": None})
