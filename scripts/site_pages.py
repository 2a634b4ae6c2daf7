"""An MkDocs hook for what lies outside docs/: the README is the home page, and each file that a page links to is a page."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS, README = ROOT / "docs", ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def _in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return "index.md" if path == README else f"source/{path.relative_to(ROOT).as_posix()}.md"


def _listing(path: Path) -> str:
    if path.is_dir():
        text = "\n".join(sorted(child.name for child in path.iterdir() if not child.name.startswith("_")))
    else:
        text = path.read_text(encoding="utf-8")
    return f"# `{path.relative_to(ROOT).as_posix()}`\n\n````{path.suffix[1:] or 'text'}\n{text}\n````\n"


def on_files(files: Files, config: MkDocsConfig) -> None:
    files.append(File.generated(config, "index.md", content=README.read_text(encoding="utf-8")))
    pages = [README, *DOCS.rglob("*.md")]
    linked = {(page.parent / link).resolve() for page in pages for link in LINK.findall(page.read_text("utf-8"))}
    for path in sorted(linked - {README}):
        if path.exists() and not path.is_relative_to(DOCS):
            files.append(File.generated(config, _in_site(path), content=_listing(path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    name = page.file.src_uri
    if name.startswith("source/"):
        return markdown
    folder = ROOT if name == "index.md" else (DOCS / name).parent
    return LINK.sub(lambda link: os.path.relpath(_in_site((folder / link[0]).resolve()), Path(name).parent), markdown)
