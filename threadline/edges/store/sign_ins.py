"""What the web servers of one store must agree on: which cookies are signed out, and what each person is called."""

import hashlib
import json
from collections.abc import Callable

from threadline.edges.store import marks
from threadline.edges.store.database import written
from threadline.edges.store.layout import MARKS, SECRETS
from threadline.edges.store.reading import exists, value
from threadline.edges.store.rows import below
from threadline.edges.store.store import Store
from threadline.journal.values import dumps

NAME_HELD = 3600.0  # seconds after its last use, in which a decision may still be on its way

_SIGNED_OUT = "signed out"


def sign_out(store: Store, cookie: str, expires_at: float) -> None:
    """It is remembered until a day after the cookie expires, since the servers' clocks may differ."""
    long_ago = _entry("", store.db.now() - 24 * 3600)
    expired = MARKS.where(kind=_SIGNED_OUT, name=below(long_ago))
    store.db.write([expired.delete(), marks.mark(_SIGNED_OUT, _entry(cookie, expires_at))])


def is_signed_out(store: Store, cookie: str, expires_at: float) -> bool:
    return exists(store.db, MARKS.where(kind=_SIGNED_OUT, name=_entry(cookie, expires_at)))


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
        if saved := value(store.db, SECRETS.where(name=key), "body"):
            former, used_at = json.loads(store.cipher.decrypt(saved))
            if former != name and (now - used_at < NAME_HELD or is_counted(former)):
                return str(former)
            if former == name and now - used_at < NAME_HELD / 60:  # most requests write nothing
                return name
            change = SECRETS.where(name=key, body=saved).update(body=body)
        else:
            change = SECRETS.insert(name=key, body=body)
        if written(store.db, change.expecting(1)):
            return name
