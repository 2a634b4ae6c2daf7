"""Reading rows, in as many calls of the script as that takes."""

from collections.abc import Callable, Sequence
from typing import Any

from threadline.edges.store.redis.encoding import decoded
from threadline.edges.store.redis.requests import Request
from threadline.edges.store.redis.scans import Scan, joined, scan_of
from threadline.edges.store.rows import Row, Rows

_BUDGET = 1000  # rows that one call looks at. Redis does nothing else meanwhile.


class Reader:
    def __init__(self, script: Callable[..., Any]) -> None:
        self._script = script

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        if not (scan := scan_of(rows)).is_ordered:
            scan = self._sorted(rows, scan)
        kinds = [rows.table.types[column] for column in columns]
        return [tuple(map(decoded, row, kinds)) for row in self.read(rows, scan, columns)]

    def _sorted(self, rows: Rows, scan: Scan) -> Scan:
        """Where no index has the order, the keys are sorted here, and only the first of them are read whole."""
        split = len(rows.order)
        found = self.read(rows.first(None), scan, (*rows.order, *rows.table.key))
        places = sorted({(b"".join(row[:split]), b"".join(row[split:])) for row in found}, reverse=rows.descending)
        if rows.beyond:
            last = joined(rows.beyond).encode()
            places = [place for place in places if (place[0] < last if rows.descending else place[0] > last)]
        return Scan("all", [], [key.decode() for _, key in places[: rows.limit]], list(rows.conditions), True)

    def read(self, rows: Rows, scan: Scan, columns: Sequence[str]) -> list[Any]:
        """Each row's fields as they are stored, or with no columns its key."""
        request, found = Request(), list[Any]()
        asked: dict[str, Any] = request.selection(rows.table, scan) | {
            "columns": columns,
            "descending": rows.descending,
        }
        while (asked.get("keys") or asked.get("stretches")) and len(found) != rows.limit:
            left = None if rows.limit is None else rows.limit - len(found)
            budget = _BUDGET if scan.tests or left is None else min(left, _BUDGET)
            more, number, member = self._script(args=request.arguments({**asked, "limit": left, "budget": budget}))
            found += more
            if not number:
                break
            del asked["stretches"][: number - 1]
            asked["stretches"][0][int(rows.descending)] = f"({member.decode()}"
        return found
