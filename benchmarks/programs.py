"""The threadline programs that are measured."""

import asyncio
import ctypes
import operator
import os
import time
from typing import Annotated

from pydantic import BaseModel

from benchmarks.clerk import clerk, pay
from benchmarks.workload import CROWD, READER, SLOW, TALKER, note, read_page, square
from threadline import Agent, Ask, Goto, Graph, Limits, Model, Threadline, Window, tool

SHORT_RUNS = "BENCHMARK_SHORT_RUNS"  # if set, even a short session continues as new

_ENDLESS = Limits(steps=10**6)


def _reader(window: Window | None = None, batch: bool = False) -> Agent:
    model = Model(READER, stream=SLOW in os.environ)  # as the peers call it
    return Agent("reader", model=model, tools=[tool(read_page)], limits=_ENDLESS, window=window, batch=batch)


reader, batched_reader = _reader(), _reader(batch=True)
foreman = Agent("foreman", model=clerk.model, tools=[pay, _reader(Window(tokens=4000))], limits=_ENDLESS)


@tool(idempotent=False)
def burn(number: int, seconds: float) -> int:
    """Use so much CPU, in plain Python."""
    note("began", number, os.getpid())
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))
    note("ended", number, os.getpid())
    return number


@tool(idempotent=False)
def hold(number: int, seconds: float) -> int:
    """Keep every other thread of the interpreter from running, as a C extension can."""
    note("began", number, os.getpid())
    ctypes.PyDLL(None).sleep(int(seconds))
    note("ended", number, os.getpid())
    return number


@tool
async def echo(number: int, seconds: float) -> int:
    """Give the number back."""
    note(number)
    await asyncio.sleep(seconds)
    return number


crowd = Agent("crowd", model=Model(CROWD, stream=False), tools=[burn, hold, echo])
talker = Agent("talker", model=Model(TALKER))


class Naps(BaseModel):
    seconds: list[float]  # of each step that is still to come


naps = Graph("naps", Naps)


@naps.step(goes_to="nap")
async def nap(state: Naps) -> Goto:
    await asyncio.sleep(state.seconds[0])
    note(state.seconds[0])
    return Goto("nap" if state.seconds[1:] else None, update={"seconds": state.seconds[1:]})


class Count(BaseModel):
    until: int
    seconds: float | None = None  # if set, each step notes its start in the ledger and then takes so long
    stamps: Annotated[list[str], operator.add] = []


counter = Graph("counter", Count, limits=_ENDLESS)


@counter.step(goes_to="count")
async def count(state: Count) -> Goto:
    number, now = len(state.stamps) + 1, f"{time.time():.6f}"
    if state.seconds is not None:
        note(os.getpid(), number, now)
        await asyncio.sleep(state.seconds)
    return Goto("count" if number < state.until else None, update={"stamps": [now]})


class Draft(BaseModel):
    text: str
    verdict: str = ""


review = Graph("review", Draft)


@review.step()
def look(state: Draft) -> Ask:
    return Ask("Is it right?", into="verdict")


@tool(approval=True)
def refund(order_id: str, amount: int) -> str:
    return "Refunded."


refunds = Agent("refunds", model="scripted", tools=[refund])


class Squares(BaseModel):
    numbers: list[int]
    squares: list[int] = []


def _squares(batch: bool) -> Graph[Squares]:
    graph = Graph("squares", Squares, batch=batch)
    graph.map(square, over=lambda state: state.numbers, into="squares")
    return graph


squares, batched_squares = _squares(batch=False), _squares(batch=True)


_SHORT_RUNS = {"max_history_events": 100} if SHORT_RUNS in os.environ else {}
plugin = Threadline(clerk, foreman, crowd, naps, counter, review, squares, talker, **_SHORT_RUNS)
