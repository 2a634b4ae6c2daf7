"""Turning facts into checkpoints in the store. Its calls block, and the first write of a checkpoint wins.

A call that raises NewerFormat has written nothing, so that a newer worker can be given the same work.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from threadline.edges.steps import intake, messages as m, plans
from threadline.edges.steps.newer_workers import NewerWorkers
from threadline.edges.store import Store
from threadline.edges.store.scratch import LATE_RESULT
from threadline.edges.store.states import States
from threadline.errors import DamagedJournal, StoreError
from threadline.journal import entries as e
from threadline.journal.checkpoint import EncodedCheckpoint, encode_checkpoint
from threadline.journal.ids import split_attempt_id
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import Fact, Outcome, Signal
from threadline.logic.programs.program import Program
from threadline.logic.state import State, fold

T = TypeVar("T")

_CATCH_UP = 50  # checkpoints. A longer gap was written by other runs, whose histories hold it.
_CATCH_UP_BYTES = 512 * 1024


class Behind(StoreError):
    """The store lacks checkpoints that history has."""


class _Overtaken(Exception):
    """Another process wrote the next checkpoint first."""


@dataclass(frozen=True)
class Run:
    """The Temporal run that a call is made for."""

    session: str
    id: str
    workflow_type: str
    task_queue: str


@dataclass(frozen=True)
class _Result:
    """What came of some facts."""

    state: State
    written: list[EncodedCheckpoint] = field(default_factory=list)  # one checkpoint, or none
    refusals: dict[str, str] = field(default_factory=dict)  # by signal id


def disagreement(session: str, seq: int) -> DamagedJournal:
    return DamagedJournal(
        f'The store and Temporal\'s history disagree about session "{session}" at checkpoint {seq}.',
        f"Check that every worker uses one store, then: threadline verify {session}",
    )


class Recorder:
    """One for each worker. `advance` serves the workflow, and `begin` and `finish` a step's activity."""

    def __init__(self, store: Store, programs: Mapping[str, Program], on_commit: Callable[[], None]) -> None:
        self.store, self._programs, self._on_commit = store, programs, on_commit
        self._states, self.newer = States(store), NewerWorkers(store)

    def advance(self, run: Run, request: m.AdvanceRequest, origins: intake.Origins = ()) -> m.Plan:
        """Take the workflow's facts, and return its next plan."""
        now = max(datetime.now(UTC), datetime.fromtimestamp(request["now"], UTC))

        def advance(state: State) -> m.Plan:
            if state.hash != request["hash"]:
                return self._catch_up(run, state, request, now)
            if not state.seq:
                return self._open(run, state, request, origins, now)
            return self._continue(run, state, request, origins, now)

        return self._with_state(run, request["seq"], advance)

    def begin(self, run: Run, request: m.StepRequest, prepare: Callable[[Code, e.Attempted], T]) -> T | None:
        """Prepare an attempt from the state. None if it has ended, or a reset handed it to this run from another."""

        def begin(state: State) -> T | None:
            running = state.running(*split_attempt_id(request["attempt"]))
            if running is None or running.run != run.id:
                return None
            self.newer.check_program(run.task_queue, state.program)
            return prepare(Code(state, self._programs.get(state.program)), running.entry)

        return self._with_state(run, request["seq"], begin)

    def finish(self, run: Run, outcome: Outcome, request: m.StepRequest, trace_id: str) -> m.Plan | None:
        """Record an attempt's end from its own activity. None if the session has gone on without it."""
        now, end = datetime.now(UTC), outcome.end

        def finish(state: State) -> m.Plan | None:
            if state.trace_id != trace_id:  # the session was deleted, and its id used again
                return None
            if not state.running(end.step, end.attempt):
                if end.step in state.steps and isinstance(end, e.Finished):
                    # Late, but real: the step's next attempt gives this instead of running again.
                    self.store.scratch.note(run.session, end.step, LATE_RESULT, end)
                return None
            moment = Moment(run.session, state.program, run.id, now, request.get("hold", False), drained=False)
            return plans.plan(state, self._commit(run, state, [outcome], moment).written, run.id, now)

        return self._with_state(run, request["seq"], finish)

    def is_foreign(self, request: m.AdvanceRequest, program: str) -> bool:
        """Whether a workflow that has no checkpoint yet is of a type which some other worker must have."""
        return not request["seq"] and not request["ours"] and program not in self._programs

    def _with_state(self, run: Run, seq: int, action: Callable[[State], T]) -> T:
        """Act on the latest state, and again on the next if another process writes first."""
        while True:
            with suppress(_Overtaken), self._states.hold(run.session) as state:
                if state.seq < seq:
                    raise Behind(f'The store lacks checkpoint {seq} of session "{run.session}".')
                return action(state)

    # The three things that an `advance` can be

    def _catch_up(self, run: Run, state: State, request: m.AdvanceRequest, now: datetime) -> m.Plan:
        """Tell the workflow what it has missed. It then offers its facts again, and repeats are passed over.

        Nothing is written here, so an `advance` that was frozen and comes back late can do no harm.
        """
        known = request["seq"]
        if known and [saved.hash for *_, saved in self.store.rows(run.session, known - 1, known)] != [request["hash"]]:
            raise disagreement(run.session, known)
        missed: list[EncodedCheckpoint] = []
        cut_short = False
        for holder, _, saved in self.store.rows(run.session, max(known, state.seq - _CATCH_UP)):
            if holder != run.session or (not known and saved.document()["run"] != run.id):
                continue
            if cut_short := bool(missed) and sum(len(item.text) for item in (*missed, saved)) > _CATCH_UP_BYTES:
                break
            missed.append(saved)
        plan = plans.plan(state, missed, run.id, now)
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
        moment = Moment(run.session, program, run.id, now, request["hold"], request["drained"])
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
        self, run: Run, state: State, request: m.AdvanceRequest, origins: intake.Origins, now: datetime
    ) -> m.Plan:
        facts = intake.read_facts(self.store, run.session, state, request["facts"], origins)
        ended = {fact.end.step for fact in facts if isinstance(fact, Outcome)}
        for step in state.steps.values():
            if not step.running or step.id in ended:
                continue
            if request["drained"] and step.running.run != run.id:
                facts.insert(0, intake.lost(self.store, state, step.id, "The run that started it has ended.", now))
            elif step.attempts > 1:  # if this worker can't read them, it would hand the step back for ever
                self.store.scratch.notes(run.session, step.id)
        moment = Moment(run.session, state.program, run.id, now, request["hold"], request["drained"])
        return self._reply(run, request, len(request["facts"]), facts, self._commit(run, state, facts, moment), now)

    # Writing

    def _fork(self, run: Run, signal: Signal, source: str, at: int, moment: Moment) -> _Result:
        state = fold(self.store.scan(source, until=at))
        if not state.seq or state.seq != at:
            return _Result(state, refusals={signal.id: f'Session "{source}" has no checkpoint {at}.'})
        state.session = source  # a past that the source shares with its own source bears that one's id
        return self._commit(run, state, [signal], moment)

    def _commit(self, run: Run, state: State, facts: Sequence[Fact], moment: Moment) -> _Result:
        program = state.program or moment.program
        self.newer.check_program(run.task_queue, program)
        self.newer.check_signals(run.task_queue, run.session, facts)
        decision = decide(state, self._programs.get(program), facts, moment)
        if decision.checkpoint is None:
            return _Result(state, refusals=decision.refusals)
        encoded = encode_checkpoint(decision.checkpoint)
        state.close(decision.checkpoint, encoded.hash)
        if not self.store.append(state, decision.checkpoint, encoded, run.task_queue):
            raise _Overtaken
        self._on_commit()
        return _Result(state, [encoded], decision.refusals)

    def _reply(
        self, run: Run, request: m.AdvanceRequest, consumed: int, facts: Sequence[Fact], result: _Result, now: datetime
    ) -> m.Plan:
        """The plan, with the answer for a calling workflow. Other senders find their refusals in the store."""
        state = result.state
        plan = plans.plan(state, result.written, run.id, now)
        plan["consumed"] = consumed
        for signal in (fact for fact in facts if isinstance(fact, Signal)):
            if signal.id in result.refusals:
                self.store.scratch.refuse(run.session, signal.receipt or signal.id, result.refusals[signal.id])
            if signal.id.startswith(m.CALLER) and (reason := state.signals.get(signal.id)):
                plan["refused"] = reason
        if request["result"] and state.status in m.AT_REST:
            plan["result"] = plans.result(state)
        return plan


def _fork_origin(signal: Signal) -> tuple[str, int] | None:
    """The source and checkpoint of a fork signal. The engine checks the rest of it."""
    match signal.name, signal.payload:
        case "fork", {"source": str(source), "checkpoint": int(at)}:
            return source, at
    return None
