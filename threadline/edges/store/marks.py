"""What workers leave in the store about how they are set up, for processes that may be set up otherwise."""

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Transaction

KEY = "key"  # the id of a key that content was encrypted with
EXPORTED = "exported"  # a task queue whose workers send spans to a backend
STORE = "store"  # the store's own id
FORMER_STORE = "former store"  # the id of one whose sessions it has taken over
NAMESPACE = "namespace"  # the Temporal namespace that it belongs to


def marked(source: Database | Transaction, kind: str) -> list[str]:
    return [name for (name,) in source.query("SELECT name FROM marks WHERE kind = ?", (kind,))]


def mark(transaction: Transaction, kind: str, name: str, on: bool = True) -> None:
    add, remove = (
        "INSERT INTO marks (kind, name) VALUES (?, ?) ON CONFLICT DO NOTHING",
        "DELETE FROM marks WHERE kind = ? AND name = ?",
    )
    transaction.execute(add if on else remove, (kind, name))


def check_keys(cipher: Cipher, connection: Transaction, store: str) -> None:
    """Before any use, so that a process without the key can't write in the clear."""
    cipher.require(marked(connection, KEY), f"The store at {store}")
