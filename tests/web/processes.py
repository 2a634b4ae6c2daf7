"""A process with all that the page must show, and a way to run it into a store with no server."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from tests.processes.rig import Notes, Run
from tests.tracing.journals import Journal
from threadline import Abort, Approval, Ask, Graph, Sleep, Wait
from threadline.journal import entries as e
from threadline.logic.engine.facts import Outcome

TWO = Approval(count=2, roles=["finance"], escalate_after=timedelta(hours=1), escalate_to=["cfo"])


class Invoice(BaseModel):
    ref: str
    amount: int = 100
    twist: str = ""
    note: str = ""
    ok: bool = True
    receipt: Any = None


class Batch(BaseModel):
    rows: list[Any] = []
    note: str = "the batch's own"
    results: list[Any] = []


invoice = Graph("invoice", Invoice)


def release(state):
    return {"note": "hold released"}


@invoice.step(undo=release)
async def hold(state, ctx):
    return {"note": await ctx.once("reserve", lambda ref: f"hold on {ref}", state.ref)}


@invoice.step(after=hold, retry=1)
def review(state):
    if state.twist == "broken":
        raise OSError("The ledger is down")
    if state.twist == "refused":
        return Abort("The supplier is blocked")
    return Ask(f"Pay {state.ref}?", into="ok", approval=TWO, covers=["amount"]) if state.amount > 10_000 else None


@invoice.step(after=review, retry=1, on_error="tell_finance")
def pay(state):
    if state.twist == "bounced":
        raise OSError("The account is closed")
    return {"bank": Wait(f"settled:{state.ref}", into="receipt"), "later": Sleep(timedelta(days=3))}.get(state.twist)


@invoice.step(start=False)
def tell_finance(state):
    return {"note": "finance was told"}


def over_rows(name, each, **options):
    graph = Graph(name, Batch)
    graph.map(each, over=lambda state: state.rows, into="results", name="pay_all", **options)
    return graph


payables = over_rows("payables", invoice)


def invoices(*twists):
    """Each is a twist, or an amount."""
    return [
        {"ref": f"INV-{n}", "amount" if isinstance(given, int) else "twist": given} for n, given in enumerate(twists)
    ]


class Process(Journal):
    """Its functions really run, in event loops of their own, so an async test calls it in a thread."""

    result_of = Run.result_of

    def __init__(self, store, program=payables, id="batch"):
        program.check()
        super().__init__(id, program, store)
        self.notes, self.now = Notes(), datetime.now(UTC) - timedelta(minutes=30)

    def do(self, name, **payload):
        return self.signal(name, **payload).rest()

    def rest(self):
        while self.state.busy:
            self.step()
        return self

    def step(self):
        """End every attempt that is under way."""
        return self.advance(*[self._outcome(step) for step in self.state.in_order() if step.running], seconds=0.1)

    def _outcome(self, step):
        inside, result = self.result_of(type("Attempt", (), {"step": step.id, "number": step.attempts}))
        times = {"started_at": self.now, "ended_at": self.now + timedelta(seconds=0.1)}
        inside = tuple(entry.model_copy(update=times) for entry in inside)
        end = e.Faulted if "fault" in result else e.Finished
        return Outcome(end(step=step.id, attempt=step.attempts, **times, **result), inside)
