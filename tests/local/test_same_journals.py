"""The same stories, on `local` and on a server that runs beside it, leave the same journals."""

import asyncio
import re
from typing import Any

import pytest
from pydantic import BaseModel

from tests.support import results, until
from threadline import Abort, Agent, Ask, Context, Graph, Retry, Sleep, Wait, tool
from threadline.errors import Refused
from threadline.testing import ToolCall, local, worker

_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
_RANDOM = re.compile(r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b[0-9a-f]{16,}\b")


class Order(BaseModel):
    rows: list[int] = []
    doubled: list[int] = []
    charge: str = ""
    receipt: Any = None
    ok: bool = True
    note: str = ""


order = Graph("order", Order)
order.step(name="hold", undo=lambda state: {"note": "released"})(lambda state: {"note": "held"})
order.map(lambda row: row * 2, over=lambda state: state.rows, into="doubled", after="hold", name="all", concurrency=1)


@order.step(after="all", retry=Retry(delay=0.05))
async def charge(state, ctx):
    receipt = await ctx.once("charge", lambda: "c-1")
    if ctx.attempt == 1:
        raise OSError("down")
    return {"charge": receipt}


order.step(name="settle", after="charge")(lambda state: Wait("settled", into="receipt"))
order.step(name="nap", after="settle")(lambda state: Sleep(0.2))
order.step(name="confirm", after="nap")(lambda state: Ask("Ship?", into="ok"))
order.step(name="ship", after="confirm")(lambda state: None if state.ok else Abort("Not wanted"))


@tool(approval=True)
async def refund(amount: int, ctx: Context) -> str:
    await ctx.memory.put(["user", ctx.context["user"]], "refunded", amount)
    return f"Refunded {amount}."


billing = Agent("billing", model="gpt-5.4-mini", tools=[refund])
support = Agent("support", model="gpt-5.4-mini", handoffs=[billing], check_input=lambda text: text.upper())


def script(request):
    if len(request.messages) == 1:
        return ToolCall("transfer_to_billing", "{}", "call-0")
    if request.messages[-1].get("tool_call_id", "call-0") == "call-0":
        return ToolCall("refund", '{"amount": 120}', f"call-{len(request.messages)}")
    return results(request)[-1]


async def process(client, id, let_time_pass):
    session = client.session(id, order)
    seen = [await session.start({"rows": [1, 2]}), await session.notify("settled", {"ref": "r1"})]
    await let_time_pass()

    async def asked():
        return (await session.view()).asks

    await until(asked)
    fork = await session.fork(f"{id}-fork")
    try:
        await session.answer(value="perhaps")
    except Refused as refusal:
        seen.append(str(refusal))
    seen += [await session.answer(value=True), await fork.answer(value=False)]
    return [session, fork], seen[:1] + seen[2:]


async def conversation(client, id, let_time_pass):
    session = client.session(id, support)
    seen = [await session.send("Refund me", context={"user": "u1"}), await session.approve(arguments={"amount": 100})]
    seen += [await session.send("Again"), await session.reject(reason="Once is enough")]
    seen += [await session.send("Please"), await session.cancel("Gone")]
    return [session], [*seen, await client.memory.get(["user", "u1"], "refunded")]


async def told(story, client, id, let_time_pass):
    """All that a story leaves, but for its times and what is random."""
    sessions, seen = await story(client, id, let_time_pass)
    for session in sessions:
        for checkpoint in await session.checkpoints():
            seen += [f"checkpoint {checkpoint.seq} {checkpoint.status}", *checkpoint.entries]
        seen += [span.name for span in await session.trace()]
    texts = (item if isinstance(item, str) else item.model_dump_json() for item in seen)
    return [_RANDOM.sub("ID", _TIME.sub("TIME", text)) for text in texts]


@pytest.mark.filterwarnings("ignore::threadline.errors.ForkWarning")
async def test_the_journals_are_the_same(env, model, sid):
    model.script = script
    async with worker(order, support) as real, local(order, support) as alone:
        await alone.advance(365 * 86400)  # which the worker beside it must not notice
        for story in (process, conversation):
            id = f"{sid}-{story.__name__}"
            here = await told(story, alone, id, lambda: alone.advance(1))
            assert here == await told(story, real, id, lambda: asyncio.sleep(0))
            assert len(here) > 50
            times = [(await client.session(id).view()).updated_at for client in (alone, real)]
            assert (times[0] - times[1]).days in (364, 365)
