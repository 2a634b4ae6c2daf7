"""Work on the whole store, table by table. That includes the tables which a newer release has added."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from threadline.edges.store import marks, migrating
from threadline.edges.store.cipher import SETTING, encrypted_with
from threadline.edges.store.database import Database, Row, Transaction
from threadline.edges.store.store import Store
from threadline.edges.store.workers import ALIVE_FOR
from threadline.errors import NewerFormat, Refused, SettingError


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    key: tuple[str, ...]
    encrypted: tuple[str, ...]  # the columns that go through the cipher

    def pages(self, source: Database | Transaction) -> Iterator[list[Row]]:
        key, after = ", ".join(self.key), None
        size = 2 if self.name == "large_values" else 200
        while True:
            where = f"WHERE ({key}) > ({_marks(len(after))})" if after else ""
            sql = f"SELECT {', '.join(self.columns)} FROM {self.name} {where} ORDER BY {key} LIMIT {size}"
            if not (rows := source.query(sql, after or ())):
                return
            yield rows
            after = self.key_of(rows[-1])

    def key_of(self, row: Row) -> Row:
        return tuple(row[self.columns.index(name)] for name in self.key)


def tables(source: Database | Transaction) -> list[Table]:
    """The store's own, and so none of another program that shares its database."""
    return _tables_made_by(migrating.applied_statements(source))


@cache
def _tables_made_by(statements: tuple[str, ...]) -> list[Table]:
    found = []
    with closing(sqlite3.connect(":memory:")) as model:
        for statement in statements:
            model.execute(statement)
        for (name,) in model.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = model.execute("SELECT name, type, pk FROM pragma_table_info(?)", (name,)).fetchall()
            encrypted = tuple(column for column, type, _ in columns if type == "BLOB")
            names = tuple(column for column, *_ in columns)
            key = tuple(column for column, _, place in sorted(columns, key=lambda column: column[2]) if place)
            assert key, f"Table {name} needs a primary key."
            found.append(Table(name, names, key, encrypted))
    return found


def move(source: Store, target: Store) -> dict[str, int]:
    """Copy every row, all or nothing, and return how many each table had. The source is left as it is."""
    if source.db.name == target.db.name:
        raise Refused(f"The store is at {source.db.name} already.")
    counts, recently = {}, source.db.now() - ALIVE_FOR
    with source.db.transaction() as reading, target.db.transaction() as writing:
        if reading.query("SELECT 1 FROM programs WHERE seen_at > ?", (recently,)):
            raise Refused(
                f"A worker has used {source.db.name} in the last {ALIVE_FOR:g} seconds. "
                "Stop every worker, then move it."
            )
        if any(writing.query(f"SELECT 1 FROM {name} LIMIT 1") for name in ("sessions", "memories")):
            raise Refused(f"{target.db.name} holds sessions or memories already. Move to an empty database.")
        if migrating.versions(reading) != migrating.versions(writing):
            raise NewerFormat(
                f"{source.db.name} and {target.db.name} have different tables, since a newer release has changed "
                "one of them. Nothing was copied. Upgrade threadline, then move it."
            )
        for table in tables(reading):
            writing.execute(f"DELETE FROM {table.name}")
            counts[table.name] = 0
            for rows in table.pages(reading):
                values = ", ".join([f"({_marks(len(table.columns))})"] * len(rows))
                counts[table.name] += writing.execute(
                    f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES {values}",
                    [value for row in rows for value in row],
                )
    return counts


def rekey(store: Store) -> int:
    """Encrypt with the first key whatever isn't under it yet. It is safe beside workers, and to repeat."""
    cipher, count = store.cipher, 0
    if cipher.key_id is None:
        raise SettingError(f"{SETTING} is not set. Make a key with: threadline keygen")
    with store.db.transaction() as transaction:
        marks.mark(transaction, marks.KEY, cipher.key_id)
    for table in (table for table in tables(store.db) if table.encrypted):
        where = " AND ".join(f"{name} = ?" for name in table.key)
        for rows in table.pages(store.db):
            changes = [
                (column, cipher.encrypt(cipher.decrypt(old)), table.key_of(row), old)
                for row in rows
                for column, old in zip(table.columns, row, strict=True)
                if column in table.encrypted and old is not None and encrypted_with(old) != cipher.key_id
            ]
            with store.db.transaction() as transaction:
                for column, new, key, old in changes:  # a value that has changed since has a worker's key
                    sql = f"UPDATE {table.name} SET {column} = ? WHERE {where} AND {column} = ?"
                    count += transaction.execute(sql, (new, *key, old))
    with store.db.transaction() as transaction:
        for key_id in marks.marked(transaction, marks.KEY):
            marks.mark(transaction, marks.KEY, key_id, on=key_id == cipher.key_id)
    store.db.scrub(thorough=True)
    return count


def _marks(count: int) -> str:
    return ", ".join("?" * count)
