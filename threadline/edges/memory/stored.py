"""`Memory` over the store, as a client has it. `in_step.py` adds the journal to it."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from threadline.edges.memory.matching import matcher
from threadline.edges.memory.search import MemorySearch
from threadline.edges.memory.values import as_key, as_namespace, as_value, label
from threadline.edges.store import Store
from threadline.edges.store.memories import MemoryUse, Write
from threadline.errors import DefinitionError, EmbeddingFailed, MemoryConflict, Refused
from threadline.journal.entries import MemoryRef
from threadline.journal.values import clean
from threadline.logic.programs.context import MemoryItem, Namespace
from threadline.logic.programs.options import Duration, optional_seconds

T = TypeVar("T")
log = logging.getLogger("threadline")


class StoredMemory:
    """What `client.memory` is: the calls of `Memory`, and `uses`."""

    def __init__(self, store: Store, search: MemorySearch) -> None:
        self._store, self._search = store, search

    async def get(self, namespace: Namespace, key: str) -> MemoryItem | None:
        """The memory, or None."""
        return await self._call(self._store.memory.get, as_namespace(namespace), as_key(key))

    async def put(
        self,
        namespace: Namespace,
        key: str,
        value: Any,
        *,
        ttl: Duration | None = None,
        if_version: int | None = None,
    ) -> MemoryItem:
        """Write a memory, as `Memory.put` does."""
        namespace, key, value = as_namespace(namespace), as_key(key), as_value(value)
        if if_version is not None and (type(if_version) is not int or if_version < 0):
            raise Refused(f"`if_version` is a memory's version, or 0 for one that doesn't exist, not {if_version!r}.")
        try:
            seconds = optional_seconds("`ttl`", ttl)
        except DefinitionError as error:
            raise Refused(str(error)) from None
        vector = None
        try:
            if self._search.embedder:
                vector = await asyncio.to_thread(self._search.vector, key, value)
        except EmbeddingFailed as error:
            log.warning("%s The memory is saved, and the next search embeds it.", error)
        ref, conflict, at = await self._write(Write("put", namespace, key, value, seconds, if_version, vector))
        if conflict:
            found = f"is at version {ref.version}" if ref.version else "doesn't exist"
            raise MemoryConflict(
                f'Memory "{label(namespace, key)}" {found}, and the put expected version {if_version}. '
                "Nothing was written: get it again and retry."
            )
        return MemoryItem(**ref.model_dump(), updated_at=at)

    async def search(
        self,
        namespace: Namespace,
        query: str | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
    ) -> list[MemoryItem]:
        """Search a namespace and those below it, best match first. With no query, newest first."""
        namespace, wanted = as_namespace(namespace, root=True), matcher(filter)
        if query is not None and not isinstance(query, str):
            raise Refused(f"A query is text, not {query!r:.60}.")
        if type(limit) is not int or not 0 < limit < 2**31:
            raise Refused(f"The limit is a whole number from 1, not {limit!r}.")
        query = clean(query or "").strip()
        if not query and not filter:
            return await self._call(self._store.memory.latest, namespace, limit)
        return await self._call(self._search.search, namespace, query, wanted, limit)

    async def delete(self, namespace: Namespace, key: str) -> bool:
        """Delete a memory, and return whether there was one."""
        ref, *_ = await self._write(Write("delete", as_namespace(namespace), as_key(key)))
        return ref.version > 0

    async def uses(self, namespace: Namespace, key: str) -> list[MemoryUse]:
        """Who wrote a memory and which sessions read it, oldest first."""
        return await self._call(self._store.memory.uses, as_namespace(namespace), as_key(key))

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(function, *args)

    async def _write(self, write: Write) -> tuple[MemoryRef, bool, datetime]:
        """What was written or found, whether that is a conflict, and when."""
        return await self._call(self._store.memory.write, write)
