"""From a state and new facts to the next checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from shlex import quote

from pydantic import ValidationError

from threadline.errors import Refused
from threadline.journal import entries as e, formats, ids
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Status
from threadline.journal.values import clean
from threadline.logic import labels
from threadline.logic.engine import (
    agent,
    asks,
    cancel,
    graph,
    hosted,
    invariants,
    late,
    lost_values,
    maps,
    messages,
    savepoints,
    signals,
    steps,
    untaken,
)
from threadline.logic.engine.batches import Batches, OpenBatch, batch_of, quick_until
from threadline.logic.engine.draft import MAX_PARALLEL, Draft, Stop, containing
from threadline.logic.engine.facts import Fact, InnerFact, Outcome, Payload, Progressed, Reached, Signal
from threadline.logic.labels import Labels
from threadline.logic.programs import spelling
from threadline.logic.programs.program import Program
from threadline.logic.state import State
from threadline.logic.step import Step

_SHOWN_ERRORS = 3
_SLOW = timedelta(seconds=5)  # how long an attempt may keep others waiting for the next run


@dataclass(frozen=True)
class Moment:
    """Where and when a decision is made."""

    session: str
    program: str
    run: str
    now: datetime
    hold: bool = False  # start no attempt, since the run is about to continue as new
    drained: bool = True  # no signal is still on its way in, so a deadline can't overtake a decision
    format: int = field(default_factory=formats.latest)  # the highest that every live worker reads
    room: bool = False  # history can take more, so a hold needn't last as long as a slow attempt does
    max_parallel: int = MAX_PARALLEL
    plans_items: bool = True  # False for a replay, which begins each item of a map when its record did
    scheduled: bool = False  # a schedule has fired, so a first fact that is refused fails the session, to be seen
    labels: Labels = field(default_factory=dict)  # those that a new session's id was claimed with
    batching: bool = False  # attempts are run by activities, which they can share
    batch: OpenBatch | None = None


@dataclass
class Decision:
    checkpoint: Checkpoint | None = None  # None where nothing happened
    refusals: dict[str, str] = field(default_factory=dict)  # by signal id, for senders who read them
    stopped_by: str | None = None  # why the checkpoint fails the session, without the advice


def decide(state: State, program: Program | None, facts: Sequence[Fact], moment: Moment) -> Decision:
    """Apply the facts, and all that follows from them, to `state`. Facts that it has seen are passed over.

    A session's first decision takes one fact. For a fork, `state` is the source's at the fork's checkpoint.
    If that first fact is refused there is no checkpoint, and `state` must be thrown away.
    """
    draft = Draft(state, program, moment.now, moment.run, moment.max_parallel, format=moment.format)
    draft.plans_items, decision = moment.plans_items, Decision()
    new = state.session != moment.session
    if new and not facts:
        return decision
    if new:
        _open(draft, facts[0], moment)
    if program and program.kind == state.kind:
        _define(draft, program)

    # Whether an attempt is to go on waiting depends on the others, such as a cancel.
    ordered = sorted(facts, key=lambda fact: isinstance(fact, Outcome) and fact.may_wait)
    # The ends of batched attempts that come together needn't be followed up one by one.
    are_batched = moment.batching and all(batch_of(state, fact) for fact in facts)
    for fact in ordered:
        if isinstance(fact, Outcome):
            _take_outcome(draft, fact)
        elif not isinstance(fact, Signal):
            _take_inner(draft, fact)
        elif (new or state.signals.keys().isdisjoint((fact.id, fact.receipt))) and (
            refusal := signals.take(draft, fact)
        ):
            decision.refusals[fact.id] = refusal
        if fact is ordered[-1] or not are_batched:
            _settle(draft)
    if new and decision.refusals:
        return decision
    if new and moment.scheduled and (reason := next(filter(None, state.signals.values()), None)):
        draft.stopped_by = f"Its schedule's input was refused. {_sentence(reason)}"
        clear = f"threadline cancel {quote(state.session)}"
        draft.emit(e.Failed(error=f"{draft.stopped_by} Set the schedule again, and clear this firing with: {clear}"))

    settled = len(draft.entries) if facts else -1
    if moment.drained:
        asks.keep_time(draft)
    if settled != len(draft.entries):
        _settle(draft)
    with _failing(draft):
        invariants.check(draft)
    slow_from = _slow_from(state)
    hold = moment.hold and not (moment.room and slow_from is not None and slow_from <= moment.now)
    batches = Batches(draft, moment.batch, moment.batching)
    while True:
        front, failed = state.in_order(), len(state.given_up)
        held = _launch(draft, front, hold, batches)
        if (len(front), failed) == (len(state.in_order()), len(state.given_up)):
            break
        _settle(draft)  # more of a queue has come to the front, or an item that can't start has made room
    _report(draft, held)
    status, decision.stopped_by = _status(state, held), draft.stopped_by
    if draft.entries or status != state.status:
        decision.checkpoint = Checkpoint(
            seq=state.seq + 1,
            run=moment.run,
            at=moment.now,
            status=status,
            entries=draft.entries,
            parent_hash=state.hash,
        )
    return decision


def next_wake(state: State, now: datetime, hold: bool = False) -> datetime | None:
    """When the session next has something to do with no new fact."""
    waiting = state.in_order()
    times = [step.retry_at for step in waiting if step.retry_at and step.retry_at > now]
    held_until = [at for at in (_slow_from(state) if hold else None, quick_until(state, now)) if at and at > now]
    if held_until and any(steps.ready(state, step) and not step.traits.inline for step in waiting):
        times += held_until
    times += islice((at for at, id in state.waits.times if not state.is_answered(id)), 1)
    return min(times, default=None)


def _slow_from(state: State) -> datetime | None:
    return min((step.running.since + _SLOW for step in state.under_way.values() if step.running), default=None)


def _open(draft: Draft, first: Fact, moment: Moment) -> None:
    assert isinstance(first, Signal)
    state, trace = draft.state, ids.trace_id(moment.session, moment.run)
    given = _first_payload(first)
    if state.session:
        draft.emit(
            e.Forked(
                session=moment.session,
                trace_id=trace,
                source=state.session,
                source_trace_id=state.trace_id,
                source_checkpoint=str(state.seq),
                **signals.stamp_of(first, given),
            )
        )
    else:
        kind = draft.found.kind if draft.found else "graph" if first.name == "start" else "agent"
        own = dict(moment.labels or given.labels)
        draft.emit(e.Opened(session=moment.session, program=moment.program, kind=kind, trace_id=trace, labels=own))


def _first_payload(first: Signal) -> Payload:
    """The keys that every signal has. They count even if the rest is malformed, since labels can't be set later."""
    given = first.payload if isinstance(first.payload, dict) else {}
    try:
        payload = Payload.model_validate({key: given[key] for key in Payload.model_fields if key in given})
        return payload.model_copy(update={"labels": labels.checked(payload.labels)})
    except (ValidationError, Refused):
        return Payload(by=by if isinstance(by := given.get("by"), str) else None)


def _define(draft: Draft, program: Program) -> None:
    """Beside a worker of release 1.0 it takes that one's spelling, or each would keep undoing the other's."""
    version, definition = program.version, program.definition
    if draft.format < spelling.FORMAT and draft.state.version != version:
        version, definition = program.short_version, program.short_definition
    if draft.state.version != version:
        draft.emit(e.Defined(version=version, definition=definition))
        draft.unfitted.add(e.MAIN)


def _take_outcome(draft: Draft, outcome: Outcome) -> None:
    if draft.state.running(outcome.end.step, outcome.end.attempt):
        before = [entry for entry in outcome.before if not isinstance(entry, e.Late) or late.is_needed(draft, entry)]
        draft.emit_all(before)
        if draft.state.steps[outcome.end.step].traits.hosts:
            hosted.recall(draft, outcome.begun)
            hosted.end_calls(draft, outcome.end)
        if outcome.never_began:
            untaken.take(draft, outcome)
        else:
            cancel.end_attempt(draft, outcome.end)
    elif isinstance(outcome.end, e.Finished):
        late.take(draft, outcome.end)


def _take_inner(draft: Draft, fact: InnerFact) -> None:
    """From a hosted step that is running."""
    with _failing(draft):
        if isinstance(fact, Progressed):
            draft.emit_all(savepoints.entries(draft, fact.savepoint, draft.state.steps[fact.host]))
        elif isinstance(fact, Reached):
            hosted.plan_call(draft, fact)
            _settle(draft)
            hosted.begin_call(draft, fact)
        elif outcome := hosted.outcome_of(draft.state, fact):
            _take_outcome(draft, outcome)


def _settle(draft: Draft) -> None:
    """Do everything that needs no activity."""
    state, written = draft.state, -1
    while written != len(draft.entries):
        written = len(draft.entries)
        messages.interrupt(draft)
        with _failing(draft):
            lost_values.check(state)
        with _failing(draft):
            for step in state.in_order():
                if step.id in state.working and (step.traits.background or not state.halted):
                    with containing(draft, step):
                        steps.prepare(draft, step)
            messages.interrupt(draft)  # the tool that it waited for may just have given up
            if state.halted:
                continue
            _proceed(draft)
            if written == len(draft.entries):
                maps.proceed(draft)


def _proceed(draft: Draft) -> None:
    """Move on the session's own graph or agent, and those inside it that something has happened to."""
    state = draft.state
    if state.is_hosted:
        agent.take_turns(draft)
        hosted.proceed(draft)
        return
    if state.kind == "graph":
        graph.proceed(draft)
    agent.take_turns(draft)
    if state.kind == "agent":
        messages.answer(draft)
        agent.proceed(draft, e.MAIN)
    draft.stirred.pop(e.MAIN, None)
    for id in sorted(draft.stirred, key=lambda id: int(id[1:])):
        del draft.stirred[id]
        step = state.steps.get(id)
        if step is None or step.result or step.gave_up:
            continue
        written = len(draft.entries)
        with containing(draft, step):
            if id in state.frames:
                graph.proceed(draft.inside(id))
            elif id in state.threads:
                agent.proceed(draft, id)
        if len(draft.entries) != written:  # as the session's own does, it goes on until it has nothing to write
            draft.stirred[id] = None


def _launch(draft: Draft, front: list[Step], hold: bool, batches: Batches) -> bool:
    """Start every attempt that is due. Returns whether work is left that will start by itself."""
    state, held = draft.state, False
    free, slots = draft.max_parallel - len(state.under_way), maps.Slots(draft)
    for step in front:
        if step.traits.inline:  # it begins when its framework comes to it
            held |= step.id in state.hosting.waiting and hosted.backs_off(draft, step)
        elif steps.ready(state, step):
            if hold or free <= 0 or (step.retry_at and step.retry_at > draft.now) or not slots.take(step):
                held |= not step.traits.background
                continue
            with _failing(draft), containing(draft, step):
                if attempt := batches.place(step, steps.next_attempt(draft, step)):
                    draft.emit(attempt)
                    free -= 1
                else:
                    held = True
    return held


def _report(draft: Draft, held: bool) -> None:
    """Steps beside one that gave up are left to finish, so that `resume` has only that one to run."""
    state = draft.state
    if state.given_up and not held and not state.busy:
        failed = sorted(state.given_up.values(), key=lambda step: step.number)
        partial = all(step.items for step in failed)
        errors = [step.gave_up or "" for step in islice(failed, _SHOWN_ERRORS if failed[-1].items else None)]
        more = [f"And {len(failed) - len(errors):,} more."] if len(failed) > len(errors) else []
        _fail(draft, " ".join(errors + more), partial)
    elif state.error and not state.halted and not state.given_up:  # the items that had failed were aborted
        draft.emit(e.Resumed())


@contextmanager
def _failing(draft: Draft) -> Iterator[None]:
    try:
        yield
    except Stop as stop:
        _fail(draft, str(stop))


def _fail(draft: Draft, cause: str, partial: bool = False) -> None:
    state = draft.state
    error = clean(f"{_sentence(cause)} Fix the cause, then: threadline resume {quote(state.session)}")
    if not state.halted and (error != state.error or not partial):
        draft.stopped_by = clean(cause)
        draft.emit(e.Failed(error=error, partial=partial))


def _sentence(text: str) -> str:
    return text if text.rstrip().endswith((".", "?", "!")) else f"{text}."


def _status(state: State, held: bool) -> Status:
    if state.busy:
        return "running"
    if state.halted or (state.error and not held):
        return "failed"
    if held:
        return "running"
    if state.waits:
        return "waiting"
    if state.cancelled:
        return "cancelled"
    return "done" if state.kind == "graph" and state.turns else "idle"
