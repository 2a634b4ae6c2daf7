"""The outside of a `payables` session: its invoices, those who approve or cancel, and the bank's events."""

import asyncio
import math
import random
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from activities import bank
from tests.chaos.story import SETTLE_WITHIN, Batch, Event, Story, Vote, fate_of
from threadline import Session
from threadline.errors import ThreadlineError
from threadline.logic.views import SessionView

Send = Callable[[Callable[[], Awaitable[object]]], Awaitable[None]]  # patiently, and now and then twice

# What the bank does with a payment. It settles those that are "lost", and their events never come.
_FATES = ("prompt", "prompt", "early", "early", "twice", "late", "lost", "refused", "silent", "down")
_AMOUNTS = (250, 10_000, 10_001, 50_000)
# Who decides on an invoice, in turn. The intern has no role, and the auditor rejects.
_PANELS = (
    ("dana", "erik"),
    ("dana", "dana", "erik"),
    ("dana", "intern", "erik"),
    ("intern", "erik", " Erik", "dana"),
    ("dana", "Dana", "auditor"),
    ("erik", "intern", "auditor"),
)
_BETWEEN_VOTES = 0.4  # seconds
_AGAIN_AFTER = 1.5


def draw(story: Story, rng: random.Random) -> Batch:
    ids = [f"{story.id}-{number}-{rng.choice(_FATES)}" for number in range(rng.randint(2, 5))]
    cancel_at = time.monotonic() + rng.uniform(0.3, 6) if rng.random() < 0.3 else math.inf
    return Batch({id: rng.choice(_AMOUNTS) for id in ids}, {id: rng.choice(_PANELS) for id in ids}, cancel_at)


def as_input(batch: Batch) -> dict[str, Any]:
    return {"invoices": [{"id": id, "amount": amount} for id, amount in batch.amounts.items()]}


async def attend(batch: Batch, session: Session, view: SessionView, send: Send) -> None:
    """One try at whatever is due. A panel whose ask is still open when all have spoken begins again."""

    async def act(action: Callable[..., Awaitable[object]], **details: Any) -> None:
        with suppress(ThreadlineError):
            await action(wait=False, **details)

    if batch.cancel_at <= time.monotonic():
        batch.cancel_at = time.monotonic() + _AGAIN_AFTER
        await send(partial(act, session.cancel))
    for ask in view.asks:
        invoice = (ask.arguments or {})["id"]
        panel, votes = batch.panels[invoice], batch.votes.setdefault(invoice, [])
        turn = len(votes) % len(panel)
        if not votes or time.monotonic() > votes[-1].sent + (_BETWEEN_VOTES if turn else _AGAIN_AFTER):
            by = panel[turn]
            votes.append(vote := Vote(by, by != "auditor", [] if by == "intern" else ["finance"], time.monotonic()))
            decide = session.approve if vote.approves else session.reject
            await send(partial(act, decide, ask=ask.id, seal=ask.seal, by=by, roles=vote.roles))


async def be_the_bank(story: Story, session: Session, send: Send) -> None:
    """It knows only its own books, and takes no notice of what the session waits for."""
    batch, seen = story.batch, set[str]()
    assert batch

    async def process(hold: bank.Hold) -> None:
        if (fate := fate_of(hold.invoice)) == "silent":
            return
        await asyncio.sleep({"early": 0, "late": SETTLE_WITHIN + 0.5}.get(fate, 0.5))
        settled = fate != "refused" and await asyncio.to_thread(bank.settle, hold.id) == "paid"
        if fate == "lost":
            return
        event = batch.events[hold.invoice] = Event({"settled": settled, "reason": uuid.uuid4().hex[:8]})
        for _ in range(2 if fate == "twice" else 1):
            await send(partial(notify, hold, event))

    async def notify(hold: bank.Hold, event: Event) -> None:
        await session.notify(f"bank.settled:{hold.id}", event.value, message_id=hold.id, wait=False)
        event.accepted = min(event.accepted, time.monotonic())

    async with asyncio.TaskGroup() as payments:
        while story.attended:
            for hold in await asyncio.to_thread(bank.holds):
                if hold.invoice in batch.amounts and hold.status == "sent" and hold.id not in seen:
                    seen.add(hold.id)
                    payments.create_task(process(hold))
            await asyncio.sleep(0.2)
