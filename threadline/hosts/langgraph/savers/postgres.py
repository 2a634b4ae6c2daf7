"""`PostgresSaver` in read-only transactions, one for each thread, and with no `setup`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from threadline.errors import Refused, explain
from threadline.hosts.langgraph.savers import CONNECT_SECONDS, LatestOnly, Source, strict_serializer


class _Saver(LatestOnly, PostgresSaver):
    def namespaces(self, thread: str) -> Iterable[str]:
        with self._cursor() as cursor:
            cursor.execute("SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = %s", (thread,))
            return [row["checkpoint_ns"] for row in cursor]


@contextmanager
def opened(source: str) -> Iterator[Source]:
    options = {"connect_timeout": CONNECT_SECONDS, **_parsed(source)}
    try:
        with psycopg.connect(**options, autocommit=True, prepare_threshold=None, row_factory=dict_row) as connection:
            connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
            with connection.transaction():
                threads = [row["thread_id"] for row in connection.execute("SELECT DISTINCT thread_id FROM checkpoints")]
            saver = _Saver(connection, serde=strict_serializer())
            fatal = psycopg.OperationalError, psycopg.ProgrammingError
            yield Source(saver, lambda: sorted(threads), fatal, connection.transaction)
    except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
        raise Refused(
            f"That database doesn't have the tables of LangGraph's PostgresSaver: {error.diag.message_primary}. "
            "For another schema, add ?options=-csearch_path%3DNAME to the URL. For an old one, run the saver's setup()."
        ) from None
    except psycopg.Error as error:
        raise Refused(f"The PostgreSQL source can't be read. {explain(error).splitlines()[0]}") from None


def _parsed(source: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(f"postgresql://{source.partition('://')[2]}")
    except (psycopg.Error, ValueError):
        given = {}
    # The parser's own message quotes the URL, and a stray "@" or "/" moves the password into another part.
    if not given or any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname")):
        raise Refused(
            "The source's URL can't be read. It looks like postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
            "with any @, / or % in the password percent-encoded."
        )
    return given
