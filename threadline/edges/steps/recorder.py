"""Turning facts into checkpoints in the store. Its calls block, and the first write of a checkpoint wins.

A call that raises NewerFormat or WrongStore has written nothing, so that another worker can be given the same work.
"""

import logging
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from threadline.edges import clock
from threadline.edges.steps import alerting, intake, messages as m, plans
from threadline.edges.steps.batch import MAX_CHECKPOINTS, RESULT_BYTES, Batch
from threadline.edges.steps.giving_way import GivingWay
from threadline.edges.steps.newer_workers import NewerDefinition, NewerWorkers
from threadline.edges.steps.options import Options
from threadline.edges.store import Store
from threadline.edges.store.scratch import LATE_RESULT
from threadline.edges.store.states import States
from threadline.errors import StoreError
from threadline.journal import entries as e
from threadline.journal.checkpoint import EncodedCheckpoint, encode_checkpoint
from threadline.journal.ids import split_attempt_id
from threadline.journal.values import dumps
from threadline.logic.engine import late
from threadline.logic.engine.batches import OpenBatch, quick_until
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import Fact, InnerFact, Outcome, Signal
from threadline.logic.narrate import not_undone
from threadline.logic.programs.program import Program
from threadline.logic.state import State, fold

T = TypeVar("T")
log = logging.getLogger("threadline")

_DEFAULTS = Options()
_PATIENCE = 1.0  # seconds that a call waits for its turn at a session, since user code may hang in the one before
_CATCH_UP = 2 * MAX_CHECKPOINTS  # a longer gap was written by other runs, whose histories hold it


class Behind(StoreError):
    """The store lacks a checkpoint that history has, or has another in its place."""


class Unchecked(Exception):
    """The run knows nothing of those before it, so the store must be compared with their histories first."""

    def __init__(self, since: str | None) -> None:
        self.since = since  # the run that wrote the store's last checkpoint


@dataclass(frozen=True)
class Checked:
    """What came of that. A run that was reset or terminated may have checkpoints that never reached history."""

    run: str | None = None  # the last to write before this one
    in_history: range | None = None  # from that run on. None if Temporal no longer has it.

    def lacks(self, seq: int, writer: str) -> bool:
        """Several runs in a row may have been cut off, and one may still write after the comparison."""
        if self.in_history is None or seq in self.in_history:
            return False
        return writer == self.run or seq >= self.in_history.stop


_NOTHING_BEFORE = Checked()


class NeedsOrigins(Exception):
    """A deadline has passed, so it matters when exactly the server took each signal."""


class Inherited(Exception):
    """Other runs began attempts that are still under way, and Temporal may know more of those than the store does."""

    def __init__(self, activities: Mapping[str, set[str]]) -> None:
        self.activities = activities  # by run


class _Overtaken(Exception):
    """Another process wrote the next checkpoint first."""


@dataclass(frozen=True)
class Run:
    """The Temporal run that a call is made for."""

    session: str
    id: str
    workflow_type: str
    task_queue: str  # the session's
    namespace: str = "default"
    other_queue: str | None = None  # this worker's, where it only runs a step for the session


@dataclass(frozen=True)
class _Result:
    """What came of some facts."""

    state: State
    written: list[EncodedCheckpoint] = field(default_factory=list)  # one checkpoint, or none
    refusals: dict[str, str] = field(default_factory=dict)  # by signal id


@dataclass(frozen=True)
class Recorded:
    """What came of the ends of an activity's attempts."""

    plan: m.Plan
    taken: list[Outcome]  # the session had gone on without the others
    is_news: bool  # for a batch: the workflow has something else to start, cancel or show


@dataclass(frozen=True)
class Origin:
    """What an attempt was at. The state forgets that when its step ends."""

    kind: str = ""
    name: str = ""
    model: str = ""


Count = Callable[[str, Sequence[e.Entry], Mapping[str, Origin]], None]  # a program, new entries, and origins by step

InnerFacts = Callable[[int, str], Sequence[InnerFact]]  # a hosted step's, given the last checkpoint's number and hash


class Recorder:
    """One for each worker. `advance` serves the workflow, and `begin` and `finish` a step's activity."""

    def __init__(
        self,
        store: Store,
        programs: Mapping[str, Program],
        on_commit: Callable[[], None],
        options: Options = _DEFAULTS,
        count: Count = lambda *_: None,
    ) -> None:
        self._count = count
        self.lists = False  # whether workflows are to keep the search attribute, as last known
        self.store, self._programs, self._on_commit, self._options = store, programs, on_commit, options
        self.rule_timeout = options.rule_timeout
        self._states, self.newer = States(store, patience=_PATIENCE), NewerWorkers(store, options)
        self._giving_way = GivingWay(store.scratch)

    def advance(
        self,
        run: Run,
        request: m.AdvanceRequest,
        origins: intake.Origins | None = None,
        checked: Checked | None = _NOTHING_BEFORE,
        left: Sequence[m.Fact] | None = (),
    ) -> m.Plan:
        """Take the workflow's facts, and return its next plan.

        checked: None until history has been read.
        left: the facts of other runs about the attempts that this one inherits. None until they have been fetched.
        """
        now, known = max(clock.now(), datetime.fromtimestamp(request["now"], UTC)), origins or {}

        def advance(state: State) -> m.Plan:
            if not (checked or state.run == run.id or request.get("follows")):
                raise Unchecked(state.run or None)
            if request["result"] and not request["ours"] and (problem := _wrong_start(run, state, request)):
                return plans.refused(problem)
            if state.hash != request["hash"]:
                return self._catch_up(run, state, request, now, checked)
            if not state.seq:
                return self._open(run, state, request, known, now)
            return self._continue(run, state, request, known, left, now)

        # A worker of release 1.0 couldn't replay a history that sets it.
        self.lists = self._options.search_attributes and self.newer.common_format(run.task_queue) > 1
        plan = self._with_state(run, request, advance)
        if self.lists:
            plan["listed"] = True
        plan["store"], plan["most_events"] = self.store.identity.id(), self._options.max_events
        plan["bytes"] = len(dumps(plan["checkpoints"]).encode())
        return plan

    def begin(
        self, run: Run, request: m.StepRequest, prepare: Callable[[Code, e.Attempted], T], begun: Container[str] = ()
    ) -> dict[str, T | None]:
        """By id, an activity's attempts that are under way, each prepared from the state unless it has `begun`.

        Those that a reset has handed to this run from another are left out.
        """

        def begin(state: State) -> dict[str, T | None]:
            own = [running for running in state.running_in(request["attempt"]) if running.run == run.id]
            if all(running.id in begun for running in own):
                return {running.id: None for running in own}
            program = self._own_program(run, state, state.program)
            code = Code(state, program, format=self.newer.common_format(run.task_queue))
            return {running.id: None if running.id in begun else prepare(code, running.entry) for running in own}

        return self._with_state(run, request, begin, request.get("hash") if begun else None)

    def finish(
        self,
        run: Run,
        outcomes: Sequence[Outcome],
        request: m.StepRequest,
        trace_id: str,
        batch: Batch | None = None,
        missed: InnerFacts = lambda *_: (),
    ) -> Recorded | None:
        """Record the ends of attempts from their own activity. None if the session has gone on without them all."""

        def finish(state: State) -> Recorded | None:
            taken = [outcome for outcome in outcomes if state.running(outcome.end.step, outcome.end.attempt)]
            if state.trace_id != trace_id or not taken:  # another trace: the session was deleted, and its id used again
                return None
            must_give_way = partial(self._giving_way.is_asked, run.session)
            moment = self._step_moment(run, state, request, batch.opening(state.hash, must_give_way) if batch else None)
            is_shared = batch is not None and batch.is_shared
            before = plans.beside(state, request["attempt"]) if is_shared else None
            facts = [*missed(state.seq, state.hash), *taken]
            written = self._commit(run, state, facts, moment, batch, durable=is_shared).written
            is_news = is_shared and plans.beside(state, request["attempt"]) != before
            return Recorded(self._plan(run, state, written, moment.now, moment.hold), taken, is_news)

        # A batch is nearly always the only writer. If it wasn't, its write loses, and it reads the store then.
        return self._with_state(run, request, finish, batch.head if batch and batch.is_shared else None)

    def inside(
        self,
        run: Run,
        request: m.StepRequest,
        trace_id: str,
        facts: InnerFacts,
        look: Callable[[Code, bool], T],
        batch: Batch | None = None,
    ) -> T | None:
        """Record facts from a hosted step that is running. None if the session has gone on without that attempt.

        `look` is given the state that follows, and whether anything was written.
        """

        def inside(state: State) -> T | None:
            running = state.running(*split_attempt_id(request["attempt"]))
            if state.trace_id != trace_id or running is None or running.run != run.id:
                return None
            moment = self._step_moment(run, state, request)
            result = self._commit(run, state, facts(state.seq, state.hash), moment, batch, durable=True)
            code = Code(state, self._programs.get(state.program), format=self.newer.common_format(run.task_queue))
            return look(code, bool(result.written))

        return self._with_state(run, request, inside)

    def _step_moment(self, run: Run, state: State, request: m.StepRequest, batch: OpenBatch | None = None) -> Moment:
        own = self._programs.get(state.program)
        # Definitions have no order across task queues, so only the session's own workers may change its.
        if run.other_queue and not (own and own.version == state.version):
            raise NewerDefinition(f'Session "{run.session}" has another definition than this worker.', is_up=True)
        return self._moment(run, state.program, request, clock.now(), drained=False, batch=batch)

    def keep_late(self, run: Run, end: e.Finished, request: m.StepRequest, trace_id: str) -> bool:
        """Leave a late result where the step's next attempt will find it. Returns whether the workflow should hear."""

        def keep(state: State) -> bool:
            if state.trace_id != trace_id:
                return False
            if end.step in state.unfinished:
                self.store.scratch.note(run.session, end.step, LATE_RESULT, end)
            awaited = (end.step, end.attempt) in state.cut_off or state.running(end.step, end.attempt) is not None
            return awaited and self.newer.common_format(run.task_queue) >= late.FORMAT

        return self._with_state(run, request, keep)

    def unwanted(self, session: str, attempts: Mapping[str, bool]) -> list[str]:
        """Of attempts that are under way, each with whether it is idempotent, those to interrupt.

        One with effects that was only taken for lost runs to its end, so that its result is known.
        """
        with self._states.hold(session) as state:
            keys = {id: split_attempt_id(id) for id in attempts}
            ended = {id: state.cut_off.get(key) for id, key in keys.items() if state.has_ended(*key)}
            return [id for id, cut_off in ended.items() if attempts[id] or (cut_off and cut_off.cancelled)]

    def is_foreign(self, request: m.AdvanceRequest, program: str) -> bool:
        """Whether a workflow that has no checkpoint yet is of a type which some other worker must have."""
        return not request["seq"] and not request["ours"] and program not in self._programs

    def _with_state(
        self,
        run: Run,
        request: m.AdvanceRequest | m.StepRequest,
        action: Callable[[State], T],
        just_written: str | None = None,
    ) -> T:
        """Act on the latest state if it continues the workflow's, and again if another process writes first."""
        self.store.identity.require_namespace(run.namespace)
        self.store.identity.require_session(run.session, request.get("store"))
        seq, digest = request["seq"], request.get("hash")
        while True:
            with suppress(_Overtaken), self._states.hold(run.session, just_written) as state:
                if state.seq < seq or (
                    digest and digest != state.hash and digest != self.store.hash_at(run.session, seq)
                ):
                    raise Behind(f'The store lacks checkpoint {seq} of session "{run.session}".')
                return action(state)

    def _own_program(self, run: Run, state: State, name: str) -> Program | None:
        """Raises NewerFormat where the session is better left to another worker."""
        queue = run.other_queue or run.task_queue
        self.newer.check_program(queue, name)
        self.newer.check_definition(queue, name, own := self._programs.get(name), state.version)
        return own

    def _moment(
        self,
        run: Run,
        program: str,
        request: m.AdvanceRequest | m.StepRequest,
        now: datetime,
        drained: bool,
        batch: OpenBatch | None = None,
    ) -> Moment:
        return Moment(
            *(run.session, program, run.id, now, request.get("hold", False), drained),
            room=request.get("room", False),
            format=self.newer.common_format(run.task_queue),
            max_parallel=self._options.max_parallel,
            scheduled="scheduled" in request,
            batching=self._options.batching,
            batch=batch,
        )

    def _plan(
        self, run: Run, state: State, new: Sequence[EncodedCheckpoint], now: datetime, hold: bool = False
    ) -> m.Plan:
        plan = plans.plan(state, new, run.id, now, hold)
        if plan["attempts"]:
            plan["heartbeat"] = self.newer.heartbeat(run.task_queue)
        return plan

    # The three things that an `advance` can be

    def _catch_up(
        self, run: Run, state: State, request: m.AdvanceRequest, now: datetime, checked: Checked | None
    ) -> m.Plan:
        """Tell the workflow what it has missed. It then offers its facts again, and repeats are passed over.

        No checkpoint is written here, so an `advance` that was frozen and comes back late can do no harm.
        """
        known = request["seq"]
        if quick_until(state, now):  # or the batch would stay ahead
            self.store.scratch.ask_to_give_way(run.session)
        missed: list[EncodedCheckpoint] = []
        cut_short, size = False, 0
        is_long_gap = known > 0 and state.seq - known > _CATCH_UP
        first = next(self.store.rows(run.session, known, known + 1), None) if is_long_gap else None
        is_own_gap = first is not None and first[2].document()["run"] == run.id  # a hosted step may write any number
        rows = self.store.rows(run.session, known if is_own_gap else max(known, state.seq - _CATCH_UP))
        own: Iterable[EncodedCheckpoint] = (saved for holder, _, saved in rows if holder == run.session)
        if not known:
            own = _not_in_history(run, list(own), _NOTHING_BEFORE if request.get("follows") else checked)
        for saved in own:
            size += saved.size
            if cut_short := bool(missed) and size > RESULT_BYTES:
                break
            missed.append(saved)
        plan = self._plan(run, state, missed, now)
        plan["again"] = True
        if cut_short:
            plan["seq"], plan["hash"] = missed[-1].seq, missed[-1].hash
        return plan

    def _open(
        self, run: Run, blank: State, request: m.AdvanceRequest, origins: intake.Origins, now: datetime
    ) -> m.Plan:
        """A session's first checkpoint comes from its first fact alone. If that is refused, the id is free again."""
        head = self.store.head(run.session)
        program = head.program if head else run.workflow_type
        if self.is_foreign(request, program):
            return plans.foreign()
        given = request["facts"][:1]
        facts = intake.read_facts(self.store, run.session, blank, given, origins)
        moment = self._moment(run, program, request, now, request["drained"])
        moment = replace(moment, labels=self.store.labels.of(run.session) if head else {})
        if facts and isinstance(facts[0], Signal) and (origin := _fork_origin(facts[0])):
            result = self._fork(run, facts[0], *origin, moment)
        else:
            result = self._commit(run, blank, facts, moment)
        if not result.written:
            result = _Result(State(status="done" if given else "idle"), refusals=result.refusals)
            if given:
                self.store.release(run.session)
        return self._reply(run, request, len(given), facts, result, now)

    def _continue(
        self,
        run: Run,
        state: State,
        request: m.AdvanceRequest,
        origins: intake.Origins,
        left: Sequence[m.Fact] | None,
        now: datetime,
    ) -> m.Plan:
        due = map(state.waits.ask, state.waits.due(now))
        deadlines = [ask.deadline.timestamp() for ask in due if ask.deadline and ask.deadline <= now]
        signals = [fact for fact in request["facts"] if fact["type"] == "signal" and intake.place(fact, run.id)]
        if deadlines and any(fact["key"] not in origins for fact in signals):
            raise NeedsOrigins
        facts = intake.read_facts(self.store, run.session, state, request["facts"], origins)
        if inherited := _inherited(run, state, facts):
            if left is None:
                raise Inherited(inherited)
            facts[:0] = intake.read_facts(self.store, run.session, state, left, origins)
        ended = {(fact.end.step, fact.end.attempt) for fact in facts if isinstance(fact, Outcome)}
        for step in state.in_order():
            if not step.running or (step.id, step.attempts) in ended:
                continue
            if request["drained"] and not plans.is_under_way(step, run.id):
                facts.insert(0, intake.lost(self.store, state, step.id, intake.RUN_ENDED, now))
            elif step.attempts > 1:  # if this worker can't read them, it would hand the step back for ever
                self.store.scratch.notes(run.session, step.id)
        # The workflow's facts are as old as its own time, and a decision may have come since.
        drained = request["drained"] and max(deadlines, default=0) <= request["now"]
        moment = self._moment(run, state.program, request, now, drained)
        return self._reply(run, request, len(request["facts"]), facts, self._commit(run, state, facts, moment), now)

    # Writing

    def _fork(self, run: Run, signal: Signal, source: str, at: int, moment: Moment) -> _Result:
        state = fold(self.store.scan(source, until=at))
        if not state.seq or state.seq != at:
            return _Result(state, refusals={signal.id: f'Session "{source}" has no checkpoint {at}.'})
        state.session = source  # a past that the source shares with its own source bears that one's id
        return self._commit(run, state, [signal], moment)

    def _commit(
        self,
        run: Run,
        state: State,
        facts: Sequence[Fact],
        moment: Moment,
        batch: Batch | None = None,
        durable: bool = False,
    ) -> _Result:
        """durable: its activity goes on, so history won't have the checkpoint for a while."""
        program = self._own_program(run, state, state.program or moment.program)
        self.newer.check_signals(run.task_queue, run.session, facts)
        origins = _origins(state, facts)
        decision = decide(state, program, facts, moment)
        entries = decision.checkpoint.entries if decision.checkpoint else []
        if decision.refusals or decision.stopped_by or any(isinstance(entry, e.Ignored) for entry in entries):
            self.newer.check_refusal(run.task_queue, program)
        if decision.checkpoint is None:
            return _Result(state, refusals=decision.refusals)
        encoded = encode_checkpoint(decision.checkpoint)
        state.close(decision.checkpoint, encoded.hash)
        alerting.note_failure(self.store, run.task_queue, state, decision.checkpoint)
        if not self.store.append(state, decision.checkpoint, encoded, run.task_queue, durable):
            raise _Overtaken
        if batch:
            batch.add(decision.checkpoint.parent_hash, encoded)
        self._on_commit()
        self._count(state.program, entries, origins)
        for entry in entries:
            if isinstance(entry, e.Late) and not entry.settles:
                log.warning('In session "%s", %s has returned too late to be used.', run.session, entry.name)
            elif isinstance(entry, e.Aborted) and entry.not_undone:
                log.warning('Session "%s" is undoing its steps%s.', run.session, not_undone(entry))
        if decision.stopped_by:
            log.warning('Session "%s" has failed. %s', run.session, state.error or decision.stopped_by)
        return _Result(state, [encoded], decision.refusals)

    def _reply(
        self, run: Run, request: m.AdvanceRequest, consumed: int, facts: Sequence[Fact], result: _Result, now: datetime
    ) -> m.Plan:
        """The plan, with the answer for a calling workflow. Other senders find their refusals in the store."""
        state = result.state
        plan = self._plan(run, state, result.written, now, request["hold"])
        plan["consumed"] = consumed
        for signal in (fact for fact in facts if isinstance(fact, Signal)):
            if signal.id in result.refusals:
                self.store.scratch.refuse(run.session, signal.receipt or signal.id, result.refusals[signal.id])
                self.store.sent.refuse(signal.receipt or signal.id, result.refusals[signal.id])
            if signal.id.startswith(m.CALLER) and (reason := state.signals.get(signal.id)):
                plan["refused"] = reason
        if request["result"] and state.status in (*m.AT_REST, "failed"):
            plan["result"] = plans.result(state, request.get("caller"), self.store.scan(run.session))
        return plan


def _origins(state: State, facts: Sequence[Fact]) -> dict[str, Origin]:
    """Of the attempts that a decision may end. A late result's is no longer under way."""
    ended = (state.steps.get(fact.end.step) for fact in facts if isinstance(fact, Outcome))
    return {
        step.id: Origin(step.kind, step.name, (step.running and step.running.entry.model) or "")
        for step in (*state.under_way.values(), *filter(None, ended))
    }


def _inherited(run: Run, state: State, facts: Sequence[Fact]) -> dict[str, set[str]]:
    """By run, the activities of other runs whose attempts the facts say no more of than that they were lost."""
    known = {
        (fact.end.step, fact.end.attempt)
        for fact in facts
        if isinstance(fact, Outcome)
        if fact.never_began or isinstance(fact.end, e.Finished) or fact.end.fault.type != "worker_lost"
    }
    found: dict[str, set[str]] = {}
    for step in state.under_way.values():
        if step.running and not plans.is_under_way(step, run.id) and (step.id, step.attempts) not in known:
            found.setdefault(step.running.run, set()).add(step.running.activity)
    return found


def _not_in_history(run: Run, latest: list[EncodedCheckpoint], checked: Checked | None) -> list[EncodedCheckpoint]:
    """For a run that knows none: its own, and those that the runs before it wrote and never got."""
    writers = {saved.seq: saved.document()["run"] for saved in latest}
    if checked is None and (earlier := [writer for writer in writers.values() if writer != run.id]):
        raise Unchecked(earlier[-1])
    checked = checked or _NOTHING_BEFORE
    return [saved for saved in latest if (writer := writers[saved.seq]) == run.id or checked.lacks(saved.seq, writer)]


def _wrong_start(run: Run, state: State, request: m.AdvanceRequest) -> str | None:
    """Why a workflow that names a program as its type must leave the session alone."""
    if state.program not in ("", run.workflow_type):
        return f'Session "{run.session}" runs "{state.program}", not "{run.workflow_type}". Choose another id.'
    for fact in request["facts"]:
        if fact["type"] == "signal" and "misfit" in fact:
            return (
                f'Session "{run.session}" was not started: "{run.workflow_type}" was given {fact["misfit"]}. '
                "A program takes one argument: a JSON object for a graph, or a string for an agent."
            )
    return None


def _fork_origin(signal: Signal) -> tuple[str, int] | None:
    """The source and checkpoint of a fork signal. The engine checks the rest of it."""
    match signal.name, signal.payload:
        case "fork", {"source": str(source), "checkpoint": int(at)}:
            return source, at
    return None
