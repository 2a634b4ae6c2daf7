"""An agent that pays once it has approval. Release 1.0 can run this file too."""

import os

from benchmarks.workload import BATCH, CLERK, note
from threadline import Agent, Context, Model, Threadline, tool


@tool(approval=True)
async def pay(ctx: Context, amount: int) -> str:
    """Pay an amount."""
    note(ctx.session_id, amount)
    return "Paid."


_OPTIONS = {"batch": True} if BATCH in os.environ else {}
clerk = Agent("clerk", model=Model(CLERK, stream=False), tools=[pay], **_OPTIONS)
plugin = Threadline(clerk)
