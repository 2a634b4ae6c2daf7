"""The store's tables. A released migration is never edited: a change is a new one at the end."""

from threadline.edges.store import findings
from threadline.edges.store.database import Transaction
from threadline.errors import StoreError

VERSION_TABLE = "threadline_schema"

_TYPES = {"sqlite": {"bytes": "BLOB", "text": "TEXT"}, "postgresql": {"bytes": "BYTEA", "text": 'TEXT COLLATE "C"'}}

# Columns of type {bytes} hold users' content, and go through the store's cipher. {text} sorts by its bytes.
# Every table has a primary key, and rows with a `session` column go when that session is deleted.
MIGRATIONS: list[list[str]] = [
    [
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
        *findings.TABLES,
    ],
]


def statements(dialect: str, migrations: list[list[str]] = MIGRATIONS) -> list[str]:
    return [statement.format(**_TYPES[dialect]) for migration in migrations for statement in migration]


def is_current(transaction: Transaction, name: str) -> bool:
    return _version(transaction, name) == len(MIGRATIONS)


def _version(transaction: Transaction, name: str) -> int:
    version: int = transaction.query(f"SELECT COALESCE(MAX(version), 0) FROM {VERSION_TABLE}")[0][0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store at {name} has schema version {version}, and this threadline knows up to "
            f"{len(MIGRATIONS)}. It was written by a newer release: upgrade threadline."
        )
    return version


def migrate(transaction: Transaction, dialect: str, name: str) -> None:
    """The caller holds a lock that keeps other processes out, and commits all or nothing."""
    transaction.execute(f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version INTEGER PRIMARY KEY)")
    for version in range(_version(transaction, name), len(MIGRATIONS)):
        for statement in statements(dialect, MIGRATIONS[version : version + 1]):
            transaction.execute(statement)
        transaction.execute(f"INSERT INTO {VERSION_TABLE} VALUES (?)", (version + 1,))
