"""The manual's site and its links. test_examples.py runs its code."""

import html
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jhough

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_api_reference_has_every_public_name_with_its_shapes(tmp_path):
    pytest.importorskip("mkdocstrings")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    page = (tmp_path / "api.html").read_text("utf-8")
    headings = set(re.findall(r'<h\d id="([\w.]+)"', page))
    assert {f"jhough.{name}" for name in jhough.__all__} <= headings
    for module in filter(inspect.ismodule, (getattr(jhough, name) for name in jhough.__all__)):
        for name in module.__all__:
            at_top = getattr(jhough, name, None) is getattr(module, name)
            assert at_top or f"{module.__name__}.{name}" in headings
    text = html.unescape(re.sub("<.*?>", "", page)).replace("'", '"')
    assert re.search(r'truth: Float\[[\w.]+, "m 4"\]', text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]+\.\w+)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
