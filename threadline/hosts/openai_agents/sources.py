"""Reading the files of the SDK's `SQLiteSession`."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from threadline.errors import Refused
from threadline.hosts.openai_agents.items import as_conversation
from threadline.hosts.openai_agents.saved import Saved
from threadline.hosts.sqlite_copy import copy_of
from threadline.hosts.stored import Stored
from threadline.journal.values import loads


def read(
    source: str, *, sessions_table: str = "agent_sessions", messages_table: str = "agent_messages"
) -> Iterator[Stored]:
    """source: a path, or a sqlite:/// URL. The tables are named as for `SQLiteSession`."""
    try:
        with copy_of(source) as copy, closing(sqlite3.connect(copy)) as database:
            database.text_factory = lambda data: data.decode(errors="surrogateescape")
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            if missing := [name for name in (sessions_table, messages_table) if name not in tables]:
                raise Refused(
                    f"{source} has no table {missing[0]}, so it isn't a SQLiteSession's file, or its tables have other "
                    f"names. It has: {', '.join(tables) or 'none'}."
                )
            yield from _sessions(database, sessions_table, messages_table, "message_structure" in tables)
    except sqlite3.Error as error:
        raise Refused(f"{source} can't be read as a SQLiteSession's file: {error}.") from None


def _sessions(database: sqlite3.Connection, sessions: str, messages: str, has_branches: bool) -> Iterator[Stored]:
    sessions, messages = ('"{}"'.format(name.replace('"', '""')) for name in (sessions, messages))
    ids = database.execute(f"SELECT session_id FROM {sessions} UNION SELECT session_id FROM {messages} ORDER BY 1")
    query = f"SELECT id, message_data FROM {messages} WHERE session_id = ? ORDER BY id"
    branches = "SELECT count(DISTINCT branch_id) FROM message_structure WHERE session_id = ?"
    for (id,) in ids.fetchall():
        if has_branches and database.execute(branches, [id]).fetchone()[0] > 1:
            yield Stored(str(id), problem="it has several branches, and the file doesn't say which is in use")
        else:
            yield _stored(str(id), database.execute(query, [id]).fetchall())


def _stored(id: str, rows: list[tuple[int, Any]]) -> Stored:
    items = []
    for number, data in rows:
        try:
            item = loads(data)
        except (ValueError, TypeError):
            return Stored(id, problem=f"its item {number} isn't JSON")
        if isinstance(item, dict) and "__enc__" in item:
            return Stored(id, problem="its items are encrypted")
        if not isinstance(item, dict) or not {"role", "type"} & item.keys():
            return Stored(id, problem=f"its item {number} isn't a conversation item")
        items.append(item)
    try:
        as_conversation(items)
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        return Stored(id, problem=f"one of its items is incomplete ({error!r})")
    return Stored(id, Saved(items).form())
