"""Listings across sessions, from the summary that is saved with each checkpoint.

Only `asks` reads a journal, for a session that has more than its summary holds.
"""

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Row
from threadline.edges.store.labels import LabelIndex
from threadline.errors import NewerFormat, NotFound
from threadline.journal import formats
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, dumps
from threadline.logic.labels import Labels
from threadline.logic.state import State
from threadline.logic.views import SUMMARY_WAITS, SessionAsk, SessionView, listed_ask, summary
from threadline.logic.words import folded

Position = tuple[float, str]  # in a listing: a time, and a session's id
_Wanted = Mapping[str, Sequence[Any]]  # conditions, each with its parameters

_FIELDS = "id, program, status, created_at, summary, open_asks"
_COLUMNS = f"SELECT {_FIELDS} FROM sessions"
_NOT_ASCII = {"sqlite": "id GLOB '*[^ -~]*'", "postgresql": "id ~ '[^ -~]'"}
_LIKE = "LOWER(id) LIKE ? ESCAPE '!'"
_HAS_ASKS: _Wanted = {"open_asks > 0": ()}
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

    def _select(self, select: str, where: str, rest: str = "", parameters: Sequence[Any] = ()) -> list[Row]:
        """Every listing goes through here, so that none can leave the labels out."""
        labelled, tokens = self._labels.finding(self._pairs, self._value)
        return self._db.query(f"{select} WHERE {labelled} AND {where} {rest}", (*tokens, *parameters))

    def summary_of(self, state: State) -> bytes:
        """What to save with the state's last checkpoint."""
        document = summary(state).model_dump(mode="json", exclude_defaults=True) | formats.stamp(state.format)
        return self._cipher.encrypt(dumps(document).encode())

    def get(self, session: str) -> SessionView | None:
        labelled, tokens = self._labels.checking(self._pairs)
        rows = self._db.query(f"{_COLUMNS} WHERE id = ? AND {labelled}", (session, *tokens))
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
        rows = self._walk(_FIELDS, "created_at DESC", _equal(status=status, program=program), search, start, limit)
        return [self._view(row) for row in rows]

    def latest(
        self, *, status: str, program: str, search: str, after: str, at: float | None, limit: int
    ) -> list[tuple[SessionView, float]]:
        """The last to be updated first, each with that time. `at` is the one that `after` had then."""
        start = None if not after else self._position("updated_at", after) if at is None else (at, after)
        rows = self._walk(_FIELDS, "updated_at DESC", _equal(status=status, program=program), search, start, limit)
        return [(self._view(row), row[-1]) for row in rows]

    def _position(self, column: str, session: str) -> Position:
        labelled, tokens = self._labels.checking(self._pairs)
        for (at,) in self._db.query(f"SELECT {column} FROM sessions WHERE id = ? AND {labelled}", (session, *tokens)):
            return at, session
        raise NotFound(f'There is no session "{brief(session, 200)}" to go on after. Begin again from the first page.')

    def _walk(
        self, fields: str, order: str, wanted: _Wanted, search: str | None, start: Position | None, limit: int
    ) -> list[Row]:
        """Rows that begin with an id, and end with the time that they are ordered by."""
        column, direction = order.split()
        select, rest = f"SELECT {fields}, {column} FROM sessions", f"ORDER BY {order}, id {direction} LIMIT ?"
        beyond = f"({column}, id) {'<' if direction == 'DESC' else '>'} (?, ?)"
        if part := folded(search or ""):
            # Databases fold only ASCII alike, so they pass on every other id, to be judged here.
            wanted = {**wanted, f"({_LIKE} OR {_NOT_ASCII[self._db.dialect]})": [_pattern(part)]}
        found, size = list[Row](), limit
        while len(found) < limit:
            where, parameters = _where({**wanted, beyond: start} if start else wanted)
            rows = self._select(select, where, rest, (*parameters, size))
            found += [row for row in rows if not part or part in folded(row[0])]
            if len(rows) < size:
                break
            start, size = (rows[-1][-1], rows[-1][0]), _SEARCHED
        return found[:limit]

    def asks(self, limit: int | None = None) -> list[SessionAsk]:
        """The open asks of the `limit` oldest sessions that have any, oldest ask first."""
        most = "" if limit is None else f"LIMIT {int(limit)}"
        asks = []
        for row in self._select(_COLUMNS, "open_asks > 0", f"ORDER BY created_at, id {most}"):
            view = self._view(row)
            own = self._state_of(view.id).asks.values() if len(view.asks) == SUMMARY_WAITS < row[-1] else view.asks
            asks += [listed_ask(view, ask) for ask in own]
        return sorted(asks, key=lambda ask: ask.asked_at)

    def hashes(self, sessions: Sequence[str]) -> dict[str, str]:
        """That of each one's last checkpoint."""
        sql = f"SELECT id, hash FROM sessions WHERE id IN ({', '.join('?' * len(sessions))})"
        return dict(self._db.query(sql, sessions))

    def maybe_at_work(self, task_queue: str, since: float, asking_since: float) -> list[str]:
        """The sessions that run, those written since a time, and those with an open ask written since another."""
        sql = (
            "SELECT id FROM sessions WHERE task_queue = ? AND seq > 0 "
            "AND (status = 'running' OR updated_at > ? OR (open_asks > 0 AND updated_at > ?)) ORDER BY updated_at DESC"
        )
        return [id for (id,) in self._db.query(sql, (task_queue, since, asking_since))]

    def is_empty(self) -> bool:
        return not self._select("SELECT 1 FROM sessions", "1 = 1", "LIMIT 1")

    def count_by_status(self, *, program: str | None = None, search: str | None = None) -> dict[str, int]:
        wanted, counts = _equal(program=program), Counter[str]()
        if part := folded(search or ""):
            where, parameters = _where({**wanted, _NOT_ASCII[self._db.dialect]: ()})
            others = self._select("SELECT id, status FROM sessions", where, "", parameters)
            counts.update(status for id, status in others if part in folded(id))
            wanted = {**wanted, _LIKE: [_pattern(part)], f"NOT ({_NOT_ASCII[self._db.dialect]})": ()}
        where, parameters = _where(wanted)
        counts.update(dict(self._select("SELECT status, COUNT(*) FROM sessions", where, "GROUP BY status", parameters)))
        return dict(counts)

    def count_open_asks(self) -> int:
        """Every page shows it, so it stops once 100 sessions have one, and is then a `MoreThan`."""
        rows = self._walk("id, open_asks", "created_at ASC", _HAS_ASKS, None, None, _COUNTED + 1)
        return MoreThan(_COUNTED) if len(rows) > _COUNTED else sum(row[1] for row in rows)

    def asking(
        self, offset: int, limit: int, *, program: str | None = None, search: str | None = None
    ) -> list[tuple[str, str]]:
        """The sessions with an open ask, oldest first, each with the hash of its last checkpoint."""
        wanted = {**_HAS_ASKS, **_equal(program=program)}
        return [
            row[:2] for row in self._walk("id, hash", "created_at ASC", wanted, search, None, offset + limit)[offset:]
        ]

    def asking_around(self, session: str, each_way: int) -> list[tuple[str, str]]:
        """Likewise, those that began just before and just after a session."""
        start, orders = self._position("created_at", session), ("created_at DESC", "created_at ASC")
        return [row[:2] for order in orders for row in self._walk("id, hash", order, _HAS_ASKS, None, start, each_way)]

    def updated_last(self, limit: int) -> list[tuple[str, str]]:
        """Sessions of any status, each with the hash of its last checkpoint."""
        return [row[:2] for row in self._walk("id, hash", "updated_at DESC", {}, None, None, limit)]

    def saved_asks(self, sessions: Sequence[str]) -> Iterator[tuple[str, list[SavedAsk]]]:
        """The open asks in each one's summary. A session in a newer format has none."""
        labelled, tokens = self._labels.checking(self._pairs)
        sql = f"SELECT id, summary FROM sessions WHERE id IN ({', '.join('?' * len(sessions))}) AND {labelled}"
        for id, saved in self._db.query(sql, (*sessions, *tokens)) if sessions else ():
            document = json.loads(self._cipher.decrypt(saved)) if saved else {}
            asks = document.get("asks", ()) if document.get("format", 1) in formats.FORMATS else ()
            yield id, [SavedAsk(ask.get("tool"), ask.get("arguments"), ask) for ask in asks]

    def offered_programs(self) -> list[str]:
        """Those that any worker has ever offered. They say nothing of anybody's sessions."""
        return [name for (name,) in self._db.query("SELECT DISTINCT name FROM programs")]

    def asking_from(self, created_at: float, session: str) -> Iterator[Row]:
        """The time and the id of each, beginning with that one: a place that holds while asks are decided."""
        place, sign = (created_at, session), ">="
        while rows := self._select(
            "SELECT created_at, id FROM sessions",
            f"open_asks > 0 AND (created_at, id) {sign} (?, ?)",
            "ORDER BY 1, 2 LIMIT ?",
            (*place, _ASKING),
        ):
            yield from rows
            place, sign = rows[-1], ">"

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


def _equal(**columns: str | None) -> _Wanted:
    return {f"{column} = ?": [value] for column, value in columns.items() if value}


def _where(wanted: _Wanted) -> tuple[str, list[Any]]:
    return " AND ".join(wanted) or "1 = 1", [value for values in wanted.values() for value in values]


def _pattern(part: str) -> str:
    return "%" + part.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
