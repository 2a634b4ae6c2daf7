"""The application that the workers run.

Release N adds the state field `drafts_N`, the tool `extra_N` and the program `offer_N`, makes `extra_N-1` need
approval, and changes the prompt.
"""

import asyncio
import operator
import os
import time
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, create_model

from tests.chaos import afflictions, sabotage, traps, witnessed
from tests.chaos.ledger import RELEASE, recorded, story_name
from threadline import Agent, Ask, Context, Goto, Graph, Retry, Threadline, tool

ROUNDS = 2
DEADLINE = 2.0  # seconds, for an offer
NOBODY = "nobody"  # its answer then
RECOVER_WITHIN = 3.0
ROLLBACK_AFTER = 6.0

_IN_WORKER = "CHAOS_FOLDER" in os.environ
_RELEASES = range(RELEASE + 1)
_WORK = 0.15  # seconds, so that faults land inside steps
_WIRE_TIMEOUT = 1.0


async def _work(ctx: Context, ref: str, **facts: bool | int) -> str:
    with recorded(ctx, ref, **facts) as token:
        afflictions.in_step()
        await asyncio.sleep(_WORK)
    return token


@tool
async def look_up(ctx: Context, ref: str) -> str:
    with recorded(ctx, ref) as token:
        await ctx.memory.put((story_name(ctx),), ref, token)
        await asyncio.sleep(_WORK)
    return token


@tool(approval=True)
async def pay(ctx: Context, ref: str, amount: int, shaky: bool) -> str:
    with recorded(ctx, ref, effect=True, amount=amount) as token:
        await asyncio.sleep(_WORK)
        if shaky and ctx.attempt == 1:
            raise ConnectionError("the bank hung up after taking the payment")
    return token


@tool(approval=True, timeout=_WIRE_TIMEOUT)
def wire(ctx: Context, ref: str, amount: int) -> str:
    with recorded(ctx, ref, effect=True, amount=amount) as token:
        afflictions.in_step()
        time.sleep(_WIRE_TIMEOUT + 1 if traps.take(traps.SLOW_PAYMENT) else _WORK)
    return token


def _extra(release: int) -> Any:
    @tool(name=f"extra_{release}", approval=release < RELEASE, idempotent=True)
    async def extra(ctx: Context, ref: str, amount: int) -> str:
        return await _work(ctx, ref, amount=amount, guarded=release < RELEASE)

    return extra


clerk = Agent(
    "clerk",
    model="scripted",
    instructions=lambda ctx: f"{story_name(ctx)} release {RELEASE}",
    tools=[look_up, pay, wire, *map(_extra, _RELEASES)],
    retry=Retry(attempts=4, delay=0.1),
)


class Order(BaseModel):
    log: Annotated[list[str], operator.add] = []
    round: int = 0


_DRAFTS: dict[str, Any] = {f"drafts_{release}": (Annotated[list[str], operator.add], []) for release in _RELEASES}
order: Graph[Any] = Graph("order", create_model("Order", __base__=Order, **_DRAFTS))


@order.step(retry=Retry(attempts=4, delay=0.1))
async def plan(state: Order, ctx: Context) -> dict[str, Any]:
    token = await ctx.once("book", partial(_work, ctx, once=True), ref=f"plan-{state.round}")
    await asyncio.sleep(_WORK)
    if state.round and ctx.attempt == 1:
        raise ConnectionError("the step failed after its call")
    return {"log": [token]}


@order.step(after=plan, retry=Retry(attempts=4, delay=0.1))
async def draft(state: Order, ctx: Context) -> dict[str, Any]:
    await ctx.llm(f"Draft {state.round}", model="scripted", instructions=f"{ctx.session_id} graph")
    token = await _work(ctx, f"draft-{state.round}")
    return {"log": [token], f"drafts_{RELEASE}": [token]}


@order.step(after=plan, idempotent=False)
async def charge(state: Order, ctx: Context) -> dict[str, Any]:
    return {"log": [await _work(ctx, f"charge-{state.round}", effect=True)]}


@order.step(after=[draft, charge])
def confirm(state: Order) -> Ask:
    return Ask(f"confirm-{state.round}", into="log")


@order.step(after=confirm, goes_to=plan)
def repeat(state: Order) -> Goto:
    return Goto(plan if state.round + 1 < ROUNDS else None, update={"round": state.round + 1})


class Offer(BaseModel):
    taken_by: str = ""


def _offer(release: int) -> Graph[Offer]:
    offer = Graph(f"offer_{release}", Offer)

    @offer.step()
    async def make(state: Offer, ctx: Context) -> Ask:
        await _work(ctx, "make")
        return Ask("Who takes it?", into="taken_by", deadline=DEADLINE, default=NOBODY)

    @offer.step(after=make)
    async def close(state: Offer, ctx: Context) -> None:
        await _work(ctx, "close")

    return offer


# A short history, so that most sessions continue as new at least once.
plugin = Threadline(
    clerk,
    order,
    *map(_offer, _RELEASES),
    *([witnessed.payables()] if _IN_WORKER else []),
    max_history_events=120,
    recover_within=RECOVER_WITHIN,
    rollback_after=ROLLBACK_AFTER,
)

if _IN_WORKER:
    traps.install()
    afflictions.install()
    sabotage.install(os.environ.get("CHAOS_BREAK"))
