"""What runs SQL. A statement has `?` for each parameter."""

from collections.abc import Sequence
from typing import Any, Protocol

from threadline.edges.store.rows import Row, Rows
from threadline.edges.store.sql import statements


class Querying(Protocol):
    dialect: statements.Dialect

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        return self.query(*statements.select(rows, columns, self.dialect))


class Transaction(Querying, Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Returns how many rows changed."""
