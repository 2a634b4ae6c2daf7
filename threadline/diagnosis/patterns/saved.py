"""What pattern detection has found, so that a second run costs only what is new.

All of it but `reports` can be made again from the journals. A scope says who made a row, and so who replaces it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns.legs import CALLS, ERRORS, OUTPUT, STEPS, Leg
from threadline.diagnosis.patterns.repeats import Effect
from threadline.diagnosis.patterns.waits import Wait
from threadline.edges.store import migrating
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Transaction
from threadline.journal.records import Record
from threadline.journal.values import fingerprint

R = TypeVar("R", bound=Record)

JOURNAL, HISTORY, USER = "journal", "history", "user:"

_FACT_COLUMNS = {
    "effects": "family, body",
    "waits": "program, topic, at, deadline, seconds, body",
    "legs": "program, version, basis, woken_by, whole, resumed, at, steps, errors, calls, tokens, body",
}


@dataclass
class Analysis:
    """One reading of one journal."""

    session: str
    hash: str
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # by scope
    family: str = ""
    effects: Sequence[Effect] = ()
    waits: Sequence[Wait] = ()
    legs: Sequence[Leg] = ()


class BaselineKey(NamedTuple):
    """Legs that are each other's baseline."""

    program: str
    version: str
    woken_by: str


@dataclass
class Unsettled:
    """What has changed since the detectors that look across sessions last ran."""

    sessions: list[tuple[str, str]]  # with their hashes
    families: list[str]
    baselines: set[BaselineKey]


class SavedFindings:
    """The store's diagnosis tables. Its calls block."""

    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def require_usable(self) -> None:
        """Raises NewerFormat if a newer release has changed these tables. Sessions run on regardless."""
        migrating.require_usable(self._db, self._db.name, "diagnosis")

    # One journal at a time

    def stale(self, scope: str, rules: str, program: str | None = None, newest: int = 0) -> list[str]:
        """Sessions that these rules haven't read as they are now: all, or those among a program's newest."""
        sessions = "sessions" if program is None else "(SELECT * FROM sessions WHERE program = ? {})"
        rows = self._db.query(
            f"SELECT s.id FROM {sessions.format('ORDER BY created_at DESC LIMIT ?')} s "
            "LEFT JOIN analyses a ON a.session = s.id AND a.scope = ? "
            "WHERE s.seq > 0 AND (a.hash IS NULL OR a.hash <> s.hash OR a.rules <> ?)",
            (*(() if program is None else (program, newest)), scope, rules),
        )
        return [session for (session,) in rows]

    def damaged(self) -> list[str]:
        return self._column("SELECT session FROM analyses WHERE scope = ? AND hash = ''", JOURNAL)

    def sessions(self) -> list[str]:
        return self._column("SELECT id FROM sessions WHERE seq > 0")

    def relatives(self, session: str) -> list[str]:
        """A session, and all that forks connect it with."""
        found = [session]
        for member in found:
            sql = "SELECT id FROM sessions WHERE source = ? UNION SELECT source FROM sessions WHERE id = ?"
            found += [other for other in self._column(sql, member, member) if other and other not in found]
        return found

    def save(self, analyses: Iterable[Analysis], rules: Mapping[str, str]) -> None:
        """`rules` is by scope."""
        with self._db.transaction() as transaction:
            for analysis in sorted(analyses, key=lambda analysis: analysis.session):  # so that runs can't deadlock
                session = analysis.session
                if not _exists(transaction, session):
                    continue
                for scope, findings in analysis.findings.items():
                    if scope in rules:
                        transaction.execute(
                            "INSERT INTO analyses (session, scope, hash, rules, settled) VALUES (?, ?, ?, ?, ?) "
                            "ON CONFLICT (session, scope) "
                            "DO UPDATE SET hash = excluded.hash, rules = excluded.rules, settled = excluded.settled",
                            (session, scope, analysis.hash, rules[scope], int(scope != JOURNAL)),
                        )
                    transaction.execute("DELETE FROM findings WHERE session = ? AND scope = ?", (session, scope))
                    self._insert(transaction, scope, findings)
                if JOURNAL in analysis.findings:
                    self._save_facts(transaction, analysis)

    def _save_facts(self, transaction: Transaction, analysis: Analysis) -> None:
        tables: dict[str, Iterable[tuple[Any, ...]]] = {
            "effects": ((analysis.family, self._dump(effect)) for effect in analysis.effects),
            "waits": map(self._wait_row, analysis.waits),
            "legs": map(self._leg_row, analysis.legs),
        }
        for table, rows in tables.items():
            transaction.execute(f"DELETE FROM {table} WHERE session = ?", (analysis.session,))
            for position, row in enumerate(rows):
                sql = f"INSERT INTO {table} (session, position, {_FACT_COLUMNS[table]}) VALUES (?, ?{', ?' * len(row)})"
                transaction.execute(sql, (analysis.session, position, *row))

    def _wait_row(self, wait: Wait) -> tuple[Any, ...]:
        times = (wait.place.at.timestamp(), wait.deadline and wait.deadline.timestamp(), wait.seconds)
        return (wait.place.program, wait.topic, *times, self._dump(wait) if wait.seconds is None else None)

    def _leg_row(self, leg: Leg) -> tuple[Any, ...]:
        place, counts = leg.place, leg.counts
        calls = max((count for name, count in counts.items() if name.startswith(CALLS)), default=0)
        return (
            *(place.program, place.version, leg.basis, leg.woken_by, int(leg.whole), int(leg.after is not None)),
            *(place.at.timestamp(), counts.get(STEPS, 0), counts.get(ERRORS, 0), calls),
            *(min(counts.get(OUTPUT, 0), 2**62), self._dump(leg)),
        )

    # Across sessions

    def unsettled(self) -> Unsettled:
        sessions = self._db.query("SELECT session, hash FROM analyses WHERE settled = 0")
        changed = "session IN (SELECT session FROM analyses WHERE settled = 0)"
        baselines = self._db.query(f"SELECT DISTINCT program, version, basis, woken_by FROM legs WHERE {changed}")
        return Unsettled(
            sorted((session, digest) for session, digest in sessions),
            self._column(
                f"SELECT family FROM effects WHERE family IN (SELECT family FROM effects WHERE {changed}) "
                "GROUP BY family HAVING COUNT(*) > 1"
            ),
            {
                BaselineKey(program, version, woken_by)
                for program, *versions, woken_by in baselines
                for version in versions
            },
        )

    def settle(self, seen: Unsettled, findings: Mapping[tuple[str, ...], Iterable[Finding]]) -> None:
        """Replace the findings of each comparison, which its key names."""
        with self._db.transaction() as transaction:
            for session, digest in seen.sessions:
                sql = "UPDATE analyses SET settled = 1 WHERE session = ? AND scope = ? AND hash = ?"
                transaction.execute(sql, (session, JOURNAL, digest))
            for key, found in sorted(findings.items()):
                transaction.execute("DELETE FROM findings WHERE scope = ?", (scope := fingerprint(key)[:32],))
                self._insert(transaction, scope, (item for item in found if _exists(transaction, item.session)))

    def effects(self, family: str) -> list[Effect]:
        return self._load(Effect, "effects WHERE family = ? ORDER BY session, position", family)

    def versions(self, program: str) -> list[str]:
        """In the order in which they first ran."""
        sql = "SELECT version FROM legs WHERE program = ? AND whole = 1 GROUP BY version ORDER BY MIN(at)"
        return self._column(sql, program)

    def legs(self, program: str, version: str, limit: int, *, last: bool) -> list[Leg]:
        order = "at DESC" if last else "at"
        where = f"legs WHERE program = ? AND version = ? AND whole = 1 ORDER BY {order} LIMIT ?"
        return self._load(Leg, where, program, version, limit)

    def latest_alike(self, key: BaselineKey, limit: int) -> list[Leg]:
        where = "legs WHERE program = ? AND version = ? AND woken_by = ? AND whole = 1 ORDER BY at DESC LIMIT ?"
        return self._load(Leg, where, *key, limit)

    def resumed(self, key: BaselineKey, *, steps: float, errors: float, calls: float, tokens: float) -> list[Leg]:
        """The legs after a resume that reach one of these counts."""
        where = (
            "legs WHERE program = ? AND basis = ? AND woken_by = ? AND resumed = 1 "
            "AND (steps >= ? OR errors >= ? OR calls >= ? OR tokens >= ?)"
        )
        return self._load(Leg, where, *key, *(int(bar) for bar in (steps, errors, calls, min(tokens, 2**62))))

    def topics(self, session: str | None) -> list[tuple[str, str]]:
        """The programs and topics of the waits that last."""
        only, given = _only(session)
        rows = self._db.query(f"SELECT DISTINCT program, topic FROM waits WHERE seconds IS NULL AND {only}", given)
        return [(program, topic) for program, topic in rows]

    def waited(self, program: str, topic: str, limit: int) -> list[float]:
        sql = (
            "SELECT seconds FROM waits WHERE program = ? AND topic = ? AND seconds IS NOT NULL ORDER BY at DESC LIMIT ?"
        )
        return self._column(sql, program, topic, limit)

    def lasting(self, program: str, topic: str, session: str | None, before: float, now: float) -> list[Wait]:
        """Those that began before a time, or whose deadline has passed."""
        only, given = _only(session)
        where = f"waits WHERE program = ? AND topic = ? AND seconds IS NULL AND (at < ? OR deadline < ?) AND {only}"
        return self._load(Wait, where, program, topic, before, now, *given)

    # Results

    def found(self, session: str | None, users: Collection[str]) -> list[Finding]:
        """With those of the given users' scopes, and no others'."""
        only, given = _only(session)
        rows = self._db.query(f"SELECT scope, body FROM findings WHERE {only}", given)
        return [self._parse(Finding, body) for scope, body in rows if scope in users or not scope.startswith(USER)]

    def has(self, session: str, scope: str) -> bool:
        return bool(self._column("SELECT 1 FROM findings WHERE session = ? AND scope = ?", session, scope))

    def enqueue(self, findings: Iterable[Finding], session: str | None) -> list[Finding]:
        """Note the findings that are new to the tracing backend, and return all that it has yet to accept."""
        only, given = _only(session)
        known = set(self._column(f"SELECT id FROM reports WHERE {only}", *given))
        if news := sorted((found for found in findings if found.id not in known), key=lambda found: found.id):
            with self._db.transaction() as transaction:
                for found in (found for found in news if _exists(transaction, found.session)):
                    sql = "INSERT INTO reports (session, id, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
                    transaction.execute(sql, (found.session, found.id, self._dump(found)))
        return self._load(Finding, f"reports WHERE body IS NOT NULL AND {only} ORDER BY id", *given)

    def reported(self, findings: Iterable[Finding]) -> None:
        with self._db.transaction() as transaction:
            for found in findings:
                sql = "UPDATE reports SET body = NULL WHERE session = ? AND id = ?"
                transaction.execute(sql, (found.session, found.id))

    def _insert(self, transaction: Transaction, scope: str, findings: Iterable[Finding]) -> None:
        for found in findings:
            sql = "INSERT INTO findings (session, scope, id, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
            transaction.execute(sql, (found.session, scope, found.id, self._dump(found)))

    def _column(self, sql: str, *parameters: Any) -> list[Any]:
        return [value for (value,) in self._db.query(sql, parameters)]

    def _load(self, model: type[R], where: str, *parameters: Any) -> list[R]:
        return [self._parse(model, body) for body in self._column(f"SELECT body FROM {where}", *parameters)]

    def _dump(self, record: Record) -> bytes:
        return self._cipher.encrypt(record.model_dump_json().encode())

    def _parse(self, model: type[R], body: bytes) -> R:
        return model.model_validate_json(self._cipher.decrypt(body))


def _only(session: str | None) -> tuple[str, tuple[str, ...]]:
    return ("1 = 1", ()) if session is None else ("session = ?", (session,))


def _exists(transaction: Transaction, session: str) -> bool:
    """A session that was deleted while it was being read must leave nothing behind."""
    return bool(transaction.query("SELECT 1 FROM sessions WHERE id = ?", (session,)))
