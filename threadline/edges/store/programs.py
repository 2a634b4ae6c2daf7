"""The programs that workers offer, so that a client can check a name and tell whether a worker is up."""

import time
from collections.abc import Sequence

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.journal.records import Definition

BEAT = 2.0  # seconds between a worker's signs of life


class Programs:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def offer(self, task_queue: str, definitions: Sequence[Definition]) -> None:
        with self._db.transaction() as transaction:
            for definition in definitions:
                transaction.execute(
                    "INSERT INTO programs VALUES (?, ?, ?, ?) ON CONFLICT (task_queue, name) "
                    "DO UPDATE SET seen_at = excluded.seen_at, body = excluded.body",
                    (
                        task_queue,
                        definition.name,
                        time.time(),
                        self._cipher.encrypt(definition.model_dump_json().encode()),
                    ),
                )

    def touch(self, task_queue: str, names: Sequence[str]) -> bool:
        """False if the store has lost these programs."""
        marks = ", ".join("?" * len(names))
        with self._db.transaction() as transaction:
            return len(names) == transaction.execute(
                f"UPDATE programs SET seen_at = ? WHERE task_queue = ? AND name IN ({marks})",
                (time.time(), task_queue, *names),
            )

    def served(self, task_queue: str) -> dict[str, bool]:
        """Every program that was ever offered on the queue, and whether a worker offers it now."""
        rows = self._db.query("SELECT name, seen_at FROM programs WHERE task_queue = ? ORDER BY name", (task_queue,))
        return {name: time.time() - seen_at < 3 * BEAT for name, seen_at in rows}

    def definition(self, task_queue: str, name: str) -> Definition | None:
        rows = self._db.query("SELECT body FROM programs WHERE task_queue = ? AND name = ?", (task_queue, name))
        return Definition.model_validate_json(self._cipher.decrypt(rows[0][0])) if rows else None
