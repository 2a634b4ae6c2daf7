"""`threadline import`, from a source to a session that goes on."""

# ruff: noqa: F401, F811  (fixtures)

import asyncio
import json
from contextlib import closing

import pytest
from agents import Agent as SdkAgent, OpenAIResponsesModel, SQLiteSession
from google.adk.agents import LlmAgent
from google.adk.sessions import DatabaseSessionService
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from openai import AsyncOpenAI

from tests.hosts.adk_support import Alone, scripted
from tests.hosts.import_support import (
    Paid,
    mongodb,
    on_mongo,
    on_postgres,
    on_redis,
    on_sqlite,
    payables,
    redis_server,
    theirs,
    thread,
)
from tests.support import cli, cli_json, until
from threadline import Agent, host
from threadline.api import importing as api, sending
from threadline.errors import NotFound, NoWorker, Refused, ServerUnavailable
from threadline.hosts import importing
from threadline.hosts.importing import import_threads
from threadline.hosts.openai_agents import sources as sdk_sources
from threadline.hosts.openai_agents.saved import Saved
from threadline.hosts.stored import Stored
from threadline.testing import ToolCall, worker

pytestmark = pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL:UserWarning")


def desk(refunded, saver=None):
    def refund(order: str) -> str:
        """Refund an order."""
        refunded.append(order)
        return "Refunded."

    asks = HumanInTheLoopMiddleware({"refund": True})
    return create_agent(ChatOpenAI(model="m"), [refund], system_prompt="Help.", middleware=[asks], checkpointer=saver)


def chat():
    """With a client of its own, since the SDK's shared one belongs to an earlier test's event loop."""
    return host("chat", SdkAgent("chat", model=OpenAIResponsesModel("m", AsyncOpenAI())))


def said(id, text="Hello", **fields):
    return Stored(
        id, Saved([{"role": "user", "content": text}, {"role": "assistant", "content": "Hi"}]).form(), **fields
    )


@pytest.fixture
def source(monkeypatch):
    """A list that stands for what any source holds."""
    threads = []
    monkeypatch.setattr(sdk_sources, "read", lambda source: iter(threads))
    return threads


def outcomes(report):
    return report.imported, report.unchanged, [r.id for r in report.changed], sorted(r.id for r in report.failed)


async def test_an_interrupted_thread_is_approved_here_and_goes_on_as_it_would_there(theirs, env, model, sid):
    model.script = lambda request: (
        ToolCall("refund", '{"order": "7"}', id="c1") if request.messages[-1]["content"] == "Refund 7" else "Done."
    )
    there, here = [], []
    alone = desk(there, theirs.saver)
    for id, text in [("idle", "Hi"), ("asks", "Hi"), ("asks", "Refund 7")]:
        alone.invoke({"messages": [("user", text)]}, thread(id), durability="sync")
    before, asked = theirs.contents(), len(model.requests)
    async with worker(host("desk", desk(here))) as client:
        assert outcomes(await import_threads(client, "desk", theirs.url, prefix=sid)) == (2, 0, [], [])
        assert outcomes(await import_threads(client, "desk", theirs.url, prefix=sid)) == (0, 2, [], [])
        assert (theirs.contents(), len(model.requests), here) == (before, asked, [])
        asks, idle = client.session(f"{sid}asks"), client.session(f"{sid}idle")
        assert [(ask.tool, ask.arguments) for ask in (await asks.view()).asks] == [("refund", {"order": "7"})]
        assert ((view := await idle.view()).status, len(view.state["messages"])) == ("idle", 2)
        assert [(await asks.approve()).reply, (await idle.send("Thanks")).reply] == ["Done.", "Done."]
    alone.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread("asks"))
    alone.invoke({"messages": [("user", "Thanks")]}, thread("idle"))
    bodies = [{k: v for k, v in r.body.items() if not k.startswith("stream")} for r in model.requests[asked:]]
    assert bodies[:2] == bodies[2:] and here == there == ["7"]


async def test_a_pause_in_a_subgraph_keeps_its_classes_and_what_had_finished(theirs, env, sid):
    alone, ran = payables(theirs.saver), []
    alone.invoke({"amounts": [5, 500]}, thread(sid), durability="sync")
    async with worker(host("payables", payables(ran=ran))) as client:
        assert outcomes(await import_threads(client, "payables", theirs.url)) == (1, 0, [], [])
        (ask,) = (await client.session(sid).view()).asks
        assert "Pay 500?" in ask.question and ran == []
        view = await client.session(sid).answer(value="yes")
    assert (view.status, ran) == ("done", ["pay r1"])
    assert view.state["paid"] == alone.invoke(Command(resume="yes"), thread(sid))["paid"]


async def test_a_thread_that_was_cut_off_asks_first_and_another_graphs_is_left_out(on_sqlite, env, sid):
    payables(on_sqlite.saver).invoke({"amounts": [5]}, thread("cut"), interrupt_before=["one"])
    other = StateGraph(Paid).add_node("greet", lambda state: {}).add_edge(START, "greet")
    other.compile(on_sqlite.saver).invoke({"paid": []}, thread("other"))
    ran = []
    async with worker(host("payables", payables(ran=ran))) as client:
        report = await import_threads(client, "payables", on_sqlite.url, prefix=sid)
        assert outcomes(report) == (1, 0, [], ["other"]) and "another graph's" in report.failed[0].problem
        assert ((await client.session(f"{sid}cut").view()).status, ran) == ("waiting", [])
        assert ((await client.session(f"{sid}cut").approve()).status, ran) == ("done", ["check r0", "pay r0"])


async def test_the_command_has_a_dry_run_and_can_be_run_again(on_sqlite, env, sid):
    graph = payables(on_sqlite.saver)
    for id in ("a", "b", " c"):
        graph.invoke({"amounts": [5]}, thread(id))
    graph.invoke({"amounts": [5]}, thread("bad\n"))
    command = ["import", "payables", on_sqlite.url, "--prefix", sid, "--label", "tenant=acme"]
    async with worker(host("payables", payables())) as client:
        dry = await cli(*command, "--dry-run")
        assert (dry.returncode, dry.stdout.splitlines()[-1]) == (1, "Would import 3 threads.")
        assert "can't be a session's id" in dry.stdout and "1 thread would not come over" in dry.stderr
        assert await client.sessions() == []

        assert (
            await import_threads(client, "payables", on_sqlite.url, prefix=sid, labels={"tenant": "acme"}, only=["a"])
        ).imported
        graph.invoke({"amounts": [6]}, thread("a"))
        command[2] = "-"
        report = await cli_json(*command, "--only", "a", "--only", "b", input=f"{on_sqlite.url}\n")
        changed = {"id": "a", "session": f"{sid}a", "outcome": "changed", "problem": None}
        assert (report["imported"], report["changed"], report["failed"]) == (1, [changed], [])
        assert [(view.status, view.labels) for view in await client.sessions()] == [("done", {"tenant": "acme"})] * 2
        assert (await client.session(f"{sid}a").state())["amounts"] == [5]


async def test_the_command_takes_the_other_frameworks_sessions(env, model, sid, tmp_path):
    model.script = lambda request: f"{request.instructions} {len(request.messages)}"
    with closing(SQLiteSession(sid, tmp_path / "sdk.db", sessions_table="chats")) as session:
        await session.add_items([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])
    agent = LlmAgent(name="adk", model=scripted(model), instruction="For {user:name}.")
    async with DatabaseSessionService(url := f"sqlite+aiosqlite:///{tmp_path}/adk.db") as service:
        for app in ("desk", "other"):
            await Alone(agent, service, app=app, id=f"{sid}-adk", state={"user:name": "Dana"}).send("Hello")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.db*")}
    async with worker(chat(), host("desk", agent)) as client:
        sdk, adk = await asyncio.gather(
            cli("import", "chat", tmp_path / "sdk.db", "--sessions-table", "chats"),
            cli("import", "desk", url, "--app", "desk"),
        )
        assert (sdk.stdout, adk.stdout) == ("Imported 1 thread.\n", "Imported 1 thread and 1 memory.\n"), adk.stderr
        assert (await client.session(sid).send("More")).reply.endswith(" 3")
        reply = (await client.session(f"{sid}-adk").send("More")).reply
        assert reply.startswith("For Dana.") and reply.endswith(" 3")
    assert {path: path.read_bytes() for path in tmp_path.glob("*.db*")} == before


async def test_each_thread_that_cannot_come_over_is_named_and_the_rest_do(source, env, model, sid, monkeypatch):
    monkeypatch.setattr(sending, "MAX_VALUE_BYTES", 4_000_000)
    model.script = lambda request: "Hi"
    source += [said("huge", "x" * 4_000_000), said("large", "y" * 3_000_000), said("taken"), said("large")]
    source += [Stored("unread", problem="It is damaged."), Stored("misfit", {"format": "another"}), said("fine")]
    async with worker(chat()) as client:
        await client.session(f"{sid}taken", "chat").send("Mine")
        for dry_run, imported, unchanged in [(True, 3, 0), (False, 2, 0), (False, 0, 2)]:
            report = await import_threads(client, "chat", "", prefix=sid, dry_run=dry_run)
            problems = {result.id: result.problem for result in report.failed}
            assert (report.imported, report.unchanged) == (imported, unchanged)
            assert "the limit is" in problems["huge"] and "unrelated session" in problems["taken"]
            assert "another thread with this id" in problems["large"] and problems["unread"] == "It is damaged."
            assert dry_run or f"threadline delete {sid}misfit" in problems["misfit"]
        assert (await client.session(f"{sid}large").state())["messages"][0]["content"] == "y" * 3_000_000
        assert (await client.session(f"{sid}taken").state())["messages"][0]["content"] == "Mine"
        report = await import_threads(client, "chat", "", prefix=sid, only=["fine", "typo"], labels={"tenant": "x"})
        assert ["label" in report.failed[0].problem, "has no thread" in report.failed[1].problem] == [True, True]


async def test_a_session_that_has_gone_on_is_skipped_and_a_deleted_one_comes_again(source, env, model, sid):
    model.script = ["Yes."]
    source += [said(sid), said(f"{sid}-2")]
    async with worker(chat()) as client:
        await import_threads(client, "chat", "")
        await client.session(sid).send("Still there?")
        await client.delete(f"{sid}-2")
        assert outcomes(await import_threads(client, "chat", "")) == (1, 1, [], [])
        assert len((await client.session(sid).state())["messages"]) == 4


async def test_what_was_written_or_deleted_here_outlasts_the_sources_memories(source, env, sid):
    memories = [(("user", "dana"), key, "old") for key in ("new", "same", "changed", "deleted")]
    source += [said(sid, memories=memories), said(f"{sid}-2", memories=memories)]
    async with worker(chat()) as client:
        for key, value in [("same", "old"), ("changed", "newer"), ("deleted", "old")]:
            await client.memory.put(("user", "dana"), key, value)
        await client.memory.delete(("user", "dana"), "deleted")
        for dry_run, written in [(True, 1), (False, 1), (False, 0)]:
            report = await import_threads(client, "chat", "", dry_run=dry_run)
            assert (report.memories, report.memories_kept) == (written, 2)
        found = {item.key: item.value for item in await client.memory.search(("user",))}
    assert found == {"new": "old", "same": "old", "changed": "newer"}


async def test_an_import_that_was_stopped_at_any_point_goes_on(source, client, sid):
    async with worker(chat()):
        pass
    source += [said(f"{sid}-{point}") for point in ("claimed", "announced", "sent")]
    claimed, announced, sent = (api.Import.of(s.id, "chat", "openai-agents", s.saved, {}, {}) for s in source)
    for wanted in (claimed, announced, sent):
        client.store.reserve(wanted.session, "chat", client.task_queue)
    client.store.sent.add(announced.session, announced.signal.sent.id, announced.signal.shown)
    await sending.send(client, sent.session, client.store.head(sent.session), sent.signal, True)
    async with worker(chat()):
        report = await import_threads(client, "chat", "")
    assert (report.imported + report.unchanged, report.failed) == (3, [])
    for stored in source:
        view = await client.session(stored.id).view()
        assert (view.status, len(view.state["messages"]), view.pending, view.refused) == ("idle", 2, [], [])


async def test_two_imports_at_once_open_each_session_once(source, env, sid):
    source += [said(f"{sid}-{number}") for number in range(6)]
    async with worker(chat()) as client:
        reports = await asyncio.gather(*(import_threads(client, "chat", "") for _ in range(2)))
        assert [(report.imported + report.unchanged, report.failed) for report in reports] == [(6, [])] * 2
        assert [len((await client.session(s.id).state())["messages"]) for s in source] == [2] * 6


async def test_only_a_few_threads_are_held_at_once(env, sid, monkeypatch):
    counts, ended = [], []

    def read(source):
        for number in range(2000):
            counts.append(number - len(ended))
            yield said(f"{sid}-{number}")

    async def deliver(client, wanted):
        if wanted.session.endswith("-1500"):
            raise ServerUnavailable("It has gone.")
        await until(lambda: len(counts) >= importing._AT_ONCE)
        return "imported"

    monkeypatch.setattr(sdk_sources, "read", read)
    monkeypatch.setattr(api, "deliver", deliver)
    async with worker(chat()) as client:
        with pytest.raises(ServerUnavailable):
            await import_threads(client, "chat", "", on_thread=lambda result, _: ended.append(result))
    assert max(counts) < importing._AT_ONCE and 1500 < len(counts) < 1600


async def test_a_wrong_program_or_option_or_no_worker_is_named(source, client, sid, monkeypatch):
    source.append(said(sid))
    async with worker(chat(), Agent("native", model="m", instructions="Help.")):
        with pytest.raises(NotFound, match="Known programs: chat, native"):
            await import_threads(client, "caht", "")
        with pytest.raises(Refused, match=r"only a program made by host\(\)"):
            await import_threads(client, "native", "")
        with pytest.raises(Refused, match="--app doesn't apply"):
            await import_threads(client, "chat", "", app="desk")
    await until(lambda: not client.store.workers.live(client.task_queue))
    with pytest.raises(NoWorker, match="nothing was imported"):
        await import_threads(client, "chat", "")
    assert (await import_threads(client, "chat", "", dry_run=True)).imported == 1
    assert await client.sessions() == []
