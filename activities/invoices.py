"""The payables graph's state and steps."""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, Field, field_validator

from activities import bank
from threadline import Abort, Approval, Ask, Context, Wait

APPROVAL_ABOVE = Decimal(10_000)
SETTLE_WITHIN = timedelta(days=3)


class Invoice(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    amount: Decimal = Field(gt=0, decimal_places=2)


class Receipt(BaseModel):
    """What the bank's event carries."""

    settled: bool
    reason: str = "The bank refused it."


class Payment(Invoice):
    hold: str = ""
    status: bank.Status | None = None  # always as the bank gave it
    receipt: Receipt | None = None
    problem: str = ""


class Payables(BaseModel):
    invoices: list[Invoice]
    payments: list[Payment] = []

    @field_validator("invoices")
    @classmethod
    def _each_once(cls, invoices: list[Invoice]) -> list[Invoice]:
        if len({invoice.id for invoice in invoices}) < len(invoices):
            raise ValueError("two invoices have the same id")
        return invoices


def place_hold(state: Payment, ctx: Context) -> dict[str, str]:
    return {"hold": bank.hold(state.id, state.amount, key=ctx.idempotency_key), "status": "held"}


# An undo gets the state as its step left it, and a cancel undoes finished invoices too.
# So only the bank can know that it is too late, and it never releases what it has paid.
def release_hold(state: Payment) -> dict[str, str]:
    return {"status": bank.release(state.hold)}


def get_approval(state: Payment) -> Ask | None:
    if state.amount <= APPROVAL_ABOVE:
        return None
    two_people = Approval(count=2, roles=["finance"])  # one rejection aborts this invoice, and no other
    return Ask(f"Pay {state.amount} for {state.id}?", approval=two_people, covers=["id", "amount"])


def pay(state: Payment) -> Wait:
    sent = {"status": bank.send(state.hold)}
    return Wait(f"bank.settled:{state.hold}", into="receipt", update=sent, deadline=SETTLE_WITHIN, default=None)


def settle(state: Payment) -> dict[str, str] | Abort:
    if state.receipt and state.receipt.settled:
        return {"status": bank.settle(state.hold)}
    problem = state.receipt.reason if state.receipt else "The bank didn't answer in time."
    return Abort(problem, update={"problem": problem})


def give_up(state: Payment, ctx: Context) -> Abort:
    assert ctx.failure
    return Abort(ctx.failure.message, update={"problem": ctx.failure.message})
