"""The tables of `layout` in SQL, in two parts that are versioned apart: the journal's, and what diagnosis keeps.

A released migration is never edited: a change is a new one at the end of its part.

Columns of type {bytes} hold users' content, and go through the store's cipher. {text} sorts by its bytes.
Every table has a primary key.
A new table's name begins with `threadline_`, since a store may share its database with the application's own tables.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Migration:
    """`usable_from` is the oldest version of its part whose releases can still use the tables afterwards.

    A new table or index locks nobody out. Nor does a column that may be null or has a default, since every INSERT
    names its columns. Releases at version 1 did so only for `sessions` and `memories`, so a column in any other of
    their tables is usable from 2.
    """

    statements: list[str]
    usable_from: int
    postgresql: list[str] | None = None  # in place of `statements`, where its dialect differs


_SESSIONS_AND_MEMORIES = [
    """CREATE TABLE sessions (
        id {text} PRIMARY KEY,
        program TEXT NOT NULL,
        task_queue TEXT NOT NULL,
        status TEXT NOT NULL,
        seq INTEGER NOT NULL DEFAULT 0,
        hash TEXT NOT NULL DEFAULT '',
        source TEXT,
        source_seq INTEGER NOT NULL DEFAULT 0,
        open_asks INTEGER NOT NULL DEFAULT 0,
        created_at DOUBLE PRECISION NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        exported INTEGER NOT NULL DEFAULT 0,
        lease_owner TEXT,
        lease_until DOUBLE PRECISION NOT NULL DEFAULT 0,
        summary {bytes}
    )""",
    "CREATE INDEX sessions_by_age ON sessions (created_at, id)",
    "CREATE INDEX sessions_by_status ON sessions (status, created_at, id)",
    "CREATE INDEX sessions_asking ON sessions (created_at, id) WHERE open_asks > 0",
    "CREATE INDEX sessions_unexported ON sessions (id) WHERE exported < seq",
    "CREATE INDEX sessions_by_source ON sessions (source) WHERE source IS NOT NULL",
    """CREATE TABLE checkpoints (
        session TEXT NOT NULL, seq INTEGER NOT NULL, hash TEXT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, seq)
    )""",
    """CREATE TABLE large_values (
        session TEXT NOT NULL, hash TEXT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, hash)
    )""",
    """CREATE TABLE notes (
        session TEXT NOT NULL, step TEXT NOT NULL, key TEXT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, step, key)
    )""",
    """CREATE TABLE deltas (
        session TEXT NOT NULL, attempt TEXT NOT NULL, position INTEGER NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, attempt, position)
    )""",
    """CREATE TABLE refusals (
        session TEXT NOT NULL, signal TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, signal)
    )""",
    """CREATE TABLE programs (
        task_queue TEXT NOT NULL, name TEXT NOT NULL, seen_at DOUBLE PRECISION NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (task_queue, name)
    )""",
    """CREATE TABLE memories (
        namespace {text} NOT NULL, slot {text} NOT NULL, version INTEGER NOT NULL, stamp BIGINT NOT NULL,
        written_by TEXT, updated_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION,
        body {bytes}, model TEXT, vector {bytes},
        PRIMARY KEY (namespace, slot)
    )""",
    "CREATE INDEX memories_by_stamp ON memories (stamp)",
    "CREATE INDEX memories_by_writer ON memories (written_by) WHERE written_by IS NOT NULL",
    "CREATE INDEX memories_expiring ON memories (expires_at) WHERE expires_at IS NOT NULL AND body IS NOT NULL",
    "CREATE TABLE memory_clock (id INTEGER PRIMARY KEY, epoch TEXT NOT NULL, stamp BIGINT NOT NULL)",
    """CREATE TABLE memory_uses (
        namespace {text} NOT NULL, slot TEXT NOT NULL, session TEXT NOT NULL, id TEXT NOT NULL,
        seq INTEGER, op TEXT NOT NULL, version INTEGER NOT NULL, at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (namespace, slot, session, id)
    )""",
    "CREATE INDEX memory_uses_by_session ON memory_uses (session)",
    "CREATE TABLE marks (kind TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (kind, name))",
]

_WORKERS = [
    """CREATE TABLE threadline_workers (
        task_queue TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, format INTEGER NOT NULL,
        definitions TEXT NOT NULL, seen_at DOUBLE PRECISION NOT NULL, swept_at DOUBLE PRECISION NOT NULL DEFAULT 0,
        PRIMARY KEY (task_queue, id)
    )""",
    """CREATE TABLE threadline_versions (
        task_queue TEXT NOT NULL, program TEXT NOT NULL, version TEXT NOT NULL,
        first_at DOUBLE PRECISION NOT NULL, seen_at DOUBLE PRECISION NOT NULL, seen_by TEXT NOT NULL,
        PRIMARY KEY (task_queue, program, version)
    )""",
]

_RATES = ["CREATE TABLE threadline_rates (model TEXT PRIMARY KEY, turn_at DOUBLE PRECISION NOT NULL)"]

_ALERTS = [
    """CREATE TABLE threadline_alerts (
        session TEXT NOT NULL, id TEXT NOT NULL, task_queue TEXT NOT NULL, seq INTEGER NOT NULL DEFAULT 0,
        seen INTEGER NOT NULL DEFAULT 0, due_at DOUBLE PRECISION, tries INTEGER NOT NULL DEFAULT 0, body {bytes},
        PRIMARY KEY (session, id)
    )""",
    "CREATE INDEX threadline_alerts_due ON threadline_alerts (task_queue, due_at) WHERE due_at IS NOT NULL",
    """CREATE TABLE threadline_alerts_since (
        task_queue TEXT NOT NULL, what TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, PRIMARY KEY (task_queue, what)
    )""",
]

_LABELS_AND_SENT = [
    "CREATE TABLE threadline_secrets (name TEXT PRIMARY KEY, body {bytes} NOT NULL)",
    """CREATE TABLE threadline_labels (
        label TEXT NOT NULL, session {text} NOT NULL, value TEXT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (label, session)
    )""",
    "CREATE INDEX threadline_labels_by_value ON threadline_labels (value, session)",
    "CREATE INDEX threadline_labels_by_session ON threadline_labels (session)",
    """CREATE TABLE threadline_sent (
        id TEXT PRIMARY KEY, session {text} NOT NULL, target TEXT NOT NULL, signal TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, confirmed INTEGER NOT NULL DEFAULT 1, body {bytes} NOT NULL, refusal {bytes}
    )""",
    "CREATE INDEX threadline_sent_by_session ON threadline_sent (session)",
    "CREATE INDEX threadline_sent_by_target ON threadline_sent (target)",
    "CREATE INDEX threadline_sent_open ON threadline_sent (at, session) WHERE refusal IS NULL",
]

_LATEST = ["CREATE INDEX threadline_sessions_by_update ON sessions (updated_at, id)"]

# Release 1.0 deletes a session only from the tables that it knows, and the next with its id would get its labels.
# One that never opened keeps the refusal that says why.
_FORGET = (
    "DELETE FROM threadline_labels WHERE session = OLD.id; DELETE FROM threadline_alerts WHERE session = OLD.id; "
    "DELETE FROM threadline_sent WHERE session = OLD.id AND OLD.seq > 0;"
)
_ON_DELETE = "CREATE TRIGGER threadline_forget AFTER DELETE ON sessions FOR EACH ROW"
_FORGETTING = [f"{_ON_DELETE} BEGIN {_FORGET} END"]
_FORGETTING_POSTGRESQL = [
    "CREATE OR REPLACE FUNCTION threadline_forget() RETURNS trigger LANGUAGE plpgsql "
    f"AS $$ BEGIN {_FORGET} RETURN NULL; END $$",
    f"{_ON_DELETE} EXECUTE FUNCTION threadline_forget()",
]

# What pattern detection keeps between runs.
_FINDINGS = [
    """CREATE TABLE analyses (
        session {text} NOT NULL, scope TEXT NOT NULL, hash TEXT NOT NULL, rules TEXT NOT NULL,
        settled INTEGER NOT NULL,
        PRIMARY KEY (session, scope)
    )""",
    "CREATE INDEX analyses_unsettled ON analyses (session) WHERE settled = 0",
    """CREATE TABLE findings (
        session {text} NOT NULL, scope TEXT NOT NULL, id TEXT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, scope, id)
    )""",
    "CREATE INDEX findings_by_scope ON findings (scope)",
    """CREATE TABLE effects (
        session {text} NOT NULL, position INTEGER NOT NULL, family TEXT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, position)
    )""",
    "CREATE INDEX effects_by_family ON effects (family)",
    """CREATE TABLE waits (
        session {text} NOT NULL, position INTEGER NOT NULL, program TEXT NOT NULL, topic TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL, deadline DOUBLE PRECISION, seconds DOUBLE PRECISION, body {bytes},
        PRIMARY KEY (session, position)
    )""",
    "CREATE INDEX waits_ended ON waits (program, topic, at) WHERE seconds IS NOT NULL",
    "CREATE INDEX waits_lasting ON waits (program, topic, at) WHERE seconds IS NULL",
    """CREATE TABLE legs (
        session {text} NOT NULL, position INTEGER NOT NULL, program TEXT NOT NULL, version TEXT NOT NULL,
        basis TEXT NOT NULL, woken_by TEXT NOT NULL, whole INTEGER NOT NULL, resumed INTEGER NOT NULL,
        at DOUBLE PRECISION NOT NULL, steps INTEGER NOT NULL, errors INTEGER NOT NULL, calls INTEGER NOT NULL,
        tokens BIGINT NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (session, position)
    )""",
    "CREATE INDEX legs_by_version ON legs (program, version, at) WHERE whole = 1",
    "CREATE INDEX legs_alike ON legs (program, version, woken_by, at) WHERE whole = 1",
    "CREATE INDEX legs_resumed ON legs (program, basis, woken_by) WHERE resumed = 1",
    "CREATE TABLE reports (session {text} NOT NULL, id TEXT NOT NULL, body {bytes}, PRIMARY KEY (session, id))",
]

MIGRATIONS: dict[str, list[Migration]] = {
    "journal": [
        Migration(_SESSIONS_AND_MEMORIES, usable_from=1),
        Migration(_WORKERS, usable_from=1),
        Migration(_RATES, usable_from=1),
        Migration(_ALERTS, usable_from=1),
        Migration(_LABELS_AND_SENT, usable_from=1),
        Migration(_LATEST, usable_from=1),
        Migration(_FORGETTING, usable_from=1, postgresql=_FORGETTING_POSTGRESQL),
    ],
    "diagnosis": [Migration(_FINDINGS, usable_from=1)],
}
