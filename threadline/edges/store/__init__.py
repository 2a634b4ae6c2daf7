"""The journal's lasting copy. Its calls block, so async code makes them on a thread."""

from threadline.edges.store.opening import open_store
from threadline.edges.store.store import Head, Store

__all__ = ["Head", "Store", "open_store"]
