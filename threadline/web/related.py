"""Other asks about the same thing, such as a second refund of one order.

Arguments are encrypted and have no index, so this looks at a fixed number of sessions: those most likely to have one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from threadline.edges.store import Store
from threadline.edges.store.catalog import SavedAsk
from threadline.errors import DamagedJournal, NewerFormat
from threadline.journal.records import OpenAsk
from threadline.logic.sent import SentSignal
from threadline.logic.state import State
from threadline.web.ask_history import AskHistory, AskRecord
from threadline.web.recent import Recent, Version

_AROUND = 100  # sessions with an open ask, on each side of this one by age
_LATEST = 100  # sessions of any status
_LABELS, _PER_LABEL = 4, 20
_CHECKPOINTS, _ASKS = 200, 500  # the last of one session
_LATELY = timedelta(days=30)

_NAMES_A_THING = re.compile(r"(^|[_-])(id|uuid|ref|reference|key|number|no)$|[a-z](Id|ID|Ref|Key|Number)$")


class Other(NamedTuple):
    session: str
    tool: str | None
    arguments: dict[str, Any]
    source: AskRecord | SavedAsk

    @property
    def ask(self) -> OpenAsk:
        return self.source.ask

    @property
    def record(self) -> AskRecord | None:
        """None for one that is open."""
        return self.source if isinstance(self.source, AskRecord) and self.source.decision else None


@dataclass(frozen=True)
class Match:
    other: Other
    shared: list[str]  # the names of the arguments
    pending: Sequence[SentSignal] = ()  # decisions on it


_in_journals, _in_summaries = Recent[list[Other]](2000), Recent[list[Other]](5000)


class Neighbours:
    """For one request, about one session."""

    def __init__(self, store: Store, state: State, history: AskHistory) -> None:
        self._store, self._state, self._history = store, state, history

    def matching(self, record: AskRecord, schema: Mapping[str, Any]) -> list[Match]:
        """Those that share the most come first, and then the latest."""
        ask, arguments = record.ask, record.arguments
        if not (ask.tool and arguments) or ask.cause == "breakpoint":
            return []
        keys, since, found = key_arguments(arguments, schema), datetime.now(UTC) - _LATELY, dict[str, Match]()
        for other in self._others:
            if other.tool != ask.tool:
                continue
            if keys:
                shared = [key for key in keys if other.arguments.get(key) == arguments[key]]
            else:
                shared = list(arguments) if other.arguments == arguments else []
            if not shared or (other.record and (other.record.decided_at or since) < since):
                continue
            # The same call, asked about again, is no second one. A fork has its source's settled asks too.
            if other.session != self._state.session or (other.ask.step or other.ask.id) != (ask.step or ask.id):
                found.setdefault(other.ask.seal, Match(other, shared))
        return sorted(found.values(), key=lambda match: (len(match.shared), match.other.ask.asked_at), reverse=True)

    @cached_property
    def _others(self) -> list[Other]:
        catalog, own = self._store.catalog, self._state.session
        latest = catalog.updated_last(_LATEST)
        for key, value in islice(self._state.labels.items(), _LABELS):
            latest += catalog.within({key: value}).updated_last(_PER_LABEL)
        read = [version for version in dict.fromkeys(latest) if version[0] != own]
        return [
            *(other for version in read for other in self._in_journal(version)),
            *self._open_in(catalog.asking_around(own, _AROUND)),
            *_worth_showing(own, self._history),
        ]

    def _in_journal(self, version: Version) -> list[Other]:
        if (known := _in_journals.get(version)) is not None:
            return known
        session = version[0]
        with suppress(DamagedJournal, NewerFormat):
            if head := self._store.head(session):
                history = AskHistory(self._store.scan(session, max(head.seq - _CHECKPOINTS, 0), head.seq))
                return _in_journals.put((session, history.hash), list(_worth_showing(session, history)))
        return []

    def _open_in(self, versions: list[Version]) -> Iterable[Other]:
        known = {version: _in_summaries.get(version) for version in versions}
        missing = dict(version for version, found in known.items() if found is None)
        for session, asks in self._store.catalog.saved_asks(list(missing)):
            others = [Other(session, ask.tool, ask.arguments, ask) for ask in asks if ask.arguments]
            known[session, missing[session]] = _in_summaries.put((session, missing[session]), others)
        return (other for others in known.values() for other in others or ())


def _worth_showing(session: str, history: AskHistory) -> Iterator[Other]:
    for record in islice(reversed(history.records.values()), _ASKS):
        is_repeated = record.next and (not record.began or record.next.ask.kind == "unknown_outcome")
        may_have_run = record.agreed or record.ask.kind == "unknown_outcome"
        if record.arguments and not is_repeated and (may_have_run or not record.decision):
            yield Other(session, record.ask.tool, record.arguments, record)


def key_arguments(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> list[str]:
    """Those that say what a call is about: the ones named like an id, or else the first free text."""
    simple = {name: value for name, value in arguments.items() if type(value) in (str, int) and value != ""}
    if named := [name for name in simple if _NAMES_A_THING.search(name)]:
        return named
    described = schema.get("properties")
    for name in [*described, *simple] if isinstance(described, dict) else simple:
        own = described.get(name) if isinstance(described, dict) else None
        is_fixed = isinstance(own, dict) and not own.keys().isdisjoint(("enum", "const", "$ref", "anyOf", "format"))
        if isinstance(simple.get(name), str) and not is_fixed:
            return [name]
    return []
