"""Listings across sessions, from the summary that is saved with each checkpoint.

Only `asks` reads a journal, for a session that has more than its summary holds.
"""

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple, get_args

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.edges.store.labels import LabelIndex
from threadline.edges.store.layout import PROGRAMS
from threadline.edges.store.reading import among, each, exists, value as value_in, values
from threadline.edges.store.rows import Row, Rows, above, resembles
from threadline.errors import NewerFormat, NotFound
from threadline.journal import formats
from threadline.journal.records import OpenAsk, Status
from threadline.journal.values import brief, dumps
from threadline.logic.labels import Labels
from threadline.logic.state import State
from threadline.logic.views import SUMMARY_WAITS, SessionAsk, SessionView, listed_ask, summary
from threadline.logic.words import folded

Position = tuple[float, str]  # in a listing: a time, and a session's id

_FIELDS = ("id", "program", "status", "created_at", "summary", "open_asks")
_SEARCHED = 2000  # rows at a time
_ASKING = 200
_COUNTED = 99  # sessions with an open ask


class SavedAsk(NamedTuple):
    """For looking through many. Only one that is wanted is parsed whole."""

    tool: str | None
    arguments: dict[str, Any] | None
    document: dict[str, Any]

    @property
    def ask(self) -> OpenAsk:
        return OpenAsk.model_validate(self.document)


class MoreThan(int):
    """A count that was stopped here."""


class Catalog:
    def __init__(self, db: Database, cipher: Cipher, labels: LabelIndex, state_of: Callable[[str], State]) -> None:
        self._db, self._cipher, self._labels, self._state_of = db, cipher, labels, state_of
        self._pairs: list[tuple[str, str]] = []
        self._value: str | None = None

    def within(self, labels: Labels, value: str | None = None) -> "Catalog":
        """The same listings, of only the sessions that also have these labels.

        value: one that they must have under any key, whatever its case and accents.
        """
        narrowed = copy.copy(self)
        narrowed._pairs, narrowed._value = [*self._pairs, *labels.items()], value or self._value
        return narrowed

    def _listed(self, *, asking: bool = False, **equal: str | None) -> Rows:
        """Every listing begins here or at `_checked`, so that none can leave the labels out."""
        rows = self._labels.finding(self._pairs, self._value)
        rows = rows.where(**{column: wanted for column, wanted in equal.items() if wanted})
        return rows.where(open_asks=above(0)) if asking else rows

    def _checked(self) -> Rows:
        return self._labels.checking(self._pairs)

    def summary_of(self, state: State) -> bytes:
        """What to save with the state's last checkpoint."""
        document = summary(state).model_dump(mode="json", exclude_defaults=True) | formats.stamp(state.format)
        return self._cipher.encrypt(dumps(document).encode())

    def get(self, session: str) -> SessionView | None:
        rows = self._db.find(self._checked().where(id=session), *_FIELDS)
        return self._view(rows[0]) if rows else None

    def page(
        self,
        *,
        status: str | None = None,
        program: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> list[SessionView]:
        """Newest first. `after` is the last id of the page before, and `search` is part of an id."""
        start = self._position("created_at", after) if after else None
        rows = _newest(self._listed(status=status, program=program)).after(start)
        return [self._view(row) for row in self._walk(rows, search, limit, *_FIELDS)]

    def latest(
        self, *, status: str, program: str, search: str, after: str, at: float | None, limit: int
    ) -> list[tuple[SessionView, float]]:
        """The last to be updated first, each with that time. `at` is the one that `after` had then."""
        start = None if not after else self._position("updated_at", after) if at is None else (at, after)
        rows = _newest(self._listed(status=status, program=program), "updated_at").after(start)
        return [(self._view(row), row[-1]) for row in self._walk(rows, search, limit, *_FIELDS, "updated_at")]

    def _position(self, column: str, session: str) -> Position:
        if (at := value_in(self._db, self._checked().where(id=session), column)) is not None:
            return at, session
        raise NotFound(f'There is no session "{brief(session, 200)}" to go on after. Begin again from the first page.')

    def _walk(self, rows: Rows, search: str | None, limit: int, *columns: str) -> list[Row]:
        """The first of the columns is the id."""
        if not (part := folded(search or "")):
            return self._db.find(rows.first(limit), *columns)
        rows = rows.where(id=resembles(part))
        found = self._db.find(rows.first(limit), *columns)
        if all(part in folded(row[0]) for row in found):
            return found
        return list(islice((row for row in each(self._db, rows, _SEARCHED, *columns) if part in folded(row[0])), limit))

    def asks(self, limit: int | None = None) -> list[SessionAsk]:
        """The open asks of the `limit` oldest sessions that have any, oldest ask first."""
        asks = []
        for row in self._db.find(_oldest(self._listed(asking=True)).first(limit), *_FIELDS):
            view = self._view(row)
            own = self._state_of(view.id).asks.values() if len(view.asks) == SUMMARY_WAITS < row[-1] else view.asks
            asks += [listed_ask(view, ask) for ask in own]
        return sorted(asks, key=lambda ask: ask.asked_at)

    def is_empty(self) -> bool:
        return not exists(self._db, self._listed())

    def count_by_status(self, *, program: str | None = None, search: str | None = None) -> dict[str, int]:
        rows = self._listed(program=program)
        if part := folded(search or ""):
            found = self._db.find(rows.where(id=resembles(part)), "id", "status")
            return dict(Counter(status for id, status in found if part in folded(id)))
        return {status: count for status in get_args(Status) if (count := self._db.count(rows.where(status=status)))}

    def count_open_asks(self) -> int:
        """Every page shows it, so it stops once 100 sessions have one, and is then a `MoreThan`."""
        counts = values(self._db, _oldest(self._listed(asking=True)).first(_COUNTED + 1), "open_asks")
        return MoreThan(_COUNTED) if len(counts) > _COUNTED else sum(counts)

    def asking(
        self, offset: int, limit: int, *, program: str | None = None, search: str | None = None
    ) -> list[tuple[str, str]]:
        """The sessions with an open ask, oldest first, each with the hash of its last checkpoint."""
        rows = _oldest(self._listed(asking=True, program=program))
        return self._walk(rows, search, offset + limit, "id", "hash")[offset:]

    def asking_around(self, session: str, each_way: int) -> list[tuple[str, str]]:
        """Likewise, those that began just before and just after a session."""
        rows = self._listed(asking=True).after(self._position("created_at", session)).first(each_way)
        return [row for way in (_newest, _oldest) for row in self._db.find(way(rows), "id", "hash")]

    def updated_last(self, limit: int) -> list[tuple[str, str]]:
        """Sessions of any status, each with the hash of its last checkpoint."""
        return self._db.find(_newest(self._listed(), "updated_at").first(limit), "id", "hash")

    def saved_asks(self, sessions: Sequence[str]) -> Iterator[tuple[str, list[SavedAsk]]]:
        """The open asks in each one's summary. A session in a newer format has none."""
        for id, saved in among(self._db, self._checked(), "id", sessions, "id", "summary"):
            document = json.loads(self._cipher.decrypt(saved)) if saved else {}
            asks = document.get("asks", ()) if document.get("format", 1) in formats.FORMATS else ()
            yield id, [SavedAsk(ask.get("tool"), ask.get("arguments"), ask) for ask in asks]

    def offered_programs(self) -> list[str]:
        """Those that any worker has ever offered. They say nothing of anybody's sessions."""
        return sorted(set(values(self._db, PROGRAMS.where(), "name")))

    def asking_from(self, created_at: float, session: str) -> Iterator[Row]:
        """The time and the id of each, beginning with that one: a place that holds while asks are decided."""
        rows = _oldest(self._listed(asking=True))
        yield from self._db.find(rows.where(created_at=created_at, id=session), "created_at", "id")
        yield from each(self._db, rows.after((created_at, session)), _ASKING, "created_at", "id")

    def created(self, sessions: Iterable[str]) -> dict[str, float]:
        """When each was. That tells a session from a deleted one that had its id."""
        return dict(among(self._db, self._checked(), "id", sessions, "id", "created_at"))

    def last_created(self) -> float | None:
        at: float | None = value_in(self._db, _newest(self._listed()), "created_at")
        return at

    def forks(self, session: str) -> list[tuple[str, Status, int]]:
        """Each one's id, status and last shared checkpoint, newest first."""
        return self._db.find(_newest(self._listed(source=session)), "id", "status", "source_seq")

    def _view(self, row: Row) -> SessionView:
        id, program, status, created_at, saved, *_ = row
        problem = None
        if saved is not None:
            document = json.loads(self._cipher.decrypt(saved))
            try:
                formats.require(document.get("format", 1), f'Session "{id}" is')
                return SessionView.model_validate(document)
            except NewerFormat as error:  # one such session must not fail a whole listing
                problem = str(error)
        at = datetime.fromtimestamp(created_at, UTC)
        labels = self._labels.of(id)
        return SessionView(
            id=id, program=program, status=status, labels=labels, error=problem, created_at=at, updated_at=at
        )


def _newest(rows: Rows, column: str = "created_at") -> Rows:
    return rows.by(column, "id", descending=True)


def _oldest(rows: Rows) -> Rows:
    return rows.by("created_at", "id")
