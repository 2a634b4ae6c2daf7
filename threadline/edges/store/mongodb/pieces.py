"""A document holds 16 MB at most, and a transaction must fit the server's cache. So a large value is kept in pieces.

They are written first, under a new id. The row's transaction then has only a reference, and a claim that names the
row. Pieces outlive their row until the next sweep.
"""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from bson import ObjectId
from pymongo import DeleteMany, InsertOne, UpdateMany, UpdateOne
from pymongo.database import Database

from threadline.errors import DamagedJournal

Operation = InsertOne[Any] | UpdateOne | UpdateMany | DeleteMany

PIECES, CLAIMS = "threadline_pieces", "threadline_piece_claims"
_SIZE = 2**20
_UNCLAIMED_FOR = timedelta(days=1)  # after which their writer has surely died
_AT_ONCE = 1000


def digest_of(value: Any) -> str | None:
    """For a value that is too large for its row."""
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) and len(value) > _SIZE else None


class Pieces:
    """Those of one write."""

    def __init__(self, database: Database[Any]) -> None:
        self._database = database
        self._values: dict[ObjectId, bytes] = {}
        self.claims: list[Operation] = []

    def set_aside(self, collection: str, id: str | None, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row, with a reference in place of each large value."""
        fields = dict(row)
        for column, value in row.items():
            if digest := digest_of(value):
                assert id is not None, "A large value is given to one row, by its key."
                self._values[own := ObjectId()] = value
                fields[column] = {"id": own, "sha256": digest, "bytes": len(value)}
                claim = {"_id": own, "collection": collection, "row": id, "column": column}
                self.claims.append(InsertOne(claim, namespace=f"{self._database.name}.{CLAIMS}"))
        return fields

    def write(self) -> None:
        for id, value in self._values.items():
            starts = range(0, len(value), _SIZE)
            self._database[PIECES].insert_many({"of": id, "at": at, "data": value[at : at + _SIZE]} for at in starts)

    def discard(self) -> None:
        """For a write that is known to have changed nothing."""
        self._database[PIECES].delete_many({"of": {"$in": list(self._values)}})


def whole(database: Database[Any], collection: str, id: str, column: str, held: dict[str, Any]) -> bytes | None:
    """None if the row has changed since it was read, and the pieces have been swept."""
    data = b"".join(piece["data"] for piece in database[PIECES].find({"of": held["id"]}, sort=[("at", 1)]))
    if len(data) == held["bytes"]:
        return data
    if database[collection].find_one({"_id": id, f"{column}.id": held["id"]}, {"_id": 1}):
        raise DamagedJournal(
            f"{PIECES} lacks part of the {column} of {id} in {collection}.", "Restore the store from a backup."
        )
    return None


def sweep(database: Database[Any]) -> None:
    long_ago = ObjectId.from_datetime(datetime.now(UTC) - _UNCLAIMED_FOR)
    old = {piece["of"] for piece in database[PIECES].find({"of": {"$lt": long_ago}, "at": 0}, {"of": 1, "_id": 0})}
    claims = list(database[CLAIMS].find())
    used = set()
    for collection, column in {(claim["collection"], claim["column"]) for claim in claims}:
        rows = [claim["row"] for claim in claims if (claim["collection"], claim["column"]) == (collection, column)]
        for start in range(0, len(rows), _AT_ONCE):
            holding = {"_id": {"$in": rows[start : start + _AT_ONCE]}, f"{column}.id": {"$exists": True}}
            used |= {row[column]["id"] for row in database[collection].find(holding, {f"{column}.id": 1})}
    for id in (old | {claim["_id"] for claim in claims}) - used:
        database[PIECES].delete_many({"of": id})
        database[CLAIMS].delete_one({"_id": id})
