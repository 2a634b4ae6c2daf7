"""Stores with many sessions, written by the worker's own recorder. Going through Temporal would take minutes."""

import json
from datetime import UTC, datetime

from benchmarks.programs import review
from threadline.edges.steps import messages as m
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.store import open_store
from threadline.journal.entries import Finished, Question
from threadline.journal.ids import trace_id
from threadline.logic.engine.facts import Outcome

ASKING = 20  # sessions in any store, spread evenly, so that `approvals` has as much to print


def fill(url: str, count: int) -> None:
    """Sessions `s0` and on, each of which has run a step, and then either finished or asked a question."""
    store = open_store(url)
    recorder, text = Recorder(store, {review.name: review}, lambda: None), json.dumps({"input": {"text": "x" * 500}})
    for number in range(count):
        run, now = Run(f"s{number}", f"run-{number}", review.name, "threadline"), datetime.now(UTC)
        start = m.SignalFact(type="signal", name="start", text=text, key=run.id, at=now.timestamp())
        request = m.AdvanceRequest(
            seq=0, hash="", facts=[start], drained=True, hold=False, now=start["at"], ours=True, result=False
        )
        attempt = recorder.advance(run, request)["attempts"][0]["id"]
        step = attempt.partition(".")[0]
        question = None if number % (count // ASKING) else Question(text="Is it right?", into="verdict")
        end = Finished(step=step, attempt=1, started_at=now, ended_at=now, value={}, question=question)
        recorder.finish(run, Outcome(end, ()), m.StepRequest(attempt=attempt, seq=1), trace_id(run.session, run.id))
    store.close()
