"""What a session waits for: people, events and time. One record serves them all, from falling due to being written."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from threadline.journal import entries as e
from threadline.journal.records import AskDecision, OpenAsk
from threadline.journal.values import dumps
from threadline.logic.programs.spelling import Fields

MAX_REFUSED = 20  # signals that are kept of one session


@dataclass
class Wait:
    """It is due until it has an `ask`, and open until that has an `answer`."""

    frame: str = e.MAIN
    question: e.Question | None = None  # a graph step's. The others belong to a step, or to the session.
    asker: str = ""  # that step's name
    fields: Fields = field(default_factory=dict)  # the state model that it ran with
    ask: OpenAsk | None = None
    answer: e.Decided | None = None
    reminded: bool = False
    first_shown: dict[str, Any] | None = None  # what it covered when its question was new
    again: bool = False  # it was approved, and then what it covers was changed


@dataclass
class Waits:
    """The open ones. A map may have thousands, so nothing here looks through them all."""

    open: dict[str, Wait] = field(default_factory=dict)
    asks: dict[str, OpenAsk] = field(default_factory=dict)  # those for people
    others: dict[str, OpenAsk] = field(default_factory=dict)  # those for events and time
    by_event: dict[str, dict[str, None]] = field(default_factory=dict)  # oldest first
    causes: Counter[str] = field(default_factory=Counter)
    times: list[tuple[datetime, str]] = field(default_factory=list)  # sorted: when something is next due for each

    def __bool__(self) -> bool:
        return bool(self.open)

    def ask(self, id: str) -> OpenAsk:
        return self.asks.get(id) or self.others[id]

    def add(self, wait: Wait, ask: OpenAsk) -> None:
        self.open[ask.id], wait.reminded = wait, False
        self.causes[ask.cause] += 1
        if ask.event:
            self.by_event.setdefault(ask.event, {})[ask.id] = None
        self._set(wait, ask)

    def close(self, id: str) -> Wait:
        self._unschedule(id)
        ask = self.asks.pop(id, None) or self.others.pop(id)
        self.causes[ask.cause] -= 1
        if ask.event:
            del self.by_event[ask.event][id]
            if not self.by_event[ask.event]:
                del self.by_event[ask.event]
        return self.open.pop(id)

    def vote(self, entry: e.Voted, at: datetime) -> None:
        ask = self.asks[entry.ask]
        self._change(ask, approvals=[*ask.approvals, decision(ask, entry, at)])

    def escalate(self, id: str) -> None:
        ask = self.asks[id]
        self._change(ask, escalated=True, roles=ask.roles and list(dict.fromkeys(ask.roles + ask.escalate_to)))

    def remind(self, id: str) -> None:
        self._unschedule(id)
        self.open[id].reminded = True
        self._set(self.open[id], self.ask(id))

    def due(self, now: datetime) -> list[str]:
        """Those with a deadline, a reminder or an escalation that has come, in the order that they opened."""
        found = [id for _, id in self.times[: bisect_left(self.times, (now, "~"))]]
        return sorted(found, key=lambda id: (self.ask(id).asked_at, id[0], int(id[1:])))

    def _change(self, ask: OpenAsk, **fields: object) -> None:
        self._unschedule(ask.id)
        self._set(self.open[ask.id], ask.model_copy(update=fields))

    def _set(self, wait: Wait, ask: OpenAsk) -> None:
        wait.ask = (self.asks if ask.for_people else self.others)[ask.id] = ask
        if at := self._next_time(ask.id):
            insort(self.times, (at, ask.id))

    def _unschedule(self, id: str) -> None:
        if at := self._next_time(id):
            del self.times[bisect_left(self.times, (at, id))]

    def _next_time(self, id: str) -> datetime | None:
        ask = self.ask(id)
        reminder = None if self.open[id].reminded else ask.remind_at
        return min(filter(None, (ask.deadline, reminder, None if ask.escalated else ask.escalate_at)), default=None)


def decision(ask: OpenAsk, entry: e.Voted | e.Decided, at: datetime) -> AskDecision:
    fields = entry.model_dump(include={"ask", "verdict", "by", "roles", "reason", "expired", "verified"})
    return AskDecision(step=ask.tool, at=entry.sent_at or at, value=entry.value, escalated=ask.escalated, **fields)


@dataclass
class Mailbox:
    """The events that came before anything waited for them."""

    by_name: dict[str, dict[int, e.Notified]] = field(default_factory=dict)  # each by its number, oldest first
    names: dict[int, str] = field(default_factory=dict)
    received: int = 0
    size: int = 0  # characters of those that are kept
    refused: list[tuple[e.Notified, str]] = field(default_factory=list)  # the latest that fitted no wait, and why

    def add(self, entry: e.Notified) -> None:
        self.received += 1
        self.by_name.setdefault(entry.event, {})[self.received] = entry
        self.names[self.received] = entry.event
        self.size += len(dumps(entry.value))

    def refuse(self, number: int, reason: str) -> e.Notified:
        event = self.take(number)
        self.refused = [*self.refused, (event, reason)][-MAX_REFUSED:]
        return event

    def take(self, number: int) -> e.Notified:
        name = self.names.pop(number)
        entry = self.by_name[name].pop(number)
        if not self.by_name[name]:
            del self.by_name[name]
        self.size -= len(dumps(entry.value))
        return entry
