"""Attempts that one run began and another finds under way, and workers that only seem to be dead."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import BaseModel
from temporalio.client import Client as Temporal
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError

from tests.chaos.stores import SqliteStore
from tests.storage.test_converters import Bound
from tests.support import entries, gate, note, open_gate, ran, serving, until
from tests.temporal.resetting import reset_to
from threadline import Context, Graph
from threadline.edges.steps import messages as m
from threadline.edges.steps.recorder import Recorder
from threadline.edges.store.layout import WORKERS
from threadline.edges.store.reading import value
from threadline.edges.store.workers import Unlocked
from threadline.edges.temporal.checked_calls import CheckedCalls
from threadline.edges.temporal.dead_workers import DeadWorkers
from threadline.errors import NewerFormat, StoreUnavailable
from threadline.testing import worker

pytestmark = [pytest.mark.usefixtures("env"), pytest.mark.store("sqlite")]


class Trip(BaseModel):
    booked: str = ""


async def book() -> str:
    note("book")
    await gate("booked")
    return "seat 4"


booking, waiting = Graph("booking", Trip), Graph("waiting", Trip)


@booking.step()
async def plan(state, ctx: Context):
    note("plan")
    await gate("plan")
    return {"booked": await ctx.once("book", book)}


@waiting.step()
async def wait(state):
    note("wait")
    await gate("wait")


async def events_of(handle, kind):
    return [event for event in (await handle.fetch_history()).events if event.HasField(f"{kind}_event_attributes")]


@pytest.mark.parametrize("cut_off_by", ["reset", "reset after scheduling", "termination"])
@pytest.mark.parametrize("activity", ["running", "failed", "completed"])
async def test_a_call_is_not_repeated_when_its_run_ends_and_the_store_goes_back(cut_off_by, activity, sid, monkeypatch):
    advance, may_advance, ended = CheckedCalls.advance, asyncio.Event(), set()

    async def held_advance(calls, run, request):
        await may_advance.wait()
        if run.id in ended:
            raise StoreUnavailable("Its last facts are not to be recorded.")
        return await advance(calls, run, request)

    def unable(*_):
        raise NewerFormat("This worker can't record it.")

    may_advance.set()
    monkeypatch.setattr(CheckedCalls, "advance", held_advance)
    async with worker(booking) as client:
        session, backups = client.session(sid, booking), SqliteStore(Path(client.store.db.name))
        handle = client.temporal.get_workflow_handle(sid)
        await session.start(wait=False)
        await until(lambda: ran() == ["plan"])
        if cut_off_by == "reset after scheduling":
            await handle.signal(m.CATCH_UP)
            await until(lambda: has_second_task(handle))
        tasks = await events_of(handle, "workflow_task_completed")
        backups.back_up()
        open_gate("plan")
        await until(lambda: "book" in ran())

        may_advance.clear()
        ended.add((await handle.describe()).run_id)
        with monkeypatch.context() as patch:
            if activity == "failed":
                [pending] = (await handle.describe()).raw_description.pending_activities
                left = await client.temporal.data_converter.decode(pending.heartbeat_details.payloads)
                lost = client.temporal.get_async_activity_handle(
                    workflow_id=sid, run_id=None, activity_id="plan (s1.1)"
                )
                await lost.fail(ApplicationError("Its worker has died.", *left, type=m.WORKER_LOST))
            elif activity == "completed":
                patch.setattr(Recorder, "finish", unable)
                open_gate("booked")
                await until(lambda: events_of(handle, "activity_task_completed"))
        await (handle.terminate() if cut_off_by == "termination" else reset_to(client, sid, tasks[-1].event_id))
        backups.restore()
        may_advance.set()
        if cut_off_by == "termination":
            await session.resume(wait=False)

        await until(lambda: settled_or_repeated(session))
        view = await session.view()
        open_gate("booked")
        assert ran().count("book") == 1
        if activity == "completed":
            assert view.state == {"booked": "seat 4"}
        else:
            assert [(ask.kind, ask.tool) for ask in view.asks] == [("unknown_outcome", "book")]


async def has_second_task(handle):
    return len(await events_of(handle, "workflow_task_completed")) > 1


async def settled_or_repeated(session):
    return ran().count("book") > 1 or (await session.view()).status in ("waiting", "done")


async def test_a_call_is_not_repeated_when_its_worker_is_stopped_and_the_store_goes_back(sid):
    async with serving(booking, worker_options={"graceful_shutdown_timeout": timedelta(seconds=0.1)}) as client:
        backups = SqliteStore(Path(client.store.db.name))
        await client.session(sid, booking).start(wait=False)
        await until(ran)
        backups.back_up()
        open_gate("plan")
        await until(lambda: "book" in ran())
    backups.restore()
    async with worker(booking) as client:
        await until(lambda: settled_or_repeated(client.session(sid)))
        open_gate("booked")
        assert ran().count("book") == 1 and (await client.session(sid).view()).asks[0].tool == "book"


async def test_a_step_begins_no_call_after_its_run_has_ended(sid):
    async with worker(booking) as client:
        session, backups = client.session(sid, booking), SqliteStore(Path(client.store.db.name))
        await session.start(wait=False)
        await until(ran)
        backups.back_up()
        await client.temporal.get_workflow_handle(sid).terminate()
        open_gate("plan")
        open_gate("booked")
        await until(lambda: client.store.head(sid).seq > 1)
        backups.restore()
        assert (await session.resume()).state == {"booked": "seat 4"} and ran().count("book") == 1


@pytest.mark.parametrize("cut_off_by", ["termination", "sweep"])
async def test_begun_calls_are_read_through_a_codec_that_uses_its_context(cut_off_by, server, sid, monkeypatch):
    monkeypatch.setattr("temporalio.activity.heartbeat", lambda *_: None)  # so that the worker's own is the last
    temporal = await Temporal.connect(
        server.address, data_converter=replace(DataConverter.default, payload_codec=Bound())
    )
    async with serving(booking, temporal=temporal) as client:
        session = client.session(sid, booking)
        open_gate("plan")
        await session.start(wait=False)
        await until(lambda: "book" in ran())
        if cut_off_by == "termination":
            await temporal.get_workflow_handle(sid).terminate()
            await session.resume(wait=False)
        else:
            dead = [[Unlocked(value(client.store.db, WORKERS.where(), "id"), client.store.db.now() - 2, 0)]]
            monkeypatch.setattr(client.store.db.__class__, "locked", lambda *_: set())
            monkeypatch.setattr(DeadWorkers, "_claim", lambda *_: dead.pop() if dead else [])
        await until(lambda: entries(session, "asked"))
        open_gate("booked")
        assert ran().count("book") == 1


async def test_a_run_that_has_ended_does_not_take_the_next_ones_attempt_for_lost(sid, monkeypatch):
    advance, calls = CheckedCalls.advance, []
    monkeypatch.setattr(CheckedCalls, "advance", lambda *args: calls.append(args) or advance(*args))
    async with worker(waiting) as client:
        await client.session(sid, waiting).start(wait=False)
        await until(ran)
        [task, *_] = await events_of(client.temporal.get_workflow_handle(sid), "workflow_task_completed")
        await reset_to(client, sid, task.event_id)
        await until(lambda: len(ran()) == 2)

        head, (own, old_run, request) = client.store.head(sid), calls[0]
        caught_up = request | {"facts": [], "seq": head.seq, "hash": client.store.hash_at(sid, head.seq)}
        try:
            with pytest.raises(ApplicationError, match="has ended"):
                await advance(own, old_run, caught_up)
            assert client.store.head(sid).seq == head.seq
        finally:
            open_gate("wait")


async def test_a_worker_that_took_its_lock_after_it_was_found_dead_keeps_its_steps(sid, monkeypatch):
    async with worker(waiting) as client:
        session = client.session(sid, waiting)
        await session.start(wait=False)
        await until(ran)
        starting = Unlocked(value(client.store.db, WORKERS.where(), "id"), client.store.db.now() - 2, 0)
        claims = [[], [starting]]
        monkeypatch.setattr(DeadWorkers, "_claim", lambda *_: claims.pop() if claims else [])
        await until(lambda: not claims)  # the sweep ends before the next claim
        open_gate("wait")
        assert (await session.wait()).status == "done" and await entries(session, "faulted") == []
