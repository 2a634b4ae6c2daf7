"""A session's state: the fold of its entries. It needs none of the application's code."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from threadline.journal import changes, entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Definition, Failure, Message, Status, StepSpec, ToolSpec, Usage
from threadline.journal.values import fingerprint
from threadline.logic.conversation import Conversation
from threadline.logic.frames import ItemResult, Undo
from threadline.logic.hosting import PAUSED, Hosting
from threadline.logic.programs import spelling
from threadline.logic.step import CutOff, Read, Running, Step
from threadline.logic.thread import Held, Thread, estimate
from threadline.logic.waits import Waits

MAX_READS = 20  # how many of the latest `fresh_for` reads an approval is checked against


@dataclass
class State(Conversation):
    """What a journal's entries add up to. Only `values` is public.

    Attributes:
        values: A graph's fields, or an agent's `context`.
    """

    session: str = ""
    program: str = ""
    kind: Literal["agent", "graph"] = "agent"
    trace_id: str = ""
    forked: e.Forked | None = None
    version: str = ""
    labels: dict[str, str] = field(default_factory=dict)

    seq: int = 0
    hash: str = ""
    format: int = 1  # the highest of its checkpoints
    run: str = ""  # the Temporal run that wrote the last
    lost: set[str] = field(default_factory=set)  # the sentences that stand in for values which the store lacks
    status: Status = "running"
    created_at: datetime | None = None
    updated_at: datetime | None = None

    cancelled: bool = False
    error: str | None = None
    halted: bool = False  # the error stops all work, and not only some items'
    usage: Usage = field(default_factory=Usage)
    limits: dict[str, float | None] = field(default_factory=dict)  # those that a person raised

    broken: set[str] = field(default_factory=set)  # invariants
    reads: dict[str, Read] = field(default_factory=dict)
    cut_off: dict[tuple[str, int], CutOff] = field(default_factory=dict)  # by step and attempt

    breakpoints: e.BreakpointsSet = field(default_factory=e.BreakpointsSet)
    hosting: Hosting = field(default_factory=Hosting)

    @property
    def is_hosted(self) -> bool:
        """Whether its program is another framework's, or was when this turn began."""
        return bool(self.hosting.steps or (self.definition and self.definition.host))

    def hosted_call(self, key: str) -> Step | None:
        """A call or a pause of this turn, finished or not."""
        id = self.hosting.keys.get(key, "")
        return self.steps.get(id) or self.hosting.finished.get(id)

    def hosted_calls(self) -> list[Step]:
        return list(filter(None, map(self.hosted_call, self.hosting.keys)))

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
        if isinstance(entry, e.Finished | e.Settled | e.Called):
            worker = self.steps[entry.step]
            if not (worker.opened or (worker.traits.checks and isinstance(entry, e.Finished))):
                self.note_work(entry.step)
        getattr(self, f"_{entry.type}")(self.whole(entry), at, run)
        if step := self.steps.get(getattr(entry, "step", "")):
            self.sort(step)
        if isinstance(entry, e.Signalled) and entry.signal:
            self.signals[entry.signal] = entry.reason if isinstance(entry, e.Ignored) else None

    def whole(self, entry: e.Entry) -> e.Entry:
        """The next entry, with its value written out."""
        if isinstance(entry, e.Changed | e.Finished) and entry.delta is not None:
            return changes.whole(entry, self.frame_of(entry).values)
        return entry

    def graph_definition(self, name: str) -> Definition | None:
        """With no name, the session's own."""
        if self.definition is None or not name:
            return self.definition
        return next((definition for definition in self.definition.graphs if definition.name == name), None)

    def defined_fields(self, step: Step) -> spelling.Fields | None:
        """The state model of a step's graph, as the latest definition has it."""
        undo = self.undos.get(step.planned.undoes or "")
        definition = self.graph_definition((undo.frame if undo else self.frame(step.frame)).graph)
        return definition.fields if definition else None

    def step_spec(self, step: Step) -> StepSpec | None:
        definition = self.graph_definition(self.frame(step.frame).graph)
        return next((spec for spec in definition.steps if spec.name == step.name), None) if definition else None

    def has_undo(self, step: Step) -> bool:
        spec = self.step_spec(step) if step.traits.returns_update and not step.traits.undoes else None
        return spec is not None and spec.undo is not None

    def is_called_off(self, step: Step) -> bool:
        """For a step whose attempt no worker has begun: an abort kept it only in case one had."""
        return bool(self.frame(step.frame).aborted) and not (step.began or step.traits.undoes or step.traits.background)

    def tool_spec(self, agent: str | None, tool: str) -> ToolSpec | None:
        """A tool as the latest definition has it. With no agent, the session's own."""
        definition = self.definition if self.is_hosted else self.agent_definition(agent or self.program)
        return next((spec for spec in definition.tools if spec.name == tool), None) if definition else None

    # The session

    def _opened(self, entry: e.Opened, at: datetime, run: str) -> None:
        self.session, self.program, self.kind = entry.session, entry.program, entry.kind
        self.trace_id, self.created_at, self.labels = entry.trace_id, at, entry.labels
        if entry.kind == "agent":
            self.threads[e.MAIN] = Thread(entry.program)

    def _forked(self, entry: e.Forked, at: datetime, run: str) -> None:
        self.session, self.trace_id, self.forked, self.created_at = entry.session, entry.trace_id, entry, at
        self.error, self.halted, self.usage, self.broken = None, False, Usage(), set()
        self.signals = {id: None for id in self.signals if id.startswith(e.EVENT_ID)}  # it has those events too
        self.senders.by_signal.clear()
        self.mailbox.refused = []
        for thread in self.threads.values():
            thread.instructions, thread.corrections = None, 0
        for wait in self.waits.open.values():
            holder = self.steps[wait.ask.step] if wait.ask and wait.ask.step else wait
            if wait.ask and wait.ask.kind == "sleep" and holder.question:  # it ends when it would have
                holder.question = holder.question.model_copy(update={"until": wait.ask.deadline})
            wait.ask = None
        self.waits, self.pause_after, self.breakpoints, self.cut_off = Waits(), [], e.BreakpointsSet(), {}
        self.drop(step for step in self.steps.values() if step.traits.background or step.planned.guards)
        for step in list(self.unfinished.values()):
            self.steps[step.id] = self.unfinished[step.id] = step.afresh()
            self.sort(self.steps[step.id])

    def _defined(self, entry: e.Defined, at: datetime, run: str) -> None:
        is_first = self.definition is None
        self.definition, self.version = entry.definition, entry.version
        if is_first:
            self.hold_first_messages()
        if is_first and entry.definition.host and self.kind == "graph":  # from a worker that lacked the program
            self.hosting.input = dict(self.values)
        self._forget_instructions()

    def _forget_instructions(self) -> None:
        for thread in self.threads.values():
            thread.instructions = None

    def _breakpoints_set(self, entry: e.BreakpointsSet, at: datetime, run: str) -> None:
        self.breakpoints = entry

    def _failed(self, entry: e.Failed, at: datetime, run: str) -> None:
        self.error, self.halted = entry.error, not entry.partial

    def _resumed(self, entry: e.Resumed, at: datetime, run: str) -> None:
        self.error, self.halted = None, False
        for thread in self.threads.values():
            thread.corrections = 0
        for step in [step for step in self.given_up.values() if step.opened or not entry.skip]:
            step.gave_up, step.failures, step.losses, step.fallback = None, 0, 0, False
            self.sort(step)

    def _cancelled(self, entry: e.Cancelled, at: datetime, run: str) -> None:
        self.cancelled, self.error, self.halted = True, None, False
        self.cancel_turn(entry.interrupted)
        self.drop(self.steps.values())
        self.stop()
        self.round, self.undos, self.aborted, self.pause_after = [], {}, None, []
        self.hosting.end_turn()
        self.forget_models()

    def _aborted(self, entry: e.Aborted, at: datetime, run: str) -> None:
        if not entry.scope:
            self.error, self.halted, self.pause_after = None, False, []
        inside = self.under(entry.scope)
        for frame in (self.frame(entry.scope), *(self.frames[s.id] for s in inside if s.id in self.frames)):
            frame.aborted = entry
            frame.stop()
        kept = set(entry.keeps)
        for step in inside:
            if step.id not in kept and not step.traits.background:
                self.halt(step)

    def _ignored(self, entry: e.Ignored, at: datetime, run: str) -> None:
        pass

    # Turns

    def _turn_started(self, entry: e.TurnStarted, at: datetime, run: str) -> None:
        self.start_turn(entry.signal)
        self.cancelled = False
        self.begin()
        self.hosting.begins = True
        self.limits = {name: limit for name, limit in self.limits.items() if not name.startswith("steps")}

    def _turn_ended(self, entry: e.TurnEnded, at: datetime, run: str) -> None:
        self.end_turn(entry.output, self._hosted_reply() if self.is_hosted else None)
        self.senders.latest.blocked |= bool(self.hosting.stopped and self.hosting.stopped.blocked)
        self.drop(step for step in self.steps.values() if step.traits.inline)
        self.hosting.end_turn()
        self.undos, self.approved = {}, []
        self.forget_models()

    def _hosted_reply(self) -> str | None:
        if self.hosting.stopped and self.hosting.stopped.reply is not None:
            return self.hosting.stopped.reply
        last = self.threads[e.MAIN].messages[-1:] if self.kind == "agent" else []
        return last[0].content if last and last[0].role != "user" else ""

    def _corrected(self, entry: e.Corrected, at: datetime, run: str) -> None:
        self.threads[entry.thread].add(Message(role="user", content=entry.text))
        self.threads[entry.thread].corrections += 1

    def _instructed(self, entry: e.Instructed, at: datetime, run: str) -> None:
        self.threads[entry.thread].instructions = entry.text

    def _trimmed(self, entry: e.Trimmed, at: datetime, run: str) -> None:
        thread = self.threads[entry.thread]
        thread.trim = entry
        thread.tokens = sum(map(estimate, thread.visible()))
        self.drop(filter(None, [self.summary_step(entry.thread)]))

    def _limits_raised(self, entry: e.LimitsRaised, at: datetime, run: str) -> None:
        self.limits.update(entry.limits)

    # State

    def _edited(self, entry: e.Edited, at: datetime, run: str) -> None:
        for id in self.round:
            self.steps[id].replaced |= set(entry.replaces)
        for (id, _), attempt in self.cut_off.items():
            attempt.outdated |= id in self.unfinished and self.unfinished[id].idempotent

    def _changed(self, entry: e.Changed, at: datetime, run: str) -> None:
        if self.kind == "agent" and entry.field == "messages":
            self.threads[e.MAIN].replace([Message.model_validate(message) for message in entry.value])
            self.drop(step for step in self.steps.values() if step.traits.summarises)
            return
        if self.kind == "agent":
            self._forget_instructions()
        frame = self.frame(entry.frame)
        for fan in self._open_maps(frame):
            fan.stale, fan.converted = True, fan.converted or entry.field in frame.values
        frame.change(entry)
        if not frame.round and (undo := self.undos.get(frame.undoable.get(entry.writer, ""))):  # its answer
            undo.frame = frame.copy()

    def _invariant_broken(self, entry: e.InvariantBroken, at: datetime, run: str) -> None:
        self.broken.add(entry.name)

    def _invariant_mended(self, entry: e.InvariantMended, at: datetime, run: str) -> None:
        self.broken.discard(entry.name)

    # Hosted programs

    def _given(self, entry: e.Given, at: datetime, run: str) -> None:
        self.hosting.input = entry.input
        for message in entry.messages:
            self.threads[e.MAIN].add(message)

    def _saved(self, entry: e.Saved, at: datetime, run: str) -> None:
        self.hosting.save(entry, self.threads.get(e.MAIN))

    def _stopped(self, entry: e.Stopped, at: datetime, run: str) -> None:
        if entry.saves == self.hosting.saves:
            self.hosting.stopped = entry

    # Steps

    def _routed(self, entry: e.Routed, at: datetime, run: str) -> None:
        frame = self.frame(entry.frame)
        steps = [self.steps[id] for id in frame.round]
        for step in steps:
            frame.failures.pop(step.name, None)
        for step in steps:
            failed = step.result if isinstance(step.result, e.Settled) and step.result.cause == "failed" else None
            if failed and (spec := self.step_spec(step)) and spec.on_error:
                first = frame.failures.get(spec.on_error, Failure(step=step.name, message=""))
                frame.failures[spec.on_error] = Failure(
                    step=first.step, message=f"{first.message} {failed.value}".strip()
                )
        self.end_round(frame, entry)

    def _planned(self, entry: e.Planned, at: datetime, run: str) -> None:
        step = self.plant(entry)
        if entry.traits.background:
            if entry.name == "deadline_near" and entry.arguments:
                self.waits.remind(entry.arguments["id"])
        elif entry.traits.hosts or entry.inline:
            self.hosting.plan(step)
        elif entry.undoes:
            step.place = self.undos[entry.undoes].place
        elif entry.map:
            self.maps[entry.map].planned += 1
        elif entry.thread is None:
            frame = self.frame(entry.frame)
            if not frame.round:
                frame.forget_models()
            frame.round.append(entry.step)
            frame.next.remove(entry.name)
            frame.graph_steps += 1
        elif entry.traits.replies:
            self.threads[entry.thread].model_calls += 1
        elif entry.call_id is not None:
            self.threads[entry.thread].calls.append(entry.step)

    def _attempted(self, entry: e.Attempted, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.attempts, step.idempotent, step.retry_at = entry.attempt, entry.idempotent, None
        step.running, step.rechecked, step.offered_at = Running(entry, run, at), True, step.offered_at or at
        step.raised, step.paused = None, False
        if entry.attempt == 1:
            step.work = entry.work

    def _finished(self, entry: e.Finished, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        step.running = None
        if entry.reply:
            self.usage += entry.reply.usage
        if step.is_among(self.breakpoints.after) and not (step.traits.hosts and self.hosting.has_paused):
            self.pause_after.append(step.name)
        if step.traits.replies and entry.reply:
            thread = self.threads[step.planned.thread or e.MAIN]
            self.admit(thread, Held(entry.reply.message))
            if entry.reply.usage.tokens:  # one that is held will add its own
                thread.tokens = entry.reply.usage.tokens - sum(estimate(held.message) for held in thread.held)
            thread.window = entry.reply.window
            self.drop([step])
            return
        if step.traits.checks:
            self.take_verdict(step, entry)
            self.drop([step])
            return
        if entry.question and entry.question.is_result:
            step.question, step.began = entry.question, True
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
        if entry.kept:
            self.keep_reply(entry.kept)
        step.raised, step.paused = entry.fault.raised, entry.fault.type == PAUSED
        if step.paused:
            step.began = True
            return
        if not entry.fault.began:
            if self.is_called_off(step):
                step.fault = None
                self.halt(step)
            return
        step.offered_at = None
        if entry.fault.type == "worker_lost":
            step.losses += 1
        else:
            step.failures += 1
        step.began |= entry.fault.remedy != "deploy"
        if (entry.fault.cut_off and not step.traits.checks) or not step.idempotent:
            self.note_work(step.id)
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
        done = entry.cause in ("agent", "graph", "map", "handoff")
        if done and step.is_among(self.breakpoints.after):
            self.pause_after.append(step.name)
        self.threads.pop(step.id, None)
        self._resolve(step, entry)

    def _resolve(self, step: Step, result: e.Finished | e.Settled) -> None:
        step.result, finished = result, result if isinstance(result, e.Finished) else None
        if step.traits.returns_update or step.planned.map:
            step.fields = (finished and finished.fields) or self.defined_fields(step)
        self.unfinished.pop(step.id, None)
        if step.traits.background or step.traits.replies:
            self.drop([step])
        elif step.traits.hosts or step.traits.inline:
            if not step.planned.guards:
                self.hosting.finish(step, self.unfinished.values())
                self.drop([step])
        elif step.planned.map:
            fan, aborted = self.maps[step.planned.map], isinstance(result, e.Settled) and result.cause == "aborted"
            last = self.frames[step.id].copy() if step.id in self.frames else None
            fan.results[step.planned.index or 0] = ItemResult(result.value, step.fields, last, aborted)
            fan.aborted += aborted
            self.drop([step])
        elif step.planned.call_id is not None:
            thread = self.threads[step.planned.thread or e.MAIN]
            if len(thread.calls) == len(thread.messages[-1].tool_calls) and not self.open_calls(step.planned.thread):
                calls = [self.steps[id] for id in thread.calls]
                thread.end_calls([call.message() for call in calls])
                self.drop(calls)
        elif self.has_undo(step) and _did_its_work(result):
            items, frame = tuple(item for _, item in step.items), self.frame(step.frame).copy()
            self.undos[step.id] = Undo(step.id, step.name, items, step.place, frame, step.writes())

    def _prompted(self, entry: e.Prompted, at: datetime, run: str) -> None:
        if usage := entry.reply.usage if entry.reply else entry.fault and entry.fault.usage:
            self.usage += usage

    def _called(self, entry: e.Called, at: datetime, run: str) -> None:
        self.steps[entry.step].calls[entry.id] = entry

    def _memory_used(self, entry: e.MemoryUsed, at: datetime, run: str) -> None:
        pass

    def _rechecked(self, entry: e.Rechecked, at: datetime, run: str) -> None:
        self.steps[entry.step].rechecked, self.steps[entry.step].rechecked_at = True, at
        siblings = self.children(self.steps[entry.step].planned.parent)
        self.drop(step for step in siblings if step.planned.guards == entry.step)


def _did_its_work(result: e.Finished | e.Settled) -> bool:
    """A step that returns `Abort` is saying that it didn't."""
    return result.abort is None if isinstance(result, e.Finished) else result.cause == "answered"


def fold(checkpoints: Iterable[Checkpoint]) -> State:
    state = State()
    for checkpoint in checkpoints:
        state.add(checkpoint)
    return state
