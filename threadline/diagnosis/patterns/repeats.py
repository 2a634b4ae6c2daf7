"""`repeated_side_effect` and `loop`: the same thing, done again."""

from collections.abc import Iterable, Iterator
from typing import Any

from threadline.diagnosis.findings import Finding, Place
from threadline.diagnosis.journal import Event, Journal, excerpt
from threadline.journal import entries as e
from threadline.journal.records import Record
from threadline.journal.values import brief, fingerprint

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
    """A loop that both rules see is reported once."""
    covered: set[int] = set()
    for times in sorted([*_circles(journal), *_dead_ends(journal)], key=lambda times: times[-1].checkpoint.seq):
        seqs = {event.checkpoint.seq for event in times}
        if covered.isdisjoint(seqs):
            yield _loop(journal, times)
        covered |= seqs


def _results(journal: Journal) -> Iterator[tuple[Event, str | None]]:
    """Every event, a result with the key of its call and value.

    Of equal calls in one reply only the first comes, since all were made before any result was known.
    """
    planned_in: dict[str, int] = {}
    given: set[tuple[int, str]] = set()
    for event in journal.events:
        entry, step = event.entry, event.step
        if isinstance(entry, e.Planned):
            planned_in[entry.step] = event.checkpoint.seq
        if not (isinstance(entry, e.Finished | e.Settled) and step and _counts(step, entry)):
            yield event, None
        elif (once := (planned_in[step.step], fingerprint(step.name, step.arguments, entry.value))) not in given:
            given.add(once)
            yield event, once[1]


def _counts(step: e.Planned, result: e.Finished | e.Settled) -> bool:
    cancelled = isinstance(result, e.Settled) and result.cause == "cancelled"
    return step.traits.declared and not step.guards and not cancelled


def _circles(journal: Journal) -> Iterator[list[Event]]:
    """Within a turn. Progress is a call, a result or a value of the state that it hasn't seen, or a person's answer."""
    seen: set[str] = set()
    streak: dict[str, list[Event]] = {}
    reported = False
    for event, result in _results(journal):
        entry, key = event.entry, result
        if isinstance(entry, e.TurnStarted):
            seen.clear()
        elif isinstance(entry, e.Changed) and entry.op == "set":
            key = fingerprint(entry.field, entry.value)
        elif key is None and not isinstance(entry, e.Changed | e.AnswerWritten):
            continue
        if key is None or key not in seen:
            streak, reported = {}, False
            seen.update(filter(None, [key]))
        if result:
            streak.setdefault(result, []).append(event)
            if len(streak[result]) == LOOP and not reported:
                reported = True
                yield list(streak[result])


def _dead_ends(journal: Journal) -> Iterator[list[Event]]:
    """Across turns, a call that keeps failing in the same way. Progress is a success of that tool, or of any act."""
    failures: dict[str, list[Event]] = {}
    for event, key in _results(journal):
        if key is None or event.tool is None:
            continue
        if event.succeeded:
            failures = {k: times for k, times in failures.items() if not event.acts and times[0].name != event.name}
        elif getattr(event.entry, "cause", None) in (None, "invalid", "exhausted", "answered"):
            failures.setdefault(key, []).append(event)
            if len(failures[key]) == LOOP:
                yield list(failures[key])


def _loop(journal: Journal, times: list[Event]) -> Finding:
    last = times[-1]
    assert isinstance(last.entry, e.Finished | e.Settled) and last.step is not None
    checkpoints = [event.checkpoint.id for event in times]
    return journal.finding(
        "loop",
        last,
        f"{last.call} gave the same result at checkpoints {', '.join(checkpoints)}, with no progress in between: "
        f"{brief(last.entry.value)}",
        arguments=excerpt(last.step.arguments),
        result=excerpt(last.entry.value),
        checkpoints=checkpoints,
    )
