"""What pattern detection has found, so that a second run costs only what is new.

All of it but `reports` can be made again from the journals. A scope says who made a row, and so who replaces it.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns.legs import CALLS, ERRORS, OUTPUT, STEPS, Leg
from threadline.diagnosis.patterns.repeats import Effect
from threadline.diagnosis.patterns.waits import Wait
from threadline.edges.store.beside import write_beside
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.edges.store.layout import ANALYSES, EFFECTS, FINDINGS, LEGS, REPORTS, SESSIONS, WAITS
from threadline.edges.store.reading import among, exists, values
from threadline.edges.store.rows import NOT_NULL, Change, Row, Rows, Table, above, at_least, below
from threadline.journal.records import Record
from threadline.journal.values import fingerprint

R = TypeVar("R", bound=Record)

JOURNAL, HISTORY, USER = "journal", "history", "user:"

_AT_ONCE = 200  # rows in one change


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
        self._db.require_usable("diagnosis")

    # One journal at a time

    def stale(self, scope: str, rules: str, program: str | None = None, newest: int = 0) -> list[str]:
        """Sessions that these rules haven't read as they are now: all, or those among a program's newest."""
        analyses, columns = ANALYSES.where(scope=scope, rules=rules), ("session", "hash")
        if program is None:
            now = self._db.find(SESSIONS.where(), "id", "hash")
            read = set(self._db.find(analyses, *columns))
        else:
            latest = SESSIONS.where(program=program).by("created_at", descending=True).first(newest)
            now = self._db.find(latest, "id", "hash")
            read = set(among(self._db, analyses, "session", (id for id, _ in now), *columns))
        return [session for session, digest in now if digest and (session, digest) not in read]

    def damaged(self) -> list[str]:
        return values(self._db, ANALYSES.where(scope=JOURNAL, hash=""), "session")

    def sessions(self) -> list[str]:
        return values(self._db, SESSIONS.where(seq=above(0)), "id")

    def relatives(self, session: str) -> list[str]:
        """A session, and all that forks connect it with."""
        found = [session]
        for member in found:
            others = values(self._db, SESSIONS.where(source=member), "id")
            others += values(self._db, SESSIONS.where(id=member), "source")
            found += [other for other in others if other and other not in found]
        return found

    def save(self, analyses: Iterable[Analysis], rules: Mapping[str, str]) -> None:
        """`rules` is by scope. A session that was deleted while it was being read leaves nothing behind."""
        write_beside(self._db, {analysis.session: list(self._saving(analysis, rules)) for analysis in analyses})

    def _saving(self, analysis: Analysis, rules: Mapping[str, str]) -> Iterator[Change]:
        session = analysis.session
        for scope, findings in analysis.findings.items():
            if scope in rules:
                row = {"session": session, "scope": scope, "hash": analysis.hash, "rules": rules[scope]}
                yield ANALYSES.put({**row, "settled": int(scope != JOURNAL)})
            yield FINDINGS.where(session=session, scope=scope).delete()
            yield from _inserts(FINDINGS, [self._finding_row(scope, found) for found in findings])
        if JOURNAL in analysis.findings:
            facts: dict[Table, Iterable[Row]] = {
                EFFECTS: ((analysis.family, self._dump(effect)) for effect in analysis.effects),
                WAITS: map(self._wait_row, analysis.waits),
                LEGS: map(self._leg_row, analysis.legs),
            }
            for table, rows in facts.items():
                yield table.where(session=session).delete()
                yield from _inserts(table, [(session, position, *row) for position, row in enumerate(rows)])

    def _finding_row(self, scope: str, found: Finding) -> Row:
        return found.session, scope, found.id, self._dump(found)

    def _wait_row(self, wait: Wait) -> Row:
        times = (wait.place.at.timestamp(), wait.deadline and wait.deadline.timestamp(), wait.seconds)
        return (wait.place.program, wait.topic, *times, self._dump(wait) if wait.seconds is None else None)

    def _leg_row(self, leg: Leg) -> Row:
        place, counts = leg.place, leg.counts
        calls = max((count for name, count in counts.items() if name.startswith(CALLS)), default=0)
        return (
            *(place.program, place.version, leg.basis, leg.woken_by, int(leg.whole), int(leg.after is not None)),
            *(place.at.timestamp(), counts.get(STEPS, 0), counts.get(ERRORS, 0), calls),
            *(min(counts.get(OUTPUT, 0), 2**62), self._dump(leg)),
        )

    # Across sessions

    def unsettled(self) -> Unsettled:
        sessions = sorted(self._db.find(ANALYSES.where(settled=0), "session", "hash"))
        changed = [session for session, _ in sessions]
        baselines = set(among(self._db, LEGS.where(), "session", changed, "program", "version", "basis", "woken_by"))
        families = (family for (family,) in among(self._db, EFFECTS.where(), "session", changed, "family"))
        effects = Counter(family for (family,) in among(self._db, EFFECTS.where(), "family", families, "family"))
        return Unsettled(
            sessions,
            sorted(family for family, count in effects.items() if count > 1),
            {
                BaselineKey(program, version, woken_by)
                for program, *versions, woken_by in baselines
                for version in versions
            },
        )

    def settle(self, seen: Unsettled, findings: Mapping[tuple[str, ...], Iterable[Finding]]) -> None:
        """Replace the findings of each comparison, which its key names."""
        for key, found in findings.items():
            scope = fingerprint(key)[:32]
            changes = {session: list[Change]() for session in values(self._db, FINDINGS.where(scope=scope), "session")}
            for session, own in changes.items():
                own.append(FINDINGS.where(session=session, scope=scope).delete())
            for item in found:
                changes.setdefault(item.session, []).extend(_inserts(FINDINGS, [self._finding_row(scope, item)]))
            write_beside(self._db, changes)
        # Last, so that a run which is cut off leaves the comparisons to the next.
        read = [ANALYSES.where(session=session, scope=JOURNAL, hash=digest) for session, digest in seen.sessions]
        for start in range(0, len(read), _AT_ONCE):
            self._db.write([row.update(settled=1) for row in read[start : start + _AT_ONCE]])

    def effects(self, family: str) -> list[Effect]:
        return self._load(Effect, EFFECTS.where(family=family).by("session", "position"))

    def versions(self, program: str) -> list[str]:
        """In the order in which they first ran."""
        rows, began = LEGS.where(program=program, whole=1).by("version", "at").first(1), {}
        while first := self._db.find(rows, "version", "at"):  # one read for each version, however many legs it has
            began[first[0][0]] = first[0][1]
            rows = rows.after((first[0][0], math.inf))
        return sorted(began, key=began.__getitem__)

    def legs(self, program: str, version: str, limit: int, *, last: bool) -> list[Leg]:
        rows = LEGS.where(program=program, version=version, whole=1)
        return self._load(Leg, rows.by("at", descending=last).first(limit))

    def latest_alike(self, key: BaselineKey, limit: int) -> list[Leg]:
        return self._load(Leg, LEGS.where(**key._asdict(), whole=1).by("at", descending=True).first(limit))

    def resumed(self, key: BaselineKey, *, steps: float, errors: float, calls: float, tokens: float) -> list[Leg]:
        """The legs after a resume that reach one of these counts."""
        rows = LEGS.where(program=key.program, basis=key.version, woken_by=key.woken_by, resumed=1)
        bars = {"steps": steps, "errors": errors, "calls": calls, "tokens": min(tokens, 2**62)}
        return self._load_any(Leg, [rows.where(**{count: at_least(int(bar))}) for count, bar in bars.items()])

    def topics(self, session: str | None) -> list[tuple[str, str]]:
        """The programs and topics of the waits that last."""
        return sorted(set(self._db.find(_of(WAITS, session).where(seconds=None), "program", "topic")))

    def waited(self, program: str, topic: str, limit: int) -> list[float]:
        rows = WAITS.where(program=program, topic=topic, seconds=NOT_NULL)
        return values(self._db, rows.by("at", descending=True).first(limit), "seconds")

    def lasting(self, program: str, topic: str, session: str | None, before: float, now: float) -> list[Wait]:
        """Those that began before a time, or whose deadline has passed."""
        rows = _of(WAITS, session).where(program=program, topic=topic, seconds=None)
        return self._load_any(Wait, [rows.where(at=below(before)), rows.where(deadline=below(now))])

    # Results

    def found(self, session: str | None, users: Collection[str]) -> list[Finding]:
        """With those of the given users' scopes, and no others'."""
        rows = self._db.find(_of(FINDINGS, session), "scope", "body")
        return [self._parse(Finding, body) for scope, body in rows if scope in users or not scope.startswith(USER)]

    def has(self, session: str, scope: str) -> bool:
        return exists(self._db, FINDINGS.where(session=session, scope=scope))

    def enqueue(self, findings: Iterable[Finding], session: str | None) -> list[Finding]:
        """Note the findings that are new to the tracing backend, and return all that it has yet to accept."""
        known, news = set(values(self._db, _of(REPORTS, session), "id")), dict[str, list[Change]]()
        for found in (found for found in findings if found.id not in known):
            added = REPORTS.insert(session=found.session, id=found.id, body=self._dump(found))
            news.setdefault(found.session, []).append(added)
        write_beside(self._db, news)
        return self._load(Finding, _of(REPORTS, session).where(body=NOT_NULL).by("id"))

    def reported(self, findings: Iterable[Finding]) -> None:
        self._db.write([REPORTS.where(session=found.session, id=found.id).update(body=None) for found in findings])

    def _load(self, model: type[R], rows: Rows) -> list[R]:
        return [self._parse(model, body) for body in values(self._db, rows, "body")]

    def _load_any(self, model: type[R], kinds: Iterable[Rows]) -> list[R]:
        """Each row once, however many of the kinds it is among."""
        found = {row[:2]: row[2] for rows in kinds for row in self._db.find(rows, "session", "position", "body")}
        return [self._parse(model, body) for body in found.values()]

    def _dump(self, record: Record) -> bytes:
        return self._cipher.encrypt(record.model_dump_json().encode())

    def _parse(self, model: type[R], body: bytes) -> R:
        return model.model_validate_json(self._cipher.decrypt(body))


def _of(table: Table, session: str | None) -> Rows:
    return table.where() if session is None else table.where(session=session)


def _inserts(table: Table, rows: Sequence[Row]) -> Iterator[Change]:
    for start in range(0, len(rows), _AT_ONCE):
        yield table.insert_all([table.named(row) for row in rows[start : start + _AT_ONCE]])
