"""`ctx.memory`: each use becomes an entry, and each write happens once however often its step is tried."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from threadline.edges import clock
from threadline.edges.memory.search import MemorySearch
from threadline.edges.memory.stored import StoredMemory
from threadline.edges.store import Store
from threadline.edges.store.memories import Write, Written
from threadline.edges.store.outages import when_available
from threadline.journal.entries import MemoryRef, MemoryUsed
from threadline.journal.values import clean
from threadline.logic.attempt import AttemptLog
from threadline.logic.programs.context import MemoryItem, Namespace

T = TypeVar("T")


class AttemptMemory(StoredMemory):
    """Memory for one attempt, which adds each use to the attempt's log."""

    def __init__(self, store: Store, search: MemorySearch, attempt: AttemptLog) -> None:
        super().__init__(store, search)
        self._attempt = attempt
        self._writing = asyncio.Lock()

    async def get(self, namespace: Namespace, key: str) -> MemoryItem | None:
        started = clock.now()
        item = await super().get(namespace, key)
        ref = _ref(item) if item else MemoryRef(namespace=list(namespace), key=clean(key), version=0)
        self._attempt.entries.append(self._entry(None, "get", namespace, started, [ref]))
        return item

    async def search(
        self,
        namespace: Namespace,
        query: str | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
    ) -> list[MemoryItem]:
        started = clock.now()
        items = await super().search(namespace, query, filter=filter, limit=limit)
        refs = [_ref(item) for item in items]
        self._attempt.entries.append(
            self._entry(None, "search", namespace, started, refs, query=query and clean(query))
        )
        return items

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        return await when_available(function, *args)

    async def _write(self, write: Write) -> tuple[MemoryRef, bool, datetime]:
        attempt, started = self._attempt, clock.now()
        async with self._writing:
            # Not by value: a retry that computes another one, perhaps from its own first write, is the same write.
            call = attempt.take_key("memory:", write.op, write.namespace, write.key)
            entry = await self._call(self._commit, write, call, started)
            if entry.conflict:
                attempt.return_key(call)  # a retry may meet fewer conflicts, and must still find the write that won
        if entry.attempt == attempt.number:
            attempt.entries.append(entry)
        elif not await self._call(self._store.memory.in_journal, attempt.session, entry):
            # An attempt that was given up for lost wrote it later.
            moved = {"attempt": attempt.number, "started_at": started, "ended_at": clock.now()}
            attempt.entries.append(entry.model_copy(update=moved))
        return entry.items[0], entry.conflict, entry.ended_at

    def _commit(self, write: Write, call: str, started: datetime) -> MemoryUsed:
        def entry_of(made: Written) -> MemoryUsed:
            id = None if made.conflict else call
            return self._entry(
                id, write.op, write.namespace, started, [made.ref], conflict=made.conflict, ended_at=made.at
            )

        return self._store.memory.write_once(write, self._attempt.session, self._attempt.step, call, entry_of)

    def _entry(
        self, id: str | None, op: Any, namespace: Namespace, started: datetime, refs: Sequence[MemoryRef], **more: Any
    ) -> MemoryUsed:
        return MemoryUsed(
            step=self._attempt.step,
            attempt=self._attempt.number,
            id=id or self._attempt.take_key("memory:", "read", op),
            op=op,
            namespace=list(namespace),
            started_at=started,
            items=list(refs),
            **{"ended_at": clock.now(), **more},
        )


def _ref(item: MemoryItem) -> MemoryRef:
    """With a value of its own, since the step may change the one that it was given."""
    return MemoryRef(**item.model_dump(exclude={"updated_at", "score"}))
