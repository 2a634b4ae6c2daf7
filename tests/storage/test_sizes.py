"""Cost is linear, and no session is too long nor any value too large for Temporal."""

import asyncio

import pytest
from temporalio.worker import Worker

from tests.storage.helpers import desk, histories, jobs, rows
from tests.support import entries, results, until
from threadline import Threadline
from threadline.errors import Refused
from threadline.testing import Collector, call, worker

pytestmark = pytest.mark.all_stores
MB = 1_000_000


def stored(store, session):
    return sum(len(value) for row in rows(store) if row[0] == session for value in row if isinstance(value, bytes))


async def in_history(client, session):
    runs = await until(lambda: histories(client, session))
    return sum(event.ByteSize() for events in runs for event in events)


async def test_ten_times_the_steps_take_ten_times_the_bytes(env, sid):
    async with worker(jobs) as client:
        short, long = (client.session(f"{sid}-{steps}", jobs) for steps in (6, 60))
        await asyncio.gather(
            short.start({"text": "x" * 2000, "steps": 6}), long.start({"text": "x" * 2000, "steps": 60})
        )

    assert len((await long.state())["lines"]) == 60
    assert 5 < stored(client.store, long.id) / stored(client.store, short.id) < 11
    assert 5 < await in_history(client, long.id) / await in_history(client, short.id) < 11


async def test_a_message_and_a_result_of_five_megabytes_reach_the_model_and_not_history(env, model, sid):
    message = "long " * MB
    model.script = [call("fetch", word="page", times=MB), "Read it."]
    async with worker(desk) as client:
        session = client.session(sid, desk)
        assert (await session.send(message)).reply == "Read it."
        with pytest.raises(Refused, match="32 MiB"):
            await session.send("x" * 34 * MB)

    assert message in [item["content"] for item in model.requests[1].messages]
    assert results(model.requests[1]) == ["page " * MB]
    assert await in_history(client, sid) < 100_000


async def test_messages_and_an_open_ask_cross_continue_as_new_in_one_trace(client, model, sid, monkeypatch):
    texts = [f"message {number}" for number in range(14)]
    model.script = [call("refund", amount=5), *["ok"] * 15]
    session = client.session(sid, desk)
    with Collector() as collector:
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        plugin = Threadline(desk, max_history_events=50)
        async with Worker(client.temporal, task_queue=client.task_queue, plugins=[plugin]):
            [ask] = (await session.send("Refund me")).asks
            for text in texts:
                assert (await session.send(text)).asks == [ask]
            await session.approve(ask.id)
            spans = await session.trace()
            await asyncio.to_thread(collector.wait_for, [span.span_id for span in spans])

    seen = [item["content"] for item in model.requests[-1].messages if item["role"] == "user"]
    assert seen == ["Refund me", *texts]
    runs = {entry.type: saved.run for saved in await session.checkpoints() for entry in saved.entries}
    assert len({runs["asked"], runs["decided"], runs["turn_ended"]}) == 3
    assert len(await entries(session, "turn_ended")) == 15
    assert len({span.trace_id for span in collector.session(sid)}) == 1
