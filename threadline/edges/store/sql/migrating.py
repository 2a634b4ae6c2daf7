"""Bringing a store's tables up to date, and telling whether this release can use them."""

import json
import sqlite3
from collections.abc import Collection
from contextlib import closing
from functools import cache

from threadline.edges.store.rows import Table
from threadline.edges.store.sql import schema
from threadline.edges.store.sql.connection import Querying, Transaction
from threadline.errors import NewerFormat

# The highest number here is the oldest version that can use the journal's tables. Every release reads it.
VERSION_TABLE = "threadline_schema"
# Each migration that has run, with its statements, from which an older release learns of tables that it lacks.
LOG_TABLE = "threadline_migrations"

_TYPES = {"sqlite": {"bytes": "BLOB", "text": "TEXT"}, "postgresql": {"bytes": "BYTEA", "text": 'TEXT COLLATE "C"'}}
_HOLDS: dict[str, type] = {"BLOB": bytes, "INTEGER": int, "BIGINT": int, "DOUBLE PRECISION": float}


def is_current(connection: Transaction, name: str, tables: Collection[str]) -> bool:
    """Whether no migration is left to run. `tables` has those of the two above that exist. Raises NewerFormat."""
    if VERSION_TABLE not in tables:
        return False
    require_usable(connection, name, "journal")
    return LOG_TABLE in tables and not _pending(connection)


def require_usable(source: Querying, name: str, part: str) -> None:
    needed, known = _usable_from(source, part), len(schema.MIGRATIONS[part])
    if needed > known:
        raise NewerFormat(
            f"The {part} tables of the store at {name} need schema version {needed}, and this threadline knows up "
            f"to {known}. A newer release has changed them: upgrade threadline."
        )


def migrate(transaction: Transaction, name: str) -> None:
    """The caller holds a lock that keeps other processes out, and commits all or nothing."""
    transaction.execute(f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version INTEGER PRIMARY KEY)")
    transaction.execute(
        f"CREATE TABLE IF NOT EXISTS {LOG_TABLE} (part TEXT NOT NULL, version INTEGER NOT NULL, "
        "usable_from INTEGER NOT NULL, statements TEXT NOT NULL, PRIMARY KEY (part, version))"
    )
    require_usable(transaction, name, "journal")
    dialect = transaction.dialect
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


def _versions(source: Querying) -> dict[str, int]:
    """The last migration of each part that the store has had."""
    return dict(source.query(f"SELECT part, MAX(version) FROM {LOG_TABLE} GROUP BY part"))


def is_newer(source: Querying) -> bool:
    return any(version > len(schema.MIGRATIONS.get(part, ())) for part, version in _versions(source).items())


def tables(source: Querying) -> list[Table]:
    """All that the store's migrations have made, newer releases' included, and so none of another program's."""
    rows = source.query(f"SELECT statements FROM {LOG_TABLE} ORDER BY part DESC, version")
    return _made_by(tuple(sql.format(**_TYPES["sqlite"]) for (listed,) in rows for sql in json.loads(listed)))


@cache
def _made_by(statements: tuple[str, ...]) -> list[Table]:
    found = []
    with closing(sqlite3.connect(":memory:")) as model:
        for statement in statements:
            model.execute(statement)
        for (name,) in model.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = model.execute("SELECT name, type, pk FROM pragma_table_info(?)", (name,)).fetchall()
            key = tuple(column for column, _, place in sorted(columns, key=lambda column: column[2]) if place)
            assert key, f"Table {name} needs a primary key."
            found.append(Table(name, {column: _HOLDS.get(kind, str) for column, kind, _ in columns}, key))
    return found


def _usable_from(source: Querying, part: str) -> int:
    if part == "journal":
        rows = source.query(f"SELECT MAX(version) FROM {VERSION_TABLE}")
    else:
        rows = source.query(f"SELECT MAX(usable_from) FROM {LOG_TABLE} WHERE part = ?", (part,))
    return rows[0][0] or 0


def _pending(source: Transaction) -> list[tuple[str, int, schema.Migration]]:
    done = _versions(source)
    return [
        (part, version, migration)
        for part, migrations in schema.MIGRATIONS.items()
        for version, migration in enumerate(migrations, 1)
        if version > done.get(part, 0)
    ]
