"""A journal as detectors read it: folded once, with each entry beside the step or ask that it is about."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from threadline.diagnosis.findings import Finding, Place
from threadline.journal import entries as e, tags
from threadline.journal.changes import Expander
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk, ToolSpec
from threadline.journal.values import brief, dumps, fingerprint
from threadline.logic.state import State
from threadline.logic.step import Step


@dataclass(slots=True)
class Event:
    """An entry, with the step, tool or ask that it is about.

    Attributes:
        entry: The entry itself.
        checkpoint: The checkpoint that holds it.
        version: The version of the program's definition at the time.
        rests: How often the session had come to rest, or lost a worker, before this.
        step: The entry that planned its step.
        arguments: What the step runs with, which an approver may have changed.
        tool: The declaration of the tool that the step calls.
        idempotent: Whether the step is.
        ask: The ask, or the wait for an event or a time.
        place: The subgraph or item, as in "pay_all[17]/kyc".
        items: The steps of the items that it is part of, outermost first.
        graph: The inner graph that it is part of.
        paused: Its step has returned an Ask, a Wait or a Sleep, or is hosted and has stopped short.
        is_node: Its step is a hosted graph's, and so stands for a graph step.
    """

    entry: e.Entry
    checkpoint: Checkpoint
    version: str
    rests: int
    step: e.Planned | None = None
    arguments: dict[str, Any] | None = None
    tool: ToolSpec | None = None
    idempotent: bool = True
    ask: OpenAsk | None = None
    place: str = ""
    items: tuple[str, ...] = ()
    graph: str = ""
    paused: bool = False
    is_node: bool = False

    @property
    def item(self) -> str:
        """The innermost of its items. Empty outside any map."""
        return self.items[-1] if self.items else e.MAIN

    def follows(self, other: "Event") -> bool:
        """Whether it can rest on what the other read: an item knows nothing of the items beside it."""
        return self.items[: len(other.items)] == other.items

    @property
    def name(self) -> str | None:
        """The step's name, unless the model made it up."""
        step = self.step
        if step and step.undoes:
            return f"undo {step.name}"
        return step.name if step and (self.tool or step.call_id is None) else None

    @property
    def acts(self) -> bool:
        """Whether the step is declared in a way that only one which changes something would be."""
        asks = bool(self.step and self.step.inline and self.step.inline.needs_approval)
        return asks or not self.idempotent or (self.tool is not None and self.tool.approval != "never")

    @property
    def succeeded(self) -> bool:
        """Whether this is a step's result, and no error. Many tools return their errors instead of raising them."""
        entry = self.entry
        if isinstance(entry, e.Finished):
            return not entry.error and entry.abort is None and not (self.tool and _reports_error(entry.value))
        return (
            isinstance(entry, e.Settled) and entry.cause in ("answered", "handoff") and not _reports_error(entry.value)
        )

    @property
    def call(self) -> str:
        """The step in a few words."""
        assert self.step is not None
        shows_arguments = self.step.thread is not None or self.step.map or self.step.inline
        return call_text(self.name or self.step.name, self.arguments if shows_arguments else None)


class Journal:
    """A session's checkpoints, as a detector gets them.

    For a fork they include the shared past, whose findings are the source's.

    Args:
        session: The session's id.
        program: Its program's name.
        checkpoints: Its checkpoints, oldest first.

    Attributes:
        events: Every entry as an `Event`, in order.
        state: The `State` after the last checkpoint.
        start: The number of the first checkpoint of its own.
        family: An id that a session shares with all its forks.
    """

    def __init__(self, session: str, program: str, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self.session, self.program = session, program
        self.checkpoints: list[Checkpoint] = []
        self.events: list[Event] = []
        self.state = State()
        self.start = 1  # the first checkpoint of its own
        self.family = ""  # shared by a session and all its forks
        self._rests = 0
        self._expander = Expander()
        self._inputs: dict[str, dict[str, Any]] = {}
        for checkpoint in checkpoints:
            self.add(checkpoint)

    def add(self, checkpoint: Checkpoint) -> None:
        events, checkpoint = [], self._expander.expand(checkpoint)
        for entry in checkpoint.entries:
            events.append(self._event(entry, checkpoint))
            self.state.apply(entry, checkpoint.at, checkpoint.run)
            if entry.type == "planned":
                self._locate(events[-1], self.state.steps[entry.step])
        self.state.close(checkpoint, checkpoint.hash)
        self.checkpoints.append(checkpoint)
        self.events += events
        self._rests += checkpoint.status != "running"

    def _event(self, entry: e.Entry, checkpoint: Checkpoint) -> Event:
        state = self.state
        event = Event(entry, checkpoint, state.version, self._rests)
        id, frame = getattr(entry, "step", None), getattr(entry, "frame", e.MAIN)
        match entry.type:
            case "opened":
                self.family = entry.trace_id
            case "forked":
                self.start = checkpoint.seq
            case "defined":
                event.version = entry.version
            case "faulted":
                self._rests += entry.fault.type == "worker_lost"
            case "asked":
                event.ask, id = entry.ask, entry.ask.step
            case "decided" | "voted" | "escalated":
                event.ask = state.waits.ask(entry.ask)
                id, frame = event.ask.step, state.waits.open[entry.ask].frame
            case "aborted":
                frame = entry.scope
            case "planned":
                event.step, event.arguments = entry, entry.arguments
        if step := state.steps.get(id or ""):
            event.step, event.arguments, event.idempotent = step.planned, step.arguments, step.idempotent
            if entry.type == "attempted":
                event.idempotent = entry.idempotent
                self._inputs.pop(step.id, None)
            if step.traits.takes_item or not event.idempotent or entry.type == "called":
                self._note_input(step)
            event.arguments, event.paused = self._inputs.get(step.id, event.arguments), step.question is not None
        if around := step or state.steps.get(frame):
            self._locate(event, around)
        if (planned := event.step) and planned.traits.declared and planned.thread is not None:
            event.tool = state.tool_spec(planned.agent, planned.name)
        elif planned and planned.traits.declared and planned.inline:  # it exists, listed or not
            found = state.tool_spec(planned.agent, planned.name)
            event.tool = found or ToolSpec(name=planned.name, description="", parameters={}, idempotent=False)
        elif planned and planned.traits.hosts:
            event.is_node = state.kind == "graph"
            event.paused = entry.type == "settled" or (entry.type == "finished" and state.hosting.has_paused)
        return event

    def _note_input(self, step: Step) -> None:
        """A graph step's argument is its graph's state, a mapped function's is its item, and a check's its text."""
        if step.id in self._inputs:
            return
        if step.traits.returns_update:
            self._inputs[step.id] = {"state": fingerprint(self.state.frame(step.frame).values)[:16]}
        elif step.traits.checks:
            self._inputs[step.id] = {"text": self.state.judged_by(step).message.content}
        elif step.traits.takes_item:
            items, index = self.state.maps[step.planned.map or ""].items, step.planned.index or 0
            self._inputs[step.id] = {"item": tags.untagged(items[index])} if isinstance(items, list) else {"at": index}

    def _locate(self, event: Event, step: Step) -> None:
        event.place, event.items = step.place, tuple(item for _, item in step.items)
        event.graph = self.state.frame(step.id if step.id in self.state.frames else step.frame).graph

    def own(self, event: Event) -> bool:
        """Whether the event is the session's own, and not from the past that a fork shares."""
        return event.checkpoint.seq >= self.start

    def place(self, event: Event) -> Place:
        """Where the event happened."""
        return Place(
            session=self.session,
            checkpoint=event.checkpoint.seq,
            program=self.program,
            version=event.version,
            at=event.checkpoint.at,
        )

    def finding(self, kind: str, event: Event, summary: str, /, **evidence: Any) -> Finding:
        """Make a finding about an event, for a detector to yield.

        Args:
            kind: The pattern's name.
            event: Where it shows.
            summary: What went wrong, in a sentence.
            **evidence: The facts behind it.
        """
        if event.place:
            summary, evidence = f"In {event.place}: {summary}", {"place": event.place} | evidence
        return self.place(event).finding(kind, summary, event.name, **evidence)


def call_text(name: str, arguments: dict[str, Any] | None) -> str:
    return brief(name) if arguments is None else f"{brief(name)} {brief(dumps(arguments), 120)}"


def excerpt(value: Any) -> Any:
    """A value for evidence: itself, or its start if it is long. The journal has the whole."""
    return value if len(dumps(value)) <= 2000 else brief(value, 2000)


def _reports_error(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value.get("error"))
    return isinstance(value, str) and value[:6].lower() in ("error", "error:", "error ")
