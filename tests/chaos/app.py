"""The application that the workers run.

Release N adds the state field `drafts_N`, the tool `extra_N` and the program `offer_N`, makes `extra_N-1` need
approval, and changes the prompt.
"""

import asyncio
import operator
import os
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, create_model

from tests.chaos import afflictions, hosted, sabotage, traps, witnessed
from tests.chaos.ledger import RELEASE, story_name
from tests.chaos.tools import WIRE_TIMEOUT, WORK, look_up, pay, wire, work
from threadline import Agent, Ask, Context, Goto, Graph, Retry, Threadline, tool

ROUNDS = 2
DEADLINE = 2.0  # seconds, for an offer
NOBODY = "nobody"  # its answer then
RECOVER_WITHIN = 3.0
ROLLBACK_AFTER = 6.0

_INWORKER = "CHAOS_FOLDER" in os.environ
_RELEASES = range(RELEASE + 1)


def _extra(release: int) -> Any:
    @tool(name=f"extra_{release}", approval=release < RELEASE, idempotent=True)
    async def extra(ctx: Context, ref: str, amount: int) -> str:
        return await work(ctx, ref, amount=amount, guarded=release < RELEASE)

    return extra


clerk = Agent(
    "clerk",
    model="scripted",
    instructions=lambda ctx: f"{story_name(ctx)} release {RELEASE}",
    tools=[
        tool(look_up),
        tool(approval=True)(pay),
        tool(approval=True, timeout=WIRE_TIMEOUT)(wire),
        *map(_extra, _RELEASES),
    ],
    retry=Retry(attempts=4, delay=0.1),
)


class Order(BaseModel):
    log: Annotated[list[str], operator.add] = []
    round: int = 0


_DRAFTS: dict[str, Any] = {f"drafts_{release}": (Annotated[list[str], operator.add], []) for release in _RELEASES}
order: Graph[Any] = Graph("order", create_model("Order", __base__=Order, **_DRAFTS))


@order.step(retry=Retry(attempts=4, delay=0.1))
async def plan(state: Order, ctx: Context) -> dict[str, Any]:
    token = await ctx.once("book", partial(work, ctx, once=True), ref=f"plan-{state.round}")
    await asyncio.sleep(WORK)
    if state.round and ctx.attempt == 1:
        raise ConnectionError("the step failed after its call")
    return {"log": [token]}


@order.step(after=plan, retry=Retry(attempts=4, delay=0.1))
async def draft(state: Order, ctx: Context) -> dict[str, Any]:
    await ctx.llm(f"Draft {state.round}", model="scripted", instructions=f"{ctx.session_id} graph")
    token = await work(ctx, f"draft-{state.round}")
    return {"log": [token], f"drafts_{RELEASE}": [token]}


@order.step(after=plan, idempotent=False)
async def charge(state: Order, ctx: Context) -> dict[str, Any]:
    return {"log": [await work(ctx, f"charge-{state.round}", effect=True)]}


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
        await work(ctx, "make")
        return Ask("Who takes it?", into="taken_by", deadline=DEADLINE, default=NOBODY)

    @offer.step(after=make)
    async def close(state: Offer, ctx: Context) -> None:
        await work(ctx, "close")

    return offer


# A short history, so that most sessions continue as new at least once.
plugin = Threadline(
    clerk,
    order,
    *map(_offer, _RELEASES),
    *([witnessed.payables()] if _INWORKER else []),
    *hosted.programs(os.environ.get("CHAOS_FRAMEWORKS", "").split()),
    max_history_events=120,
    recover_within=RECOVER_WITHIN,
    rollback_after=ROLLBACK_AFTER,
)

for _program in plugin.programs.values():
    _program.batch = bool(os.environ.get("CHAOS_BATCH"))

if _INWORKER:
    traps.install()
    afflictions.install()
    sabotage.install(os.environ.get("CHAOS_BREAK"))
