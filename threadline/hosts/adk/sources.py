"""ADK's stored sessions, read without its session services, which create tables when they open a database."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from google.adk.events import Event

from threadline.credentials import masked
from threadline.errors import DefinitionError, Refused, missing_extra
from threadline.hosts.adk import events
from threadline.hosts.adk.memory import app_namespace, user_namespace
from threadline.hosts.adk.saved import Saved
from threadline.hosts.adk.values import encode_state
from threadline.hosts.sqlite_copy import copy_of
from threadline.hosts.stored import Stored
from threadline.journal.values import cut

Query = Callable[[str, Sequence[Any]], list[Any]]
_TABLES = ("sessions", "events", "app_states", "user_states")


def read(source: str, *, app: str | None = None, only: Collection[str] = ()) -> Iterator[Stored]:
    """The sessions of a `DatabaseSessionService` on SQLite or PostgreSQL, or of a `SqliteSessionService`.

    app: whose sessions to take, if the source has several apps'.
    Raises Refused.
    """
    with _opened(source) as (query, columns):
        _check_tables(source, columns)
        app = _choose_app(source, app, [name for (name,) in query("SELECT DISTINCT app_name FROM sessions", ())])
        # Events of one moment come in the order that each service gives them.
        tie = "rowid" if columns["events"].get("timestamp") == "REAL" else "id"
        found = query("SELECT user_id, id FROM sessions WHERE app_name = ? ORDER BY create_time, user_id, id", (app,))
        uses = Counter(id for _, id in found)
        for user, id in found:
            name = id if uses[id] == 1 else f"{user}:{id}"  # ADK's ids are distinct only within a user's
            if not only or name in only:
                try:
                    yield _session(query, name, (app, user, id), tie)
                except (ValueError, TypeError, DefinitionError) as error:
                    yield Stored(name, problem=f"It can't be read: {cut(' '.join(str(error).split()), 300)}")


def _session(query: Query, name: str, key: tuple[str, str, str], tie: str) -> Stored:
    app, user, _ = key
    whose = "app_name = ? AND user_id = ?"
    rows = query(
        f"SELECT id, invocation_id, event_data FROM events WHERE {whose} AND session_id = ? ORDER BY timestamp, {tie}",
        key,
    )
    found = ({**_object(data), "id": id, "invocation_id": invocation} for id, invocation, data in rows)
    forms = [events.dump(Event.model_validate_json(json.dumps(event))) for event in found]

    def state(table: str, where: str, values: Sequence[str]) -> dict[str, Any]:
        rows = query(f"SELECT state FROM {table} WHERE {where}", values)
        return encode_state(_object(rows[0][0])) if rows else {}

    shared = (
        (app_namespace(app), state("app_states", "app_name = ?", (app,))),
        (user_namespace(app, user), state("user_states", whose, (app, user))),
    )
    return Stored(
        name,
        Saved(app, forms, state("sessions", f"{whose} AND id = ?", key)).dump(),
        {"user_id": user},
        [(namespace, item, value) for namespace, values in shared for item, value in values.items()],
    )


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(found := json.loads(value) if isinstance(value, str | bytes) else value, dict):
        raise ValueError("a row holds no JSON object")
    return found


def _check_tables(source: str, columns: dict[str, dict[str, str]]) -> None:
    if missing := [table for table in _TABLES if not columns.get(table)]:
        raise Refused(f'{masked(source)} has no table "{missing[0]}", so it is not a store of ADK\'s sessions.')
    if "event_data" not in columns["events"]:
        raise Refused(
            f"{masked(source)} has ADK's older schema, whose events hold pickles. Make a copy in the present one, "
            "and import that: adk migrate session --source_db_url URL --dest_db_url URL"
        )


def _choose_app(source: str, app: str | None, apps: list[str]) -> str:
    listed = ", ".join(sorted(apps)) or "none"
    if app is None and len(apps) > 1:
        raise Refused(f"{masked(source)} has the sessions of several apps ({listed}). Say which: --app NAME")
    if app is not None and app not in apps:
        raise Refused(f'{masked(source)} has no sessions of an app "{app}". Its apps are: {listed}.')
    return app or next(iter(apps), "")


@contextmanager
def _opened(source: str) -> Iterator[tuple[Query, dict[str, dict[str, str]]]]:
    """A way to query it, and the types of its tables' columns."""
    scheme, is_url, rest = source.partition("://")
    kind = scheme.partition("+")[0] if is_url else "sqlite"
    if kind in ("postgresql", "postgres"):
        with _postgres(f"postgresql://{rest}") as query:
            listing = "SELECT attname, '' FROM pg_attribute WHERE attrelid = to_regclass(?)"
            yield query, {table: dict(query(listing, (table,))) for table in _TABLES}
    elif kind == "sqlite":
        with copy_of(source) as path, closing(sqlite3.connect(path)) as database:

            def query(text: str, values: Sequence[Any]) -> list[Any]:
                return database.execute(text, values).fetchall()

            listing = "SELECT name, type FROM pragma_table_info(?)"
            yield query, {table: dict(query(listing, (table,))) for table in _TABLES}
    else:
        raise Refused(f"ADK's sessions can be imported from SQLite and PostgreSQL, not from {masked(source)}.")


@contextmanager
def _postgres(url: str) -> Iterator[Query]:
    try:
        import psycopg
    except ImportError:
        raise Refused(missing_extra("Importing from PostgreSQL", "postgres")) from None
    try:
        with psycopg.connect(url.replace("?ssl=", "?sslmode="), connect_timeout=10) as connection:  # asyncpg's word
            connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
            yield lambda text, values: connection.execute(text.replace("?", "%s"), values).fetchall()
    except psycopg.Error as error:
        raise Refused(masked(f"{url} can't be read: {error}")) from None
