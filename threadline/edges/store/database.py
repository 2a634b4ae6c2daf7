"""All that a database has to do to be a store. Journals, listings, the outbox and memory are built on this alone."""

import socket
from collections.abc import Callable, Sequence
from typing import Protocol

from threadline.edges.store.rows import Change, Row, Rows, Table
from threadline.errors import Unexpected


class Reader(Protocol):
    """The part of a `Database` that reads."""

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        """These columns of each. A read sees every write that has returned, and nothing of one that may be undone."""


class Lock(Protocol):
    """Held for a process by the operating system or the database, however busy it is, and no longer than it lives."""

    def is_held(self) -> bool:
        """False once a restart of the database, or the like, has let it go."""

    def release(self) -> None:
        """Let it go."""


class Database(Reader, Protocol):
    """All that a database has to do to be a store.

    Many threads call it at once. It raises `StoreUnavailable` where waiting can help, and `StoreError` where not.

    Attributes:
        name: What messages call it, with no password.
        place: A name that is the same for processes that reach one database by one URL, on whichever machine.
    """

    name: str
    place: str

    def count(self, rows: Rows) -> int:
        """How many rows meet the conditions."""

    def write(self, changes: Sequence[Change], durable: bool = False) -> list[int]:
        """Make the changes in order, all or none, and return how many rows each touched.

        Args:
            changes: The parts of the write.
            durable: Whether it must outlast a power cut. History restores any other write that is lost in one.

        Raises:
            Unexpected: Whichever write stood in the way can be read by then.
        """

    def now(self) -> float:
        """The database's own clock, by which processes on different machines compare signs of life."""

    def lock(self, id: str) -> Lock:
        """Take a lock, which shows that this process is alive. `id` is 15 hexadecimal digits."""

    def locked(self, ids: Sequence[str]) -> set[str]:
        """Those of the ids whose locks are held."""

    def forget_lock(self, id: str) -> None:
        """Remove what the lock of a dead process has left."""

    def tables(self) -> list[Table]:
        """`TABLES`, or what a newer release has made of them."""

    def is_newer(self) -> bool:
        """Whether a newer release has changed the tables, in a way that lets this one go on."""

    def require_usable(self, part: str) -> None:
        """Raises NewerFormat if a newer release has locked this one out of the tables of "journal" or "diagnosis"."""

    def scrub(self, thorough: bool) -> None:
        """Leave no copy of what was deleted, as far as the database allows. `thorough` may rewrite all of it."""

    def close(self) -> None:
        """Let go of connections. A later call opens new ones."""


Check = Callable[[Reader, str], None]
"""What a database calls on connecting, with a reader and the store's name, before any other use."""


def written(db: Database, *changes: Change) -> bool:
    """Write, and say whether every change went as it expected."""
    try:
        db.write(changes)
    except Unexpected:
        return False
    return True


def place_of(name: str, host: str) -> str:
    """A loopback address or a socket's path names another server on each machine."""
    return f"{socket.gethostname()}:{name}" if host.startswith(("/", "localhost", "127.", "::1")) else name
