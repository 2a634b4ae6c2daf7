"""`stale_read`: a fact changed, or was relied on past its freshness, across a pause."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.journal import Event, Journal, call_text, excerpt
from threadline.journal import entries as e
from threadline.journal.values import brief, fingerprint
from threadline.logic.words import rough_duration

_KIND = "stale_read"
_MAX_READS = 100


@dataclass
class _Read:
    event: Event
    value: Any
    at: datetime
    fresh_for: float | None
    asked: bool = False  # a person has been asked something since
    touched: bool = False  # the session itself may have changed the fact since, or has waited for it to change
    reported: bool = False


def stale_reads(journal: Journal) -> Iterator[Finding]:
    reads: dict[str, _Read] = {}
    for event in journal.events:
        entry = event.entry
        if isinstance(entry, e.Asked):
            for read in _known_to(event, reads):
                read.asked |= entry.ask.for_people
                read.touched |= not entry.ask.for_people  # it waits for the world to change
            if entry.ask.cause == "stale_read":
                yield _caught(journal, event)
        elif isinstance(entry, e.Rechecked):  # the guard has vouched for them, or a person sees why not
            for read in _known_to(event, reads):
                read.reported |= entry.changed
        elif event.step is None or not event.step.traits.runs_function:
            continue
        elif isinstance(entry, e.Attempted) and not event.step.guards:
            if event.acts and entry.attempt == 1:
                yield from _expired(journal, event, _known_to(event, reads))
            for read in reads.values():
                read.touched = read.touched or _may_change(event, read)
        elif isinstance(entry, e.Finished) and event.tool and event.succeeded and not (event.acts or entry.question):
            key = fingerprint(event.item, event.tool.name, event.arguments)
            if (before := reads.pop(key, None)) and not event.step.guards and _changed(before, event, entry.value):
                yield _seen(journal, event, before, entry.value)
            reads[key] = _Read(event, entry.value, entry.started_at, event.tool.fresh_for)
            if len(reads) > _MAX_READS:
                del reads[next(iter(reads))]


def _known_to(event: Event, reads: dict[str, _Read]) -> list[_Read]:
    return [read for read in reads.values() if event.follows(read.event)]


def _caught(journal: Journal, event: Event) -> Finding:
    assert event.ask is not None
    differences = event.ask.differences
    changes = "; ".join(f"{call_text(d.tool, d.arguments)} {_difference(d.before, d.after)}" for d in differences)
    return journal.finding(
        _KIND,
        event,
        f"While {event.ask.tool} waited for approval, {changes}. It was held back, and ask {event.ask.id} opened.",
        ask=event.ask.id,
        differences=[
            {"tool": d.tool, "arguments": d.arguments, "before": excerpt(d.before), "after": excerpt(d.after)}
            for d in differences
        ],
    )


def _expired(journal: Journal, event: Event, reads: list[_Read]) -> Iterator[Finding]:
    for read in reads:
        age = (event.checkpoint.at - read.at).total_seconds()
        if read.fresh_for is None or age <= read.fresh_for or read.reported or read.event.rests == event.rests:
            continue
        mine, its = event.arguments or {}, read.event.arguments or {}
        if any(mine[name] != its[name] for name in mine.keys() & its.keys()):  # it is about something else
            continue
        read.reported = True
        yield journal.finding(
            _KIND,
            event,
            f"{event.call} ran when the result of {read.event.call} was {rough_duration(age)} old, "
            f"though it is fresh for {rough_duration(read.fresh_for)}. "
            "Have it read again first, or put the call behind an approval, which does.",
            read=read.event.name,
            arguments=excerpt(read.event.arguments),
            read_at=read.event.checkpoint.id,
            age=age,
            fresh_for=read.fresh_for,
        )


def _may_change(event: Event, read: _Read) -> bool:
    """Tools are idempotent by default, so one that says nothing about itself may be a write."""
    if event.acts:
        return True
    if event.tool is None or event.tool.fresh_for is not None or event.name == read.event.name:
        return False
    mine, its = list((event.arguments or {}).values()), (read.event.arguments or {}).values()
    return not its or any(value in mine for value in its)


def _changed(before: _Read, event: Event, value: Any) -> bool:
    """Without `fresh_for` a tool may be a clock or a poll, so only a change while a person decided counts."""
    paused = before.event.rests < event.rests if before.fresh_for is not None else before.asked and event.arguments
    return bool(paused) and not before.touched and before.value != value


def _seen(journal: Journal, event: Event, before: _Read, value: Any) -> Finding:
    return journal.finding(
        _KIND,
        event,
        f"Across a pause, {event.call} {_difference(before.value, value)}. "
        f"Check what was said or decided since checkpoint {before.event.checkpoint.id}.",
        read=event.name,
        arguments=excerpt(event.arguments),
        read_at=before.event.checkpoint.id,
        before=excerpt(before.value),
        after=excerpt(value),
    )


def _difference(before: Any, after: Any) -> str:
    if isinstance(before, dict) and isinstance(after, dict):
        keys = [key for key in before | after if before.get(key) != after.get(key)]
        before, after = ({key: side[key] for key in keys if key in side} for side in (before, after))
    return f"changed from {brief(before)} to {brief(after)}"
