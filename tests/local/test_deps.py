"""`deps`: opened before a worker's first step, and closed after its last."""

import asyncio
import threading
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar

import pytest

from tests.local.test_time import one_step
from tests.support import cli, entries, results
from threadline import Agent, Context, Threadline, tool
from threadline.diagnosis.replay import replay
from threadline.errors import DefinitionError, SettingError
from threadline.testing import call, local, worker

both = pytest.mark.parametrize("run", [local, worker])


def logged(log, value="pool"):
    @asynccontextmanager
    async def open_pools():
        await asyncio.sleep(0)
        log.append("opened")
        try:
            yield value
        finally:
            log.append("closed")

    return open_pools


@both
async def test_tools_steps_checks_and_instructions_read_them_and_so_does_a_replay(run, env, model, sid):
    def look(ctx: Context) -> str:
        return f"from {ctx.deps}"

    log, graph = [], one_step(lambda state, ctx: {"got": ctx.deps})
    functions = {"instructions": lambda ctx: f"Use {ctx.deps}.", "check_input": lambda text, ctx: ctx.deps and None}
    agent = Agent("helper", model="gpt-5.4-mini", tools=[tool(look)], **functions)
    model.script = lambda request: results(request)[0] if results(request) else call("look")
    async with run(agent, graph, deps=logged(log)) as client:
        assert log == ["opened"]
        assert (await client.session(sid, agent).send("Hi")).reply == "from pool"
        assert model.requests[0].instructions == "Use pool."
        assert (await client.session(f"{sid}-g", graph).start()).state["got"] == "pool"
        (again,) = await replay(client, [sid], [agent], deps=logged(log, "replica"))
        assert (again.outcome, model.requests[-1].instructions) == ("same", "Use replica.")
    assert log == ["opened", "opened", "closed", "closed"]


@both
async def test_they_outlast_a_step_that_was_given_up(run, env, sid):
    log, release = [], threading.Event()

    def pay(state, ctx):
        release.wait()
        log.append(f"used {ctx.deps}")

    graph = one_step(pay, idempotent=False, timeout=0.05)
    async with run(graph, deps=logged(log)) as client:
        assert (await client.session(sid, graph).start()).asks[0].kind == "unknown_outcome"
        asyncio.get_running_loop().call_later(0.3, release.set)
    assert log == ["opened", "used pool", "closed"]


@both
async def test_steps_see_their_context_variables_and_a_failure_to_close_is_logged(run, env, sid, caplog):
    tenant = ContextVar("tenant", default=None)

    @asynccontextmanager
    async def deps():
        tenant.set("acme")
        yield
        raise OSError("The last rows were not written")

    with suppress(OSError):
        async with run(graph := one_step(lambda state: {"got": tenant.get()}), deps=deps) as client:
            view = await client.session(sid, graph).start()
    assert (view.state["got"], tenant.get()) == ("acme", None)
    assert "as it was closed. OSError: The last rows were not written" in caplog.text


async def test_they_outlast_the_clean_up_of_a_step_that_is_interrupted(monkeypatch):
    monkeypatch.setattr("threadline.testing.serverless.server._GRACE", 0)
    log, began = [], asyncio.Event()

    async def hang(state, ctx):
        try:
            began.set()
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)
            log.append("rolled back")

    async with local(graph := one_step(hang), deps=logged(log)) as client:
        await client.session("s", graph).start(wait=False)
        await began.wait()
    assert log == ["opened", "rolled back", "closed"]


async def test_reading_them_with_none_given_fails_at_once_and_none_is_a_value():
    graph = one_step(lambda state, ctx: {"got": [ctx.deps]})
    async with local(graph) as client:
        session = client.session("s", graph)
        assert "Threadline(..., deps=open_pools)" in (await session.start()).error
        assert len(await entries(session, "attempted")) == 1
    async with local(graph, deps=nullcontext) as client:
        assert (await client.session("s", graph).start()).state["got"] == [None]


async def undecorated():
    yield


@pytest.mark.parametrize(
    ("deps", "words"),
    [
        ({"db": 1}, "not a dict"),
        (logged([])(), "give the function"),
        (undecorated, "Put that decorator on undecorated"),
        (lambda url: None, "missing a required argument: 'url'"),
    ],
)
def test_a_wrong_one_is_refused(deps, words):
    with pytest.raises(DefinitionError, match=words):
        Threadline(deps=deps)


@both
@pytest.mark.parametrize(
    ("deps", "error", "words"),
    [(lambda: 1 / 0, SettingError, "could not be opened.*ZeroDivisionError"), (list, DefinitionError, "a list")],
)
async def test_one_that_fails_to_open_stops_the_worker(run, env, deps, error, words):
    with pytest.raises(error, match=words):
        async with run(one_step(lambda state: None), deps=deps):
            pytest.fail("The worker started.")


APP = """
from contextlib import asynccontextmanager
from threadline import Agent, Threadline

@asynccontextmanager
async def open_pools():
    {body}

plugin = Threadline(Agent("helper", model="gpt-5.4-mini", instructions=lambda ctx: ctx.deps), deps=open_pools)
"""


async def test_the_commands_take_them_from_the_applications_plugin(deploy, client, model, sid, tmp_path):
    model.script = lambda request: request.instructions
    (app := tmp_path / "with_deps.py").write_text(APP.format(body="yield 'pool'"))
    deploy(app)
    assert (await client.session(sid, "helper").send("Hi")).reply == "pool"
    (broken := tmp_path / "broken_deps.py").write_text(APP.format(body="yield 1 / 0"))
    replayed, failed = await asyncio.gather(cli("replay", sid, app, "--strict"), cli("worker", broken))
    assert replayed.returncode == 0, replayed.stdout
    assert failed.returncode == 1 and "ready" not in failed.stdout and "Traceback" not in failed.stderr
    assert "`deps` could not be opened" in failed.stderr
