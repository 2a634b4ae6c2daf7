"""What readers are shown. The command line's JSON and the Python objects have the same names."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from threadline.journal import entries as e, tags
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, OpenAsk, Record, Status, Usage
from threadline.journal.values import brief
from threadline.logic.hosting import OTHER_VALUES
from threadline.logic.narrate import narrate, place_of, placed, step_label
from threadline.logic.progress import KeptEvent, MapProgress, OpenWait, as_wait, kept_events, open_maps
from threadline.logic.sent import SentSignal
from threadline.logic.state import State
from threadline.logic.step import Step

SUMMARY_WAITS = 100  # how many asks, and how many other waits, the summary of a session with maps holds


class SessionView(Record):
    """A session at one moment. Calls that act on a session return one."""

    id: str
    """The session's id."""
    program: str
    """Its program's name."""
    kind: Literal["agent", "graph"] | None = None
    """What sort of program that is. None until a worker has seen the session."""
    status: Status = "running"
    """Where it stands."""
    labels: dict[str, str] = {}
    """Its labels."""
    agent: str | None = None
    """The agent that has the conversation."""
    reply: str | None = None
    """An agent's answer. A listing has its start."""
    blocked: bool = False
    """A check stopped the message or its reply, and `reply` is the check's."""
    output: Any = None
    """An agent's typed answer, as JSON."""
    state: dict[str, Any] | None = None
    """A graph's fields, or an agent's `messages` and `context`. None in listings."""
    asks: list[OpenAsk] = []
    """The open asks. In a listing, a session that is in a map has the oldest 100."""
    waits: list[OpenWait] = []
    """The open waits for events and times. A listing has the oldest 100."""
    events: list[KeptEvent] = []
    """The events that came early. Empty in listings."""
    maps: list[MapProgress] = []
    """How far each open map has got."""
    error: str | None = None
    """Why it has failed."""
    checkpoint: str | None = None
    """The id of its last checkpoint."""
    trace_id: str | None = None
    """The id of its trace."""
    usage: Usage = Usage()
    """What its model calls have used."""
    next: list[str] = []
    """The names of the steps that run now or next."""
    queued: int = 0
    """How many messages wait for a turn."""
    pending: list[SentSignal] = []
    """What clients have sent and no worker has taken yet. Empty in listings."""
    refused: list[SentSignal] = []
    """The latest 20 signals from clients that changed nothing. Empty in listings."""
    forked_from: str | None = None
    """For a fork, its source's id."""
    forked_at: str | None = None
    """For a fork, the checkpoint that it branched from."""
    created_at: datetime | None = None
    """When it began."""
    updated_at: datetime | None = None
    """When its last checkpoint was written."""


class SessionAsk(OpenAsk):
    """An open ask, in a listing across sessions."""

    session: str
    """Its session's id."""
    program: str
    """That session's program."""
    labels: dict[str, str] = {}
    """That session's labels."""
    pending: list[SentSignal] = []
    """The decisions on it that no worker has taken yet."""


class Change(Record):
    """One change to a field of the state."""

    field: str
    """The field's name. That of a subgraph or an item comes after its place, as in "pay_all[17]/amount"."""
    op: Literal["set", "append", "merge", "remove"]
    """How it changed."""
    value: Any = None
    """What was set, appended or merged."""
    writer: str
    """Who made it: a step's name, or a word such as "input", "edit" or "migration"."""
    place: str | None = None
    """The subgraph or item. None for a change to the session's own state."""


class CheckpointView(Record):
    """What happened at one checkpoint, as `Session.history` gives it."""

    id: str
    """The checkpoint's id, which `state` and `fork` take."""
    parent: str | None
    """The id of the one before."""
    at: datetime
    """When it was written."""
    status: Status
    """The session's status after it."""
    writers: list[str]
    """Who changed the state in it, and the steps that ended."""
    changes: list[Change]
    """The changes to the state."""
    next: list[str]
    """The names of the steps that were to run after it."""
    events: list[str]
    """What else happened, in words."""
    usage: Usage | None = None
    """What the model calls that ended in it used."""


def summary(state: State) -> SessionView:
    """The view without what can grow, cheap enough to save with every checkpoint."""
    return SessionView(
        id=state.session,
        program=state.program,
        kind=state.kind,
        status=state.status,
        labels=state.labels,
        agent=state.agent,
        blocked=state.senders.latest.blocked,
        reply=state.reply and brief(state.reply, 300),
        asks=list(islice(state.asks.values(), SUMMARY_WAITS if state.maps else None)),
        waits=list(map(as_wait, islice(state.waits.others.values(), SUMMARY_WAITS))),
        maps=open_maps(state),
        error=state.error,
        checkpoint=str(state.seq),
        trace_id=state.trace_id,
        usage=state.usage,
        next=upcoming(state),
        queued=len(state.inbox),
        forked_from=state.forked.source if state.forked else None,
        forked_at=state.forked.source_checkpoint if state.forked else None,
        created_at=state.created_at,
        updated_at=state.updated_at,
    )


def listed_ask(session: SessionView, ask: OpenAsk) -> SessionAsk:
    return SessionAsk(session=session.id, program=session.program, labels=session.labels, **dict(ask))


def view(state: State) -> SessionView:
    whole = {"reply": state.reply, "output": state.output, "state": values(state), "events": kept_events(state)}
    waits = {"asks": list(state.asks.values()), "waits": list(map(as_wait, state.waits.others.values()))}
    return summary(state).model_copy(update=whole | waits)


def senders_view(state: State, signal: str | None, journal: Iterable[Checkpoint]) -> SessionView:
    """The view for whoever sent a message or a start: of that turn, whatever others have sent before or since.

    The journal is read only for a graph that has run again.
    """
    shown, turn = view(state), state.senders.by_signal.get(signal or "")
    if turn is None or turn is state.senders.latest:
        return shown
    own: dict[str, Any] = {"reply": turn.reply, "output": turn.output, "blocked": turn.blocked}
    if turn.ended:  # so any ask or failure is another turn's
        own |= {"status": senders_status(state, signal), "asks": [], "waits": [], "maps": [], "error": None, "next": []}
    if state.kind == "graph":
        own["state"] = _values_after(turn.number, journal)
    return shown.model_copy(update=own)


def senders_status(state: State, signal: str | None) -> Status:
    turn = state.senders.by_signal.get(signal or "")
    if turn is None or turn is state.senders.latest or not turn.ended:
        return state.status
    return "cancelled" if turn.cancelled else "done" if state.kind == "graph" else "idle"


def _values_after(turn: int | None, journal: Iterable[Checkpoint]) -> dict[str, Any]:
    state = State()
    for checkpoint in journal:
        for entry in checkpoint.entries:
            state.apply(entry, checkpoint.at, checkpoint.run)
            if state.turns == turn and not state.active:
                return values(state)
    return values(state)


def values(state: State) -> dict[str, Any]:
    """A graph's fields, or an agent's `messages` and `context`, as a copy that `edit` takes back."""
    copy: dict[str, Any] = tags.untagged(state.values) if state.kind == "graph" else _copy(state.values)
    if state.kind == "graph" or e.MAIN not in state.threads:
        return copy
    hosted = {OTHER_VALUES: copy[OTHER_VALUES]} if OTHER_VALUES in copy else {}
    return {"messages": _dump(state.threads[e.MAIN].messages), "context": copy.get("context", {})} | hosted


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _dump(messages: list[Message]) -> list[dict[str, Any]]:
    return [
        {"role": message.role, "content": message.content} | message.model_dump(exclude_defaults=True)
        for message in messages
    ]


def upcoming(state: State) -> list[str]:
    """A map stands for its items. A hosted call that has raised is over, unless its framework can't get past that."""
    steps = [step for step in state.outer.values() if not (step.traits.background or (step.fault and step.raised))]
    calls = {step.name for step in steps if step.traits.inline}  # a node is often named for the call that it makes
    steps = [step for step in steps if not (step.traits.hosts and step.name in calls)]
    names = [_undo_label(step) if step.traits.undoes else step.name for step in steps] + state.next
    return names or (list(state.hosting.next) if state.active else [])


def _undo_label(step: Step) -> str:
    return f"undo {step.place}/{step.name}" if step.place else f"undo {step.name}"


def history(checkpoints: Iterable[Checkpoint]) -> Iterator[CheckpointView]:
    state = State()
    undoing: dict[str, str] = {}  # by frame, the step whose undo has finished and is still to be merged
    for checkpoint in checkpoints:
        writers: list[str] = []
        changes: list[Change] = []
        events: list[str] = []
        usage = None
        for stored in checkpoint.entries:
            entry = state.whole(stored)
            if line := narrate(state, entry):
                events.append(line)
            if isinstance(entry, e.Finished | e.Settled) and not (step := state.steps[entry.step]).traits.background:
                writers.append(step_label(step))
                if step.traits.undoes:
                    undoing[step.frame] = step.name
            elif isinstance(entry, e.Undone):
                undoing.pop(state.steps[entry.step].frame, None)
            if isinstance(entry, e.Finished | e.Prompted) and entry.reply:
                usage = (usage or Usage()) + entry.reply.usage
            made = _apply(state, entry, checkpoint)
            if isinstance(entry, e.Changed) and entry.writer == undoing.get(entry.frame):
                made = [change.model_copy(update={"writer": f"undo {entry.writer}"}) for change in made]
            changes += made
        state.close(checkpoint, checkpoint.hash)
        yield CheckpointView(
            id=checkpoint.id,
            parent=str(checkpoint.seq - 1) if checkpoint.seq > 1 else None,
            at=checkpoint.at,
            status=checkpoint.status,
            writers=list(dict.fromkeys([placed(change.place, change.writer) for change in changes] + writers)),
            changes=changes,
            next=upcoming(state),
            events=events,
            usage=usage,
        )


def _apply(state: State, entry: e.Entry, checkpoint: Checkpoint) -> list[Change]:
    """Apply an entry, and return its changes. An agent's messages are a field like any other."""
    main = state.threads.get(e.MAIN)
    if isinstance(entry, e.Changed) or main is None:
        state.apply(entry, checkpoint.at, checkpoint.run)
        if isinstance(entry, e.Changed):
            value = tags.untagged(entry.value) if state.kind == "graph" and tags.has_tags(entry.value) else entry.value
            place = place_of(state, entry) or None
            return [
                Change(field=placed(place, entry.field), op=entry.op, value=value, writer=entry.writer, place=place)
            ]
        return []
    if isinstance(entry, e.Saved | e.Given):
        return _apply_hosted(state, entry, checkpoint)
    known, tools = len(main.messages), [state.steps[id].name for id in main.calls]
    ended = state.steps[entry.step].name if isinstance(entry, e.Finished | e.Faulted) else "check_input"
    is_changed = isinstance(entry, e.Finished) and entry.value is not None
    replier = "input" if ended == "check_input" else ended if is_changed else "model"
    state.apply(entry, checkpoint.at, checkpoint.run)

    def writer(message: Message) -> str:
        if message.role == "tool" and tools:
            return tools.pop(0)
        return replier if message.role == "assistant" else "input"

    return [
        Change(field="messages", op="append", value=_dump([message]), writer=writer(message))
        for message in main.messages[known:]
    ]


def _apply_hosted(state: State, entry: e.Saved | e.Given, checkpoint: Checkpoint) -> list[Change]:
    known = len(state.threads[e.MAIN].messages)
    state.apply(entry, checkpoint.at, checkpoint.run)
    messages, writer = state.threads[e.MAIN].messages, "cancel"
    if isinstance(entry, e.Saved):
        writer = state.steps[entry.step].name if entry.step else "edit"
        if entry.keeps < known or (entry.messages and not entry.step):
            return [Change(field="messages", op="set", value=_dump(messages), writer=writer)]
    changes, tools = [], dict[str | None, str]()
    if isinstance(entry, e.Saved):  # the reply that made the calls may be in an earlier entry
        replies = (messages[index] for index in reversed(range(known)) if messages[index].role != "tool")
        tools = {call.id: call.name for reply in islice(replies, 1) for call in reply.tool_calls}
    for message in messages[known:]:
        tools.update((call.id, call.name) for call in message.tool_calls if isinstance(entry, e.Saved))
        own = tools.get(message.tool_call_id, writer)
        changes.append(Change(field="messages", op="append", value=_dump([message]), writer=own))
    return changes
