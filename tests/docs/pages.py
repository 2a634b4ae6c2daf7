"""The manual's pages, their code blocks, and how what a page shows is compared with what was printed."""

import doctest
import re

from tests.support import ROOT

README = ROOT / "README.md"
GUIDES = sorted((ROOT / "docs").glob("*.md"))
TUTORIAL = sorted((ROOT / "docs/tutorial").glob("[0-9]*.md"))
NO_KEY = ROOT / "docs/tutorial/no-key.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shows(shown, printed):
    """`...` stands for any text, and any run of spaces and line ends for any other."""
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
