"""The workflow's facts, which are unparsed text, as the engine's. Its calls may read the store, and so block."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from threadline.edges.steps import messages as m
from threadline.edges.store import Store
from threadline.journal import entries as e, formats
from threadline.journal.checkpoint import dump_entries, load_entries
from threadline.journal.ids import split_attempt_id
from threadline.journal.packing import pack, unpack
from threadline.journal.records import Fault
from threadline.journal.values import dumps, fingerprint, loads
from threadline.logic.engine.facts import Fact, Outcome, Signal, signal_id
from threadline.logic.state import State

Origins = Sequence[tuple[datetime, str]]  # when the server took each of a run's signals, and from whom


def read_facts(store: Store, session: str, state: State, given: Sequence[m.Fact], origins: Origins) -> list[Fact]:
    """Without those that can no longer change anything. Raises NewerFormat."""
    facts: list[Fact] = []
    for item in given:
        if item["type"] == "outcome":
            facts.append(_outcome(store, session, item))
        elif item["type"] == "lost":
            step, attempt = split_attempt_id(item["attempt"])
            if running := state.running(step, attempt):
                outcome = lost(store, state, step, item["message"], datetime.fromtimestamp(item["at"], UTC))
                # After a reset, the run that the attempt belongs to may have gone on to begin it.
                facts.append(replace(outcome, never_began=item.get("unstarted_in") == running.run))
        else:
            signal = _signal(store, session, item, origins)
            # Its sender was told that it changed nothing, so a second delivery must not change anything either.
            if not (signal.receipt and store.scratch.refusal(session, signal.receipt)):
                facts.append(signal)
    return facts


def needs_origin(fact: m.Fact) -> bool:
    """A signal from the Temporal CLI or UI doesn't say when it was sent, and may have waited days for a worker."""
    if fact["type"] != "signal" or "number" not in fact:
        return False
    payload = _payload(fact)
    return not (isinstance(payload, dict) and payload.get("at"))


def lost(store: Store, state: State, step: str, message: str, at: datetime) -> Outcome:
    """The end of a running attempt that nobody will report, with what it is known to have done."""
    running = state.steps[step].running
    assert running is not None
    attempt = running.entry.attempt
    inside = [
        entry
        for entry in store.scratch.notes(state.session, step).values()
        if isinstance(entry, e.Prompted | e.MemoryUsed) and entry.attempt == attempt
    ]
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


def _outcome(store: Store, session: str, item: m.OutcomeFact) -> Outcome:
    dumped = json.loads(item["text"])
    if isinstance(dumped, dict):
        dumped = unpack(dumped, partial(store.large, session))
    *before, end = load_entries(session, dumped)
    assert isinstance(end, e.Finished | e.Faulted)
    return Outcome(end, tuple(before))


def _payload(item: m.SignalFact) -> Any:
    """The text itself, where it isn't JSON. The engine then records the signal as malformed."""
    try:
        return loads(item["text"]) if item["text"].strip() else None
    except ValueError:
        return item["text"]


def _signal(store: Store, session: str, item: m.SignalFact, origins: Origins) -> Signal:
    name, payload = item["name"], _payload(item)
    if isinstance(payload, dict):
        if type(payload.get(formats.SIGNAL_STAMP)) is int:
            formats.require(payload.pop(formats.SIGNAL_STAMP), f'Session "{session}" has been sent a signal')
        try:
            payload = unpack(payload, partial(store.large, session))
        except (ValueError, LookupError, TypeError, AttributeError):
            payload = item["text"]
    at, sender = datetime.fromtimestamp(item["at"], UTC), None
    if 0 < item.get("number", 0) <= len(origins):
        at, sender = origins[item["number"] - 1]
    id = signal_id(name, payload, f"{item['key']}:{fingerprint(name, item['text'])[:8]}")
    return Signal(id, name, payload, at, sender or None)
