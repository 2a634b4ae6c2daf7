"""What a person decides about an ask, and how soon."""

import math
import random
import time
import uuid
from typing import Any

from tests.chaos.app import DEADLINE
from tests.chaos.story import Decision, Story
from threadline.journal.records import OpenAsk
from threadline.logic.views import SessionView

_TOO_LATE = DEADLINE + 0.3  # and yet often before the workflow's timer has been acted on


def choose(story: Story, view: SessionView, ask: OpenAsk, rng: random.Random) -> Decision:
    """What it allows is added to the story."""
    arguments: dict[str, Any] = ask.arguments or {}
    by, now, dice = f"person-{uuid.uuid4().hex[:8]}", time.monotonic(), rng.random()

    def decision(verdict: Any, after: float = 0, **details: Any) -> Decision:
        return Decision(ask.id, ask.asked_at, by, verdict, details, now, now + after)

    def approval(change: bool, after: float = 0) -> Decision:
        changed = arguments | {"amount": arguments["amount"] + 1000} if change else None
        story.approved.setdefault(arguments["ref"], set()).add((changed or arguments)["amount"])
        return decision("approve", after, arguments=changed)

    if ask.deadline:
        return decision("answer", 0 if dice < 0.35 else _TOO_LATE if dice < 0.8 else math.inf, value=by)
    if ask.kind == "question":
        return decision("answer", dice, value=f"{ask.question}@person")  # so that backups find it open
    if ask.kind == "unknown_outcome":
        ref = arguments.get("ref") or f"charge-{(view.state or {})['round']}"
        if dice < 0.4:
            return decision("answer", value=f"{ref}@person" if arguments else {"log": [f"{ref}@person"]})
        story.reruns[ref] = story.reruns.get(ref, 0) + 1
        patient = ask.tool == "wire" and dice > 0.7  # so that a late result can come first
        return approval(dice < 0.7, 2 if patient else 0) if arguments and not ask.call else decision("approve")
    if dice < 0.2 and arguments["ref"] != "pay-0-0":
        return decision("reject", reason=f"{arguments['ref']}@rejected")
    return approval(dice < 0.5)
