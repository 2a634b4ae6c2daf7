"""What workers leave in the store about how they are set up, for processes that may be set up otherwise."""

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Reader
from threadline.edges.store.layout import MARKS
from threadline.edges.store.reading import values
from threadline.edges.store.rows import Change
from threadline.errors import StoreError

KEY = "key"  # the id of a key that content was encrypted with
EXPORTED = "exported"  # a task queue whose workers send spans to a backend
STORE = "store"  # the store's own id
FORMER_STORE = "former store"  # the id of one whose sessions it has taken over
NAMESPACE = "namespace"  # the Temporal namespace that it belongs to
REDACTED = "redacted"  # its spans' content, by some worker
MOVING = "moving"  # the store from which it is being filled


def marked(source: Reader, kind: str) -> list[str]:
    return values(source, MARKS.where(kind=kind), "name")


def mark(kind: str, name: str, on: bool = True) -> Change:
    return MARKS.insert(kind=kind, name=name) if on else MARKS.where(kind=kind, name=name).delete()


def leave(db: Database, kind: str, name: str) -> None:
    db.write([mark(kind, name)])


def check_keys(cipher: Cipher, connection: Reader, store: str) -> None:
    """So that a process without the key can't write in the clear."""
    cipher.require(marked(connection, KEY), f"The store at {store}")


class Admission:
    """What a process checks before it uses a store."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        self.is_filling = False  # whether this process is moving another store into it

    def __call__(self, connection: Reader, store: str) -> None:
        check_keys(self._cipher, connection, store)
        if not self.is_filling and (sources := marked(connection, MOVING)):
            raise StoreError(
                f"The store at {store} is not whole: the move into it from {sources[0]} has not finished. "
                "If that was cut off, run `threadline move` again."
            )
