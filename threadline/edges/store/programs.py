"""The programs that workers offer, so that a client can check a name and tell whether a worker is up."""

import json
from collections.abc import Sequence

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Transaction
from threadline.edges.store.workers import ALIVE_FOR
from threadline.journal import formats
from threadline.journal.records import Definition
from threadline.journal.values import dumps


class Programs:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def offer(self, transaction: Transaction, task_queue: str, definitions: Sequence[Definition], at: float) -> None:
        for definition in definitions:
            body = dumps(definition.model_dump(mode="json") | formats.stamp(formats.needed_by(definition)))
            transaction.execute(
                "INSERT INTO programs (task_queue, name, seen_at, body) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (task_queue, name) DO UPDATE SET seen_at = excluded.seen_at, body = excluded.body",
                (task_queue, definition.name, at, self._cipher.encrypt(body.encode())),
            )

    def touch(self, transaction: Transaction, task_queue: str, names: Sequence[str], at: float) -> bool:
        """False if the store has lost these programs."""
        sql = f"UPDATE programs SET seen_at = ? WHERE task_queue = ? AND name IN ({', '.join('?' * len(names))})"
        return not names or len(names) == transaction.execute(sql, (at, task_queue, *names))

    def served(self, task_queue: str) -> dict[str, bool]:
        """Every program that was ever offered on the queue, and whether a worker offers it now."""
        rows = self._db.query("SELECT name, seen_at FROM programs WHERE task_queue = ? ORDER BY name", (task_queue,))
        now = self._db.now()
        return {name: now - seen_at < ALIVE_FOR for name, seen_at in rows}

    def seen_at(self, task_queue: str, name: str) -> float | None:
        """When a worker last offered it, by the database's clock."""
        rows = self._db.query("SELECT seen_at FROM programs WHERE task_queue = ? AND name = ?", (task_queue, name))
        return rows[0][0] if rows else None

    def definition(self, task_queue: str, name: str) -> Definition | None:
        rows = self._db.query("SELECT body FROM programs WHERE task_queue = ? AND name = ?", (task_queue, name))
        if not rows:
            return None
        document = json.loads(self._cipher.decrypt(rows[0][0]))
        formats.require(document.get("format", 1), f'Program "{name}" is defined')
        return Definition.model_validate(document)
