"""What the clerk's tools do, whichever framework calls them."""

import asyncio
import time

from tests.chaos import afflictions, traps
from tests.chaos.ledger import recorded, story_name
from threadline import Context

WORK = 0.15  # seconds, so that faults land inside steps
WIRE_TIMEOUT = 1.0


async def work(ctx: Context, ref: str, **facts: bool | int) -> str:
    with recorded(ctx, ref, **facts) as token:
        afflictions.in_step()
        await asyncio.sleep(WORK)
    return token


async def look_up(ctx: Context, ref: str) -> str:
    with recorded(ctx, ref) as token:
        await ctx.memory.put((story_name(ctx),), ref, token)
        await asyncio.sleep(WORK)
    return token


async def pay(ctx: Context, ref: str, amount: int, shaky: bool) -> str:
    with recorded(ctx, ref, effect=True, amount=amount) as token:
        await asyncio.sleep(WORK)
        if shaky and ctx.attempt == 1:
            raise ConnectionError("the bank hung up after taking the payment")
    return token


def wire(ctx: Context, ref: str, amount: int) -> str:
    with recorded(ctx, ref, effect=True, amount=amount) as token:
        afflictions.in_step()
        time.sleep(WIRE_TIMEOUT + 1 if traps.take(traps.SLOW_PAYMENT) else WORK)
    return token
