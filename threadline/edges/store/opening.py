"""Opening the store that a URL names. A database's driver is imported only when it is used."""

from functools import partial

from threadline.edges import settings
from threadline.edges.store import marks
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Check, Database
from threadline.edges.store.store import Store
from threadline.errors import SettingError


def open_store(url: str | None = None) -> Store:
    """Nothing is read until it is used. The first use creates or migrates the tables."""
    cipher = Cipher.from_env()
    return Store(open_database(url or settings.store_url(), partial(marks.check_keys, cipher)), cipher)


def open_database(url: str, check: Check) -> Database:
    scheme, _, rest = url.partition(":")
    if scheme == "sqlite":
        from threadline.edges.store.sqlite import Sqlite

        return Sqlite.from_url(rest, check)
    if scheme in ("postgresql", "postgres"):
        try:
            from threadline.edges.store.postgres import Postgres
        except ImportError:
            raise SettingError(
                'A PostgreSQL store needs psycopg. Install threadline with the "postgres" extra.'
            ) from None

        return Postgres(url, check)
    raise SettingError("THREADLINE_STORE must be a sqlite: or postgresql: URL, such as sqlite:////data/threadline.db.")
