"""Making changes in one transaction."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pymongo import errors
from pymongo.database import Database
from pymongo.read_concern import ReadConcern
from pymongo.results import ClientBulkWriteResult

from threadline.edges.store.mongodb import pieces
from threadline.edges.store.mongodb.address import APP_NAME, admin
from threadline.edges.store.mongodb.documents import operations
from threadline.edges.store.rows import Change
from threadline.errors import Unexpected

CACHE_FULL = 365  # the code of TemporarilyUnavailable

_PATIENCE = 15.0  # seconds of conflicts
_ABANDONED = 2.0  # seconds for which a transaction has had no word from its client


def write(database: Database[Any], changes: Sequence[Change]) -> list[int]:
    """MongoDB doesn't make a transaction wait for another. It refuses the second, which then begins again."""
    aside = pieces.Pieces(database)
    made = [operations(change, database.name, aside) for change in changes]
    aside.write()
    began = looked = time.monotonic()
    while True:
        try:
            return _commit(database, changes, made, aside.claims)
        except Unexpected:
            aside.discard()  # even with none, that waits until all writes before it are on a majority, and can be read
            raise
        except errors.PyMongoError as error:
            cause, waited = unwrapped(error), time.monotonic() - began
            is_passing = cause.has_error_label("TransientTransactionError") or getattr(cause, "code", 0) == CACHE_FULL
            if not is_passing or isinstance(cause, errors.ServerSelectionTimeoutError) or waited > _PATIENCE:
                raise
        if time.monotonic() - looked > _ABANDONED / 4:
            _end_abandoned(database)
            looked = time.monotonic()
        time.sleep(random.uniform(0, min(0.002 + waited / 2, 0.1)))


def unwrapped(error: errors.PyMongoError) -> errors.PyMongoError:
    """What went wrong inside a bulk write."""
    if not isinstance(error, errors.ClientBulkWriteException):
        return error
    if isinstance(error.error, errors.PyMongoError):
        return error.error
    # The exception's own text quotes every operation, and so users' content.
    told: Any = error.error or next(iter(error.write_errors or error.write_concern_errors or ()), {})
    details = {key: told[key] for key in ("errmsg", "errorLabels") if key in told}
    return errors.OperationFailure(told.get("errmsg", "A write failed"), told.get("code"), details)


def _commit(
    database: Database[Any], changes: Sequence[Change], made: list[list[pieces.Operation]], more: list[pieces.Operation]
) -> list[int]:
    client = database.client
    with (
        client.start_session(causal_consistency=False) as session,
        session.start_transaction(ReadConcern("local"), database.write_concern, database.read_preference),
    ):
        result = client.bulk_write([*(one for own in made for one in own), *more], session, verbose_results=True)
        counts, start = [], 0
        for change, own in zip(changes, made, strict=True):
            counts.append(sum(_touched(change, result, start + number) for number in range(len(own))))
            start += len(own)
            if change.expected not in (None, counts[-1]):
                raise Unexpected(change)
        return counts


def _touched(change: Change, result: ClientBulkWriteResult, number: int) -> int:
    if change.kind == "delete":
        return result.delete_results[number].deleted_count
    updated = result.update_results[number]
    return 1 if updated.did_upsert else 0 if change.kind == "insert" else updated.matched_count


def _end_abandoned(database: Database[Any]) -> None:
    """A killed process's transaction would keep its documents from everybody for a minute or more.

    If its process was only slow, that begins the write again.
    """
    idle = {"type": "idleSession", "appName": APP_NAME, "transaction.timeInactiveMicros": {"$gt": _ABANDONED * 1e6}}
    with suppress(errors.OperationFailure):  # a service may forbid this
        found = admin(database.client).aggregate([{"$currentOp": {"idleSessions": True}}, {"$match": idle}])
        if sessions := [{"id": operation["lsid"]["id"]} for operation in found]:
            admin(database.client).command("killSessions", sessions)
