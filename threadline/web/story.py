"""A journal as the page tells it. One pass keeps enough to show any checkpoint with no second fold."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from pydantic_core import from_json

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, OpenAsk, Status
from threadline.logic.narrate import narrate, step_label
from threadline.logic.state import State
from threadline.logic.views import upcoming
from threadline.web import notes
from threadline.web.places import Line, Place, Places
from threadline.web.talk import Talk

_MAX_RESULTS = 8  # shown with an ask


@dataclass(frozen=True, slots=True)
class Result:
    seq: int
    name: str
    arguments: dict[str, Any] | None
    value: Any
    error: bool
    at: datetime
    fresh_for: float | None

    @property
    def expired(self) -> bool:
        return self.fresh_for is not None and notes.seconds(self.at, datetime.now(UTC)) > self.fresh_for


@dataclass(frozen=True)
class Facts:
    """What led to an ask."""

    seq: int
    request: str | None = None
    task: str | None = None  # what an inner agent was given
    said: str | None = None  # the model's words beside its call
    results: list[Result] = field(default_factory=list)
    refusal: str | None = None  # of the latest decision on it, whose sender may not have stayed to hear


@dataclass(frozen=True, slots=True)
class Page:
    """One checkpoint. A conversation only grows or is replaced, so its past is a list and a length."""

    seq: int
    at: datetime
    status: Status
    events: list[str]
    next: list[str]
    senders: list[tuple[str, bool]]  # who acted, and whether that name came from a sign-in
    lines: list[Line]
    line_count: int
    lines_since: int  # the first checkpoint that has this list, and so each line in the same position
    messages: list[Message]
    message_count: int
    first_write: int
    write_count: int
    inner_writes: dict[Place, list[e.Changed]]  # to the states of items and subgraphs
    is_editable: bool  # False where a hosted framework has saved nothing that an edit could go into


class Story:
    def __init__(self) -> None:
        self.state = State()
        self.places = Places()
        self.pages: list[Page] = []
        self.facts: dict[str, Facts] = {}  # for each open ask
        self.decisions: dict[str, str] = {}  # for each settled one
        self._talk = Talk(self.state, self.places.session)
        self._writes: list[e.Changed] = []  # to the session's own state
        self._results: defaultdict[Place, list[Result]] = defaultdict(list)

    def add(self, checkpoint: Checkpoint) -> None:
        state, seq, first_write = self.state, checkpoint.seq, len(self._writes)
        events: list[str] = []
        senders: dict[tuple[str, bool], None] = {}
        inner_writes: dict[Place, list[e.Changed]] = {}
        for stored in checkpoint.entries:
            entry = state.whole(stored)
            place, told = self.places.of(entry), narrate(state, _unmarked(entry))
            if isinstance(entry, e.Signalled) and entry.by:
                senders[entry.by, entry.verified] = None
            if isinstance(entry, e.Ignored):
                place = self._refuse(entry) or place
            events += filter(None, [told, self._finished(entry)])
            if isinstance(entry, e.Changed) and entry.frame:
                inner_writes.setdefault(place, []).append(entry)
            self._follow(entry, place, checkpoint, told or "")
            self._talk.before(entry, seq)
            state.apply(entry, checkpoint.at, checkpoint.run)
            self.places.follow(state, entry, place)
            self._talk.after(seq)
        state.close(checkpoint, checkpoint.hash)
        lines = self.places.session.lines
        self.pages.append(
            Page(
                seq=seq,
                at=checkpoint.at,
                status=checkpoint.status,
                events=events,
                next=upcoming(state),
                senders=list(senders),
                lines=lines,
                line_count=len(lines),
                lines_since=self.pages[-1].lines_since if self.pages and self.pages[-1].lines is lines else seq,
                messages=self._talk.messages,
                message_count=self._talk.told,
                first_write=first_write,
                write_count=len(self._writes),
                inner_writes=inner_writes,
                is_editable=_is_editable(state),
            )
        )

    def values(self, seq: int) -> dict[str, Any]:
        """A graph's fields, or an agent's `context`, at a checkpoint."""
        past = State(kind="graph")
        for write in self._writes[: self.pages[seq - 1].write_count if seq else 0]:
            past.apply(write, self.pages[0].at, "")
        return past.values

    def writes(self, page: Page) -> list[e.Changed]:
        return self._writes[page.first_write : page.write_count]

    def _finished(self, entry: e.Entry) -> str | None:
        if not isinstance(entry, e.Finished) or (step := self.state.steps[entry.step]).traits.background:
            return None
        return notes.finished(step_label(step), entry) if notes.is_done(self.state, entry) else None

    def _refuse(self, entry: e.Ignored) -> Place | None:
        """If it was a decision on an open ask, that ask's place."""
        if (id := _ask_named_in(entry)) not in self.facts:
            return None
        self.facts[id] = replace(self.facts[id], refusal=entry.reason)
        return self.places.by_ask[id]

    def _follow(self, entry: e.Entry, place: Place, checkpoint: Checkpoint, told: str) -> None:
        """Before the state takes the entry in."""
        state, seq = self.state, checkpoint.seq
        note = notes.note(state, entry, checkpoint.at, told.removeprefix(f"{place.label}: "))
        verified = (
            entry.verified if note and isinstance(entry, e.Signalled) and entry.by and entry.by in note[0] else None
        )
        if note and place.kind != "item" and getattr(entry, "step", None) == place.id and place.parent:
            place.parent.lines.append(Line(seq, None, *note, opens=place))
        elif note:
            place.home.lines.append(Line(seq, None, *note, verified=verified))
        match entry:
            case e.Changed():
                if not entry.frame and (state.kind == "graph" or entry.field != "messages"):
                    self._writes.append(entry)
                if state.kind == "graph":
                    _note_write(place, entry, seq)
            case e.Finished() if state.steps[entry.step].traits.runs_function and not entry.question:
                self._keep_result(entry, place, seq)
            case e.Asked(ask=ask) if ask.for_people:
                self.facts[ask.id] = self._facts(ask, place, seq)
            case e.Voted():
                self.facts[entry.ask] = replace(self.facts[entry.ask], refusal=None)
            case e.Decided() if note and self.facts.pop(entry.ask, None):
                self.decisions[entry.ask] = note[0]

    def _keep_result(self, entry: e.Finished, place: Place, seq: int) -> None:
        step = self.state.steps[entry.step]
        tool = self.state.tool_spec(step.planned.agent, step.name)
        fresh_for = tool.fresh_for if tool else None
        result = Result(seq, step.name, step.arguments, entry.value, entry.error, entry.started_at, fresh_for)
        others = [kept for kept in self._results[place] if (kept.name, kept.arguments) != (step.name, step.arguments)]
        self._results[place] = [*others, result][-_MAX_RESULTS:]

    def _facts(self, ask: OpenAsk, place: Place, seq: int) -> Facts:
        threads, step = self.state.threads, self.state.steps.get(ask.step or "")
        main = threads.get(e.MAIN)
        own = threads.get(step.planned.thread) if step and step.planned.thread is not None else None
        last = own.messages[-1] if own and own.messages else None
        asking = main.messages[main.request : main.request + 1] if main else []
        if main and self.state.is_hosted:  # whose framework may have moved it
            asking = list(islice((message for message in reversed(main.messages) if message.role == "user"), 1))
        return Facts(
            seq,
            request=asking[0].content if asking else None,
            task=own.messages[0].content if own and own.messages and own is not main else None,
            said=last.content if last and last.role == "assistant" else None,
            results=self._results[place],
        )


def _is_editable(state: State) -> bool:
    hosting = state.hosting
    return not (state.is_hosted and (hosting.saved is None or hosting.imported or (state.active and hosting.begins)))


def _unmarked(entry: e.Entry) -> e.Entry:
    """The page says "verified" beside a line and not in it, where anybody's name could say so too."""
    return entry.model_copy(update={"verified": False}) if isinstance(entry, e.Signalled) and entry.verified else entry


def _note_write(place: Place, entry: e.Changed, seq: int) -> None:
    """One line holds all that a writer changed at once."""
    last = place.lines[-1] if place.lines else None
    if last and last.writes and (last.seq, last.text) == (seq, entry.writer):
        last.writes.append(entry)
    else:
        place.lines.append(Line(seq, None, entry.writer, writes=[entry]))


def _ask_named_in(entry: e.Ignored) -> str:
    """The journal keeps only the start of an ignored payload, so its JSON may break off."""
    with suppress(ValueError):
        payload = from_json(entry.payload.removesuffix("…"), allow_partial=True)
        if isinstance(payload, dict):
            return str(payload.get("ask"))
    return ""
