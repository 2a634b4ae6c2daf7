"""Plays the workflow, the activities and the store around the pure engine.

No other file in this folder imports the engine's internals.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace
from typing import Any, get_args

from threadline.diagnosis.transcript import Transcript
from threadline.edges.steps import jobs
from threadline.journal import entries as e
from threadline.journal.checkpoint import decode_checkpoint, encode_checkpoint
from threadline.journal.formats import latest
from threadline.journal.records import Call, Fault, Message, OpenAsk, Reply, Usage
from threadline.logic import views
from threadline.logic.engine.decide import Moment, decide, next_wake
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.facts import Outcome, Signal, signal_id
from threadline.logic.prompts import model_inputs
from threadline.logic.spans import TraceOptions, Tracer, trace
from threadline.logic.state import State, fold

ENTRY_TYPES = {entry.model_fields["type"].default for entry in get_args(get_args(e.Entry)[0])}
PROCESS_ENTRY_TYPES = {  # which the programs of tests/processes reach
    *("frame_opened", "map_opened", "aborted", "undone", "called", "reset"),
    *("notified", "event_refused", "voted", "escalated"),
}
CONVERSATION_ENTRY_TYPES = {"joined", "handed_off"}  # and those of tests/conversations
ASK_CAUSES = set(get_args(OpenAsk.model_fields["cause"].annotation))

FAULTS = {
    "retryable": Fault(type="ConnectionError", message="The connection was reset."),
    "fatal": Fault(type="PermissionError", message="The key was refused.", remedy="none"),
    "worker_lost": Fault(type="worker_lost", message="The worker stopped answering."),
}
_WITH_CONTENT = TraceOptions(content=True)


class World:
    """What sessions share: the deployed code and the clock."""

    def __init__(self, versions, version):
        self.versions, self.version = versions, version
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.format = latest()  # the highest that every worker reads
        self.numbers = count(1)  # for ids and texts that never repeat


@dataclass(frozen=True, repr=False)
class Attempt:
    """An activity that the workflow was told to start."""

    step: str
    number: int
    kind: str
    name: str
    agent: str | None
    arguments: dict | None
    messages: list | None  # a model call's request
    rereads: bool  # an expired read that runs again before an approval is acted on

    @property
    def id(self):
        return self.step, self.number

    def __repr__(self):
        return f"<{self.name} {self.step}.{self.number}>"


@dataclass(frozen=True)
class Ending:
    """How an attempt that was under way ended."""

    attempt: Attempt
    fault: str | None = None  # a key of FAULTS, or "not started" where the deployed code couldn't run it
    received: dict | None = None  # the arguments that a tool's function was called with
    value: Any = None
    calls: list = field(default_factory=list)  # those in a model's reply


@dataclass(frozen=True)
class Report:
    """One decision, as it looks from outside the engine."""

    now: datetime
    version: str
    signals: list
    ending: Ending | None
    late: Ending | None  # the result of an attempt that had been given up
    seq: int
    entries: list  # empty where no checkpoint was written
    accepted: set  # the ids of the signals whose senders are told that they counted
    attempts: list  # all that should be under way now
    view: Any


class Session:
    """`observe(session, report)` is called after every decision."""

    def __init__(self, world, id, program, observe=lambda session, report: None):
        self.world, self.id, self.program, self._observe = world, id, program, observe
        self.state = State()  # the worker's, which `decide` changes in place
        self.read_state = State()  # a reader's, folded from the stored text
        self.stored, self.journal = [], []  # each checkpoint as encoded, and as read back
        self.spans = []  # as the exporter sent them, checkpoint by checkpoint
        self.inbox, self.attempts, self.wake = [], [], None
        self.delivered = []  # every signal and outcome so far
        self.overtaken = []  # attempts that were lost or cancelled, whose results may still come
        self.history_is_full = False
        self._run, self._tracer = self._new_run(), Tracer()

    def __repr__(self):
        return f"<{self.id}>"

    def _new_run(self):
        return f"run-{next(self.world.numbers)}"

    @property
    def _code(self):
        return self.world.versions[self.world.version].get(self.program)

    # Signals and timers

    def send(self, name, **payload):
        """Put a signal in the inbox, where it stays until `advance`."""
        payload |= {"id": f"signal-{next(self.world.numbers)}", "by": "dana"}
        self.inbox.append(Signal(signal_id(name, payload, ""), name, payload, self.world.now))

    def advance(self):
        while self.inbox and self.state.session != self.id:  # a session's first decision takes one fact
            self._decide([self.inbox.pop(0)], drained=not self.inbox)
        facts, self.inbox = self.inbox, []
        self._decide(facts)

    def deliver_again(self, fact):
        self._decide([fact])

    def wake_if_due(self):
        if self.wake and self.wake <= self.world.now:
            self.advance()

    def fork(self, id, at):
        """A session that shares the first `at` checkpoints. Its first signal must be `fork`."""
        fork = Session(self.world, id, self.program, self._observe)
        fork.stored, fork.journal = self.stored[:at], self.journal[:at]
        fork.state, fork.read_state = fold(fork.journal), fold(fork.journal)
        for checkpoint in fork.journal:
            fork._tracer.feed(checkpoint)
        return fork

    def restart_worker(self):
        self.state = fold(self.journal)

    # Attempts

    def reply(self, attempt, text="", calls=()):
        """End a model call. Each call is `(id, tool, arguments as text)`."""
        calls = [Call(id=id, name=name, arguments=arguments) for id, name, arguments in calls]
        message = Message(role="assistant", content=text, tool_calls=calls)
        reply = Reply(message=message, usage=Usage(input_tokens=9, output_tokens=3), model="m", provider="p")
        self._end(Ending(attempt, calls=calls), e.Finished, reply=reply)

    def run(self, attempt, value="done", meanwhile=lambda: None):
        """Run a tool, graph step or hook with the deployed code. A tool's result is `value`."""
        try:
            job = jobs.prepare(Code(self.state, self._code, format=self.world.format), self.state.steps[attempt.step])
        except Stop as stop:
            fault = Fault(type="definition_changed", message=str(stop), remedy="deploy")
            self._end(Ending(attempt, fault="not started"), e.Faulted, fault=fault)
            return
        result = asyncio.run(job(SimpleNamespace(session_id=self.id, idempotency_key=attempt.step), None))
        meanwhile()
        if attempt.kind == "tool":
            self._end(Ending(attempt, received=result["value"], value=value), e.Finished, value=value)
        else:
            self._end(Ending(attempt), e.Finished, **result)

    def fail(self, attempt, fault):
        if fault == "worker_lost":
            self.overtaken.append(attempt)
        self._end(Ending(attempt, fault=fault), e.Faulted, fault=FAULTS[fault])

    def finish_late(self, attempt):
        self.overtaken.remove(attempt)
        value = f"late-{next(self.world.numbers)}" if attempt.kind == "tool" else {}
        self._decide([self._outcome(attempt, e.Finished, value=value)], late=Ending(attempt, value=value))

    def _end(self, ending, kind, **fields):
        # A step's activity records its own end, and knows nothing of the inbox.
        self._decide([self._outcome(ending.attempt, kind, **fields)], drained=False, ending=ending)

    def _outcome(self, attempt, kind, **fields):
        now = self.world.now
        return Outcome(kind(step=attempt.step, attempt=attempt.number, started_at=now, ended_at=now, **fields))

    # Deciding

    def _decide(self, facts, drained=True, ending=None, late=None):
        now = self.world.now
        moment = Moment(self.id, self.program, self._run, now, self.history_is_full, drained, self.world.format)
        checkpoint = decide(self.state, self._code, facts, moment).checkpoint
        if checkpoint:
            self._store(checkpoint)
        self.delivered += [fact for fact in facts if not any(fact is known for known in self.delivered)]
        self._follow_plan(ending)

        entries = checkpoint.entries if checkpoint else []
        accepted = {entry.signal for entry in entries if isinstance(entry, e.Signalled) and entry.type != "ignored"}
        signals = [fact for fact in facts if isinstance(fact, Signal)]
        seq, version = len(self.stored), self.world.version
        self._observe(
            self, Report(now, version, signals, ending, late, seq, entries, accepted, self.attempts, self.view)
        )
        if self.history_is_full and not self.attempts:  # continue as new
            self.history_is_full, self._run = False, self._new_run()
            self.advance()

    def _store(self, checkpoint):
        encoded = encode_checkpoint(checkpoint)
        self.state.close(checkpoint, encoded.hash)
        self.stored.append(encoded)
        self.journal.append(read := self._read(encoded))
        self.read_state.add(read)
        self.spans += self._tracer.feed(read)

    def _read(self, encoded):
        return decode_checkpoint(self.id, encoded, encoded.large.get)

    def _follow_plan(self, ending):
        before = {attempt.id: attempt for attempt in self.attempts}
        running = [step for step in self.state.steps.values() if step.running]
        self.attempts = [before.pop((step.id, step.attempts), None) or self._attempt(step) for step in running]
        self.overtaken += [attempt for attempt in before.values() if not (ending and attempt is ending.attempt)]
        self.wake = next_wake(self.state, self.world.now)

    def _attempt(self, step):
        planned = step.planned
        messages = self.state.threads[planned.thread].visible() if step.kind == "model" else None
        return Attempt(
            step.id, step.attempts, step.kind, step.name, planned.agent, step.arguments, messages, bool(planned.guards)
        )

    # Reading

    @property
    def view(self):
        return views.summary(self.state)

    @property
    def values(self):
        return views.values(self.state)

    def read_afresh(self):
        """The journal, from the stored text alone."""
        return [self._read(encoded) for encoded in self.stored]


def is_signal(fact):
    return isinstance(fact, Signal)


readers = SimpleNamespace(
    state=fold,
    history=lambda journal: list(views.history(journal)),
    prompts=lambda journal: list(model_inputs(journal)),
    transcript=lambda journal: Transcript(journal).lines(),
    trace=trace,
    trace_with_content=lambda journal: trace(journal, _WITH_CONTENT),
)
