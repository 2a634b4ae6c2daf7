"""Gathers the site's pages in build/docs: docs/, the README as the home page, and each file that they link to."""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCS, README, OUT = ROOT / "docs", ROOT / "README.md", ROOT / "build/docs"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def in_site(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return OUT / path.relative_to(DOCS)
    return OUT / ("index.md" if path == README else f"source/{path.relative_to(ROOT)}.md")


def listing(path: Path) -> str:
    if path.is_dir():
        text = "\n".join(sorted(child.name for child in path.iterdir() if not child.name.startswith("_")))
    else:
        text = path.read_text(encoding="utf-8")
    heading = f"---\nsearch: {{ exclude: true }}\n---\n\n# `{path.relative_to(ROOT)}`"
    return f"{heading}\n\n````{path.suffix[1:] or 'text'}\n{text}\n````\n"


def gather(page: Path) -> None:
    def relinked(link: re.Match[str]) -> str:
        target = (page.parent / link[0]).resolve()
        if target != README and not target.is_relative_to(DOCS):
            in_site(target).parent.mkdir(parents=True, exist_ok=True)
            in_site(target).write_text(listing(target), encoding="utf-8")
        return os.path.relpath(in_site(target), in_site(page).parent)

    in_site(page).write_text(LINK.sub(relinked, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    shutil.copytree(DOCS, OUT)
    for each in (README, *DOCS.rglob("*.md")):
        gather(each)
