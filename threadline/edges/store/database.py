"""The little that the store needs from a database. SQL uses `?` placeholders and suits every dialect."""

from collections.abc import Callable, Sequence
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

    def scrub(self, thorough: bool) -> None:
        """Leave no copy of what was deleted, as far as the database allows. `thorough` may rewrite all of it."""

    def close(self) -> None: ...


Check = Callable[[Transaction, str], None]  # given a new connection and the store's name, before any use


def open_database(url: str, check: Check) -> Database:
    scheme, _, rest = url.partition(":")
    if scheme == "sqlite":
        from threadline.edges.store.sqlite import Sqlite

        return Sqlite.from_url(rest, check)
    if scheme in ("postgresql", "postgres"):
        try:
            from threadline.edges.store.postgres import Postgres
        except ImportError:
            raise SettingError(
                'A PostgreSQL store needs psycopg. Install threadline with the "postgres" extra.'
            ) from None

        return Postgres(url, check)
    raise SettingError("THREADLINE_STORE must be a sqlite: or postgresql: URL, such as sqlite:////data/threadline.db.")
