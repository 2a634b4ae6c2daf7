"""A worker's lock: a `hello` that waits for the replica set to change, which any user may send.

MongoDB has no lock that ends with a connection. But it lists the operations under way, and ends one whose client goes.
"""

import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pymongo
from pymongo import MongoClient, errors

from threadline.edges.store.mongodb.address import admin

_WAIT_MS = 3_600_000
_APPEARS_WITHIN = 5.0  # seconds


class Lock:
    def __init__(self, client: MongoClient[Any], id: str) -> None:
        """It takes the client over, which must have no socket timeout."""
        self._client, self._id = client, id
        version = admin(client).command("hello")["topologyVersion"]
        self._waiting = threading.Thread(target=self._wait, args=(version,), name="threadline-lock", daemon=True)
        self._waiting.start()
        deadline = time.monotonic() + _APPEARS_WITHIN
        while not locked(client, [id]) and self._waiting.is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)

    def _wait(self, version: object) -> None:
        waiting = {"hello": 1, "topologyVersion": version, "maxAwaitTimeMS": _WAIT_MS, "comment": _comment(self._id)}
        with suppress(errors.PyMongoError):
            while admin(self._client).command(waiting)["topologyVersion"] == version:
                pass

    def is_held(self) -> bool:
        with suppress(errors.PyMongoError), pymongo.timeout(_APPEARS_WITHIN):
            if self._waiting.is_alive() and locked(self._client, [self._id]):
                return True
        self.release()
        return False

    def release(self) -> None:
        with suppress(errors.PyMongoError), pymongo.timeout(1):
            for operation in _operations(self._client, [self._id]) if self._waiting.is_alive() else ():
                admin(self._client).command("killOp", op=operation["opid"])
        self._client.close()


def locked(client: MongoClient[Any], ids: Collection[str]) -> set[str]:
    try:
        held = {operation["command"]["comment"] for operation in _operations(client, ids)}
    except errors.OperationFailure:  # a service may forbid the list, which is no sign of anybody's death
        return set(ids)
    return {id for id in ids if _comment(id) in held}


def _operations(client: MongoClient[Any], ids: Collection[str]) -> list[Any]:
    """Those of the client's own user."""
    wanted = {"command.hello": 1, "command.comment": {"$in": [_comment(id) for id in ids]}}
    return list(admin(client).aggregate([{"$currentOp": {}}, {"$match": wanted}]))


def _comment(id: str) -> str:
    return f"threadline worker {id}"
