"""A hosted turn under seeded sequences of decisions and failures."""

import asyncio
import random
from collections import Counter

import pytest

from tests.hosts.tiny import tiny
from threadline import Rules
from threadline.diagnosis.verify import verify
from threadline.testing import local

NEED_APPROVAL = (2, 3, 5)


def program(dice, runs):
    scopes = []

    async def pay(amount):
        runs[amount] += 1
        if dice.random() < 0.3:
            raise ConnectionError("reset")
        return "paid"

    async def delegate():
        return await scopes[-1].call("pay", amount=5)

    async def first(scope, values):
        await asyncio.gather(*(scope.call("pay", amount=amount) for amount in (1, 2, 3)))
        if dice.random() < 0.3:
            raise RuntimeError("a bug")

    async def second(scope, values):
        scopes.append(scope)
        await scope.call("pay", amount=4)
        await scope.run.ask(scope.name, "second", "Go on?")
        await scope.call("delegate")
        scope.say("Done.")

    rules = {"pay": Rules(approval=lambda arguments: arguments["amount"] in NEED_APPROVAL)}
    return tiny(first, second, tools=[pay, delegate], rules=rules, converses=True)


@pytest.mark.parametrize("seed", range(25))
async def test_a_payment_runs_only_as_often_as_it_was_allowed_to(seed):
    dice, runs = random.Random(seed), Counter()
    allowed = Counter({1: 1, 4: 1})
    async with local(program(dice, runs)) as client:
        session = client.session("s", "tiny")
        view = await session.send("Pay")
        for _ in range(60):
            if view.status in ("idle", "cancelled"):
                break
            ask = dice.choice(view.asks) if view.asks else None
            if dice.random() < 0.03:
                view = await session.cancel()
            elif view.status == "failed":
                view = await session.resume()
            elif dice.random() < 0.7:
                allowed[(ask.arguments or {}).get("amount")] += 1
                view = await session.approve(ask.id)
            elif ask.kind == "unknown_outcome" and dice.random() < 0.5:
                view = await session.answer(ask.id, "it went through")
            else:
                view = await session.reject(ask.id)
            assert not runs - allowed
        assert view.status in ("idle", "cancelled") and not view.asks
        if view.status == "idle":
            del allowed[None]
            assert (view.reply, runs) == ("Done.", allowed)
        assert await session.history() and await verify(client, "s") == []
