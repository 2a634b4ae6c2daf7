"""Fixtures, which pytest finds by the package's entry point. Each imports what it needs when it is first used."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from threadline.testing.model import ScriptedModel
    from threadline.testing.serverless.client import LocalClient

_LOOP_SCOPES = ("function", "class", "module", "package", "session")


@pytest.fixture
def threadline_model(monkeypatch: pytest.MonkeyPatch) -> Iterator["ScriptedModel"]:
    """A ScriptedModel that the environment points at. Set its `script`."""
    from threadline.testing.model import ScriptedModel

    with ScriptedModel() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.fixture
def threadline_local(request: pytest.FixtureRequest) -> Callable[..., Awaitable["LocalClient"]]:
    """`client = await threadline_local(*programs)`: a `threadline.testing.local` that ends with the test."""
    from threadline.testing.serverless.client import local

    # It is closed on the test's own event loop, which only the plugin that runs the test can reach.
    name = "_threadline_stack"
    if mark := request.node.get_closest_marker("asyncio"):
        name += f"_{mark.kwargs.get('loop_scope') or request.config.getini('asyncio_default_test_loop_scope')}"
    stack: AsyncExitStack = request.getfixturevalue(name)
    return lambda *programs, **options: stack.enter_async_context(local(*programs, **options))


def _stack_fixture(fixture: Callable[..., Any], **options: str) -> object:
    async def stack() -> AsyncIterator[AsyncExitStack]:
        async with AsyncExitStack() as opened:
            yield opened

    return fixture(stack, name="_".join(["_threadline_stack", *options.values()]), **options)


def pytest_configure(config: pytest.Config) -> None:
    fixtures = ModuleType("threadline_fixtures")
    vars(fixtures)["plain"] = _stack_fixture(pytest.fixture)  # for AnyIO's plugin
    if any(getattr(found, "__name__", "") == "pytest_asyncio.plugin" for found in config.pluginmanager.get_plugins()):
        import pytest_asyncio

        # An older one must still start, since this plugin is loaded by test runs that never asked for it.
        if "loop_scope" in inspect.signature(pytest_asyncio.fixture).parameters:
            vars(fixtures).update({on: _stack_fixture(pytest_asyncio.fixture, loop_scope=on) for on in _LOOP_SCOPES})
    config.pluginmanager.register(fixtures)
