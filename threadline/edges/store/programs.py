"""The programs that workers offer, so that a client can check a name and tell whether a worker is up."""

import json
from collections.abc import Sequence

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.edges.store.layout import PROGRAMS
from threadline.edges.store.reading import value
from threadline.edges.store.rows import Change, one_of
from threadline.edges.store.workers import ALIVE_FOR
from threadline.journal import formats
from threadline.journal.records import Definition
from threadline.journal.values import dumps


class Programs:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def offer(self, task_queue: str, definitions: Sequence[Definition], at: float) -> list[Change]:
        return [
            PROGRAMS.put({"task_queue": task_queue, "name": item.name, "seen_at": at, "body": self._body(item)})
            for item in definitions
        ]

    def _body(self, definition: Definition) -> bytes:
        document = definition.model_dump(mode="json") | formats.stamp(formats.needed_by(definition))
        return self._cipher.encrypt(dumps(document).encode())

    def touch(self, task_queue: str, names: Sequence[str], at: float) -> Change:
        """It expects that the store still has these programs."""
        return PROGRAMS.where(task_queue=task_queue, name=one_of(names)).update(seen_at=at).expecting(len(names))

    def served(self, task_queue: str) -> dict[str, bool]:
        """Every program that was ever offered on the queue, and whether a worker offers it now."""
        rows = self._db.find(PROGRAMS.where(task_queue=task_queue).by("name"), "name", "seen_at")
        now = self._db.now()
        return {name: now - seen_at < ALIVE_FOR for name, seen_at in rows}

    def seen_at(self, task_queue: str, name: str) -> float | None:
        """When a worker last offered it, by the database's clock."""
        at: float | None = value(self._db, PROGRAMS.where(task_queue=task_queue, name=name), "seen_at")
        return at

    def sharing(self, task_queue: str) -> list[str]:
        """A task queue, and the others on which one of its programs has been offered: they may run its steps."""
        rows = self._db.find(PROGRAMS.where(), "task_queue", "name")
        own = {name for queue, name in rows if queue == task_queue}
        return [task_queue, *sorted({queue for queue, name in rows if name in own} - {task_queue})]

    def definition(self, task_queue: str, name: str) -> Definition | None:
        if (body := value(self._db, PROGRAMS.where(task_queue=task_queue, name=name), "body")) is None:
            return None
        document = json.loads(self._cipher.decrypt(body))
        formats.require(document.get("format", 1), f'Program "{name}" is defined')
        return Definition.model_validate(document)
