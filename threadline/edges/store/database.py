"""The little that the store needs from a database. SQL uses `?` placeholders and suits every dialect."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

Row = tuple[Any, ...]


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Returns how many rows changed."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...


class Database(Protocol):
    """Raises StoreUnavailable where waiting can help, and StoreError where it can't."""

    dialect: Literal["sqlite", "postgresql"]
    name: str  # for messages, with no password

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def transaction(self) -> AbstractContextManager[Transaction]: ...

    def scrub(self, thorough: bool) -> None:
        """Leave no copy of what was deleted, as far as the database allows. `thorough` may rewrite all of it."""

    def close(self) -> None: ...


Check = Callable[[Transaction, str], None]  # given a new connection and the store's name, before any use
