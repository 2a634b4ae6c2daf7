"""`SqliteSaver` on a copy of its file, since it alters the tables before its first read."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from langgraph.checkpoint.sqlite import SqliteSaver

from threadline.errors import Refused
from threadline.hosts.langgraph.savers import LatestOnly, Source, strict_serializer
from threadline.hosts.sqlite_copy import copy_of


class _Saver(LatestOnly, SqliteSaver):
    def namespaces(self, thread: str) -> Iterable[str]:
        rows = self.conn.execute("SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ?", (thread,))
        return [namespace for (namespace,) in rows]


@contextmanager
def opened(source: str) -> Iterator[Source]:
    with copy_of(source) as copy, closing(sqlite3.connect(copy)) as connection:
        try:
            threads = [id for (id,) in connection.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")]
        except sqlite3.Error as error:
            raise Refused(f"{source} can't be read as the file of LangGraph's SqliteSaver: {error}.") from None
        saver = _Saver(connection, serde=strict_serializer())
        saver.setup()
        yield Source(saver, lambda: threads)
