"""Our memory as LangGraph's store."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import takewhile
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp
from langgraph.store.memory import _does_match

from threadline.logic.programs.adapter import Run
from threadline.logic.programs.context import MemoryItem

_ALL = 2**31 - 1


class MemoryStore(BaseStore):
    supports_ttl = True

    def __init__(self, run: Run, replaced: BaseStore | None) -> None:
        self._run = run
        self.ttl_config = replaced.ttl_config if replaced else None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._run.wait(self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [await self._do(op) for op in ops]

    async def _do(self, op: Op) -> Result:
        memory = self._run.memory
        match op:
            case GetOp(namespace, key):
                item = await memory.get(namespace, key)
                return Item(**_fields(item)) if item else None
            case PutOp(namespace, key, None):
                await memory.delete(namespace, key)
            case PutOp(namespace, key, value):
                await memory.put(namespace, key, value, ttl=timedelta(minutes=op.ttl) if op.ttl else None)
            case SearchOp():
                return [SearchItem(**_fields(item), score=item.score) for item in await self._search(op)]
            case ListNamespacesOp():
                return await self._namespaces(op)
        return None

    async def _search(self, op: SearchOp) -> list[MemoryItem]:
        memory, end = self._run.memory, op.offset + op.limit
        wanted = dict(_dotted(op.filter or {})) or None
        found = await memory.search(op.namespace_prefix, op.query or None, filter=wanted, limit=end)
        if op.query and len(found) < end:  # LangGraph's stores rank by a query, and leave nothing out for it
            matched = {(item.namespace, item.key) for item in found}
            newest = await memory.search(op.namespace_prefix, filter=wanted, limit=end)
            found = found + [item for item in newest if (item.namespace, item.key) not in matched]
        return found[op.offset : end]

    async def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        prefix = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        items = await self._run.memory.search(list(takewhile("*".__ne__, prefix)), limit=_ALL)
        found = {
            item.namespace[: op.max_depth]
            for item in items
            if all(_does_match(condition, item.namespace) for condition in conditions)
        }
        return sorted(found)[op.offset : op.offset + op.limit]


def _fields(item: MemoryItem) -> dict[str, Any]:
    times = {"created_at": item.updated_at, "updated_at": item.updated_at}
    return {"namespace": item.namespace, "key": item.key, "value": item.value} | times


def _dotted(filter: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in filter.items():
        if isinstance(value, dict) and value and not any(inner.startswith("$") for inner in value):
            yield from _dotted(value, f"{above}{key}.")
        else:
            yield above + key, value
