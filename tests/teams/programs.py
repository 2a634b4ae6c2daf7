"""A payment that waits for one approver, or for two with a role."""

from pydantic import BaseModel

from tests.support import note
from threadline import Agent, Approval, Ask, Context, Graph, Wait, tool


class Payment(BaseModel):
    amount: int = 0
    four_eyes: bool = False
    ok: bool = False
    verified: list[bool] = []


payment = Graph("payment", Payment)


@payment.step(start=True)
def confirm(state: Payment):
    return Ask("Pay it?", into="ok", approval=Approval(count=2, roles=["finance"]) if state.four_eyes else None)


@payment.step(after=confirm)
def pay(state: Payment, ctx: Context):
    return {"verified": [decision.verified for decision in ctx.decisions]}


counting = Graph("counting", Payment)


@counting.step(start=True)
def count(state: Payment):
    return Ask("How much?", into="amount")


@counting.step(after=count)
def recount(state: Payment):
    return Wait("counted", into="amount")


@tool(approval=True)
def refund(amount: int) -> str:
    """Refund an order."""
    note("refund", amount=amount)
    return "refunded"


desk = Agent("desk", model="m", tools=[refund])
