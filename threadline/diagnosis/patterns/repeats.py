"""`repeated_side_effect` and `loop`: the same thing, done again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from threadline.diagnosis.findings import Finding, Place
from threadline.diagnosis.journal import Event, Journal, call_text, excerpt
from threadline.journal import entries as e
from threadline.journal.records import Record
from threadline.journal.values import brief, fingerprint
from threadline.logic.hosting import OTHER_VALUES

LOOP = 3  # times


class Effect(Record):
    """A step that isn't idempotent and succeeded, or such a `ctx.once` call that began and wasn't refused."""

    place: Place
    step: str
    name: str
    call: str
    arguments: Any
    key: str
    inside: str = ""  # its subgraph or item
    is_sure: bool = True  # False for a call whose outcome is unknown


def effects(journal: Journal) -> list[Effect]:
    """Those in a fork's shared past are placed in the session that made them. One that was undone is left out."""
    found: dict[str, dict[str, Effect]] = defaultdict(dict)  # by step
    session, skipped = journal.session, set[str]()  # an undo that was skipped has undone nothing
    asking = _ran_to_ask(journal)
    for event in journal.events:
        entry, step = event.entry, event.step
        if isinstance(entry, e.Opened | e.Forked):
            session = entry.session
        elif step is None or step.step in asking:
            continue
        elif step.undoes and isinstance(entry, e.Settled) and entry.cause == "aborted":
            skipped.add(step.step)
        elif isinstance(entry, e.Undone) and step.step not in skipped:
            found.pop(step.undoes or "", None)
        elif isinstance(entry, e.Called):
            _note_call(found[step.step], journal.place(event).model_copy(update={"session": session}), event, entry)
        elif not event.idempotent and not event.paused and event.succeeded:
            found[step.step][step.step] = Effect(
                place=journal.place(event).model_copy(update={"session": session}),
                step=step.step,
                name=step.name,
                call=event.call,
                arguments=excerpt(event.arguments),
                key=_key(event),
                inside=event.place,
            )
    kept = (effect for of_step in found.values() for effect in of_step.values())
    return sorted(kept, key=lambda effect: effect.place.checkpoint)


def _ran_to_ask(journal: Journal) -> set[str]:
    """The hosted calls that returned only to ask for a confirmation or an answer, and so were to run again."""
    found, asking = set[str](), set[str]()
    latest: dict[tuple[str | None, str], str] = {}  # by call id and tool, since the model last used that id
    for entry in (event.entry for event in journal.events):
        if isinstance(entry, e.Finished) and entry.reply:
            for call in entry.reply.message.tool_calls:
                latest.pop((call.id, call.name), None)
        elif isinstance(entry, e.TurnStarted):
            latest.clear()
        elif isinstance(entry, e.Planned) and entry.traits.pauses:
            asking.update(step for (_, name), step in latest.items() if name == entry.name)
        elif isinstance(entry, e.Planned) and entry.inline:
            if (earlier := latest.get((entry.call_id, entry.name))) and (entry.inline.ahead or earlier in asking):
                found.add(earlier)
            latest[entry.call_id, entry.name] = entry.step
    return found


def _key(event: Event) -> str:
    """Two graphs may each have a step of one name. A tool is the same wherever it is called."""
    assert event.step
    graph = [event.graph] if event.graph and event.step.thread is None else []
    return fingerprint(event.step.name, event.arguments, *graph)


def _note_call(found: dict[str, Effect], place: Place, event: Event, call: e.Called) -> None:
    """The journal may hear of one beginning several times. With no arguments, it is known only by its step's."""
    id = f"{call.step}/{call.id}/{call.number}"
    if call.idempotent or call.outcome == "refused":
        found.pop(id, None)
        return
    found[id] = Effect(
        place=found[id].place if id in found else place,
        step=id,
        name=call.name,
        call=call_text(call.name, call.arguments or None),
        arguments=excerpt(call.arguments),
        key=fingerprint("once", call.name, call.arguments or [_key(event), call.id]),
        inside=event.place,
        is_sure=call.has_result,
    )


def repeated_effects(family: Iterable[Effect]) -> Iterator[Finding]:
    """Over the effects of a session and all its forks."""
    first: dict[str, Effect] = {}
    distinct = {(effect.place.session, effect.step): effect for effect in family}
    for effect in sorted(distinct.values(), key=lambda effect: effect.place.at):
        if (earlier := first.setdefault(effect.key, effect)) is not effect:
            there = earlier.place
            where = "" if there.session == effect.place.session else f' of session "{there.session}"'
            where += f", in {earlier.inside}" if earlier.inside != effect.inside and earlier.inside else ""
            yield effect.place.finding(
                "repeated_side_effect",
                f"{f'In {effect.inside}: ' if effect.inside else ''}{effect.call} is not idempotent, and had already "
                f"{'succeeded' if earlier.is_sure else 'begun'} at checkpoint {there.checkpoint}{where}. "
                "Check whether it took effect twice.",
                effect.name,
                effect.step,
                arguments=effect.arguments,
                first_session=there.session,
                first_checkpoint=str(there.checkpoint),
                **({"place": effect.inside} if effect.inside else {}),
            )


def loops(journal: Journal) -> Iterator[Finding]:
    """Each item of a map is looked at by itself. A loop that both rules see is reported once."""
    covered: set[tuple[str, int]] = set()
    for times in sorted([*_circles(journal), *_dead_ends(journal)], key=lambda times: times[-1].checkpoint.seq):
        seqs = {(event.item, event.checkpoint.seq) for event in times}
        if covered.isdisjoint(seqs):
            yield _loop(journal, times)
        covered |= seqs


def _results(journal: Journal) -> Iterator[tuple[Event, str | None]]:
    """Every event, a result with the key of its place, call and value.

    Of equal calls in one reply only the first comes, since all were made before any result was known.
    """
    planned_in: dict[str, int] = {}
    asked_in: dict[str | None, int] = {}  # by call id. A hosted reply's calls are planned one by one.
    given: set[tuple[int, str]] = set()
    for event in journal.events:
        entry, step = event.entry, event.step
        if isinstance(entry, e.Planned):
            planned_in[entry.step] = asked_in.pop(entry.call_id, event.checkpoint.seq)
        elif isinstance(entry, e.Finished) and entry.reply and step and step.inline:
            asked_in.update((call.id, event.checkpoint.seq) for call in entry.reply.message.tool_calls)
        if not (isinstance(entry, e.Finished | e.Settled) and step and _counts(event, step, entry)):
            yield event, None
            continue
        key = fingerprint(event.place, step.name, event.arguments if step.map else step.arguments, entry.value)
        if (planned_in[step.step], key) not in given:
            given.add((planned_in[step.step], key))
            yield event, key


def _counts(event: Event, step: e.Planned, result: e.Finished | e.Settled) -> bool:
    if event.is_node:
        return not event.paused
    if isinstance(result, e.Finished) and result.question and result.question.is_result:
        return False
    cancelled = isinstance(result, e.Settled) and result.cause == "cancelled"
    return step.traits.declared and not (step.guards or step.undoes or cancelled)


@dataclass
class _Streak:
    """A turn's or an item's results since it last made progress."""

    seen: set[str] = field(default_factory=set)
    results: dict[str, list[Event]] = field(default_factory=dict)
    reported: bool = False

    def note(self, key: str | None) -> None:
        if key is None or key not in self.seen:
            self.results, self.reported = {}, False
            self.seen.update(filter(None, [key]))


def _circles(journal: Journal) -> Iterator[list[Event]]:
    """Within a turn. Progress is a new call, result or state, a message, an answer, an event or a sleep."""
    streaks: dict[str, _Streak] = defaultdict(_Streak)  # by item
    for event, result in _results(journal):
        entry, key = event.entry, result
        if isinstance(entry, e.TurnStarted):
            streaks.clear()
        elif isinstance(entry, e.Changed) and entry.field == OTHER_VALUES and journal.state.kind == "agent":
            continue  # a hosted agent's progress shows in its calls, and its state may only be counting them
        elif isinstance(entry, e.Changed) and entry.op == "set":
            key = fingerprint(event.place, entry.field, entry.value)
        elif isinstance(entry, e.Decided) and event.ask:
            if event.ask.for_people and not event.paused:
                continue
        elif key is None and not isinstance(entry, e.Changed | e.AnswerWritten | e.Joined):
            continue
        for item in (e.MAIN, *event.items):
            streaks[item].note(key)
        if result:
            streak = streaks[event.item]
            streak.results.setdefault(result, []).append(event)
            if len(streak.results[result]) == LOOP and not streak.reported:
                streak.reported = True
                yield list(streak.results[result])


def _dead_ends(journal: Journal) -> Iterator[list[Event]]:
    """Across turns, a call that keeps failing in the same way. Progress is a success of that tool, or of any act."""
    failures: dict[str, dict[str, dict[str, list[Event]]]] = defaultdict(dict)  # by item, tool and key
    for event, key in _results(journal):
        if key is None or event.tool is None:
            continue
        by_tool = failures[event.item]
        if event.succeeded and event.acts:
            by_tool.clear()
        elif event.succeeded:
            by_tool.pop(event.tool.name, None)
        elif getattr(event.entry, "cause", None) in (None, "invalid", "exhausted", "answered"):
            times = by_tool.setdefault(event.tool.name, {}).setdefault(key, [])
            times.append(event)
            if len(times) == LOOP:
                yield list(times)


def _loop(journal: Journal, times: list[Event]) -> Finding:
    last = times[-1]
    assert isinstance(last.entry, e.Finished | e.Settled) and last.step is not None
    checkpoints = [event.checkpoint.id for event in times]
    when = f"at checkpoints {', '.join(checkpoints)}, with no progress in between"
    summary = f"{last.call} gave the same result {when}: {brief(last.entry.value)}"
    if last.is_node:  # whose result is in its changes
        summary = f"{last.call} ran {when}."
    for event in journal.events:
        if isinstance(event.entry, e.HandedOff) and event.entry.step == last.step.step:
            summary = f"{last.step.agent} handed the conversation to {event.entry.agent} {when}: it keeps coming back."
    return journal.finding(
        "loop",
        last,
        summary,
        arguments=excerpt(last.step.arguments),
        result=excerpt(last.entry.value),
        checkpoints=checkpoints,
    )
