"""Reading rows from their documents."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pymongo.database import Database

from threadline.edges.store.mongodb import pieces
from threadline.edges.store.mongodb.documents import Document, collection_of, filter_of
from threadline.edges.store.rows import Condition, Row, Rows, one_of

_BATCH = 10_000  # documents in one answer, which the server also bounds in bytes
_JOINED = 200  # that are looked up in another collection at once. That is many times quicker than `$lookup`.


class Reader:
    def __init__(self, database: Database[Any]) -> None:
        self._database = database

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        while True:
            documents = list(islice(self._documents(rows, columns), rows.limit))
            if all(self._made_whole(rows, document) for document in documents):
                return [tuple(map(document.get, columns)) for document in documents]

    def count(self, rows: Rows) -> int:
        if _joins(rows := Rows(rows.table, rows.conditions)):
            return sum(1 for _ in self._documents(rows, ()))
        return self._database[collection_of(rows.table)].count_documents(filter_of(rows))

    def _documents(self, rows: Rows, columns: tuple[str, ...]) -> Iterator[Document]:
        joins = _joins(rows)
        with self._database[collection_of(rows.table)].find(
            filter_of(rows),
            [*columns, *(join.column for join in joins)],
            sort=[(column, -1 if rows.descending else 1) for column in rows.order] or None,
            limit=0 if joins else rows.limit or 0,
            batch_size=_JOINED if joins else _BATCH,
        ) as cursor:
            while some := list(islice(cursor, _JOINED)):
                for column, _, others in joins:
                    wanted = others.where(session=one_of([document.get(column) for document in some]))
                    found = {session for (session,) in self.find(wanted, "session")}
                    some = [document for document in some if document.get(column) in found]
                yield from some

    def _made_whole(self, rows: Rows, document: Document) -> bool:
        collection = collection_of(rows.table)
        for column in rows.table.encrypted:
            if isinstance(held := document.get(column), dict):
                document[column] = pieces.whole(self._database, collection, document["_id"], column, held)
                if document[column] is None:
                    return False
        return True


def _joins(rows: Rows) -> list[Condition]:
    return [condition for condition in rows.conditions if condition.operator == "session of"]
