"""The README's code, the self-contained code of the manual, and its links."""

import html
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jhough
from jhough import demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_code(page, blocks=None):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[:blocks]:
        exec(code, names)
    return names


def test_the_readme_finds_its_keys_and_its_fish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo.write_scenes(Path("jhough-demo/scenes"))
    names = run_code("README.md")
    assert (len(names["keys"]), len(names["fish"])) == (4, 2)
    assert names["best"].accepted.all()


def test_the_matching_page_finds_its_crop():
    assert run_code("docs/matching.md")["found"].xy[0] == pytest.approx((258, 168), abs=0.05)


def test_the_jax_page_finds_its_discs_and_trains_its_svm():
    names = run_code("docs/jax.md")
    assert names["best"].xy[:, 0].tolist() == [[30, 20], [30, 20]]
    assert names["hits"].xy[:, 0].round(2).tolist() == [[40.5, 30.5]] * 2
    assert names["hits"].accepted.sum() == 2
    assert names["solution"].converged


def test_the_devices_page_solves_alike_with_and_without_a_matrix():
    names = run_code("docs/devices.md", 1)
    assert abs(names["solution"].coefficients - names["matrix_free"].coefficients).max() < 0.01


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
