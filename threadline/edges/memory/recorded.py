"""`ctx.memory` for an instructions function in a replay: reads come from the record, and writes go nowhere."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from threadline.journal.entries import MemoryUsed
from threadline.logic.programs.context import MemoryItem, Namespace
from threadline.logic.programs.options import Duration


class RecordedMemory:
    """A read gets what the first like it got from `now` on, or else the last before. With none, it finds nothing."""

    def __init__(self, used: Sequence[MemoryUsed], now: datetime) -> None:
        self._now = now
        self._used = [use for use in used if use.started_at >= now] + [
            use for use in used[::-1] if use.started_at < now
        ]

    async def get(self, namespace: Namespace, key: str) -> MemoryItem | None:
        for use in self._alike("get", namespace):
            if use.items[0].key == key:
                return next(iter(_items(use)), None)
        return None

    async def search(
        self,
        namespace: Namespace,
        query: str | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
    ) -> list[MemoryItem]:
        return next((_items(use)[:limit] for use in self._alike("search", namespace) if use.query == query), [])

    async def put(
        self, namespace: Namespace, key: str, value: Any, *, ttl: Duration | None = None, if_version: int | None = None
    ) -> MemoryItem:
        version = (if_version or 0) + 1
        return MemoryItem(
            namespace=tuple(namespace), key=key, value=value, version=version, written_by=None, updated_at=self._now
        )

    async def delete(self, namespace: Namespace, key: str) -> bool:
        return await self.get(namespace, key) is not None

    def _alike(self, op: str, namespace: Namespace) -> list[MemoryUsed]:
        return [use for use in self._used if use.op == op and use.namespace == list(namespace)]


def _items(use: MemoryUsed) -> list[MemoryItem]:
    return [MemoryItem(**ref.model_dump(), updated_at=use.started_at) for ref in use.items if ref.version]
