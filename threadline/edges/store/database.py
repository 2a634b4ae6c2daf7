"""The little that the store needs from a database. SQL uses `?` placeholders and suits every dialect."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeVar

T = TypeVar("T")

Row = tuple[Any, ...]


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Returns how many rows changed."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...


class Lock(Protocol):
    """Held for a process by the operating system or the database, however busy it is, and no longer than it lives."""

    def is_held(self) -> bool:
        """False once a restart of the database, or the like, has let it go."""

    def release(self) -> None: ...


class Database(Protocol):
    """Raises StoreUnavailable where waiting can help, and StoreError where it can't."""

    dialect: Literal["sqlite", "postgresql"]
    clock: str  # the query behind `now`, for use in a transaction
    name: str  # for messages, with no password
    place: str  # the same for processes that reach one database by one URL, on whichever machine

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def transaction(self) -> AbstractContextManager[Transaction]: ...

    def write(self, work: Callable[[Transaction], T], durable: bool) -> T:
        """Do it in a transaction, which others may share. It may be called again after a rollback.

        durable: it outlasts a power cut. Any other write may be lost in one, and history then restores it.
        """

    def now(self) -> float:
        """The database's own clock, by which processes on different machines compare signs of life."""

    def lock(self, id: str) -> Lock:
        """`id` is 15 hexadecimal digits."""

    def locked(self, ids: Sequence[str]) -> set[str]: ...

    def forget_lock(self, id: str) -> None:
        """Remove what the lock of a dead process has left."""

    def scrub(self, thorough: bool) -> None:
        """Leave no copy of what was deleted, as far as the database allows. `thorough` may rewrite all of it."""

    def close(self) -> None: ...


Check = Callable[[Transaction, str], None]  # given a new connection and the store's name, before any use
