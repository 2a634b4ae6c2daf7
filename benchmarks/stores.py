"""Stores with many sessions, written by the worker's own recorder. Going through Temporal would take minutes."""

import json
from datetime import UTC, datetime
from typing import Any

from benchmarks.programs import refunds, review
from threadline.edges.steps import messages as m
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.store import open_store
from threadline.journal.entries import Finished, Question
from threadline.journal.ids import trace_id
from threadline.journal.records import Call, Message, Reply, Usage
from threadline.logic.engine.facts import Outcome

ASKING = 20  # sessions in any store, spread evenly, so that `approvals` has as much to print
TENANT = "acme"


def fill(url: str, count: int) -> None:
    """Sessions `s0` and on, each of which has run a step, and then either finished or asked a question."""
    store = open_store(url)
    recorder = Recorder(store, {review.name: review}, lambda: None)
    for number in range(count):
        question = None if number % (count // ASKING) else Question(text="Is it right?", into="verdict")
        _first_step(recorder, number, review.name, "start", {"input": {"text": "x" * 500}}, value={}, question=question)
    store.close()


def customer(number: int) -> str:
    return f"customer-{number:05}"


def fill_with_refunds(url: str, count: int) -> None:
    """Sessions of one tenant, each for a customer of its own, and each waiting for a refund to be approved."""
    store = open_store(url)
    recorder = Recorder(store, {refunds.name: refunds}, lambda: None)
    for number in range(count):
        call = Call(id="c1", name="refund", arguments=json.dumps({"order_id": f"A-{number}", "amount": 120}))
        message = Message(role="assistant", tool_calls=[call])
        reply = Reply(message=message, usage=Usage(), model="scripted", provider="openai", finish="tool_calls")
        sent = {"text": "Please refund my order.", "labels": {"customer": customer(number), "tenant": TENANT}}
        _first_step(recorder, number, refunds.name, "message", sent, reply=reply)
    store.close()


def _first_step(recorder: Recorder, number: int, program: str, signal: str, payload: Any, **result: Any) -> None:
    run, now = Run(f"s{number}", f"run-{number}", program, "threadline"), datetime.now(UTC)
    start = m.SignalFact(type="signal", name=signal, text=json.dumps(payload), key=run.id, at=now.timestamp())
    request = m.AdvanceRequest(
        seq=0, hash="", facts=[start], drained=True, hold=False, now=start["at"], ours=True, result=False
    )
    attempt = recorder.advance(run, request)["attempts"][0]["id"]
    end = Finished(step=attempt.partition(".")[0], attempt=1, started_at=now, ended_at=now, **result)
    recorder.finish(run, [Outcome(end)], m.StepRequest(attempt=attempt, seq=1), trace_id(run.session, run.id))
