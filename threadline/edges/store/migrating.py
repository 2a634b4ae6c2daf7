"""Bringing a store's tables up to date, and telling whether this release can use them."""

import json
from collections.abc import Collection

from threadline.edges.store import schema
from threadline.edges.store.database import Database, Transaction
from threadline.errors import NewerFormat

# The highest number here is the oldest version that can use the journal's tables. Every release reads it.
VERSION_TABLE = "threadline_schema"
# Each migration that has run, with its statements, from which an older release learns of tables that it lacks.
LOG_TABLE = "threadline_migrations"

_TYPES = {"sqlite": {"bytes": "BLOB", "text": "TEXT"}, "postgresql": {"bytes": "BYTEA", "text": 'TEXT COLLATE "C"'}}


def is_current(connection: Transaction, name: str, tables: Collection[str]) -> bool:
    """Whether no migration is left to run. `tables` has those of the two above that exist. Raises NewerFormat."""
    if VERSION_TABLE not in tables:
        return False
    require_usable(connection, name, "journal")
    return LOG_TABLE in tables and not _pending(connection)


def require_usable(source: Database | Transaction, name: str, part: schema.Part) -> None:
    needed, known = _usable_from(source, part), len(schema.MIGRATIONS[part])
    if needed > known:
        raise NewerFormat(
            f"The {part} tables of the store at {name} need schema version {needed}, and this threadline knows up "
            f"to {known}. A newer release has changed them: upgrade threadline."
        )


def migrate(transaction: Transaction, dialect: str, name: str) -> None:
    """The caller holds a lock that keeps other processes out, and commits all or nothing."""
    transaction.execute(f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version INTEGER PRIMARY KEY)")
    transaction.execute(
        f"CREATE TABLE IF NOT EXISTS {LOG_TABLE} (part TEXT NOT NULL, version INTEGER NOT NULL, "
        "usable_from INTEGER NOT NULL, statements TEXT NOT NULL, PRIMARY KEY (part, version))"
    )
    require_usable(transaction, name, "journal")
    # The first release ran the first migration of both parts, and kept no log.
    existed = _usable_from(transaction, "journal") > 0
    for part, version, migration in _pending(transaction):
        statements = (dialect == "postgresql" and migration.postgresql) or migration.statements
        for statement in [] if existed and version == 1 else statements:
            transaction.execute(statement.format(**_TYPES[dialect]))
        transaction.execute(
            f"INSERT INTO {LOG_TABLE} (part, version, usable_from, statements) VALUES (?, ?, ?, ?)",
            (part, version, migration.usable_from, json.dumps(migration.statements)),
        )
        if part == "journal":
            sql = f"INSERT INTO {VERSION_TABLE} (version) VALUES (?) ON CONFLICT DO NOTHING"
            transaction.execute(sql, (migration.usable_from,))


def versions(source: Database | Transaction) -> dict[str, int]:
    """The last migration of each part that the store has had."""
    return dict(source.query(f"SELECT part, MAX(version) FROM {LOG_TABLE} GROUP BY part"))


def applied_statements(source: Database | Transaction) -> tuple[str, ...]:
    """All that has made the store's tables, newer releases' migrations included, in SQLite's dialect."""
    rows = source.query(f"SELECT statements FROM {LOG_TABLE} ORDER BY part DESC, version")
    return tuple(statement.format(**_TYPES["sqlite"]) for (listed,) in rows for statement in json.loads(listed))


def _usable_from(source: Database | Transaction, part: schema.Part) -> int:
    if part == "journal":
        rows = source.query(f"SELECT MAX(version) FROM {VERSION_TABLE}")
    else:
        rows = source.query(f"SELECT MAX(usable_from) FROM {LOG_TABLE} WHERE part = ?", (part,))
    return rows[0][0] or 0


def _pending(source: Transaction) -> list[tuple[schema.Part, int, schema.Migration]]:
    done = versions(source)
    return [
        (part, version, migration)
        for part, migrations in schema.MIGRATIONS.items()
        for version, migration in enumerate(migrations, 1)
        if version > done.get(part, 0)
    ]
