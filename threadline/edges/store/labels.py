"""The index of sessions by label.

A label may name a customer, so it is found by a keyed hash. The key is the store's own, and is kept like any content:
encrypted, and encrypted again by `rekey`, which therefore leaves the index as it is.
"""

import hmac
import json
import secrets
from collections.abc import Collection
from typing import Any

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Transaction
from threadline.journal.values import dumps
from threadline.logic.labels import Labels
from threadline.logic.words import folded

Condition = tuple[str, list[Any]]  # SQL about a row of `sessions`, and its parameters

_FEW = 200  # sessions. For a label with fewer it is quicker to sort them than to look through all in order.
_ANY_KEY = ""


class LabelIndex:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def put(self, transaction: Transaction, session: str, labels: Labels) -> None:
        transaction.execute("DELETE FROM threadline_labels WHERE session = ?", (session,))
        if not labels:
            return
        transaction.execute(
            "INSERT INTO threadline_secrets (name, body) VALUES ('labels', ?) ON CONFLICT DO NOTHING",
            (self._cipher.encrypt(secrets.token_hex(32).encode()),),
        )
        secret = self._secret(transaction)
        for key, value in labels.items():
            body = self._cipher.encrypt(dumps([key, value]).encode())
            transaction.execute(
                "INSERT INTO threadline_labels (label, session, value, body) VALUES (?, ?, ?, ?)",
                (_token(secret, key, value), session, _token(secret, _ANY_KEY, _loosely(value)), body),
            )

    def of(self, session: str) -> dict[str, str]:
        """It has them from when a client claims the id, before the journal does."""
        rows = self._db.query("SELECT body FROM threadline_labels WHERE session = ?", (session,))
        return dict(sorted(json.loads(self._cipher.decrypt(body)) for (body,) in rows))

    def checking(self, pairs: Collection[tuple[str, str]]) -> Condition:
        """That a session has these labels, for a query that finds it by its id."""
        return _all([_has("label", token) for token in self._tokens(pairs)])

    def finding(self, pairs: Collection[tuple[str, str]], value: str | None = None) -> Condition:
        """The same for a query across sessions, which the rarest label leads.

        value: one that it must have under any key, whatever its case and accents.
        """
        wanted = [("label", token) for token in self._tokens(pairs)]
        wanted += [("value", token) for token in self._tokens([(_ANY_KEY, _loosely(value))] if value else [])]
        counts = {term: self._count(*term) for term in wanted}
        rarest = min(wanted, key=counts.__getitem__, default=None)
        if rarest is None or counts[rarest] == _FEW:
            return _all([_has(*term) for term in wanted])
        leading = f"id IN (SELECT session FROM threadline_labels WHERE {rarest[0]} = ?)", [rarest[1]]
        return _all([leading, *(_has(*term) for term in wanted if term != rarest)])

    def _count(self, column: str, token: str) -> int:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 FROM threadline_labels WHERE {column} = ? LIMIT {_FEW}) AS few"
        return int(self._db.query(sql, (token,))[0][0])

    def _tokens(self, pairs: Collection[tuple[str, str]]) -> list[str]:
        secret = self._secret(self._db) if pairs else b""
        return [_token(secret, key, value) for key, value in pairs]

    def _secret(self, source: Database | Transaction) -> bytes:
        """It is read each time, since a store may be emptied or restored under a process that runs."""
        rows = source.query("SELECT body FROM threadline_secrets WHERE name = 'labels'")
        return self._cipher.decrypt(rows[0][0]) if rows else b""


def _loosely(value: str) -> str:
    """A page shows two spaces as one, and that is what people then type."""
    return folded(" ".join(value.split()))


def _token(secret: bytes, key: str, value: str) -> str:
    return hmac.new(secret, json.dumps([key, value]).encode(), "sha256").hexdigest()[:32]


def _has(column: str, token: str) -> Condition:
    return f"EXISTS (SELECT 1 FROM threadline_labels WHERE {column} = ? AND session = sessions.id)", [token]


def _all(conditions: list[Condition]) -> Condition:
    return " AND ".join(sql for sql, _ in conditions) or "1 = 1", [
        value for _, values in conditions for value in values
    ]
