"""Hooks of mkdocs: the README is the site's first page, and links that leave docs/ still work."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    paths = [ROOT / "CHANGELOG.md", ROOT / "LICENSE", *sorted(ROOT.glob("examples/*.py"))]
    outside = {"index.md": ROOT / "README.md"} | {p.relative_to(ROOT).as_posix(): p for p in paths}
    for name, path in outside.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        return markdown.replace("](docs/", "](")
    up = "](" + "../" * page.file.src_uri.count("/")
    return markdown.replace(f"{up}../README.md", f"{up}index.md").replace(f"{up}../", up)
