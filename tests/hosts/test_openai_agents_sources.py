"""Reading the files of the Agents SDK's SQLiteSession."""

import sqlite3
from contextlib import closing

import pytest
from agents import Agent, Runner, SQLiteSession, function_tool

from threadline import host
from threadline.errors import Refused
from threadline.hosts.importing import import_threads
from threadline.hosts.openai_agents.sources import read
from threadline.testing import Answer, call, worker

HELLO = {"role": "user", "content": "Hello"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


async def test_an_imported_conversation_goes_on_as_it_would_have(env, model, tmp_path, sid, monkeypatch):
    monkeypatch.setattr("agents.models.openai_provider._http_client", None)  # it is tied to one event loop

    @function_tool
    def fare() -> int:
        return 120

    agent, config = Agent("a", model="m", tools=[fare]), {"tracing_disabled": True}
    model.script = [Answer("", [call("fare")], reasoning="Hm."), "It is 120.", "Yes.", "Yes."]
    theirs = SQLiteSession(sid, tmp_path / "theirs.db")
    await Runner.run(agent, "How much?", session=theirs, run_config=config)
    async with worker(host("app", agent, stream=False)) as client:
        assert (await import_threads(client, "app", str(tmp_path / "theirs.db"))).imported == 1
        session = client.session(sid)
        await session.wait()
        assert [m["role"] for m in (await session.state())["messages"]] == ["user", "assistant", "tool", "assistant"]
        assert (await session.send("Sure?")).reply == "Yes."
    await Runner.run(agent, "Sure?", session=theirs, run_config=config)
    theirs.close()
    assert model.requests[-2].body == model.requests[-1].body


async def test_items_that_are_only_in_the_log_are_read_and_nothing_is_written(tmp_path):
    theirs = SQLiteSession("one", tmp_path / "s.db", sessions_table="chats", messages_table="lines")
    await theirs.add_items([HELLO])
    before = contents(tmp_path)
    assert before["s.db-wal"]
    (found,) = read(str(tmp_path / "s.db"), sessions_table="chats", messages_table="lines")
    assert (found.id, found.saved["items"]) == ("one", [HELLO]) and contents(tmp_path) == before
    with pytest.raises(Refused, match=r"no table agent_sessions.*chats, lines"):
        list(read(str(tmp_path / "s.db")))
    theirs.close()


async def test_a_session_that_cannot_be_read_is_named_and_the_others_are_read(tmp_path):
    stored = {"a": [HELLO], "b": [{"__enc__": 1}], "c": [{"type": "function_call_output"}, 7], "d": [HELLO]}
    for id, items in stored.items():
        with closing(SQLiteSession(id, tmp_path / "s.db")) as theirs:
            await theirs.add_items(items)
    with closing(sqlite3.connect(tmp_path / "s.db")) as database, database:
        database.execute("UPDATE agent_messages SET message_data = '{' WHERE session_id = 'd'")
    assert [found.problem for found in read(str(tmp_path / "s.db"))] == [
        None,
        "its items are encrypted",
        "its item 4 isn't a conversation item",
        "its item 5 isn't JSON",
    ]


def test_a_wrong_file_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database, though long enough to be taken for one.")
    for name, message in [("notes.txt", "not a SQLite database"), ("missing.db", "no file")]:
        with pytest.raises(Refused, match=message):
            list(read(str(tmp_path / name)))
    assert list(contents(tmp_path)) == ["notes.txt"]
