"""`repeated_side_effect` and `loop`: the same thing, done again."""

from collections.abc import Iterable, Iterator
from typing import Any

from threadline.journal import entries as e
from threadline.journal.records import Record
from threadline.journal.values import brief, fingerprint
from threadline.logic.patterns.findings import Finding, Place
from threadline.logic.patterns.journal import Event, Journal, excerpt

LOOP = 3  # times


class Effect(Record):
    """A step that isn't idempotent, and succeeded."""

    place: Place
    step: str
    name: str
    call: str
    arguments: Any
    key: str


def effects(journal: Journal) -> list[Effect]:
    """Those in a fork's shared past are placed in the session that made them."""
    found, session = [], journal.session
    for event in journal.events:
        if isinstance(event.entry, e.Opened | e.Forked):
            session = event.entry.session
        elif event.step and not event.idempotent and event.succeeded:
            found.append(
                Effect(
                    place=journal.place(event).model_copy(update={"session": session}),
                    step=event.step.step,
                    name=event.step.name,
                    call=event.call,
                    arguments=excerpt(event.arguments),
                    key=fingerprint(event.step.name, event.arguments),
                )
            )
    return found


def repeated_effects(family: Iterable[Effect]) -> Iterator[Finding]:
    """Over the effects of a session and all its forks."""
    first: dict[str, Effect] = {}
    distinct = {(effect.place.session, effect.step): effect for effect in family}
    for effect in sorted(distinct.values(), key=lambda effect: effect.place.at):
        if (earlier := first.setdefault(effect.key, effect)) is not effect:
            there = earlier.place
            where = "" if there.session == effect.place.session else f' of session "{there.session}"'
            yield effect.place.finding(
                "repeated_side_effect",
                f"{effect.call} is not idempotent, and had already succeeded at checkpoint {there.checkpoint}{where}. "
                "Check whether it took effect twice.",
                effect.name,
                effect.step,
                arguments=effect.arguments,
                first_session=there.session,
                first_checkpoint=str(there.checkpoint),
            )


def loops(journal: Journal) -> Iterator[Finding]:
    """Progress is a call, a result or a value of the state that this turn hasn't seen, or a person's answer."""
    seen: set[str] = set()
    streak: dict[str, list[Event]] = {}
    reported, replies = False, 0
    planned_after: dict[str, int] = {}
    for event in journal.events:
        entry, key = event.entry, None
        if isinstance(entry, e.Planned):
            planned_after[entry.step] = replies if entry.call_id is not None else event.checkpoint.seq
        elif isinstance(entry, e.Finished) and entry.reply:
            replies += 1
        elif isinstance(entry, e.Finished | e.Settled) and event.step and _counts(event.step, entry):
            key = fingerprint(event.step.name, event.step.arguments, entry.value)
        if isinstance(entry, e.TurnStarted | e.Forked):
            seen.clear()
        elif isinstance(entry, e.Changed) and entry.op == "set":
            if (value := fingerprint(entry.field, entry.value)) in seen:
                continue
            seen.add(value)
        elif key is None and not isinstance(entry, e.Changed | e.AnswerWritten):
            continue
        if key not in seen:
            streak, reported = {}, False
        if key is None:
            continue
        seen.add(key)
        times = streak.setdefault(key, [])
        assert event.step is not None
        # Equal calls in one reply were made before any of their results was known.
        if not any(
            other.step and planned_after[other.step.step] == planned_after[event.step.step] for other in times[-1:]
        ):
            times.append(event)
        if len(times) >= LOOP and not reported:
            reported = True
            yield _loop(journal, times)


def _counts(step: e.Planned, result: e.Finished | e.Settled) -> bool:
    cancelled = isinstance(result, e.Settled) and result.cause == "cancelled"
    return step.kind in ("tool", "graph", "agent") and not step.guards and not cancelled


def _loop(journal: Journal, times: list[Event]) -> Finding:
    last = times[-1]
    assert isinstance(last.entry, e.Finished | e.Settled) and last.step is not None
    return journal.finding(
        "loop",
        last,
        f"{last.call} gave the same result {len(times)} times with nothing new in between: {brief(last.entry.value)}",
        arguments=excerpt(last.step.arguments),
        result=excerpt(last.entry.value),
        checkpoints=[event.checkpoint.id for event in times],
    )
