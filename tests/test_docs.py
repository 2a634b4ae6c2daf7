"""Each page's Python blocks run in order, as one script."""

import asyncio
import re
import subprocess
import sys

import pytest

from tests.support import ROOT
from threadline.testing import Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNER = """
import ast, asyncio, atexit, gc, sys
gc.set_threshold(20_000)
atexit.register(gc.freeze)
code = compile(open("example.py").read(), "example.py", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if (running := eval(code, vars(sys.modules["__main__"]))) is not None:
    asyncio.run(running)
"""


@pytest.fixture
def server():
    """One for each page, since pages use the same session ids."""
    with Server() as running:
        yield running


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
async def test_the_examples_run(page, env, model, tmp_path):
    model.script = lambda request: f"A reply to: {request.messages[-1]['content']}"
    (tmp_path / "example.py").write_text("\n".join(blocks(page)))
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", RUNNER], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
