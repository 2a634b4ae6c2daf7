"""Reading rows from their documents."""

from typing import Any

from pymongo.database import Database

from threadline.edges.store.mongodb import pieces
from threadline.edges.store.mongodb.documents import Document, collection_of, filter_of, lookups
from threadline.edges.store.rows import Row, Rows

_BATCH = 10_000  # documents in one answer, which the server also bounds in bytes


class Reader:
    def __init__(self, database: Database[Any]) -> None:
        self._database = database

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        while True:
            documents = self._documents(rows, dict.fromkeys(columns, 1)) if rows.limit != 0 else []
            if all(self._made_whole(rows, document) for document in documents):
                return [tuple(map(document.get, columns)) for document in documents]

    def count(self, rows: Rows) -> int:
        stages = [{"$match": filter_of(Rows(rows.table, rows.conditions))}, *lookups(rows), {"$count": "rows"}]
        return sum(found["rows"] for found in self._database[collection_of(rows.table)].aggregate(stages))

    def _documents(self, rows: Rows, projection: Document) -> list[Document]:
        collection, wanted = self._database[collection_of(rows.table)], filter_of(rows)
        order = dict.fromkeys(rows.order, -1 if rows.descending else 1)
        limit = min(rows.limit or 0, 2**62)
        if joins := list(lookups(rows)):
            stages = [{"$match": wanted}, *([{"$sort": order}] if order else []), *joins]
            stages += [*([{"$limit": limit}] if limit else []), {"$project": projection}]
            return list(collection.aggregate(stages, batchSize=_BATCH))
        return list(
            collection.find(wanted, projection, sort=list(order.items()) or None, limit=limit, batch_size=_BATCH)
        )

    def _made_whole(self, rows: Rows, document: Document) -> bool:
        for column in rows.table.encrypted:
            if isinstance(held := document.get(column), dict):
                document[column] = pieces.whole(
                    self._database, collection_of(rows.table), document["_id"], column, held
                )
                if document[column] is None:
                    return False
        return True
