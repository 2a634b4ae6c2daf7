"""What reads and changes mean, on lists in memory. A database must give the same answers."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

from threadline.edges.store.rows import Change, Condition, Row, Rows
from threadline.errors import Unexpected

_Fields = dict[str, Any]

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "null": lambda value, _: False,
    "not null": lambda value, _: True,
    "one of": lambda value, values: value in values,
    "starts with": str.startswith,
    "resembles": lambda text, part: part in text.lower() or not (text.isascii() and text.isprintable()),
}


class Model:
    def __init__(self) -> None:
        self._tables: dict[str, dict[Row, _Fields]] = {}

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        found = [row for _, row in self._selected(rows)]
        if (starts := rows.starts) is not None:
            keys = [_values(row, rows.table.key) for row in found]
            wanted = [any(key[:-1] == start[:-1] and key >= start for start in starts) for key in keys]
            found = [row for row, is_wanted in zip(found, wanted, strict=True) if is_wanted]
        found.sort(key=lambda row: _values(row, rows.order), reverse=rows.descending)
        if rows.beyond:
            is_beyond = operator.lt if rows.descending else operator.gt
            found = [row for row in found if is_beyond(_values(row, rows.order), rows.beyond)]
        return [_values(row, columns) for row in found[: rows.limit]]

    def count(self, rows: Rows) -> int:
        return len(self._selected(rows))

    def write(self, changes: Sequence[Change]) -> list[int]:
        before, counts = copy.deepcopy(self._tables), []
        for change in changes:
            counts.append(self._add(change) if change.kind in ("insert", "put") else self._change(change))
            if change.expected not in (None, counts[-1]):
                self._tables = before
                raise Unexpected(change)
        return counts

    def _add(self, change: Change) -> int:
        table, count = change.rows.table, 0
        saved = self._tables.setdefault(table.name, {})
        for row in change.values:
            if (key := _values(dict(row), table.key)) not in saved:
                saved[key] = {**dict.fromkeys(table.columns), **table.defaults, **row}
            elif change.kind == "put":
                saved[key] |= {column: row[column] for column in change.replaced}
            else:
                continue
            count += 1
        return count

    def _change(self, change: Change) -> int:
        for key, row in (selected := self._selected(change.rows)):
            if change.kind == "delete":
                del self._tables[change.rows.table.name][key]
            elif change.kind == "update":
                row.update(change.values[0])
        return len(selected)

    def _selected(self, rows: Rows) -> list[tuple[Row, _Fields]]:
        saved = self._tables.get(rows.table.name, {}).items()
        return [(key, row) for key, row in saved if all(self._meets(row, test) for test in rows.conditions)]

    def _meets(self, row: _Fields, condition: Condition) -> bool:
        column, name, operand = condition
        if (value := row[column]) is None:
            return name == "null"
        if name == "below column":
            return bool(value < row[operand])
        if name == "session of":
            return (value,) in self.find(operand, "session")
        return _TESTS[name](value, operand)


def _values(row: _Fields, columns: Sequence[str]) -> Row:
    return tuple(row[column] for column in columns)
