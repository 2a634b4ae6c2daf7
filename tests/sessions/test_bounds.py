"""Wide replies, backlogs, and user code that hangs or raises what it shouldn't."""

import asyncio
import sys
import threading
from collections import Counter
from datetime import timedelta

import pytest
from pydantic import BaseModel, field_validator
from temporalio.exceptions import ApplicationError

from tests.support import blocking_gate, entries, gate, note, notes, open_gate, ran, results, serving, until
from threadline import Agent, Graph, Retry, Threadline, tool
from threadline.errors import DefinitionError
from threadline.testing import call

pytestmark = pytest.mark.usefixtures("env")


@tool
async def echo(number: int) -> int:
    note("echo")
    return number


async def test_a_wide_reply_runs_a_few_calls_at_a_time_and_one_past_the_limit_runs_none(model, sid):
    model.script = [[call("echo", number=number) for number in range(count)] for count in (30, 2001)]
    async with serving(Agent("wide", model="m", tools=[echo]), max_parallel_steps=4) as client:
        session = client.session(sid, "wide")
        view = await session.send("Go")

        assert results(model.requests[-1]) == [str(number) for number in range(30)] and len(notes()) == 30
        assert view.status == "failed" and "2001 tool calls, and the limit is 2000" in view.error
        running = most = 0
        for entry in (entry for checkpoint in await session.checkpoints() for entry in checkpoint.entries):
            running += {"attempted": 1, "finished": -1}.get(entry.type, 0)
            most = max(most, running)
        assert most == 4


async def test_tools_that_block_share_a_bounded_number_of_threads(model, sid):
    pair, inside = threading.Barrier(2, timeout=60), []

    @tool
    def block() -> int:
        inside.append(None)
        pair.wait()
        together = len(inside)
        pair.wait()
        inside.pop()
        return together

    model.script = [[call("block") for _ in range(6)], "Done."]
    async with serving(Agent("blocker", model="m", tools=[block]), max_threads=2) as client:
        await client.session(sid, "blocker").send("Go")
    assert results(model.requests[-1]) == ["2"] * 6


async def test_a_rule_that_blocks_fails_its_own_sessions_by_name_and_others_go_on(model, sid, caplog):
    @tool(approval=lambda arguments: blocking_gate("rule"))
    async def pay() -> str:
        return "paid"

    model.script = lambda request: call("pay") if request.messages[-1]["content"] == "Pay" else "Done."
    async with serving(Agent("desk", model="m", tools=[pay]), rule_timeout=1) as client:
        stuck = [client.session(f"{sid}-{number}", "desk") for number in range(10)]
        *views, other = await asyncio.gather(*(s.send("Pay") for s in stuck), client.session(sid, "desk").send("Hi"))

        assert other.reply == "Done."
        for view in views:
            assert 'The approval rule of "pay"' in view.error and "rule_timeout" in view.error
            assert f'Session "{view.id}" has failed' in caplog.text
        open_gate("rule")
        assert (await stuck[0].resume()).reply == "Done."


async def test_a_validator_that_blocks_on_a_steps_update_leaves_the_event_loop_free(sid):
    class Checked(BaseModel):
        text: str = ""

        @field_validator("text")
        @classmethod
        def look_up(cls, text):
            if text:
                note("check")
                blocking_gate("check")
            return text

    graph = Graph("checked", Checked)
    graph.step(name="write")(lambda state: {"text": "new"})
    async with serving(graph) as client:
        await client.session(sid, graph).start(wait=False)
        await until(notes)
        open_gate("check")
        assert (await client.session(sid).wait()).state == {"text": "new"}


async def test_whatever_a_tool_raises_or_returns_is_its_own_failure_or_result(model, sid):
    class Touchy(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    errors = {
        "cancel": asyncio.CancelledError(),
        "final": ApplicationError("No such card.", non_retryable=True),
        "past": ApplicationError("Try again.", next_retry_delay=timedelta.min),
        "touchy": Touchy(),
    }

    async def leave():
        sys.exit(3)

    @tool(retry=Retry(attempts=2, delay=0.01))
    async def fail(how: str) -> None:
        note(how)
        if how == "exit":
            await asyncio.create_task(leave())
        raise errors[how]

    @tool(idempotent=False)
    async def deep() -> list:
        value = []
        for _ in range(5000):
            value = [value]
        return value

    model.script = [[*(call("fail", how=how) for how in ("exit", *errors)), call("deep")], "Done."]
    async with serving(Agent("odd", model="m", tools=[fail, deep])) as client:
        assert (await client.session(sid, "odd").send("Go")).reply == "Done."
    assert Counter(ran()) == {"exit": 2, "cancel": 2, "final": 1, "past": 2, "touchy": 2}
    expected = ("SystemExit", "CancelledError", "No such card", "Try again", "Touchy", "the tool ran")
    assert all(text in result for text, result in zip(expected, results(model.requests[-1]), strict=True))


async def test_an_approved_call_runs_beside_a_long_one_though_history_is_full(model, sid):
    @tool
    async def long() -> str:
        note("long")
        await gate("long")
        return "long"

    @tool(approval=True)
    async def pay() -> str:
        open_gate("long")
        return "paid"

    model.script = [[call("long"), call("pay")], "Done."]
    async with serving(Agent("desk", model="m", tools=[long, pay]), max_history_events=50) as client:
        session = client.session(sid, "desk")
        await session.send("Go", wait=False)
        await until(notes)
        for _ in range(50):
            await client.temporal.get_workflow_handle(sid).signal("noise")
        assert (await session.approve()).reply == "Done."


async def test_a_backlog_of_more_than_a_workflow_task_can_carry_is_taken_in_order(client, model, sid):
    model.script = [call("hold")]

    @tool(approval=True)
    async def hold() -> None: ...

    desk, texts = Agent("desk", model="m", tools=[hold]), [f"{number} {'語' * 37_000}" for number in range(42)]
    session = client.session(sid, "desk")
    async with serving(desk):
        await session.send("Hold")
    for text in texts:
        await session.send(text, wait=False)
    async with serving(desk):
        assert (await session.wait()).queued == len(texts)
    assert [entry.message.content for entry in await entries(session, "received")][1:] == texts


@pytest.mark.parametrize(
    "option",
    [
        {"recover_within": 1},
        {"max_threads": 0},
        {"max_parallel_steps": 1001},
        {"rule_timeout": -1},
        {"max_history_events": float("inf")},
    ],
)
def test_an_option_out_of_range_is_refused_by_name(option):
    with pytest.raises(DefinitionError, match=next(iter(option))):
        Threadline(Agent("desk", model="m"), **option)
