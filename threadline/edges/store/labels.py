"""The index of sessions by label.

A label may name a customer, so it is found by a keyed hash. The key is the store's own, and is kept like any content:
encrypted, and encrypted again by `rekey`, which therefore leaves the index as it is.
"""

import hmac
import json
import secrets
from collections.abc import Collection

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.edges.store.layout import LABELS, SECRETS, SESSIONS
from threadline.edges.store.reading import value as value_in, values
from threadline.edges.store.rows import Change, Rows, one_of, session_of
from threadline.journal.values import dumps
from threadline.logic.labels import Labels
from threadline.logic.words import folded

_FEW = 200  # sessions. For a label with fewer it is quicker to sort them than to look through all in order.
_ANY_KEY = ""


class LabelIndex:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def put(self, session: str, labels: Labels) -> list[Change]:
        changes = [LABELS.where(session=session).delete()]
        if not labels:
            return changes
        while not (secret := self._secret()):
            self._db.write([SECRETS.insert(name="labels", body=self._cipher.encrypt(secrets.token_hex(32).encode()))])
        rows = [
            {
                "label": _token(secret, key, value),
                "session": session,
                "value": _token(secret, _ANY_KEY, _loosely(value)),
                "body": self._cipher.encrypt(dumps([key, value]).encode()),
            }
            for key, value in labels.items()
        ]
        return [*changes, LABELS.insert_all(rows)]

    def of(self, session: str) -> dict[str, str]:
        """It has them from when a client claims the id, before the journal does."""
        bodies = values(self._db, LABELS.where(session=session), "body")
        return dict(sorted(json.loads(self._cipher.decrypt(body)) for body in bodies))

    def checking(self, pairs: Collection[tuple[str, str]]) -> Rows:
        """The sessions that have these labels, for a read that finds one by its id."""
        return _sessions_of([LABELS.where(label=token) for token in self._tokens(pairs)])

    def finding(self, pairs: Collection[tuple[str, str]], value: str | None = None) -> Rows:
        """The same for a read across sessions, which the rarest label leads.

        value: one that it must have under any key, whatever its case and accents.
        """
        wanted = [LABELS.where(label=token) for token in self._tokens(pairs)]
        wanted += [LABELS.where(value=token) for token in self._tokens([(_ANY_KEY, _loosely(value))] if value else [])]
        rarest = min((values(self._db, rows.first(_FEW), "session") for rows in wanted), key=len, default=None)
        found = _sessions_of(wanted)
        return found if rarest is None or len(rarest) == _FEW else found.where(id=one_of(rarest))

    def _tokens(self, pairs: Collection[tuple[str, str]]) -> list[str]:
        secret = self._secret() if pairs else b""
        return [_token(secret, key, value) for key, value in pairs]

    def _secret(self) -> bytes:
        """It is read each time, since a store may be emptied or restored under a process that runs."""
        return self._cipher.decrypt(value_in(self._db, SECRETS.where(name="labels"), "body") or b"")


def _loosely(value: str) -> str:
    """A page shows two spaces as one, and that is what people then type."""
    return folded(" ".join(value.split()))


def _token(secret: bytes, key: str, value: str) -> str:
    return hmac.new(secret, json.dumps([key, value]).encode(), "sha256").hexdigest()[:32]


def _sessions_of(labels: list[Rows]) -> Rows:
    found = SESSIONS.where()
    for rows in labels:
        found = found.where(id=session_of(rows))
    return found
