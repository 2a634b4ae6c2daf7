"""The example application's own `payables`, with each step noted in the ledger. Only workers load it.

Release N adds the field `note_N` to an invoice's state, so a deploy meets graphs that are half way.
"""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pydantic import create_model

from activities import invoices
from tests.chaos import afflictions
from tests.chaos.ledger import RELEASE, recorded
from tests.chaos.story import SETTLE_WITHIN, fate_of
from threadline import Context, Graph

_WORK = 0.1  # seconds after the call to the bank, so that faults land between it and the step's end
_HEAD_START = 0.8  # seconds, for an event that is to come early


def _witnessed(step: Callable[..., Any]) -> Callable[..., Any]:
    name, takes_context = step.__name__, "ctx" in step.__annotations__

    def witnessed(state: Any, ctx: Context) -> Any:
        fate = fate_of(state.id) if name == "pay" else None
        with recorded(ctx, f"{name}-{state.id}", amount=int(state.amount)):
            afflictions.in_step()
            if fate == "down":
                raise ConnectionError("the bank is down")
            result = step(state, ctx) if takes_context else step(state)
            time.sleep(_HEAD_START if fate == "early" else _WORK)
        return result

    witnessed.__name__ = name
    return witnessed


def payables() -> Graph[Any]:
    notes: dict[str, Any] = {f"note_{release}": (str, "") for release in range(RELEASE + 1)}
    payment = create_model("Payment", __base__=invoices.Payment, **notes)
    steps = ("place_hold", "release_hold", "pay", "settle")
    vars(invoices).update(
        {name: _witnessed(getattr(invoices, name)) for name in steps},
        Payment=payment,
        Payables=create_model("Payables", __base__=invoices.Payables, payments=(list[payment], [])),
        SETTLE_WITHIN=timedelta(seconds=SETTLE_WITHIN),
    )
    from workflows.payables import payables

    return payables
