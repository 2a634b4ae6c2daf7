"""The programs whose sessions are saved. Between them they write every type of entry."""

import operator
from typing import Annotated

from pydantic import BaseModel

from threadline import Agent, Ask, Context, Goto, Graph, Limits, ToolError, Window, tool
from threadline.testing import HttpError, call

paid = []


@tool(fresh_for=0)
async def look_up(ctx: Context, order: str) -> dict:
    if order == "missing":
        raise ToolError("no such order")
    await ctx.memory.put(("orders",), order, {"seen": True})
    return {"total": 120, "note": "x" * 140_000 if order == "large" else ""}


@tool(approval=True)
def refund(amount: int) -> str:
    paid.append(amount)
    return "refunded"


class Verdict(BaseModel):
    fine: bool


judge = Agent("judge", model="scripted", instructions="Judge.", output=Verdict)
support = Agent(
    "support",
    model="scripted",
    instructions=lambda ctx: "Help.",
    tools=[look_up, refund, judge],
    on_ask=lambda notice: None,
)
chatter = Agent("chatter", model="scripted", instructions="Chat.", window=Window(tokens=100, summarise=True))


class Tally(BaseModel):
    items: Annotated[list[str], operator.add] = []
    count: int = 0


def odd_or_zero(state):
    return state.count % 2 or not state.count


tally = Graph("tally", Tally, limits=Limits(steps=12), invariants=[odd_or_zero])


@tally.step(goes_to="count")
def count(state: Tally) -> Goto | None:
    return Goto(count, {"count": state.count + 1}) if state.count < 12 else None


@tally.step(after=count)
async def ask(state: Tally, ctx: Context) -> Ask:
    return Ask("More?", into="items", update={"items": [await ctx.llm("A word", model="scripted")]})


PROGRAMS = [support, chatter, tally]
_errors = {"Busy": HttpError(429, headers={"retry-after-ms": "10"}), "Locked": HttpError(401)}


def script(request):
    last = request.messages[-1]
    if request.instructions and request.instructions.startswith("Judge."):
        return '{"fine": true}' if len(request.messages) > 1 else "Fine."
    if last["role"] == "tool":
        return "Done."
    return _errors.pop(last["content"], None) or {
        "Refund": [call("look_up", order="A"), call("look_up", order="missing"), call("refund", amount=120)],
        "Large": call("look_up", order="large"),
        "Judge": call("judge", request="Is it fine?"),
    }.get(last["content"], "A reply. " * 30)
