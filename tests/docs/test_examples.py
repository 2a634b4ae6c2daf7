"""A guide's Python blocks run in order, as one script, and print what its `# >` lines show.

The model gives the `script` in `replies/PAGE.py`. For a page with none, it echoes.
"""

import asyncio
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import GUIDES, blocks, shows
from threadline.testing import Server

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


def example(page):
    return "\n".join(text for language, text in blocks(page) if language == "python")


def script(page):
    path = Path(__file__).parent / "replies" / f"{page.stem.replace('-', '_')}.py"
    if path.exists():
        return runpy.run_path(str(path))["script"]
    return lambda request: f"A reply to: {request.messages[-1]['content']}"


@pytest.mark.parametrize("page", [page for page in GUIDES if example(page)], ids=lambda page: page.name)
async def test_the_examples_print_what_the_page_shows(page, env, model, tmp_path):
    model.script = script(page)
    (tmp_path / "example.py").write_text(example(page))
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", RUNNER], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    shown = "\n".join(re.findall(r"^ *# > ?(.*)", example(page), re.MULTILINE))
    assert shows(shown, done.stdout), f"The page shows:\n{shown}\n\nThe examples printed:\n{done.stdout}"
