"""The pytest plugin, in a user's own test run."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT

PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["threadline"]
_QUIET = ["-W", "ignore:The configuration option"]  # pytest-asyncio's, about a project that has none
TESTS = """
import sys
import pytest

log = []

@pytest.fixture
def anyio_backend():
    return "asyncio"

def test_nothing_heavy_is_loaded():
    assert not {"temporalio", "pydantic", "openai"} & sys.modules.keys()

@pytest.mark.parametrize("mark", [pytest.param(None, marks=mark) for mark in MARKS])
async def test_a_session(mark, threadline_local, request):
    from contextlib import asynccontextmanager
    from pydantic import BaseModel
    from threadline import Graph, Sleep

    class State(BaseModel): ...

    @asynccontextmanager
    async def deps():
        yield
        log.append("closed")

    graph = Graph("nap", State)
    graph.step(name="nap")(lambda state: Sleep(3600))
    client = await threadline_local(graph, deps=deps)
    await client.session("s", graph).start()
    await client.advance(3600)
    assert (await client.session("s").view()).status == "done"

def test_each_was_closed():
    assert log == ["closed"] * len(MARKS)
"""


@pytest.mark.parametrize(
    ("runner", "header"),
    [
        ("pytest_asyncio.plugin", "MARKS = [pytest.mark.asyncio, pytest.mark.asyncio(loop_scope='module')]"),
        ("anyio.pytest_plugin", "MARKS = [()]; pytestmark = pytest.mark.anyio"),
    ],
    ids=["pytest-asyncio", "anyio"],
)
def test_the_fixture_works_under_either_runner(runner, header, tmp_path):
    (tmp_path / "test_user.py").write_text(f"import pytest\n{header}\n{TESTS}")
    if "anyio" in runner:
        (tmp_path / "pytest_asyncio.py").write_text("raise ImportError('It is not installed.')")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", PLUGIN, "-p", runner, "-W", "error", *_QUIET],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
