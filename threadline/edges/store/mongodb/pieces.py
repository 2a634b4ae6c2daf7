"""A document holds 16 MB at most, so a large value is kept in pieces, and its row has a reference to those.

Pieces are written with their row, and outlive it until the next sweep.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from bson import ObjectId
from pymongo import DeleteMany, UpdateMany, UpdateOne
from pymongo.database import Database

from threadline.errors import DamagedJournal

Operation = UpdateOne | UpdateMany | DeleteMany

COLLECTION = "threadline_pieces"
_SIZE = 4 * 2**20


def reference(value: Any) -> Any:
    """What a row holds for a value."""
    if isinstance(value, bytes) and len(value) > _SIZE:
        return {"sha256": hashlib.sha256(value).hexdigest(), "bytes": len(value)}
    return value


class Pieces:
    """Those of one write."""

    def __init__(self, database: str) -> None:
        self._namespace = f"{database}.{COLLECTION}"
        self.operations: list[Operation] = []

    def set_aside(self, collection: str, id: str | None, row: Mapping[str, Any]) -> dict[str, Any]:
        fields = {column: reference(value) for column, value in row.items()}
        for column, held in fields.items():
            if isinstance(held, dict):
                assert id is not None, "A large value is given to one row, by its key."
                owner = {"collection": collection, "id": id, "column": column, "value": held}
                for start, name in _names(collection, id, column, held).items():
                    piece = {"owner": owner, "data": row[column][start : start + _SIZE], "written": ObjectId()}
                    self.operations.append(UpdateOne({"_id": name}, {"$set": piece}, True, namespace=self._namespace))
        return fields


def whole(database: Database[Any], collection: str, id: str, column: str, held: dict[str, Any]) -> bytes | None:
    """None if the row has changed since it was read, and the pieces have been swept."""
    names = list(_names(collection, id, column, held).values())
    found = {piece["_id"]: piece["data"] for piece in database[COLLECTION].find({"_id": {"$in": names}})}
    if len(found) == len(names):
        return b"".join(found[name] for name in names)
    if database[collection].find_one({"_id": id, column: held}, {"_id": 1}):
        raise DamagedJournal(
            f"{COLLECTION} lacks part of the {column} of {id} in {collection}.", "Restore the store from a backup."
        )
    return None


def sweep(database: Database[Any]) -> None:
    for piece in list(database[COLLECTION].find({}, {"data": 0})):
        owner = piece["owner"]
        if not database[owner["collection"]].find_one(
            {"_id": owner["id"], owner["column"]: owner["value"]}, {"_id": 1}
        ):
            database[COLLECTION].delete_one({"_id": piece["_id"], "written": piece["written"]})  # not if written again


def _names(collection: str, id: str, column: str, held: Mapping[str, Any]) -> dict[int, str]:
    """By where each piece starts."""
    return {start: f"{collection} {id} {column} {held['sha256']} {start}" for start in range(0, held["bytes"], _SIZE)}
