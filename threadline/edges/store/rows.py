"""How the store tells a database which rows it means, and what to do with them. All of it is plain data."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

Row = tuple[Any, ...]
"""The values of some columns of one row."""
Operator = Literal[
    "=", "<", "<=", ">", ">=", "null", "not null", "one of", "starts with", "resembles", "below column", "session of"
]


class Match(NamedTuple):
    """What a column's value must be like. As in SQL, a null meets only `null`."""

    operator: Operator
    value: Any = None


class Condition(NamedTuple):
    """What a column's value must be like. As in SQL, a null meets only "null".

    Attributes:
        column: The column's name.
        operator: "=", "<", "<=", ">", ">=", "null", "not null", "one of" and "starts with" are as they sound.
            "resembles" is met by text that holds the value once its ASCII letters are in lower case, or that isn't all
            printable ASCII. "below column" compares with the column that the value names. "session of" is met by the
            `session` of one of the `Rows` in the value.
        value: What the column is compared with.
    """

    column: str
    operator: Operator
    value: Any = None


NOT_NULL = Match("not null")


def above(value: float | str) -> Match:
    return Match(">", value)


def at_least(value: float | str) -> Match:
    return Match(">=", value)


def below(value: float | str) -> Match:
    return Match("<", value)


def at_most(value: float | str) -> Match:
    return Match("<=", value)


def one_of(values: Collection[Any]) -> Match:
    """At most some thousands. `reading.among` takes any number."""
    return Match("one of", tuple(dict.fromkeys(values)))


def starts_with(text: str) -> Match:
    return Match("starts with", text)


def resembles(part: str) -> Match:
    """Text that holds `part` once its ASCII letters are in lower case, or that isn't all printable ASCII.

    Databases fold only ASCII alike, so they pass on all other text for the caller to judge.
    """
    return Match("resembles", part)


def below_column(name: str) -> Match:
    return Match("below column", name)


def session_of(rows: "Rows") -> Match:
    """The `session` of one of these rows, which have one condition: a column's equality."""
    return Match("session of", rows)


def conditions(**wanted: Any) -> tuple[Condition, ...]:
    """Each is a `Match`, None, or the very value."""
    return tuple(
        Condition(column, *value)
        if isinstance(value, Match)
        else Condition(column, "null" if value is None else "=", value)
        for column, value in wanted.items()
    )


class Index(NamedTuple):
    """Rows in the order of some columns, and then of their key.

    Attributes:
        columns: The columns to order by.
        only: Rows that don't meet these are left out.
    """

    columns: tuple[str, ...]
    only: tuple[Condition, ...] = ()

    def covers(self, rows: "Rows") -> bool:
        """Whether each of the rows is sure to be in it."""
        valued = {Condition(column, "not null") for column, operator, _ in rows.conditions if operator != "null"}
        return all(condition in valued or condition in rows.conditions for condition in self.only)


@dataclass(frozen=True, eq=False)
class Table:
    """One table of the store.

    Attributes:
        name: Its name.
        types: Each column's type: str, int, float or bytes.
        key: The columns of its primary key.
        defaults: Values for the columns that a new row lacks. Any other is null.
        indexes: Its indexes, by name.
    """

    name: str
    types: Mapping[str, type]
    key: tuple[str, ...]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    indexes: Mapping[str, Index] = field(default_factory=dict)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns' names, in order."""
        return tuple(self.types)

    @cached_property
    def encrypted(self) -> tuple[str, ...]:
        """The columns of bytes. They hold users' content, and go through the store's cipher."""
        return tuple(column for column, kind in self.types.items() if kind is bytes)

    def where(self, **wanted: Any) -> "Rows":
        return Rows(self, conditions(**wanted))

    def named(self, row: Iterable[Any]) -> dict[str, Any]:
        """A whole row's values, by column."""
        return dict(zip(self.columns, row, strict=True))

    def row(self, key: Iterable[Any]) -> "Rows":
        return self.where(**dict(zip(self.key, key, strict=True)))

    def insert(self, **row: Any) -> "Change":
        """Add a row, unless one has its key."""
        return Change("insert", Rows(self), [row])

    def insert_all(self, rows: Sequence[Mapping[str, Any]]) -> "Change":
        """Likewise for up to some hundreds, which have the same columns."""
        return Change("insert", Rows(self), rows)

    def put(self, row: Mapping[str, Any], *replaced: str) -> "Change":
        """Add a row. If one has its key, set these columns of that one: by default, all that are given."""
        return Change("put", Rows(self), [row], replaced or tuple(name for name in row if name not in self.key))


class Rows(NamedTuple):
    """Some of a table's rows. A change and a count go by `conditions` alone.

    Attributes:
        table: The table.
        conditions: What each row must meet.
        order: The columns to sort by, which aren't null in these rows.
        descending: Whether the order is reversed.
        beyond: Only the rows that come after these values of `order`.
        limit: At most so many.
        starts: Keys. Only the rows that have one, or differ from one by a higher last column.
    """

    table: Table
    conditions: tuple[Condition, ...] = ()
    order: tuple[str, ...] = ()
    descending: bool = False
    beyond: Row | None = None
    limit: int | None = None
    starts: Sequence[Row] | None = None

    def where(self, **wanted: Any) -> "Rows":
        return self._replace(conditions=self.conditions + conditions(**wanted))

    def by(self, *order: str, descending: bool = False) -> "Rows":
        return self._replace(order=order, descending=descending)

    def after(self, values: Row | None) -> "Rows":
        return self._replace(beyond=values)

    def first(self, limit: int | None) -> "Rows":
        return self._replace(limit=limit)

    def update(self, **values: Any) -> "Change":
        """No column of the key may be among them."""
        return Change("update", self, [values])

    def delete(self) -> "Change":
        return Change("delete", self)

    def hold(self) -> "Change":
        """Change nothing, but count them, and let no other write change or hold them until this one is over."""
        return Change("hold", self)


class Change(NamedTuple):
    """One part of a write.

    Attributes:
        kind: "insert" adds each row unless one has its key. "put" adds a row, or sets the `replaced` columns of the one
            that has its key. "update" and "delete" act on `rows`. "hold" only counts them, and lets no other write
            change or hold them until this one is over.
        rows: The table, and the rows that it acts on.
        values: The new rows, or an update's columns.
        replaced: The columns that a put sets.
        expected: The whole write is undone, with `Unexpected`, unless the change touches exactly so many rows.
    """

    kind: Literal["insert", "put", "update", "delete", "hold"]
    rows: Rows
    values: Sequence[Mapping[str, Any]] = ()
    replaced: tuple[str, ...] = ()
    expected: int | None = None

    def expecting(self, count: int) -> "Change":
        """The whole write is undone unless this change touches exactly so many rows."""
        return self._replace(expected=count)
