"""Makes the sessions that a release saves."""

from contextlib import asynccontextmanager, suppress
from datetime import date

from temporalio.worker import Worker

from tests.compatibility import conversations, hosted, processes, programs
from tests.support import ROOT, entries, notes, open_gate, until
from threadline import Threadline
from threadline.errors import Refused
from threadline.testing import WorkerProcess

BY = {"by": "tester"}
IMAGE = "data:image/png;base64,iVBORw0KGgo="


def script(request):
    if request.messages[-1]["content"] == "Is it fine?":  # the session "corrected" has the answer that needs a repair
        return '{"fine": true}'
    owner = {conversations.MODEL: conversations, hosted.MODEL: hosted}.get(request.model, programs)
    return owner.script(request)


async def make_all(client):
    await _lose_a_step(client)
    async with _worker(client, *programs.PROGRAMS, programs.judge, conversations.teller, max_history_events=60):
        await _first_format(client)
        await until(lambda: entries(client.session("lost"), "asked"))
    async with _worker(client, *processes.PROGRAMS, *conversations.PROGRAMS, *hosted.programs(), hosted.form):
        for make in (_maps, _sagas, _approvers, _values, _conversations, _late_result, _memories, _hosted):
            await make(client)
    await _kept_writes(client)
    await client.session("pending").approve(wait=False, **BY)  # with no worker left to take it


@asynccontextmanager
async def _worker(client, *served, **options):
    # With no cache, the next worker needn't wait for this one's sticky queue to time out.
    plugins = [Threadline(*served, rollback_after=0, **options)]
    async with Worker(client.temporal, task_queue=client.task_queue, plugins=plugins, max_cached_workflows=0):
        yield


async def _lose_a_step(client):
    with WorkerProcess(ROOT / "tests/compatibility/killed_app.py", env={"PYTHONPATH": str(ROOT)}) as process:
        await client.session("lost", "teller").send("wire", wait=False, **BY)
        await until(lambda: notes("wire"))
        process.kill()


async def _first_format(client):
    answered = client.session("answered", "support")
    asked = (await answered.send("Refund", context={"customer": 1}, **BY)).checkpoint
    await answered.approve(arguments={"amount": 100}, **BY)
    await client.temporal.get_workflow_handle("answered").signal("approve", {"ask": "a1"})
    await until(lambda: entries(answered, "ignored"))
    for text in ("Judge", "Busy", "Locked"):
        await answered.send(text, **BY)
    await answered.resume(**BY)
    await answered.send("Large", **BY)

    await client.session("waiting", "support").send("Refund", **BY)
    fork = await answered.fork("fork", asked, {"context": {"customer": 2}}, **BY)
    await fork.cancel("Enough", **BY)

    await client.session("corrected", "judge").send("Well?", **BY)
    for number in range(3):
        await client.session("summarised", "chatter").send(f"Message {number}", **BY)

    graph = client.session("graph", "tally")
    await graph.start(pause_before=["ask"], **BY)
    await graph.approve(**BY)
    await graph.resume(**BY)
    await graph.answer(value="yes", **BY)


async def _maps(client):
    first, second = {"ref": "r1", "amount": 100}, {"ref": "r2", "amount": 51}
    mended = client.session("map-mended", "payables", labels={"team": "payables", "region": "north"})
    await mended.notify("settled:r1", True, message_id="early", **BY)
    await mended.start({"invoices": [first, second | {"amount": -1}]}, **BY)
    await mended.edit({"invoices": [first, second]}, **BY)
    await mended.resume(**BY)
    with suppress(Refused):
        await mended.notify("settled:r2", "neither yes nor no", **BY)
    await mended.notify("settled:r2", True, **BY)

    waiting = client.session("map-waiting", "payables", labels={"team": "payables"})
    await waiting.notify("settled:r2", "neither yes nor no", **BY)
    await waiting.notify("audited", {"by": "lee"}, **BY)
    await waiting.start({"invoices": [first, second]}, **BY)
    await waiting.notify("settled:r1", True, message_id="first", **BY)


async def _sagas(client):
    undone = client.session("undone", "saga")
    await undone.start({"ref": "r3", "amount": 5}, **BY)
    await until(lambda: entries(undone, "undone"))
    await client.session("asleep", "saga").start({"ref": "r4"}, **BY)


async def _approvers(client):
    session = client.session("one-of-two", "four_eyes")
    await session.start({"ref": "r5", "amount": 50_000}, **BY)
    await until(lambda: entries(session, "escalated"))
    await session.approve(by="dana", roles=["finance"])
    await session.edit({"amount": "a lot"}, wait=False, **BY)

    async def refused():
        return (await session.view()).refused

    await until(refused)


async def _values(client):
    for id in ("typed", "pending"):
        await client.session(id, "drafting").start({"due": date(2026, 3, 4)}, **BY)


async def _conversations(client):
    chat = client.session("chat", "triage", labels={"customer": "ada"})
    earlier = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello, Ada."}]
    await chat.send("My card is 4111", history=earlier, images=[IMAGE], **BY)
    for text in ("Tell me a secret", "statement", "which_order", "A-1001", "credit"):
        await chat.send(text, **BY)
    await chat.send("Never mind", if_busy="interrupt", **BY)
    await chat.send("credit", **BY)
    await chat.send("Be quick", if_busy="steer", wait=False, **BY)
    for name in ("dana", "lee"):
        await chat.approve(by=name)
    await chat.send("which_order", **BY)


async def _late_result(client):
    session = client.session("late", "teller")
    await session.send("slow_wire", **BY)
    open_gate("slow_wire")
    await until(lambda: entries(session, "late"))
    await session.wait()


async def _memories(client):
    for plan in ("basic", "gold"):
        await client.memory.put(("customers", "ada"), "plan", {"plan": plan, "note": "Prefers café invoices"})
    await client.memory.put(("customers", "bob"), "plan", {"plan": "basic"})
    await client.memory.delete(("customers", "bob"), "plan")


async def _hosted(client):
    await client.session("langgraph-form", hosted.form).start({"name": "Ada"}, **BY)
    for name in hosted.NAMES:
        for text in ("Hello", "Pay"):
            view = await client.session(name, name).send(text, **BY)
        assert view.status == "waiting", view.error


async def _kept_writes(client):
    merged, kept = (client.session(id, "survey") for id in ("write-merged", "write-kept"))
    async with _worker(client, processes.survey):
        for session in (merged, kept):
            await session.start(**BY)
    async with _worker(client, processes.survey_without_notes):
        for session in (merged, kept):
            await session.answer(value=["A note"], **BY)
    async with _worker(client, processes.survey):
        await merged.approve(**BY)
