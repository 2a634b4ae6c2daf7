"""The little that the store needs from a database. SQL uses `?` placeholders and suits every dialect."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from threadline.errors import SettingError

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

    def close(self) -> None: ...


def open_database(url: str) -> Database:
    scheme, _, rest = url.partition(":")
    if scheme == "sqlite":
        from threadline.edges.store.sqlite import Sqlite

        return Sqlite.from_url(rest)
    raise SettingError("THREADLINE_STORE must be a sqlite: or postgresql: URL, such as sqlite:////data/threadline.db.")
