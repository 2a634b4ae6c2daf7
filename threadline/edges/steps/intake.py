"""The workflow's facts, which are unparsed text, as the engine's. Its calls may read the store, and so block."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from threadline.edges.steps import messages as m
from threadline.edges.store import Store
from threadline.journal import entries as e, formats
from threadline.journal.checkpoint import dump_entries, load_entries
from threadline.journal.ids import attempt_id
from threadline.journal.packing import pack, unpack
from threadline.journal.records import Fault
from threadline.journal.values import dumps, fingerprint, loads
from threadline.logic.engine.batches import batch_of
from threadline.logic.engine.facts import Fact, Outcome, Signal, signal_id
from threadline.logic.state import State

# By a signal's key: when the server took it, and from whom. None where history no longer says.
Origins = Mapping[str, tuple[datetime, str] | None]

RUN_ENDED = "The run that started it has ended."

_PROMPT = 2.0  # seconds. A signal that is handled this soon after its stamp is taken to have come just then.
_FROM_INSIDE = (e.Prompted, e.MemoryUsed, e.Called, e.Instructed, e.Late, e.Stopped)  # an attempt, before its end


def read_facts(store: Store, session: str, state: State, given: Sequence[m.Fact], origins: Origins) -> list[Fact]:
    """Without those that can no longer change anything. Raises NewerFormat."""
    facts: list[Fact] = []
    for item in given:
        if item["type"] == "outcome":
            found = _outcomes(store, session, item["text"], "batch" in item)
            facts += (end for end in found if "batch" not in item or batch_of(state, end) == item["batch"])
        elif item["type"] == "lost":
            for running in state.running_in(item["attempt"]):
                at = datetime.fromtimestamp(item["at"], UTC)
                outcome = lost(store, state, running.entry.step, item["message"], at)
                # After a reset, the run that the attempt belongs to may have gone on to begin it.
                never_began = item.get("unstarted_in") == running.run
                if "begun" in item:
                    outcome = _with_begun(outcome, load_entries(session, json.loads(item["begun"])))
                facts.append(replace(outcome, never_began=never_began, may_wait=item.get("may_wait", False)))
        elif item["name"] == m.LATE and (late := _late(item)):
            facts += _outcomes(store, session, late[1]) if late[0] == state.trace_id else []
        else:
            signal = _signal(store, session, item, origins)
            # Its sender was told that it changed nothing, so a second delivery must not change anything either.
            if not (signal.receipt and store.scratch.refusal(session, signal.receipt)):
                facts.append(_with_streamed(store, state, signal))
    return facts


def _with_begun(outcome: Outcome, begun: Sequence[e.Entry]) -> Outcome:
    """Add what a lost activity had told Temporal. A store that has gone back may have no note of a `ctx.once` call."""
    end, noted = outcome.end, {(entry.id, entry.number) for entry in outcome.before if isinstance(entry, e.Called)}
    own = (
        entry
        for entry in begun
        if isinstance(entry, e.Called) and (entry.step, entry.attempt) == (end.step, end.attempt)
    )
    unnoted = [call for call in own if (call.id, call.number) not in noted]
    hosted = tuple(entry for entry in begun if not isinstance(entry, e.Called))
    return replace(outcome, before=(*outcome.before, *unnoted), begun=hosted)


def _with_streamed(store: Store, state: State, signal: Signal) -> Signal:
    """A message that interrupts a reply ends its stream here, so that what is kept is all that anybody saw."""
    interrupts = isinstance(signal.payload, dict) and signal.payload.get("if_busy") == "interrupt"
    if not interrupts or signal.id in state.signals:
        return signal
    replies = {step.id: attempt_id(step.id, step.attempts) for step in state.under_way.values() if step.replies_to_user}
    return replace(signal, streamed={id: store.scratch.end_deltas(state.session, at) for id, at in replies.items()})


def place(fact: m.Fact, run: str) -> tuple[str, int] | None:
    """The run whose history has a signal, and its number among that run's."""
    if fact["type"] != "signal" or fact["name"] == m.LATE:
        return None
    return (run, fact["number"]) if "number" in fact else fact.get("origin")


def needs_origin(fact: m.SignalFact) -> bool:
    """It may have waited days for a worker. One from the Temporal CLI or UI doesn't say who sent it, either."""
    with suppress(ValueError, TypeError, LookupError):
        return abs(datetime.fromisoformat(_payload(fact)["at"]).timestamp() - fact["at"]) > _PROMPT
    return True


def lost(store: Store, state: State, step: str, message: str, at: datetime) -> Outcome:
    """The end of a running attempt that nobody will report, with what it is known to have done."""
    running = state.steps[step].running
    assert running is not None
    attempt = running.entry.attempt
    notes = sorted(store.scratch.notes(state.session, step).items(), reverse=True)  # a call's start before its end
    own = (entry for _, entry in notes if isinstance(entry, e.Prompted | e.MemoryUsed | e.Called))
    inside = {(entry.id, getattr(entry, "number", 0)): entry for entry in own if entry.attempt == attempt}.values()
    fault = Fault(type="worker_lost", message=message)
    end = e.Faulted(step=step, attempt=attempt, started_at=running.since, ended_at=max(at, running.since), fault=fault)
    return Outcome(end, tuple(sorted(inside, key=lambda entry: entry.started_at)))


def outcome_fact(outcome: Outcome) -> m.OutcomeFact:
    """An outcome for the workflow to carry, whole."""
    return m.OutcomeFact(type="outcome", text=dumps(dump_entries([*outcome.before, outcome.end])))


def packed_outcome_fact(store: Store, session: str, outcome: Outcome) -> m.OutcomeFact:
    """The same for one that is too large for history. Its large values go to the store."""
    dumped = dump_entries([*outcome.before, outcome.end])
    packed, large = pack(dumped if isinstance(dumped, dict) else {"format": 1, "entries": dumped})
    store.put_large(session, large)
    return m.OutcomeFact(type="outcome", text=dumps(packed))


def late_signal(store: Store, session: str, trace_id: str, end: e.Finished) -> str:
    return dumps({"trace_id": trace_id, "outcome": packed_outcome_fact(store, session, Outcome(end))["text"]})


def _late(item: m.SignalFact) -> tuple[str, str] | None:
    """None for one that no worker sent, which is then ignored like any unknown signal."""
    with suppress(ValueError, TypeError, LookupError):
        payload = json.loads(item["text"])
        if json.loads(payload["outcome"])["entries"][0]["type"] == "finished":
            return payload["trace_id"], payload["outcome"]
    return None


def _outcomes(store: Store, session: str, text: str, is_batch: bool = False) -> list[Outcome]:
    """The text is an attempt's entries, or the whole checkpoint that its activity wrote."""
    dumped, gone = json.loads(text), list[str]()
    if isinstance(dumped, dict):
        dumped = unpack(dumped, partial(store.large, session), gone)
    found, before = [], list[e.Entry]()
    for entry in load_entries(session, dumped):
        if isinstance(entry, e.Finished) and gone:
            fault = Fault(type="worker_lost", message=f"Its result is gone: {gone[0]}")
            entry = e.Faulted(**entry.model_dump(include=set(e.Ended.model_fields)), fault=fault)
        if isinstance(entry, e.Finished | e.Faulted):
            found.append(Outcome(entry, () if gone else tuple(before)))
            before = []
        elif isinstance(entry, _FROM_INSIDE):
            before.append(entry)
    return found if is_batch else found[:1]


def _payload(item: m.SignalFact) -> Any:
    """The text itself, where it isn't JSON. The engine then records the signal as malformed."""
    try:
        return loads(item["text"]) if item["text"].strip() else None
    except ValueError:
        return item["text"]


def _signal(store: Store, session: str, item: m.SignalFact, origins: Origins) -> Signal:
    name, payload, gone = item["name"], _payload(item), list[str]()
    if isinstance(payload, dict):
        payload |= {"exact": json.loads(item["exact"])} if "exact" in item else {}
        if type(payload.get(formats.SIGNAL_STAMP)) is int:
            formats.require(payload.pop(formats.SIGNAL_STAMP), f'Session "{session}" has been sent a signal')
        try:
            payload = unpack(payload, partial(store.large, session), gone)
        except (ValueError, LookupError, TypeError, AttributeError):
            payload = item["text"]
    at, sender = origins.get(item["key"]) or (datetime.fromtimestamp(item["at"], UTC), None)
    id = signal_id(name, payload, f"{item['key']}:{fingerprint(name, item['text'])[:8]}")
    return Signal(id, name, payload, at, sender or None, gone[0] if gone else None)
