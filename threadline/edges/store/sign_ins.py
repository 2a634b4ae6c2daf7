"""What the web servers of one store must agree on: which cookies are signed out, and what each person is called."""

import hashlib
import json
from collections.abc import Callable

from threadline.edges.store import marks
from threadline.edges.store.store import Store
from threadline.journal.values import dumps

NAME_HELD = 3600.0  # seconds after its last use, in which a decision may still be on its way

_SIGNED_OUT = "signed out"


def sign_out(store: Store, cookie: str, expires_at: float) -> None:
    """It is remembered until a day after the cookie expires, since the servers' clocks may differ."""
    long_ago = _entry("", store.db.now() - 24 * 3600)
    with store.db.transaction() as transaction:
        transaction.execute("DELETE FROM marks WHERE kind = ? AND name < ?", (_SIGNED_OUT, long_ago))
        marks.mark(transaction, _SIGNED_OUT, _entry(cookie, expires_at))


def is_signed_out(store: Store, cookie: str, expires_at: float) -> bool:
    sql = "SELECT 1 FROM marks WHERE kind = ? AND name = ?"
    return bool(store.db.query(sql, (_SIGNED_OUT, _entry(cookie, expires_at))))


def _entry(cookie: str, expires_at: float) -> str:
    return f"{int(expires_at):012}{cookie}"


def steady_name(store: Store, subject: str, name: str, is_counted: Callable[[str], bool]) -> str:
    """The name for a person to act under. A new one waits, or whoever changed theirs could approve an ask twice.

    subject: the provider's id of the person, which never changes.
    is_counted: whether an open ask has an approval under a name.
    """
    key, now = f"person {hashlib.sha256(subject.encode(errors='replace')).hexdigest()}", store.db.now()
    body = store.cipher.encrypt(dumps([name, now]).encode())
    while True:
        if rows := store.db.query("SELECT body FROM threadline_secrets WHERE name = ?", (key,)):
            former, used_at = json.loads(store.cipher.decrypt(rows[0][0]))
            if former != name and (now - used_at < NAME_HELD or is_counted(former)):
                return str(former)
            if former == name and now - used_at < NAME_HELD / 60:  # most requests write nothing
                return name
            sql, values = "UPDATE threadline_secrets SET body = ? WHERE name = ? AND body = ?", [body, key, rows[0][0]]
        else:
            sql, values = (
                "INSERT INTO threadline_secrets (body, name) VALUES (?, ?) ON CONFLICT DO NOTHING",
                [body, key],
            )
        with store.db.transaction() as transaction:
            if transaction.execute(sql, values):
                return name
