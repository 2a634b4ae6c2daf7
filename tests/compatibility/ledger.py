"""Programs for workers of any release. They use only the first one's interface, and note which process ran them."""

import os

from pydantic import BaseModel

import threadline
from tests.support import gate, note
from threadline import Agent, Ask, Context, Graph, tool
from threadline.testing import call


def ran(name, ctx, **details):
    note(name, session=ctx.session_id, pid=os.getpid(), code=threadline.__file__, **details)


@tool(approval=True)
async def pay(ctx: Context, amount: int) -> str:
    earlier = await ctx.memory.get(("paid",), ctx.session_id)
    await ctx.memory.put(("paid",), ctx.session_id, [*(earlier.value if earlier else []), amount])
    ran("pay", ctx, amount=amount)
    return "paid"


@tool(idempotent=False)
async def fetch(ctx: Context, size: int) -> str:
    ran("fetch", ctx)
    await gate("fetch")
    return "x" * size


payer = Agent("payer", model="scripted", tools=[pay, fetch])


class Form(BaseModel):
    attachment: str = ""
    first: str = ""
    second: str = ""


form = Graph("form", Form)


@form.step()
def one(state: Form, ctx: Context) -> Ask:
    ran("one", ctx)
    return Ask("First?", into="first")


@form.step(after=one)
def two(state: Form, ctx: Context) -> Ask:
    ran("two", ctx, saw=[len(state.attachment), state.first])
    return Ask("Second?", into="second")


def script(request):
    """Two payments, each asked for once the last has its result."""
    results = sum(message["role"] == "tool" for message in request.messages)
    return call("pay", amount=100 * (results + 1)) if results < 2 else "Done."
