"""Reads and changes as the JSON that the script takes."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from threadline.edges.store.redis.encoding import encoded
from threadline.edges.store.redis.scans import Scan, indexes, joined, scan_of
from threadline.edges.store.rows import Change, Condition, Rows, Table

PREFIX = "threadline:"


def index_key(table: Table, index: str) -> str:
    return f"{PREFIX}{table.name}/{index}"


class Request:
    """Bytes go as arguments of their own, and the JSON has the number of each."""

    def __init__(self) -> None:
        self._bytes: list[bytes] = []

    def arguments(self, document: object) -> list[bytes]:
        return [json.dumps(document, ensure_ascii=False).encode(), *self._bytes]

    def selection(self, table: Table, scan: Scan) -> dict[str, Any]:
        source = (
            {
                "index": index_key(table, scan.name),
                "stretches": [[f"[{low}", f"({high}"] for low, high in scan.stretches],
            }
            if scan.keys is None
            else {"keys": scan.keys}
        )
        return {"prefix": f"{PREFIX}{table.name}:", "tests": self._tests(scan.tests), **source}

    def change(self, change: Change) -> dict[str, Any]:
        table = change.rows.table
        made: dict[str, Any] = {"kind": change.kind, "indexes": _indexes(table)}
        if change.expected is not None:
            made["expected"] = change.expected
        if change.kind not in ("insert", "put"):
            made |= self.selection(table, scan_of(Rows(table, change.rows.conditions)))
            return made | {"set": self._fields(change.values[0])} if change.values else made
        made["prefix"] = f"{PREFIX}{table.name}:"
        made["replaced"] = change.replaced
        made["rows"] = [
            [joined(row[name] for name in table.key), self._fields({**table.defaults, **row})] for row in change.values
        ]
        return made

    def _fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(value) for name, value in row.items()}

    def _value(self, value: Any) -> str | int | bool:
        if isinstance(value, bytes):
            self._bytes.append(value)
            return len(self._bytes) + 1
        return value is not None and encoded(value)

    def _tests(self, conditions: Iterable[Condition]) -> list[list[Any]]:
        return [[column, operator, self._operand(operator, value)] for column, operator, value in conditions]

    def _operand(self, operator: str, value: Any) -> Any:
        match operator:
            case "one of":
                return dict.fromkeys(map(encoded, value), True)
            case "starts with":
                return encoded(value)[:-1]
            case "resembles" | "below column":
                return value
            case "session of":
                scan = scan_of(value.by("session"))
                assert scan.is_ordered and not scan.tests, f"{value.table.name} has no index for this."
                return [index_key(value.table, scan.name), scan.stretches[0][0]]
        return self._value(value)


@cache
def _indexes(table: Table) -> list[dict[str, Any]]:
    return [
        {"key": index_key(table, name), "columns": index.columns, "only": Request()._tests(index.only)}
        for name, index in indexes(table).items()
    ]
