"""A session's state: the fold of its entries. It needs none of the application's code."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from threadline.journal import changes, entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Definition, Message, OpenAsk, Status, ToolSpec, Usage
from threadline.journal.values import fingerprint
from threadline.logic.programs import spelling
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.spelling import Fields
from threadline.logic.snapshots import Pending, Snapshot, defaults_after
from threadline.logic.step import CutOff, Read, Running, Step
from threadline.logic.thread import Thread, estimate
from threadline.logic.turns import Turns

MAX_READS = 20  # how many of the latest `fresh_for` reads an approval is checked against


@dataclass
class State:
    session: str = ""
    program: str = ""
    kind: Literal["agent", "graph"] = "agent"
    trace_id: str = ""
    forked: e.Forked | None = None
    definition: Definition | None = None
    version: str = ""

    seq: int = 0
    hash: str = ""
    format: int = 1  # the highest of its checkpoints
    run: str = ""  # the Temporal run that wrote the last
    lost: set[str] = field(default_factory=set)  # the sentences that stand in for values which the store lacks
    status: Status = "running"
    created_at: datetime | None = None
    updated_at: datetime | None = None

    turns: int = 0
    active: bool = False  # a turn has started and not ended
    cancelled: bool = False
    error: str | None = None
    reply: str | None = None
    output: Any = None
    usage: Usage = field(default_factory=Usage)
    limits: dict[str, float | None] = field(default_factory=dict)  # those that a person raised
    signals: dict[str, str | None] = field(default_factory=dict)  # each id, with why it was ignored
    queue: deque[Message] = field(default_factory=deque)
    senders: Turns = field(default_factory=Turns)

    values: dict[str, Any] = field(default_factory=dict)  # a graph's fields, or an agent's `context`
    fields: dict[str, str] | None = None  # the shape that `values` was last fitted to
    field_types: dict[str, str] = field(default_factory=dict)  # the latest of every field that it has ever had
    snapshots: list[Snapshot] = field(default_factory=list)  # for writes from before a migration, while any may wait
    defaults: dict[str, list[Path]] = field(default_factory=dict)  # by field: filled in, and not written since
    written_since_hidden: dict[str, set[str]] = field(default_factory=dict)  # for each field that the model lacks
    kept_writes: list[e.WriteKept] = field(default_factory=list)
    broken: set[str] = field(default_factory=set)  # invariants
    threads: dict[str, Thread] = field(default_factory=dict)
    reads: dict[str, Read] = field(default_factory=dict)

    steps: dict[str, Step] = field(default_factory=dict)
    unfinished: dict[str, Step] = field(default_factory=dict)  # those of `steps` that have no result
    cut_off: dict[tuple[str, int], CutOff] = field(default_factory=dict)  # by step and attempt
    step_count: int = 0
    round: list[str] = field(default_factory=list)  # the graph steps that merge together
    routed: bool = False  # a graph's turn has its first steps
    next: list[str] = field(default_factory=list)
    joins: dict[str, list[str]] = field(default_factory=dict)
    graph_steps: int = 0  # in this turn

    asks: dict[str, OpenAsk] = field(default_factory=dict)
    ask_count: int = 0
    questions: list[Step] = field(default_factory=list)  # merged steps whose question is to be asked
    asking: dict[str, Step] = field(default_factory=dict)
    answers: dict[str, tuple[OpenAsk, Any]] = field(default_factory=dict)  # given, and not yet written
    ask_fields: dict[str, Fields] = field(default_factory=dict)  # the state model that each was asked under
    reminded: set[str] = field(default_factory=set)
    breakpoints: e.BreakpointsSet = field(default_factory=e.BreakpointsSet)
    pause_after: list[str] = field(default_factory=list)  # finished steps whose breakpoint is still to open

    def add(self, checkpoint: Checkpoint) -> None:
        for entry in checkpoint.entries:
            self.apply(entry, checkpoint.at, checkpoint.run)
        self.close(checkpoint, checkpoint.hash)

    def close(self, checkpoint: Checkpoint, digest: str) -> None:
        """Note a checkpoint whose entries are applied already."""
        self.seq, self.hash, self.status = checkpoint.seq, digest, checkpoint.status
        self.updated_at, self.format = checkpoint.at, max(self.format, checkpoint.format)
        self.run = checkpoint.run
        self.lost.update(checkpoint.lost)

    def apply(self, entry: e.Entry, at: datetime, run: str) -> None:
        getattr(self, f"_{entry.type}")(changes.whole(entry, self.values), at, run)
        if isinstance(entry, e.Signalled) and entry.signal:
            self.signals[entry.signal] = entry.reason if isinstance(entry, e.Ignored) else None

    @property
    def busy(self) -> bool:
        """Whether an attempt is under way. Telling people of an ask doesn't count."""
        return any(step.running and not step.traits.background for step in self.unfinished.values())

    def running(self, step: str, attempt: int) -> Running | None:
        found = self.steps.get(step)
        return found.running if found and found.attempts == attempt else None

    def has_ended(self, step: str, attempt: int) -> bool:
        """False for an attempt that is under way, and for one that this state is too early to know."""
        if found := self.steps.get(step):
            return found.attempts >= attempt and not self.running(step, attempt)
        return int(step.removeprefix("s")) <= self.step_count

    def answer_type(self, ask: OpenAsk) -> str | None:
        """The type of the field that an ask's answer goes in, as the code that asked has it."""
        spelled = (self.field_types | self.ask_fields.get(ask.id, {})).get(ask.into or "")
        return spelled and spelling.type_of(spelled)

    def snapshot(self) -> Snapshot:
        defaults = [path for paths in self.defaults.values() for path in paths]
        return Snapshot(self.fields, dict(self.field_types), changes.detached(self.values), defaults)

    def open_calls(self, thread: str | None) -> list[Step]:
        """The planned calls of a thread's last reply that have no result."""
        return [s for s in self.unfinished.values() if s.planned.thread == thread and s.planned.call_id is not None]

    def summary_step(self, thread: str) -> Step | None:
        return next((s for s in self.steps.values() if s.traits.summarises and s.planned.thread == thread), None)

    def tool_spec(self, agent: str | None, tool: str) -> ToolSpec | None:
        """A tool as the latest definition has it. With no agent, the session's own."""
        definition = self.agent_definition(agent or self.program)
        return next((spec for spec in definition.tools if spec.name == tool), None) if definition else None

    def agent_definition(self, name: str) -> Definition | None:
        known = [self.definition, *self.definition.agents] if self.definition else []
        return next((definition for definition in known if definition.name == name), None)

    # The session

    def _opened(self, entry: e.Opened, at: datetime, run: str) -> None:
        self.session, self.program, self.kind = entry.session, entry.program, entry.kind
        self.trace_id, self.created_at = entry.trace_id, at
        if entry.kind == "agent":
            self.threads[e.MAIN] = Thread(entry.program)

    def _forked(self, entry: e.Forked, at: datetime, run: str) -> None:
        self.session, self.trace_id, self.forked, self.created_at = entry.session, entry.trace_id, entry, at
        self.error, self.usage, self.signals, self.broken = None, Usage(), {}, set()
        self.senders.by_signal.clear()
        for thread in self.threads.values():
            thread.instructions, thread.corrections = None, 0
        self.questions[:0] = self.asking.values()
        self.asks, self.asking, self.pause_after, self.breakpoints = {}, {}, [], e.BreakpointsSet()
        self.steps = {
            id: step if step.result else Step(step.planned, step.planned.arguments)
            for id, step in self.steps.items()
            if not step.traits.background and not step.planned.guards
        }
        self.unfinished, self.cut_off = {id: step for id, step in self.steps.items() if not step.result}, {}

    def _defined(self, entry: e.Defined, at: datetime, run: str) -> None:
        self.definition, self.version = entry.definition, entry.version
        self._forget_instructions()

    def _forget_instructions(self) -> None:
        for thread in self.threads.values():
            thread.instructions = None

    def _breakpoints_set(self, entry: e.BreakpointsSet, at: datetime, run: str) -> None:
        self.breakpoints = entry

    def _failed(self, entry: e.Failed, at: datetime, run: str) -> None:
        self.error = entry.error

    def _resumed(self, entry: e.Resumed, at: datetime, run: str) -> None:
        self.error = None
        for thread in self.threads.values():
            thread.corrections = 0
        for step in self.steps.values():
            if step.gave_up:
                step.gave_up, step.failures, step.losses, step.fallback = None, 0, 0, False

    def _cancelled(self, entry: e.Cancelled, at: datetime, run: str) -> None:
        self.active, self.cancelled, self.error = False, True, None
        self.senders.cancel()
        self.steps, self.unfinished, self.round, self.next, self.joins = {}, {}, [], [], {}
        self.questions, self.answers, self.pause_after = [], {}, []
        self._forget_models()
        self.threads = {id: thread for id, thread in self.threads.items() if id == e.MAIN}
        while self.queue:  # they get no turn of their own, but the model sees them in the next
            self.threads[e.MAIN].add(self.queue.popleft())

    def _ignored(self, entry: e.Ignored, at: datetime, run: str) -> None:
        pass

    # Turns

    def _received(self, entry: e.Received, at: datetime, run: str) -> None:
        self.queue.append(entry.message)
        self.senders.queue(entry.signal)

    def _turn_started(self, entry: e.TurnStarted, at: datetime, run: str) -> None:
        self.turns += 1
        self.senders.start(self.turns, entry.signal)
        self.active, self.cancelled, self.reply, self.output, self.graph_steps = True, False, None, None, 0
        self.routed = False
        self.limits.pop("steps", None)
        if thread := self.threads.get(e.MAIN):
            thread.model_calls = thread.corrections = 0
            if self.queue:
                thread.request = len(thread.messages)
                thread.add(self.queue.popleft())

    def _turn_ended(self, entry: e.TurnEnded, at: datetime, run: str) -> None:
        self.active, self.output = False, entry.output
        self._forget_models()
        if thread := self.threads.get(e.MAIN):
            self.reply = thread.messages[-1].content
        self.senders.end(self.reply, self.output)

    def _thread_opened(self, entry: e.ThreadOpened, at: datetime, run: str) -> None:
        self.threads[entry.step] = Thread(entry.agent)
        self.threads[entry.step].add(entry.message)

    def _corrected(self, entry: e.Corrected, at: datetime, run: str) -> None:
        self.threads[entry.thread].add(Message(role="user", content=entry.text))
        self.threads[entry.thread].corrections += 1

    def _instructed(self, entry: e.Instructed, at: datetime, run: str) -> None:
        self.threads[entry.thread].instructions = entry.text

    def _trimmed(self, entry: e.Trimmed, at: datetime, run: str) -> None:
        thread = self.threads[entry.thread]
        thread.trim = entry
        thread.tokens = sum(map(estimate, thread.visible()))
        self._drop(s for s in self.steps.values() if s.traits.summarises and s.planned.thread == entry.thread)

    def _limits_raised(self, entry: e.LimitsRaised, at: datetime, run: str) -> None:
        self.limits.update(entry.limits)

    # State

    def _edited(self, entry: e.Edited, at: datetime, run: str) -> None:
        for id in self.round:
            self.steps[id].replaced |= set(entry.replaces)
        for (id, _), attempt in self.cut_off.items():
            attempt.outdated |= id in self.unfinished and self.unfinished[id].idempotent

    def _migrated(self, entry: e.Migrated, at: datetime, run: str) -> None:
        if self.round or self.questions or self.asking or self.answers or self.kept_writes:
            self.snapshots = [*(s for s in self.snapshots if s.fields != self.fields), self.snapshot()]
        hiding = self.values.keys() - entry.fields.keys()
        self.written_since_hidden = {name: self.written_since_hidden.get(name, set()) for name in hiding}
        self.fields = entry.fields
        self.field_types |= entry.fields

    def _forget_models(self) -> None:
        """Call this where every update and answer so far has been written."""
        self.ask_fields = {}
        if not self.kept_writes:
            self.snapshots = []

    def _answer_written(self, entry: e.AnswerWritten, at: datetime, run: str) -> None:
        ask, value = self.answers.pop(entry.ask)
        self._note_merged(Pending(ask.tool or "", ask.into or "", value, self.ask_fields.get(ask.id), ask.id))

    def _note_merged(self, write: Pending) -> None:
        for snapshot in self.snapshots:
            if snapshot.fields == write.model != self.fields:
                snapshot.since.append(write)

    def _changed(self, entry: e.Changed, at: datetime, run: str) -> None:
        if self.kind == "agent" and entry.field == "messages":
            self.threads[e.MAIN].replace([Message.model_validate(message) for message in entry.value])
            self._drop(step for step in self.steps.values() if step.traits.summarises)
            return
        if self.kind == "agent":
            self._forget_instructions()
        if marks := defaults_after(self.defaults.pop(entry.field, []), self.values, entry):
            self.defaults[entry.field] = marks
        if entry.writer not in (e.DEFAULT, "migration"):
            for written in self.written_since_hidden.values():
                written.add(entry.field)
        changes.apply(self.values, entry)

    def _write_kept(self, entry: e.WriteKept, at: datetime, run: str) -> None:
        self.kept_writes.append(entry)

    def _kept_writes_merged(self, entry: e.KeptWritesMerged, at: datetime, run: str) -> None:
        self.kept_writes = [write for write in self.kept_writes if write.field not in entry.fields]

    def _invariant_broken(self, entry: e.InvariantBroken, at: datetime, run: str) -> None:
        self.broken.add(entry.name)

    def _invariant_mended(self, entry: e.InvariantMended, at: datetime, run: str) -> None:
        self.broken.discard(entry.name)

    def _routed(self, entry: e.Routed, at: datetime, run: str) -> None:
        for step in map(self.steps.pop, self.round):
            for write in step.writes() if self.snapshots else ():
                self._note_merged(write)
            if isinstance(step.result, e.Finished) and step.result.question:
                self.questions.append(step)
        self.routed, self.round, self.next, self.joins = True, [], list(entry.next), entry.joins

    # Steps

    def _planned(self, entry: e.Planned, at: datetime, run: str) -> None:
        self.steps[entry.step] = self.unfinished[entry.step] = Step(entry, entry.arguments)
        self.step_count += 1
        if entry.traits.background:
            if entry.name == "deadline_near" and entry.arguments:
                self.reminded.add(entry.arguments["id"])
        elif entry.thread is None:
            if not self.round:
                self._forget_models()
            self.round.append(entry.step)
            self.next.remove(entry.name)
            self.graph_steps += 1
        elif entry.traits.replies:
            self.threads[entry.thread].model_calls += 1
        elif entry.call_id is not None:
            self.threads[entry.thread].calls.append(entry.step)

    def _attempted(self, entry: e.Attempted, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.attempts, step.idempotent, step.retry_at = entry.attempt, entry.idempotent, None
        step.running, step.rechecked = Running(entry, run, at), True

    def _finished(self, entry: e.Finished, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.running = None
        if entry.reply:
            self.usage += entry.reply.usage
        if step.name in self.breakpoints.after and not step.traits.background and not step.planned.guards:
            self.pause_after.append(step.name)
        if step.traits.replies and entry.reply:
            thread = self.threads[step.planned.thread or e.MAIN]
            thread.add(entry.reply.message)
            thread.tokens = entry.reply.usage.tokens or thread.tokens
            thread.window = entry.reply.window
            self._drop([step])
            return
        if step.traits.calls_tool and not step.planned.guards and not entry.error:
            self._note_read(step, entry)
        self._resolve(step, entry)

    def _note_read(self, step: Step, entry: e.Finished) -> None:
        agent = step.planned.agent or self.program
        if (tool := self.tool_spec(agent, step.name)) and tool.fresh_for is not None:
            key = fingerprint(step.name, step.arguments)
            self.reads.pop(key, None)
            self.reads[key] = Read(agent, step.name, step.arguments or {}, entry.value, entry.started_at)
            if len(self.reads) > MAX_READS:
                del self.reads[next(iter(self.reads))]

    def _faulted(self, entry: e.Faulted, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.running, step.fault = None, entry.fault
        if entry.fault.type == "worker_lost":
            step.losses += 1
        else:
            step.failures += 1
        step.began |= entry.fault.remedy != "deploy"
        if entry.fault.cut_off and step.traits.runs_function:
            cancelled = entry.fault.type == "cancelled"
            self.cut_off[step.id, entry.attempt] = CutOff(step.name, step.arguments, step.amended, cancelled)
        if entry.fault.usage:
            self.usage += entry.fault.usage

    def _late(self, entry: e.Late, at: datetime, run: str) -> None:
        attempt = self.cut_off[entry.step, entry.attempt]
        attempt.returned = True
        if entry.settles:
            step = self.steps[entry.step]
            step.arguments, step.amended = attempt.arguments, attempt.amended
            step.fault = step.retry_at = step.gave_up = None

    def _retry_set(self, entry: e.RetrySet, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.fault, step.retry_at = None, entry.at
        if entry.fallback:
            step.fallback, step.failures = True, 0
        if entry.bare:
            thread = self.threads[step.planned.thread or e.MAIN]
            thread.bare_until = len(thread.messages)

    def _gave_up(self, entry: e.GaveUp, at: datetime, run: str) -> None:
        self.steps[entry.step].fault, self.steps[entry.step].gave_up = None, entry.error

    def _settled(self, entry: e.Settled, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.fault = step.retry_at = step.gave_up = None
        if entry.cause == "agent" and step.name in self.breakpoints.after:
            self.pause_after.append(step.name)
        self.threads.pop(step.id, None)
        self._resolve(step, entry)

    def _resolve(self, step: Step, result: e.Finished | e.Settled) -> None:
        step.result = result
        if step.traits.returns_update and self.definition:
            step.fields = (isinstance(result, e.Finished) and result.fields) or self.definition.fields
        self.unfinished.pop(step.id, None)
        if step.traits.background or step.traits.replies:
            del self.steps[step.id]
        elif step.planned.call_id is not None:
            thread = self.threads[step.planned.thread or e.MAIN]
            if len(thread.calls) == len(thread.messages[-1].tool_calls) and not self.open_calls(step.planned.thread):
                calls = [self.steps[id] for id in thread.calls]
                for call in calls:
                    thread.add(Message(role="tool", content=call.content(), tool_call_id=call.planned.call_id))
                thread.calls = []
                self._drop(calls)

    def _drop(self, steps: Iterable[Step]) -> None:
        for step in list(steps):
            del self.steps[step.id]
            self.unfinished.pop(step.id, None)

    def _prompted(self, entry: e.Prompted, at: datetime, run: str) -> None:
        if usage := entry.reply.usage if entry.reply else entry.fault and entry.fault.usage:
            self.usage += usage

    def _memory_used(self, entry: e.MemoryUsed, at: datetime, run: str) -> None:
        pass

    # Asks

    def _asked(self, entry: e.Asked, at: datetime, run: str) -> None:
        ask = entry.ask
        self.asks[ask.id] = ask
        self.ask_count += 1
        if ask.step:
            step = self.steps[ask.step]
            step.ask, step.fault = ask.id, None
            if ask.kind == "approval":
                step.approved, step.arguments, step.differences = False, ask.arguments, ask.differences
                step.exact = entry.exact if ask.cause == "rule" else step.exact
        elif ask.cause == "step":
            self.asking[ask.id] = self.questions.pop(0)
            self.ask_fields[ask.id] = self.asking[ask.id].fields or {}
        elif ask.cause == "breakpoint":
            self.pause_after.pop(0)

    def _decided(self, entry: e.Decided, at: datetime, run: str) -> None:
        ask = self.asks.pop(entry.ask)
        self.reminded.discard(ask.id)
        if self.asking.pop(ask.id, None) and ask.into and entry.verdict == "answer":
            self.answers[ask.id] = (ask, entry.value)
        if not ask.step:
            return
        step = self.steps[ask.step]
        step.ask = None
        if ask.cause == "breakpoint":
            step.released = True
        elif entry.verdict == "approve":
            step.approved, step.rechecked = True, False
            if entry.arguments is not None:
                step.arguments, step.exact, step.amended = entry.arguments, entry.exact, True

    def _rechecked(self, entry: e.Rechecked, at: datetime, run: str) -> None:
        self.steps[entry.step].rechecked, self.steps[entry.step].rechecked_at = True, at
        self._drop(step for step in self.steps.values() if step.planned.guards == entry.step)


def fold(checkpoints: Iterable[Checkpoint]) -> State:
    state = State()
    for checkpoint in checkpoints:
        state.add(checkpoint)
    return state
