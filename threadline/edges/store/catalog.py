"""Listings across sessions, from the summary that is saved with each checkpoint.

Only `asks` reads a journal, for a session that has more than its summary holds.
"""

import copy
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Row
from threadline.edges.store.labels import LabelIndex
from threadline.errors import NewerFormat, NotFound
from threadline.journal import formats
from threadline.journal.values import brief, dumps
from threadline.logic.labels import Labels
from threadline.logic.state import State
from threadline.logic.views import SUMMARY_WAITS, SessionAsk, SessionView, listed_ask, summary
from threadline.logic.words import folded

_COLUMNS = "SELECT id, program, status, created_at, summary, open_asks FROM sessions"
_NOT_ASCII = {"sqlite": "id GLOB '*[^ -~]*'", "postgresql": "id ~ '[^ -~]'"}
_SEARCHED = 2000  # rows at a time
_ASKING = 200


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
        if after and self.get(after) is None:
            raise NotFound(
                f'There is no session "{brief(after, 200)}" to go on after. Begin again from the first page.'
            )
        wanted = {"status = ?": status, "program = ?": program}
        if not search:
            return [self._view(row) for row in self._newest(wanted, after, limit)]
        # Databases fold only ASCII alike, so they pass on every other id, to be judged here.
        part, found = folded(search), list[Row]()
        pattern = "%" + part.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
        wanted[f"(LOWER(id) LIKE ? ESCAPE '!' OR {_NOT_ASCII[self._db.dialect]})"] = pattern
        size = limit
        while len(found) < limit:
            rows = self._newest(wanted, after, size)
            found += [row for row in rows if part in folded(row[0])]
            if len(rows) < size:
                break
            after, size = rows[-1][0], _SEARCHED
        return [self._view(row) for row in found[:limit]]

    def _newest(self, wanted: Mapping[str, str | None], after: str | None, limit: int) -> list[Row]:
        older = {"(created_at, id) < (SELECT created_at, id FROM sessions WHERE id = ?)": after}
        given = {condition: value for condition, value in {**wanted, **older}.items() if value}
        where, order = " AND ".join(given) or "1 = 1", "ORDER BY created_at DESC, id DESC LIMIT ?"
        return self._select(_COLUMNS, where, order, (*given.values(), limit))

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

    def count_by_status(self) -> dict[str, int]:
        return dict(self._select("SELECT status, COUNT(*) FROM sessions", "1 = 1", "GROUP BY status"))

    def count_open_asks(self) -> int:
        return int(self._select("SELECT COALESCE(SUM(open_asks), 0) FROM sessions", "open_asks > 0")[0][0])

    def asking(self, offset: int, limit: int) -> list[tuple[str, str]]:
        """The sessions with an open ask, oldest first, each with the hash of its last checkpoint."""
        order = "ORDER BY created_at, id LIMIT ? OFFSET ?"
        return self._select("SELECT id, hash FROM sessions", "open_asks > 0", order, (limit, offset))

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
        id, program, status, created_at, saved, _ = row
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
