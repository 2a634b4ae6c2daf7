"""Reads that take any number of a database's `find`."""

from collections.abc import Iterable, Iterator
from typing import Any

from threadline.edges.store.database import Reader
from threadline.edges.store.rows import Row, Rows, one_of

AT_ONCE = 5000  # values in one condition. SQLite takes 32,766 parameters.


def values(db: Reader, rows: Rows, column: str) -> list[Any]:
    return [found for (found,) in db.find(rows, column)]


def value(db: Reader, rows: Rows, column: str) -> Any:
    """That of the first row, or None."""
    return next(iter(values(db, rows.first(1), column)), None)


def exists(db: Reader, rows: Rows) -> bool:
    return value(db, rows, rows.table.key[0]) is not None


def among(db: Reader, rows: Rows, column: str, wanted: Iterable[Any], *columns: str) -> Iterator[Row]:
    """Those of the rows whose `column` has one of the wanted values."""
    listed = list(dict.fromkeys(wanted))
    for start in range(0, len(listed), AT_ONCE):
        yield from db.find(rows.where(**{column: one_of(listed[start : start + AT_ONCE])}), *columns)


def pages(db: Reader, rows: Rows, size: int, *columns: str) -> Iterator[list[Row]]:
    """The rows' order must tell any two apart. Each page is read when it is asked for."""
    read = (*columns, *(name for name in rows.order if name not in columns))
    while found := db.find(rows.first(size), *read):
        yield [row[: len(columns)] for row in found]
        if len(found) < size:
            return
        rows = rows.after(tuple(found[-1][read.index(name)] for name in rows.order))


def each(db: Reader, rows: Rows, size: int, *columns: str) -> Iterator[Row]:
    return (row for page in pages(db, rows, size, *columns) for row in page)
