"""Choosing the index, and the stretches of it, that hold some rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from threadline.edges.store.redis.encoding import END, LOWEST, encoded
from threadline.edges.store.rows import Condition, Index, Rows, Table

_BOUNDS = ("<", "<=", ">", ">=")


class Scan(NamedTuple):
    name: str  # of the index
    stretches: list[tuple[str, str]]  # each from its first member to just before its second
    keys: list[str] | None  # in place of the stretches, if the conditions give each row's whole key
    tests: list[Condition]  # what is left to check of each row
    is_ordered: bool  # whether the rows come in the order that was asked for


def indexes(table: Table) -> dict[str, Index]:
    """A member of one is a row's values in its columns, then the row's key, then the length of that key."""
    return {"all": Index(()), **table.indexes}


def joined(values: Iterable[Any]) -> str:
    return "".join(map(encoded, values))


def scan_of(rows: Rows) -> Scan:
    if rows.starts is not None:
        stretches = [(joined(start), joined(start[:-1]) + END) for start in rows.starts]
        return Scan("all", stretches, None, list(rows.conditions), not rows.order)
    best: tuple[tuple[int, ...], Scan] | None = None
    for name, index in indexes(rows.table).items():
        if index.covers(rows):
            found = _scan(rows, name, index)
            if found[1].keys is not None:
                return found[1]
            best = found if best is None or found[0] > best[0] else best
    assert best
    return best[1]


def _scan(rows: Rows, name: str, index: Index) -> tuple[tuple[int, ...], Scan]:
    """With a rank, which is higher for a scan that is likely to be shorter."""
    tests = [condition for condition in rows.conditions if condition not in index.only]
    columns, prefixes, fixed = (*index.columns, *rows.table.key), [""], 0
    for column in columns:
        usable = ("=", "one of") if len(prefixes) == 1 else ("=",)
        if not (found := [test for test in tests if test.column == column and test.operator in usable]):
            break
        tests.remove(test := found[0])
        values = test.value if test.operator == "one of" else [test.value]
        prefixes, fixed = [prefix + encoded(value) for prefix in prefixes for value in values], fixed + 1
    if name == "all" and fixed == len(columns):
        return (), Scan(name, [], prefixes, tests, not rows.order)

    low, high, rest = "", END, columns[fixed:]
    for test in (bounds := [test for test in tests if (test.column,) == rest[:1] and test.operator in _BOUNDS]):
        tests.remove(test)
        bound = encoded(test.value) + (END if test.operator in (">", "<=") else "")
        low, high = (max(low, bound), high) if test.operator[0] == ">" else (max(low, LOWEST), min(high, bound))
    is_ordered = not rows.order or (len(prefixes) == 1 and rest[: len(rows.order)] == rows.order)
    if is_ordered and rows.beyond:
        last = joined(rows.beyond)
        low, high = (low, min(high, last)) if rows.descending else (max(low, last + END), high)
    stops_early = bool(is_ordered and rows.order and rows.limit)
    rank = (stops_early, fixed, bool(index.only), bool(bounds), is_ordered)
    return rank, Scan(name, [(prefix + low, prefix + high) for prefix in prefixes], None, tests, is_ordered)
