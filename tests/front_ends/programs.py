"""What the front ends talk to."""

import operator
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel

from threadline import Agent, Approval, Ask, Blocked, Context, Graph, Threadline, Wait, tool


@tool
def look_up(order: str = "A1") -> dict:
    return {"order": order, "total": 40}


@tool(approval=True)
def refund(amount: int) -> str:
    return f"Refunded {amount}."


@tool(approval=Approval(roles=["finance"]))
def write_off() -> str:
    return "Written off."


@tool
def which_order() -> Ask:
    return Ask("Which order?")


@tool
def settle() -> Wait:
    return Wait("bank.settled", deadline=timedelta(days=3))


@tool(idempotent=False)
def wire() -> str:
    raise ConnectionError("db-7.internal hung up")


@tool
def whoami(ctx: Context) -> dict:
    return dict(ctx.context)


def screen(text, ctx):
    if "password" in text:
        raise Blocked("I can't help with that.")


def mask(text, ctx):
    return text.replace("4242", "****")


billing = Agent("billing", model="m", tools=[refund])
support = Agent(
    "support",
    model="m",
    tools=[look_up, refund, write_off, which_order, settle, wire, whoami],
    handoffs=[billing],
    check_input=screen,
)
masked = Agent("masked", model="m", check_output=mask)


class Claim(BaseModel):
    amount: int
    payee: str = ""
    log: Annotated[list[str], operator.add] = []


claim = Graph("claim", Claim)


@claim.step(start=True)
def name_payee(state: Claim) -> Ask:
    return Ask("Who is paid?", into="payee")


@claim.step(after=name_payee)
def confirm(state: Claim) -> Ask:
    return Ask(f"Pay {state.amount}?")


@claim.step(after=confirm)
def pay(state: Claim) -> dict:
    return {"log": [f"paid {state.amount} to {state.payee}"]}


plugin = Threadline(support, claim)
