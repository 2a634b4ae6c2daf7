"""`MongoDBSaver` without its constructor, which creates indexes."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.mongodb import MongoDBSaver
from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import ConfigurationError, PyMongoError

from threadline.errors import Refused, explain
from threadline.hosts.langgraph.savers import CONNECT_SECONDS, LatestOnly, Source, strict_serializer


class _Saver(LatestOnly, MongoDBSaver):
    def __init__(self, database: Database[Any], checkpoints: str, writes: str) -> None:
        self.serde = strict_serializer()
        self.checkpoint_collection, self.writes_collection = database[checkpoints], database[writes]

    def namespaces(self, thread: str) -> Iterable[str]:
        return self.checkpoint_collection.distinct("checkpoint_ns", {"thread_id": {"$eq": thread}})

    def threads(self) -> Iterable[str]:
        """`distinct` would stop at 16 MiB, and a cursor that is read slowly times out."""
        found = self.checkpoint_collection.aggregate([{"$group": {"_id": "$thread_id"}}], allowDiskUse=True)
        return sorted((group["_id"] for group in found), key=str)


@contextmanager
def opened(
    source: str, database: str | None = None, checkpoints: str = "checkpoints", writes: str = "checkpoint_writes"
) -> Iterator[Source]:
    try:
        with _client(source) as client:
            chosen = client[database] if database else client.get_default_database("checkpointing_db")
            names = sorted(chosen.list_collection_names())
            # Without its writes, a thread that was interrupted would come over as if it hadn't been.
            if missing := [name for name in (checkpoints, writes) if name not in names]:
                raise Refused(
                    f'The MongoDB database "{chosen.name}" has no collection "{missing[0]}". It has: '
                    f"{', '.join(names) or 'none'}. Name the saver's with --database, --checkpoints and --writes."
                )
            saver = _Saver(chosen, checkpoints, writes)
            yield Source(saver, saver.threads, (PyMongoError,))
    except PyMongoError as error:
        raise Refused(f"The MongoDB source can't be read. {explain(error).partition(', Timeout: ')[0]}") from None


def _client(source: str) -> MongoClient[Any]:
    patient = "serverselectiontimeoutms" in source.lower()
    options: dict[str, Any] = {} if patient else {"serverSelectionTimeoutMS": CONNECT_SECONDS * 1000}
    try:
        with warnings.catch_warnings(action="ignore"):  # like its errors, they may quote a part of the password
            return MongoClient(source, connect=False, **options)
    except (ConfigurationError, ValueError):
        raise Refused(
            "The source's URL can't be read. It looks like mongodb://USER:PASSWORD@HOST:27017/DATABASE, "
            "with any @, / or % in the password percent-encoded."
        ) from None
