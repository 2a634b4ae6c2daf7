"""Reads and changes made up at random, from so few values that they meet."""

from random import Random
from typing import Any

from threadline.edges.store import rows as r
from threadline.edges.store.layout import LABELS, SESSIONS

IDS = ["", "a", "A", "a b", "a%", "a_", "a!", "a'", "a.", "a~", "ab", "aB", "a\t", "$id", "é", "\u212a", "\uffee", "😀"]

_VALUES: dict[str, list[Any]] = {
    "id": IDS,
    "status": ["idle", "done", "$seq"],
    "seq": [0, 1, 2, 10],
    "exported": [0, 1, 2, 10],
    "open_asks": [0, 1, 2],
    "source": [None, "a", "é"],
    "created_at": [-1.5, 0.0, 2.0, 10.0, 1_800_000_000.123456],
    "updated_at": [0.0, 0.1, 1e12],
    "summary": [None, b"", b"\x00\xff"],
}
_ORDERS = [("id",), ("created_at", "id"), ("updated_at", "id"), ("seq", "id")]
_TOKENS = ["x", "y"]


def some_rows(chance: Random, *, labelled: bool = True) -> r.Rows:
    rows = SESSIONS.where()
    for column in chance.choices(list(_VALUES), [4, 2, 1, 2, 2, 1, 2, 1, 1], k=chance.randrange(3)):
        rows = rows.where(**{column: chance.choice(_matches(chance, column, labelled))})
    return rows


def _matches(chance: Random, column: str, labelled: bool) -> list[Any]:
    values = _VALUES[column]
    given = [value for value in values if value is not None]
    matches = [chance.choice(values), r.NOT_NULL]
    if column != "summary":
        matches.append(r.one_of(chance.sample(given, chance.randrange(3))))
    if column == "id" or not isinstance(given[0], str | bytes):  # other text may sort as a language does
        matches += [bound(chance.choice(given)) for bound in (r.above, r.at_least, r.below, r.at_most)]
    if column == "id":
        part = chance.choice(["a", "b", "k", "%", "_", "!", ".", "é"])
        matches += [r.starts_with(chance.choice(IDS)), r.resembles(part)]
        matches += [r.session_of(LABELS.where(**{by: chance.choice(_TOKENS)})) for by in ("label", "value") * labelled]
    return matches + {"exported": [r.below_column("seq")] * 5, "open_asks": [r.above(0)] * 5}.get(column, [])


def some_read(chance: Random) -> r.Rows:
    order = chance.choice(_ORDERS)
    rows = some_rows(chance).by(*order, descending=chance.random() < 0.5).first(chance.choice([None, 0, 1, 3]))
    return rows.after(tuple(chance.choice(_VALUES[column]) for column in order) if chance.random() < 0.5 else None)


def some_change(chance: Random) -> r.Change:
    def row(id: str) -> dict[str, Any]:
        given = {column: chance.choice(values) for column, values in _VALUES.items()}
        return {**given, "id": id, "program": "p", "task_queue": "q"}

    ids, rows = chance.choices(IDS, k=3), some_rows(chance, labelled=False)
    changed = {column: chance.choice(_VALUES[column]) for column in chance.sample(list(_VALUES)[1:], 2)}
    change = chance.choice(
        [
            SESSIONS.insert(**row(ids[0])),
            SESSIONS.insert_all([row(id) for id in ids]),
            SESSIONS.put(row(ids[0]), "status", "source", "summary"),
            LABELS.insert(
                label=chance.choice(_TOKENS), session=chance.choice(IDS[::2]), value=chance.choice(_TOKENS), body=b""
            ),
            LABELS.where(session=ids[0]).delete(),
            rows.update(**changed),
            rows.where(id=ids[0]).update(**changed),
            rows.where(id=r.one_of(IDS[1::2])).delete(),  # a database may delete a session's labels with it
            rows.hold(),
        ]
    )
    return change.expecting(chance.randrange(2)) if chance.random() < 0.25 else change
