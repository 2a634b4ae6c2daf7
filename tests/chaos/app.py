"""The application that the workers run. CHAOS_VERSION stands for a deploy: prompts, tools and state differ."""

import asyncio
import operator
import os
from typing import Annotated, Any

from pydantic import BaseModel

from tests.chaos import sabotage, traps
from tests.chaos.ledger import record
from threadline import Agent, Ask, Context, Goto, Graph, Retry, Threadline, tool

VERSION = int(os.environ.get("CHAOS_VERSION", "0"))
ROUNDS = 2
_WORK = 0.15  # seconds, so that faults land inside steps


@tool
async def look_up(ctx: Context, ref: str) -> str:
    token = record(ctx, ref)
    await asyncio.sleep(_WORK)
    return token


@tool(approval=True)
async def pay(ctx: Context, ref: str, amount: int, shaky: bool) -> str:
    token = record(ctx, ref, effect=True, amount=amount)
    await asyncio.sleep(_WORK)
    if shaky and ctx.attempt == 1:
        raise ConnectionError("the bank hung up after taking the payment")
    return token


@tool
def unused() -> None:
    """Only some deploys have this."""


clerk = Agent(
    "clerk",
    model="scripted",
    instructions=lambda ctx: f"{ctx.session_id} version {VERSION}",
    tools=[look_up, pay, *([unused] if VERSION % 2 else [])],
    retry=Retry(attempts=4, delay=0.1),
)


class Order(BaseModel):
    log: Annotated[list[str], operator.add] = []
    round: int = 0


class LaterOrder(Order):
    note: str = ""


order: Graph[Any] = Graph("order", LaterOrder if VERSION % 2 else Order)


async def _work(ctx: Context, name: str, round: int, effect: bool = False) -> dict[str, Any]:
    token = record(ctx, f"{name}-{round}", effect)
    await asyncio.sleep(_WORK)
    return {"log": [token]}


@order.step()
async def plan(state: Order, ctx: Context) -> dict[str, Any]:
    return await _work(ctx, "plan", state.round)


@order.step(after=plan, retry=Retry(attempts=4, delay=0.1))
async def draft(state: Order, ctx: Context) -> dict[str, Any]:
    await ctx.llm(f"Draft {state.round}", model="scripted", instructions=f"{ctx.session_id} graph")
    return await _work(ctx, "draft", state.round)


@order.step(after=plan, idempotent=False)
async def charge(state: Order, ctx: Context) -> dict[str, Any]:
    return await _work(ctx, "charge", state.round, effect=True)


@order.step(after=[draft, charge])
def confirm(state: Order) -> Ask:
    return Ask(f"confirm-{state.round}", into="log")


@order.step(after=confirm, goes_to=plan)
def repeat(state: Order) -> Goto:
    return Goto(plan if state.round + 1 < ROUNDS else None, update={"round": state.round + 1})


# A short history, so that most sessions continue as new at least once.
plugin = Threadline(clerk, order, max_history_events=120)

if "CHAOS_FOLDER" in os.environ:
    traps.install()
    sabotage.install(os.environ.get("CHAOS_BREAK"))
