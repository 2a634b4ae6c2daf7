"""Work on the whole store, table by table. That includes the tables which a newer release has added."""

import time
from collections.abc import Iterator
from typing import Any

from threadline.edges.store import marks
from threadline.edges.store.cipher import SETTING, encrypted_with
from threadline.edges.store.database import Database
from threadline.edges.store.layout import LARGE_VALUES, MARKS, MEMORIES, PROGRAMS, SESSIONS, TABLES
from threadline.edges.store.reading import exists, pages, values
from threadline.edges.store.rows import Rows, Table
from threadline.edges.store.store import Store
from threadline.edges.store.workers import ALIVE_FOR
from threadline.errors import NewerFormat, Refused, SettingError

_PAGE = 200
_WRITE_BYTES = 8 * 2**20


def tables(db: Database) -> list[Table]:
    return db.tables()


def whole_rows(db: Database, rows: Rows) -> Iterator[list[dict[str, Any]]]:
    """In the order of their keys, in lots that are each small enough for one write."""
    table, fixed = rows.table, {column for column, operator, _ in rows.conditions if operator == "="}
    rows = rows.by(*(column for column in table.key if column not in fixed))
    for page in pages(db, rows, 2 if table.name == LARGE_VALUES.name else _PAGE, *table.columns):
        lot, size = [], 0
        for row in page:
            lot.append(table.named(row))
            if (size := size + sum(len(value) for value in row if isinstance(value, bytes))) > _WRITE_BYTES:
                yield lot
                lot, size = [], 0
        if lot:
            yield lot


def move(source: Store, target: Store) -> dict[str, int]:
    """Copy every row, and return how many each table had. The source is left as it is.

    No database takes a write of any size, so the target is marked as unfinished until the last. Nothing but another
    move opens it meanwhile, and that begins again.
    """
    target.admission.is_filling = True
    last_seen = _wait_until_stopped(source)
    _wait_until_stopped(target)
    _check_move(source.db, target.db)
    source.admission.is_filling = True  # it has been let in, and may prove to be the target under another name
    marks.leave(target.db, marks.MOVING, source.db.name)
    if marks.marked(source.db, marks.MOVING):
        target.db.write([MARKS.where(kind=marks.MOVING).delete()])
        raise Refused(f"The store is at {target.db.name} already: that is another name for {source.db.name}.")
    counts = {}
    for table in TABLES:
        if table.name != MARKS.name:
            _empty(target.db, table)
            counts[table.name] = sum(
                target.db.write([table.insert_all(lot)])[0] for lot in whole_rows(source.db, table.where())
            )
    _require_stopped(source, last_seen)
    marked = [MARKS.insert_all(lot) for lot in whole_rows(source.db, MARKS.where())]
    counts[MARKS.name] = sum(target.db.write([MARKS.where().delete(), *marked], durable=True)[1:])
    return counts


def _check_move(source: Database, target: Database) -> None:
    if source.name == target.name:
        raise Refused(f"The store is at {source.name} already.")
    if not any(exists(source, table.where()) for table in TABLES if table.name != MARKS.name):
        raise Refused(f"{source.name} has nothing to move. Check THREADLINE_STORE and THREADLINE_HOME.")
    if not marks.marked(target, marks.MOVING) and any(exists(target, table.where()) for table in (SESSIONS, MEMORIES)):
        raise Refused(f"{target.name} holds sessions or memories already. Move to an empty database.")
    if source.is_newer() or target.is_newer():
        raise NewerFormat(
            f"A newer release has changed the tables of {source.name if source.is_newer() else target.name}. "
            "Nothing was copied. Upgrade threadline, then move it."
        )


def _signs_of_life(db: Database) -> set[float]:
    return set(values(db, PROGRAMS.where(), "seen_at"))


def _wait_until_stopped(store: Store) -> set[float]:
    """Give any worker the time for its next sign of life, and return the last that each gave."""
    last_seen = _signs_of_life(store.db)
    silent_for = store.db.now() - max(last_seen, default=0.0)
    time.sleep(ALIVE_FOR - min(max(silent_for, 0), ALIVE_FOR))
    _require_stopped(store, last_seen)
    return last_seen


def _require_stopped(store: Store, last_seen: set[float]) -> None:
    if names := store.workers.holding_locks():  # which one does even while it is frozen, or too busy for a sign
        raise Refused(
            f"Workers are still using {store.db.name}: {', '.join(names)}. "
            "Stop every worker, and any process that one has forked, then move it."
        )
    if _signs_of_life(store.db) != last_seen:
        raise Refused(f"A worker has used {store.db.name} since the move began. Stop every worker, then move it.")


def _empty(db: Database, table: Table) -> None:
    while keys := db.find(table.where().first(_PAGE), *table.key):
        db.write([table.row(key).delete() for key in keys])


def rekey(store: Store) -> int:
    """Encrypt with the first key whatever isn't under it yet. It is safe beside workers, and to repeat."""
    db, cipher, count = store.db, store.cipher, 0
    if cipher.key_id is None:
        raise SettingError(f"{SETTING} is not set. Make a key with: threadline keygen")
    marks.leave(db, marks.KEY, cipher.key_id)
    for table in (table for table in db.tables() if table.encrypted):
        for lot in whole_rows(db, table.where()):
            changes = [
                # A value that has changed since has a worker's key.
                table.row(row[name] for name in table.key)
                .where(**{column: old})
                .update(**{column: cipher.encrypt(cipher.decrypt(old))})
                for row in lot
                for column in table.encrypted
                if (old := row[column]) is not None and encrypted_with(old) != cipher.key_id
            ]
            count += sum(db.write(changes))
    db.write([marks.mark(marks.KEY, id, on=id == cipher.key_id) for id in marks.marked(db, marks.KEY)])
    db.scrub(thorough=True)
    return count
