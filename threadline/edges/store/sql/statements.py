"""Rows and changes as SQL, with `?` for each parameter."""

from collections.abc import Sequence
from typing import Any, Literal

from threadline.edges.store.rows import Change, Condition, Rows

Dialect = Literal["sqlite", "postgresql"]
Statement = tuple[str, list[Any]]

_NOT_ASCII = {"sqlite": "GLOB '*[^ -~]*'", "postgresql": "~ '[^ -~]'"}


def select(rows: Rows, columns: Sequence[str], dialect: Dialect) -> Statement:
    source, (where, given) = rows.table.name, _where(rows, dialect)
    if rows.starts is not None:
        *same, last = (f"{name} {{}} column{number}" for number, name in enumerate(rows.table.key, 1))
        on = " AND ".join([*(test.format("=") for test in same), last.format(">=")])
        source = f"(VALUES {_tuples(len(rows.starts), len(rows.table.key))}) AS wanted JOIN {source} ON {on}"
        given = [*(part for start in rows.starts for part in start), *given]
    sql = f"SELECT {', '.join(columns)} FROM {source} WHERE {where}"
    if rows.beyond:
        sql += f" AND ({', '.join(rows.order)}) {'<' if rows.descending else '>'} {_tuples(1, len(rows.order))}"
        given += rows.beyond
    if rows.order:
        sql += " ORDER BY " + ", ".join(f"{name} DESC" if rows.descending else name for name in rows.order)
    return sql if rows.limit is None else f"{sql} LIMIT {int(rows.limit)}", given


def count(rows: Rows, dialect: Dialect) -> Statement:
    where, given = _where(rows, dialect)
    return f"SELECT COUNT(*) FROM {rows.table.name} WHERE {where}", given


def of_change(change: Change, dialect: Dialect) -> Statement:
    """That of a `hold` is a query."""
    table = change.rows.table
    if change.kind in ("insert", "put"):
        # The columns are named, so that one which a newer release adds locks nobody out.
        names = list(change.values[0])
        replaced = ", ".join(f"{name} = excluded.{name}" for name in change.replaced)
        conflict = f"({', '.join(table.key)}) DO UPDATE SET {replaced}" if replaced else "DO NOTHING"
        added = _tuples(len(change.values), len(names))
        sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {added} ON CONFLICT {conflict}"
        return sql, [row[name] for row in change.values for name in names]
    where, given = _where(change.rows, dialect)
    if change.kind == "update":
        settings = ", ".join(f"{name} = ?" for name in change.values[0])
        return f"UPDATE {table.name} SET {settings} WHERE {where}", [*change.values[0].values(), *given]
    if change.kind == "delete":
        return f"DELETE FROM {table.name} WHERE {where}", given
    lock = " FOR NO KEY UPDATE" if dialect == "postgresql" else ""  # SQLite has one writer at a time
    return f"SELECT 1 FROM {table.name} WHERE {where}{lock}", given


def _where(rows: Rows, dialect: Dialect) -> Statement:
    tests, given = [], []
    for condition in rows.conditions:
        test, parameters = _test(rows, condition, dialect)
        tests.append(test)
        given += parameters
    return " AND ".join(tests) or "1 = 1", given


def _test(rows: Rows, condition: Condition, dialect: Dialect) -> Statement:
    column, operator, value = condition
    match operator:
        case "null" | "not null":
            return f"{column} IS {operator.upper()}", []
        case "one of":
            return (f"{column} IN {_tuples(1, len(value))}", list(value)) if value else ("1 = 0", [])
        case "starts with":  # SQLite's LIKE ignores case
            return f"substr({column}, 1, {len(value)}) = ?", [value]
        case "resembles":
            pattern = "%" + value.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
            return f"(LOWER({column}) LIKE ? ESCAPE '!' OR {column} {_NOT_ASCII[dialect]})", [pattern]
        case "below column":
            return f"{column} < {value}", []
        case "session of":
            where, given = _where(value, dialect)
            return (
                f"EXISTS (SELECT 1 FROM {value.table.name} WHERE {where} AND session = {rows.table.name}.{column})",
                given,
            )
    if type(value) is int and value in (0, 1):  # a partial index is used only if the statement spells out its condition
        return f"{column} {operator} {value}", []
    return f"{column} {operator} ?", [value]


def _tuples(count: int, length: int) -> str:
    return ", ".join([f"({', '.join('?' * length)})"] * count)
