"""Opening the store that a URL names. A database's driver is imported only when it is used."""

from importlib import import_module
from typing import Any, NamedTuple

from threadline.edges import settings
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Check, Database
from threadline.edges.store.marks import Admission
from threadline.edges.store.store import Store
from threadline.errors import SettingError, missing_extra

_ENTRY_POINTS = "threadline.stores"


class _Kind(NamedTuple):
    module: str  # under this package
    name: str  # of its class
    title: str
    extra: str


_POSTGRESQL = _Kind("sql.postgres", "Postgres", "PostgreSQL", "postgres")
_MONGODB = _Kind("mongodb.database", "MongoDB", "MongoDB", "mongodb")
_REDIS = _Kind("redis.database", "Redis", "Redis", "redis")
_SERVERS = {
    **dict.fromkeys(("postgresql", "postgres"), _POSTGRESQL),
    **dict.fromkeys(("mongodb", "mongodb+srv"), _MONGODB),
    **dict.fromkeys(("redis", "rediss"), _REDIS),
}


def open_store(url: str | None = None) -> Store:
    """Nothing is read until it is used. The first use creates or migrates the tables."""
    admission = Admission(cipher := Cipher.from_env())
    return Store(open_database(url or settings.store_url(), admission), cipher, admission)


def open_database(url: str, check: Check) -> Database:
    scheme, _, rest = url.partition(":")
    if scheme == "sqlite":
        from threadline.edges.store.sql.sqlite import Sqlite

        return Sqlite.from_url(rest, check)
    opened: Database = _opener(scheme)(url, check)
    return opened


def _opener(scheme: str) -> Any:
    if kind := _SERVERS.get(scheme):
        try:
            return getattr(import_module(f"{__package__}.{kind.module}"), kind.name)
        except ImportError:
            raise SettingError(missing_extra(f"A {kind.title} store", kind.extra)) from None
    from importlib.metadata import entry_points

    for found in entry_points(group=_ENTRY_POINTS, name=scheme):
        return found.load()
    raise SettingError(
        "A store, whether given or in THREADLINE_STORE, must be a sqlite:, postgresql:, mongodb: or redis: URL, "
        "such as sqlite:////data/threadline.db."
    )
