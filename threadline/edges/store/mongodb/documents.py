"""Rows and changes as MongoDB's documents, filters and operations. A null is a field that is missing."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from bson import ObjectId
from pymongo import DeleteMany, IndexModel, UpdateMany, UpdateOne

from threadline.edges.store.mongodb.pieces import Operation, Pieces, digest_of
from threadline.edges.store.rows import Change, Condition, Rows, Table

Document = dict[str, Any]

_COMPARISONS = {"=": "$eq", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}


def collection_of(table: Table) -> str:
    """A store may share its database with the application's own collections."""
    return "threadline_" + table.name.removeprefix("threadline_")


def indexes_of(table: Table) -> list[IndexModel]:
    models = [IndexModel(list(table.key), name="by_key")]
    for name, index in table.indexes.items():
        only: Document = {field: test for part in _filters(table, index.only) for field, test in part.items()}
        partial = {"partialFilterExpression": only} if only else {}
        models.append(IndexModel(list(dict.fromkeys((*index.columns, *table.key))), name=name, **partial))
    return models


def filter_of(rows: Rows) -> Document:
    """All but `session of`, which the reader checks."""
    conditions, parts = rows.conditions, list[Document]()
    if (id := _id_among(rows)) is not None:
        parts.append({"_id": id})
        given = [Condition(column, "=", value) for column, value in zip(rows.table.key, json.loads(id), strict=True)]
        conditions = tuple(condition for condition in conditions if condition not in given)
    parts += _filters(rows.table, conditions)
    if rows.starts is not None:
        *same, last = rows.table.key
        parts.append({"$or": [{**dict(zip(same, key, strict=False)), last: {"$gte": key[-1]}} for key in rows.starts]})
    if rows.beyond:
        beyond, pairs = "$lt" if rows.descending else "$gt", list(zip(rows.order, rows.beyond, strict=True))
        ways = [{**dict(pairs[:count]), name: {beyond: value}} for count, (name, value) in enumerate(pairs)]
        parts += [{rows.order[0]: {f"{beyond}e": rows.beyond[0]}}, {"$or": ways}]
    return {"$and": parts} if len(parts) > 1 else parts[0] if parts else {}


def operations(change: Change, database: str, pieces: Pieces) -> list[Operation]:
    """What they match, add or delete is the change's count. Large values go to `pieces`."""
    table = change.rows.table
    name = collection_of(table)
    namespace = f"{database}.{name}"
    if change.kind in ("insert", "put"):
        made: list[Operation] = []
        for row in change.values:
            id = _id_of(row[column] for column in table.key)
            fields = pieces.set_aside(name, id, {**table.defaults, **row})
            fields |= {_flag(a, b): fields[a] < fields[b] for a, b in _compared(table)}
            replaced = {column: fields.pop(column) for column in change.replaced}
            added = {column: value for column, value in fields.items() if value is not None}
            update = {"$setOnInsert": added, **_setting(replaced)}
            made.append(UpdateOne({"_id": id}, update, upsert=True, namespace=namespace))
        return made
    found = filter_of(Rows(table, change.rows.conditions))
    if change.kind == "delete":
        return [DeleteMany(found, namespace=namespace)]
    if change.kind == "hold":  # only a real change makes another transaction conflict with this one
        return [UpdateMany(found, {"$set": {"_held": ObjectId()}}, namespace=namespace)]
    fields = pieces.set_aside(name, _id_among(change.rows), change.values[0])
    if flags := {_flag(a, b): {"$lt": [f"${a}", f"${b}"]} for a, b in _compared(table) if a in fields or b in fields}:
        values = {column: "$$REMOVE" if value is None else {"$literal": value} for column, value in fields.items()}
        return [UpdateMany(found, [{"$set": values}, {"$set": flags}], namespace=namespace)]
    return [UpdateMany(found, _setting(fields), namespace=namespace)]


def _setting(fields: Mapping[str, Any]) -> Document:
    parts = {
        "$set": {column: value for column, value in fields.items() if value is not None},
        "$unset": {column: "" for column, value in fields.items() if value is None},
    }
    return {operator: part for operator, part in parts.items() if part}


def _filters(table: Table, conditions: Iterable[Condition]) -> Iterator[Document]:
    for column, operator, value in conditions:
        match operator:
            case "null":
                yield {column: None}
            case "not null":
                yield {column: {"$exists": True}}
            case "one of":
                yield {column: {"$in": list(value)}}
            case "starts with":
                yield {column: {"$gte": value, "$lt": value + "\U0010ffff"}}
            case "resembles":
                inside = f"(?i:{re.escape(value)})|" if value.isascii() and value.isprintable() else ""
                yield {column: {"$regex": f"{inside}[^ -~]"}}
            case "below column":
                assert (column, value) in _compared(table), f"{table.name} has no index for this."
                yield {_flag(column, value): True}
            case "session of":
                pass
            case _ if digest := digest_of(value):
                yield {f"{column}.sha256": digest}
            case _:
                yield {column: {_COMPARISONS[operator]: value}}


@cache
def _compared(table: Table) -> list[tuple[str, str]]:
    """An index can't compare two fields, so a document keeps the answer in a third."""
    conditions = (condition for index in table.indexes.values() for condition in index.only)
    return [(column, other) for column, operator, other in conditions if operator == "below column"]


def _flag(column: str, other: str) -> str:
    return f"_{column}_below_{other}"


def _id_of(key: Iterable[Any]) -> str:
    """So the first write wins even where the other indexes have been dropped."""
    return json.dumps(list(key))


def _id_among(rows: Rows) -> str | None:
    equal = {column: value for column, operator, value in rows.conditions if operator == "="}
    return _id_of(equal[column] for column in rows.table.key) if equal.keys() >= set(rows.table.key) else None
