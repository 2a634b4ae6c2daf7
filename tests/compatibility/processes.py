"""The graphs whose sessions are saved from format 2 on. Saved sessions go on under them, so only add to them."""

import operator
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from threadline import Abort, Approval, Ask, Context, Goto, Graph, Sleep, Wait

effects = []


class Invoice(BaseModel):
    ref: str
    amount: int = 0
    ok: bool = False
    status: str = "new"


# Maps, a subgraph and events

settle = Graph("settle", Invoice)


def release(state: Invoice) -> dict:
    effects.append(f"release {state.ref}")
    return {"status": "released"}


@settle.step(undo=release, retry=1)
def hold(state: Invoice) -> dict:
    if state.amount < 0:
        raise ValueError("The amount is negative")
    effects.append(f"hold {state.ref}")
    return {"status": "held"}


@settle.step(after=hold)
def await_bank(state: Invoice) -> Wait:
    return Wait(f"settled:{state.ref}", into="ok")


class Total(BaseModel):
    amounts: list[int]
    total: int = 0


totals = Graph("totals", Total)


@totals.step()
def add_up(state: Total) -> dict:
    return {"total": sum(state.amounts)}


class Ledger(BaseModel):
    invoices: list[Invoice]
    taxes: list[Decimal] = []
    settled: list[Invoice] = []
    summed: Total | None = None


def tax(invoice: Invoice) -> Decimal:
    return Decimal(invoice.amount) / 5


payables = Graph("payables", Ledger)
_settled = payables.map(settle, over=lambda s: s.invoices, into="settled")
_taxed = payables.map(tax, over=lambda s: s.settled, into="taxes", after=_settled)
payables.subgraph(totals, input=lambda s: {"amounts": [i.amount for i in s.settled]}, into="summed", after=_taxed)

# Recorded calls, sleep and undo

saga = Graph("saga", Invoice)
saga.step(undo=release)(hold)


def charge(ref: str) -> tuple[str, date]:
    effects.append(f"charge {ref}")
    return f"receipt for {ref}", date(2026, 1, 2)


@saga.step(after=hold)
def cool_off(state: Invoice) -> Sleep:
    return Sleep(0.2 if state.amount else datetime(2100, 1, 1, tzinfo=UTC))


@saga.step(after=cool_off, retry=2, on_error="give_up")
async def transfer(state: Invoice, ctx: Context) -> dict:
    await ctx.once("charge", charge, state.ref)
    raise ConnectionError("The bank is down")


@saga.step()
def give_up(state: Invoice, ctx: Context) -> Abort:
    return Abort(ctx.failure.message)


# Several approvers

four_eyes = Graph("four_eyes", Invoice)
_finance = Approval(count=2, roles=["finance"], escalate_after=0.2, escalate_to=["cfo"])


@four_eyes.step()
def ask(state: Invoice) -> Ask:
    return Ask("Pay it?", into="ok", approval=_finance, covers=["amount"])


@four_eyes.step(after=ask)
def book(state: Invoice, ctx: Context) -> dict:
    return {"status": f"approved by {' and '.join(made.by for made in ctx.decisions)}"}


# A batch, deltas and tagged values


class Draft(BaseModel):
    text: str = ""
    pages: int = 0
    due: str | date = ""
    price: float | Decimal = 0.0
    ok: bool = False
    seen: str = ""


drafting = Graph("drafting", Draft, batch=True)


@drafting.step(goes_to=["write", "review"])
def write(state: Draft, ctx: Context) -> Goto:
    update = {"text": state.text + f"Page {state.pages}. " * 400, "pages": state.pages + 1, "price": Decimal("1.10")}
    return Goto(write if state.pages < 2 else review, update)


@drafting.step(start=False)
def review(state: Draft) -> Ask:
    return Ask("Publish it?", into="ok")


@drafting.step(after=review)
def publish(state: Draft) -> dict:
    return {"seen": f"{len(state.text)} {state.due!r} {state.price!r}"}


# A write that is kept while a deploy lacks its field


class WithoutNotes(BaseModel):
    ok: bool = False


class WithNotes(WithoutNotes):
    notes: Annotated[list[str], operator.add] = []


def _survey(model):
    graph = Graph("survey", model)
    graph.step(name="comment")(lambda state: Ask("Any notes?", into="notes"))
    graph.step(name="confirm", after="comment")(lambda state: Ask("Is that all?", into="ok"))
    return graph


survey, survey_without_notes = _survey(WithNotes), _survey(WithoutNotes)

PROGRAMS = [payables, saga, four_eyes, drafting, survey]
