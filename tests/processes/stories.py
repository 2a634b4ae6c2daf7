"""One process with a little of everything, for the tests of its readers. Its data all say SECRET."""

from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from tests.processes.rig import Run
from threadline import Abort, Approval, Ask, Graph, Sleep, Wait


class Check(BaseModel):
    ref: str
    note: str = ""


class Invoice(BaseModel):
    ref: str
    note: str = ""
    ok: bool = False
    kyc: Check | None = None
    receipt: Any = None


class Batch(BaseModel):
    rows: list[Any] = []
    note: str = ""
    results: list[Any] = []


def release(state):
    return {"note": "released SECRET"}


def charge(ref):
    return f"charged {ref}"


def payables():
    kyc = Graph("kyc", Check)
    kyc.step(name="screen")(lambda s: {"note": "screened SECRET"})

    pay = Graph("pay", Invoice)
    pay.subgraph(kyc, input=lambda s: {"ref": s.ref}, into="kyc")
    pay.step(name="hold", after="kyc", undo=release)(lambda s: {"note": "held SECRET"})

    @pay.step(after="hold")
    def review(state):
        if state.ref.endswith("bad"):
            return Abort("The bank refused SECRET")
        if state.ref.endswith("big"):
            two = Approval(count=2, roles=["finance"], escalate_after=timedelta(days=1), escalate_to=["cfo"])
            return Ask(f"Pay {state.ref}?", into="ok", approval=two)
        return Sleep(timedelta(hours=1)) if state.ref.endswith("slow") else None

    @pay.step(after="review")
    async def wire(state, ctx):
        await ctx.once("charge", charge, state.ref)
        return Wait(f"settled:{state.ref}", into="receipt")

    graph = Graph("payables", Batch)
    graph.step(name="load", undo=release)(lambda s: {"note": "loaded SECRET"})
    graph.map(pay, over=lambda s: s.rows, into="results", after="load", name="pay_all")
    return graph


def waiting():
    """Item 0 waits for an event, 1 for two approvers and 2 for a time. Item 3 is aborted."""
    return Run(payables()).start({"rows": [{"ref": f"SECRET-{name}"} for name in ("a", "big", "slow", "bad")]})


def finished():
    run = waiting()
    run.notify("settled:SECRET-slow", "early SECRET")
    run.decide("approve", "dana", roles=["finance"], reason="fine SECRET")
    run.later(days=1)
    run.decide("approve", "eve", roles=["cfo"])
    run.notify("settled:SECRET-a", "paid SECRET")
    run.notify("settled:SECRET-big", "paid SECRET")
    assert run.view.status == "done"
    return run


def mapping(each, **options):
    graph = Graph("batch", Batch)
    graph.map(each, over=lambda s: s.rows, into="results", name="all", **options)
    return graph


def with_handler():
    graph = Graph("risky", Batch)

    @graph.step(on_error="tell", retry=1)
    def wire(state):
        raise OSError("down SECRET")

    graph.step(name="tell", start=False)(lambda s: {"note": "told"})
    return graph
