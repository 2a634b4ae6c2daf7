"""Turning facts into checkpoints in the store. Its calls block, and the first write of a checkpoint wins."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from threadline.edges.steps import messages as m
from threadline.edges.steps import plans
from threadline.edges.store import Store
from threadline.edges.store.states import States
from threadline.errors import DamagedJournal, StoreError
from threadline.journal import entries as e
from threadline.journal.checkpoint import EncodedCheckpoint, encode_checkpoint, load_entries
from threadline.journal.packing import unpack
from threadline.journal.records import Fault
from threadline.journal.values import fingerprint, loads
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.facts import Fact, Outcome, Signal, signal_id
from threadline.logic.programs.program import Program
from threadline.logic.state import State, fold

Origins = Sequence[tuple[datetime, str]]

_CATCH_UP = 50  # checkpoints. A longer gap was written by other runs, whose histories hold it.
_CATCH_UP_BYTES = 512 * 1024


class Behind(StoreError):
    """The store lacks checkpoints that history has."""


class _Overtaken(Exception):
    """Another process wrote the next checkpoint first."""


@dataclasses.dataclass(frozen=True)
class Run:
    session: str
    id: str
    workflow_type: str
    task_queue: str


def require(run: Run, state: State, seq: int) -> None:
    if state.seq < seq:
        raise Behind(f'The store lacks checkpoint {seq} of session "{run.session}".')


class Recorder:
    def __init__(self, store: Store, programs: Mapping[str, Program], on_commit: Callable[[], None]) -> None:
        self.store, self.states, self.programs = store, States(store), programs
        self._on_commit = on_commit

    def advance(self, run: Run, request: m.AdvanceRequest, origins: Origins, most_events: int) -> str:
        """Take the workflow's facts, and return its next plan."""
        now = max(datetime.now(UTC), datetime.fromtimestamp(request["now"], UTC))
        while True:
            try:
                with self.states.hold(run.session) as state:
                    require(run, state, request["seq"])
                    if state.hash != request["hash"]:
                        return self._catch_up(run, state, request, now)
                    return self._advance(run, state, request, origins, now, most_events)
            except _Overtaken:
                continue

    def finish(self, run: Run, outcome: Outcome, request: m.StepRequest, trace_id: str) -> str | None:
        """Record an attempt's end from its own activity. None if the session has gone on without it."""
        now = datetime.now(UTC)
        moment = Moment(run.session, run.workflow_type, run.id, now, request.get("hold", False), drained=False)
        while True:
            try:
                with self.states.hold(run.session) as state:
                    require(run, state, request["seq"])
                    if state.trace_id != trace_id:  # the session was deleted, and its id used again
                        return None
                    if not state.running(outcome.end.step, outcome.end.attempt):
                        if outcome.end.step in state.steps and isinstance(outcome.end, e.Finished):
                            # Late, but real: the step's next attempt gives this instead of running again.
                            self.store.scratch.note(run.session, outcome.end.step, "outcome", outcome.end)
                        return None
                    news, _ = self._commit(run, state, [outcome], moment)
                    return plans.plan_text(state, news, run.id, now)
            except _Overtaken:
                continue

    def _catch_up(self, run: Run, state: State, request: m.AdvanceRequest, now: datetime) -> str:
        """Tell the workflow what it has missed. It then offers its facts again, and repeats are passed over.

        Nothing is written here, so an `advance` that was frozen and comes back late can do no harm.
        """
        known = request["seq"]
        if known and [encoded.hash for *_, encoded in self.store.rows(run.session, known - 1, known)] != [
            request["hash"]
        ]:
            raise DamagedJournal(
                f'The store and Temporal\'s history disagree about session "{run.session}" at checkpoint {known}. '
                f"Check that every worker uses one store, then: threadline verify {run.session}"
            )
        news: list[EncodedCheckpoint] = []
        for holder, _, encoded in self.store.rows(run.session, max(known, state.seq - _CATCH_UP)):
            if holder != run.session or (not known and json.loads(encoded.text)["run"] != run.id):
                continue
            if news and sum(len(item.text) for item in (*news, encoded)) > _CATCH_UP_BYTES:
                return plans.plan_text(state, news, run.id, now, again=True, seq=news[-1].seq, hash=news[-1].hash)
            news.append(encoded)
        return plans.plan_text(state, news, run.id, now, again=True)

    def _advance(
        self,
        run: Run,
        state: State,
        request: m.AdvanceRequest,
        origins: Origins,
        now: datetime,
        most_events: int,
    ) -> str:
        new, program = not state.seq, state.program
        given = request["facts"][:1] if new else request["facts"]
        if new:
            head = self.store.head(run.session)
            program = head.program if head else run.workflow_type
            if not request["ours"] and program not in self.programs:
                return plans.plan_text(state, [], run.id, now, foreign=True)
        facts = [fact for item in given if (fact := self._fact(run, state, item, origins))]
        ended = {fact.end.step for fact in facts if isinstance(fact, Outcome)}
        for step in state.steps.values() if len(given) == len(request["facts"]) and request["drained"] else ():
            if step.running and step.running.run != run.id and step.id not in ended:
                facts.insert(0, self._lost(state, step.id, "The run that started it has ended.", now))

        moment = Moment(run.session, program, run.id, now, request["hold"], request["drained"])
        try:
            state = self._fork_point(facts[0]) if new and facts and _is_fork(facts[0]) else state
            news, refusals = self._commit(run, state, facts, moment)
        except _NoSource as error:
            news, refusals = [], {error.signal: error.reason}
        if new and not news:
            state = State(status="done" if given else "idle")
            if given:
                self.store.release(run.session)

        more: dict[str, object] = {"consumed": len(given), "most_events": most_events}
        for fact in facts:
            if isinstance(fact, Signal):
                if fact.id in refusals:
                    self.store.scratch.refuse(run.session, _receipt(fact) or fact.id, refusals[fact.id])
                if fact.id.startswith(m.CALLER) and state.signals.get(fact.id):
                    more["refused"] = state.signals[fact.id]
        if request["result"] and state.status in ("idle", "done", "cancelled"):
            more["result"] = plans.result(state)
        return plans.plan_text(state, news, run.id, now, **more)

    def _commit(
        self, run: Run, state: State, facts: Sequence[Fact], moment: Moment
    ) -> tuple[list[EncodedCheckpoint], dict[str, str]]:
        decision = decide(state, self.programs.get(state.program or moment.program), facts, moment)
        if decision.checkpoint is None:
            return [], decision.refusals
        encoded = encode_checkpoint(decision.checkpoint)
        state.close(decision.checkpoint, encoded.hash)
        if not self.store.append(state, decision.checkpoint, encoded, run.task_queue):
            raise _Overtaken
        self._on_commit()
        return [encoded], decision.refusals

    def _fact(self, run: Run, state: State, item: m.Fact, origins: Origins) -> Fact | None:
        if item["type"] == "outcome":
            *before, end = load_entries(json.loads(item["text"]))
            assert isinstance(end, e.Finished | e.Faulted)
            return Outcome(end, tuple(before))
        at = datetime.fromtimestamp(item["at"], UTC)
        if item["type"] == "lost":
            step, attempt = item["attempt"].split(".")
            return self._lost(state, step, item["message"], at) if state.running(step, int(attempt)) else None
        try:
            payload = loads(item["text"]) if item["text"].strip() else None
            if isinstance(payload, dict):
                payload = unpack(payload, partial(self.store.large, run.session))
        except (ValueError, LookupError, TypeError, AttributeError):
            payload = item["text"]
        sender = None
        if 0 < item.get("number", 0) <= len(origins):
            at, sender = origins[item["number"] - 1]
        id = signal_id(item["name"], payload, f"{item['key']}:{fingerprint(item['name'], item['text'])[:8]}")
        signal = Signal(id, item["name"], payload, at, sender or None)
        # Its sender was told that it changed nothing, so a second delivery must not change anything either.
        refused = (receipt := _receipt(signal)) and self.store.scratch.refusal(run.session, receipt)
        return None if refused else signal

    def _lost(self, state: State, step: str, message: str, at: datetime) -> Outcome:
        running = state.steps[step].running
        assert running is not None
        attempt = running.entry.attempt
        inside = [
            entry
            for entry in self.store.scratch.notes(state.session, step).values()
            if isinstance(entry, e.Prompted | e.MemoryUsed) and entry.attempt == attempt
        ]
        fault = Fault(type="worker_lost", message=message)
        end = e.Faulted(
            step=step, attempt=attempt, started_at=running.since, ended_at=max(at, running.since), fault=fault
        )
        return Outcome(end, tuple(sorted(inside, key=lambda entry: entry.started_at)))

    def _fork_point(self, signal: Fact) -> State:
        assert isinstance(signal, Signal)
        source, at = signal.payload["source"], signal.payload["checkpoint"]
        state = fold(self.store.scan(source, until=at))
        if not state.seq or state.seq != at:
            raise _NoSource(signal.id, f'Session "{source}" has no checkpoint {at}.')
        state.session = source
        return state


class _NoSource(Exception):
    def __init__(self, signal: str, reason: str) -> None:
        self.signal, self.reason = signal, reason


def _is_fork(fact: Fact) -> bool:
    return (
        isinstance(fact, Signal)
        and fact.name == "fork"
        and isinstance(fact.payload, dict)
        and isinstance(fact.payload.get("source"), str)
        and isinstance(fact.payload.get("checkpoint"), int)
    )


def _receipt(signal: Signal) -> str | None:
    wanted = isinstance(signal.payload, dict) and signal.payload.get("receipt") is True
    return str(signal.payload.get("id")) if wanted else None
