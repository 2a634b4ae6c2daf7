"""An ask with all that deciding it takes, and afterwards what counted and what came of it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from threadline.api.pending import outstanding
from threadline.api.stalls import has_worker, no_worker
from threadline.errors import DamagedJournal, NewerFormat, NotFound
from threadline.journal import tags
from threadline.journal.records import Message, OpenAsk
from threadline.journal.values import brief
from threadline.logic.labels import Labels
from threadline.logic.narrate import remark
from threadline.logic.sent import SentSignal, deciding, settling
from threadline.logic.state import State
from threadline.web import arguments
from threadline.web.answers import Answer, answer_for
from threadline.web.ask_history import AskHistory, AskRecord, Outcome, history_of
from threadline.web.related import Match, Neighbours
from threadline.web.site import Site
from threadline.web.story import Facts, Story
from threadline.web.text import link

CARDS = 10  # of one session, on one page

PICTURES = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp"))  # SVG can hold a script

_RELATED = 5  # that a card lists
_MESSAGES = 8  # before an ask, and as many after it


@dataclass(frozen=True)
class Said:
    by_user: bool
    text: str
    whole: str  # where all of it is
    pictures: list[str] = field(default_factory=list)  # the page's own addresses
    unshown: list[str] = field(default_factory=list)  # its other images and files, in words
    at: datetime | None = None
    is_pending: bool = False


@dataclass(frozen=True)
class Card:
    session: str
    program: str
    labels: Labels
    record: AskRecord
    ask: OpenAsk  # with its approvals and escalation so far
    may_decide: bool
    damage: str | None = None  # why there is little else
    facts: Facts | None = None  # of an open ask
    step: str = ""  # that of the item or subgraph that it comes from
    in_item: bool = False
    values: dict[str, Any] = field(default_factory=dict)  # the state of the graph that asks
    item: list[Any] = field(default_factory=list)  # or the one item of the function or agent that does
    answer_type: str | None = None
    answer: Answer | None = None  # how one is typed, while it is open
    is_call: bool = False
    fields: list[arguments.Field] = field(default_factory=list)  # for changing the arguments
    earlier: list[Said] = field(default_factory=list)
    later: list[Said] = field(default_factory=list)  # those that the agent hadn't read when it asked
    left_out: int = 0  # of the later ones
    related: list[Match] = field(default_factory=list)
    pending: list[SentSignal] = field(default_factory=list)
    refused: list[SentSignal] = field(default_factory=list)
    stalled: str | None = None
    verdict: str | None = None  # in words, once it is settled
    outcome: Outcome | None = None
    error: str | None = None  # the session's
    onward: str | None = None  # the ask to look at next, since whoever approved must not take it for done

    gist = staticmethod(arguments.gist)

    def named(self, names: list[str]) -> str:
        return " and ".join(map(self._name, names))

    def _name(self, argument: str) -> str:
        """A recorded call's positional arguments are kept by their index."""
        return f"argument {int(argument) + 1}" if self.ask.call and argument.isdecimal() else argument

    @property
    def remark(self) -> str:
        return remark(self.ask)

    @property
    def rows(self) -> list[arguments.Row]:
        found = arguments.rows(self.record.arguments or {}, self.ask.arguments)
        return [replace(row, label=re.sub(r"^\S+", lambda name: self._name(name[0]), row.label)) for row in found]

    def rows_of(self, sent: SentSignal) -> list[arguments.Row]:
        """What a decision changes."""
        given = sent.values.get("arguments")
        return [row for row in arguments.rows(given, self.ask.arguments) if row.was] if isinstance(given, dict) else []

    @property
    def is_taken(self) -> bool:
        """What is on its way, or the deadline, leaves nothing to decide."""
        first = closing(self.ask, self.pending)
        return first.confirmed if first and not self.is_overdue else self.is_overdue

    @property
    def is_overdue(self) -> bool:
        return self.verdict is None and is_overdue(self.ask)

    @property
    def beats_deadline(self) -> bool:
        first = closing(self.ask, self.pending)
        return first is not None and self.ask.deadline is not None and first.at <= self.ask.deadline

    @property
    def is_final(self) -> bool:
        return self.verdict is not None and not self.pending and (self.outcome is None or self.outcome.final)


class Cards:
    """Those of one session, for one request. Use it while the story is held."""

    def __init__(self, site: Site, story: Story) -> None:
        self._site, self._story, self._state = site, story, story.state
        self.sent = site.store.sent.of(story.state.session, story.state)
        head = site.store.head(story.state.session) if self.sent.pending else None
        self.stalled = no_worker(head) if head and not has_worker(site.client, head) else None

    @cached_property
    def _history(self) -> AskHistory:
        return history_of(self._site.store, self._story)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._site.store, self._state, self._history)

    def of(self, id: str) -> Card:
        """Raises NotFound."""
        story, state = self._story, self._state
        if (record := self._history.records.get(id)) is None:
            raise NotFound(f'Session "{state.session}" has no ask {brief(id, 40)}.')
        ask, place, is_open = state.asks.get(id, record.ask), story.places.by_ask[id].home, id in state.asks
        values = place.values if place.parent else state.values if state.kind == "graph" else None
        schema, later = call_schema(state, ask) if is_open else None, self._later(record)
        return Card(
            state.session,
            state.program,
            state.labels,
            record,
            ask,
            self._site.visitor.may_decide,
            facts=story.facts[id] if is_open else None,
            step=place.id,
            in_item=place.item is not None,
            values=tags.untagged(values or {}),
            item=[tags.untagged(place.given)] if place.kind == "item" and values is None else [],
            answer_type=state.answer_type(ask) if is_open else None,
            answer=answer_for(state, ask) if is_open else None,
            is_call=schema is not None,
            fields=[] if schema is None or is_fixed(state, ask) else arguments.fields(schema, ask.arguments or {}),
            earlier=self._earlier(record),
            later=later[-_MESSAGES:],
            left_out=max(len(later) - _MESSAGES, 0),
            related=self._related(record, schema or {}) if is_open and not record.is_pause else [],
            pending=[one for one in self.sent.pending if one.seal == ask.seal or (is_open and one.signal == "cancel")],
            refused=deciding(ask, self.sent.refused),
            stalled=self.stalled,
            verdict=None if is_open else story.decisions.get(id, "No longer open"),
            outcome=record.outcome if ask.step in state.steps else record.outcome_once_dropped(),
            error=state.error,
            onward=record.next.ask.id if record.next else next(iter(state.asks), None),
        )

    def _related(self, record: AskRecord, schema: dict[str, Any]) -> list[Match]:
        """With no worker, one that has been approved is still open."""
        found = self._neighbours.matching(record, schema)
        others = {match.other.session for match in found[:_RELATED] if not match.other.record} - {self._state.session}
        sent = {self._state.session: self.sent.pending, **(pending_in(self._site, sorted(others)) if others else {})}
        return [replace(one, pending=deciding(one.other.ask, sent.get(one.other.session, []))) for one in found]

    def _earlier(self, record: AskRecord) -> list[Said]:
        """The end of the conversation. An edit renumbers its lines, so what came later is told by its content."""
        lines, found = self._story.places.session.lines, list[Said]()
        later = [entry.message for entry, _ in self._history.received[record.heard :]]
        for index in reversed(range(len(lines))):
            line, message = lines[index], lines[index].message
            if not message or message.role == "tool" or line.is_left_out:
                continue
            is_later = line.seq > record.seq and (record.decision is not None or message in later)
            if not is_later and (message.content or message.images or message.files):
                address = link("/session/message", id=self._state.session, at=self._state.seq, line=index)
                found.append(_said(message, address, address))
            if len(found) == _MESSAGES:
                break
        return found[::-1]

    def _later(self, record: AskRecord) -> list[Said]:
        """With those that were queued before the ask, which the agent hadn't read either."""
        state, received = self._state, self._history.received
        session, found = link("/session", id=state.session), []
        queued = [] if record.decision else [one.number - 1 for one in state.inbox if one.number <= record.heard]
        for index in (*queued, *range(len(received))[record.heard : record.heard_by_decision]):
            entry, at = received[index]
            if entry.answers != record.ask.id:
                found.append(
                    _said(entry.message, session, link("/approvals/image", id=state.session, message=index), at)
                )
        for sent in [] if record.decision else self.sent.pending:
            if sent.signal == "message":
                unshown = ["Its images show once a worker has taken it."] if sent.values.get("images") else []
                found.append(Said(True, str(sent.values.get("text", "")), session, [], unshown, sent.at, True))
        return found


def _said(message: Message, whole: str, address: str, at: datetime | None = None) -> Said:
    pictures = [f"{address}&image={n}" for n, url in enumerate(message.images) if url.startswith(PICTURES)]
    unshown = [f"Image, not loaded: {brief(url, 300)}" for url in message.images if not url.startswith(PICTURES)]
    files = [f"File: {brief(file.name or file.media_type)}" for file in message.files]
    return Said(message.role == "user", message.content, whole, pictures, unshown + files, at)


def pending_in(site: Site, sessions: list[str]) -> dict[str, list[SentSignal]]:
    found = {}
    for session in site.store.sent.open_in(sessions):
        with suppress(NotFound, DamagedJournal, NewerFormat):
            found[session] = outstanding(site.client, session).pending
    return found


def is_overdue(ask: OpenAsk) -> bool:
    """It stays open until a worker sees that, but a decision that is sent now will be refused."""
    return ask.deadline is not None and ask.deadline <= datetime.now(UTC)


def closing(ask: OpenAsk, pending: Sequence[SentSignal]) -> SentSignal | None:
    """The pending decision that will settle an ask, or the cancel that will withdraw it first."""
    first = settling(ask, pending)
    return next((sent for sent in pending if sent is first or (sent.signal == "cancel" and sent.confirmed)), None)


def is_fixed(state: State, ask: OpenAsk) -> bool:
    step = state.steps.get(ask.step or "")
    return bool(step and step.is_fixed)


def call_schema(state: State, ask: OpenAsk) -> dict[str, Any] | None:
    """That of an open ask's tool. None if it isn't about a call's arguments."""
    step = state.steps.get(ask.step or "")
    if not step or step.planned.call_id is None or step.question or ask.call or ask.cause == "breakpoint":
        return None
    tool = state.tool_spec(step.planned.agent, step.name)
    return tool.parameters if tool else {}
