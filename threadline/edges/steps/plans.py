"""A state, as the plan that the workflow carries out."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any

from threadline.edges.steps import messages as m
from threadline.journal.checkpoint import Checkpoint, EncodedCheckpoint
from threadline.journal.ids import attempt_id
from threadline.journal.values import brief, dumps
from threadline.logic.engine.decide import next_wake
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.views import senders_status, senders_view

_MAX_RESULT_BYTES = 1024 * 1024
_BATCH_TIMEOUT = 600.0  # the default for a step, so that any such can join a batch whatever began it


def plan(state: State, new: Sequence[EncodedCheckpoint], run: str, now: datetime, hold: bool = False) -> m.Plan:
    """`new` are the checkpoints that the run's history doesn't have yet."""
    made = m.Plan(
        checkpoints=[encoded.document() for encoded in new],  # first: the first release finds them in history by that
        seq=state.seq,
        hash=state.hash,
        status=state.status,
        attempts=_activities(state, run),
    )
    if any(attempt["kind"] == m.BATCH for attempt in made["attempts"]):
        made["threadline"] = m.VERSION
    if wake := next_wake(state, now, hold):
        made["wake"] = wake.timestamp()
    if waiting := _waiting_for(state):
        made["waiting_for"] = waiting
    if state.error:
        made["error"] = brief(state.error, 2000)
    if state.aborted:
        made["undoing"] = True
    return made


def foreign() -> m.Plan:
    """The answer to a workflow that isn't a session."""
    return m.Plan(checkpoints=[], seq=0, hash="", status="running", attempts=[], foreign=True)


def refused(reason: str) -> m.Plan:
    """The answer to a workflow that must leave the session alone."""
    return m.Plan(checkpoints=[], seq=0, hash="", status="running", attempts=[], refused=reason)


def is_under_way(step: Step, run: str) -> bool:
    """An attempt ends with the run that started it, unless it is a child workflow."""
    return step.running is not None and (step.running.run == run or step.running.entry.calls == "workflow")


def beside(state: State, activity: str) -> tuple[set[str], str]:
    """What a plan would have the workflow run and show, apart from one activity."""
    others = {step.running.activity for step in state.under_way.values() if step.running and not step.traits.inline}
    return others - {activity}, _waiting_for(state)


def label(step: Step) -> str:
    model = step.running.entry.model if step.running else None
    return brief(step.traits.label.format(name=step.name, model=model), 100)


def _activities(state: State, run: str) -> list[m.Attempt]:
    found: dict[str, m.Attempt] = {}
    for step in sorted(state.under_way.values(), key=lambda step: step.number):
        if not (step.running and is_under_way(step, run)) or step.traits.inline:
            continue
        if (id := step.running.activity) not in found:
            found[id] = _batch(id, step) if step.running.entry.batch else _attempt(state, step, run)
        found[id]["timeout"] = max(found[id]["timeout"], step.running.entry.timeout)
    return list(found.values())


def _batch(id: str, first: Step) -> m.Attempt:
    return m.Attempt(id=id, kind=m.BATCH, label=f"batch from {label(first)}", timeout=_BATCH_TIMEOUT)


def child_id(state: State, step: Step) -> str:
    """One for each attempt. The trace makes it unique, since a session's id can be long, or be used again."""
    return f"{state.session[:150]}/{step.name}/{attempt_id(step.id, step.attempts)}-{state.trace_id[:12]}"


def _attempt(state: State, step: Step, run: str) -> m.Attempt:
    assert step.running is not None
    entry = step.running.entry
    made = m.Attempt(id=step.running.id, kind=step.kind, label=label(step), timeout=entry.timeout)
    if entry.task_queue:
        made["task_queue"], made["offered_at"] = entry.task_queue, (step.offered_at or step.running.since).timestamp()
    if entry.calls:
        made["calls"] = entry.calls
    if entry.calls == "workflow":
        made["child"], made["adopted"] = child_id(state, step), step.running.run != run
    return made


def _waiting_for(state: State) -> str:
    lines = [f"resume, after: {brief(state.error, 400)}"] if state.error else []
    for ask in islice(chain(state.asks.values(), state.waits.others.values()), 5):
        lines.append(f"{ask.kind} {ask.id}{f' in {ask.place}' if ask.place else ''}: {brief(ask.question, 250)}")
    more = len(state.waits.open) - 5
    return "\n".join(lines + ([f"and {more} more"] if more > 0 else []))


def result(state: State, caller: str | None, journal: Iterable[Checkpoint]) -> dict[str, Any]:
    """What a calling workflow gets: the end of its own turn. `caller` is its signal's key."""
    signal = next((id for id in reversed(state.senders.by_signal) if id.startswith(f"{caller}:")), None)
    if senders_status(state, signal) == "failed":
        return {"status": "failed"}
    own = senders_view(state, signal, journal)
    whole = {"reply": own.reply, "output": own.output, "state": own.state if state.kind == "graph" else None}
    ended = {"status": own.status} | ({"blocked": True} if own.blocked else {})
    return ended | (whole if len(dumps(whole).encode()) < _MAX_RESULT_BYTES else {"too_large": True})
