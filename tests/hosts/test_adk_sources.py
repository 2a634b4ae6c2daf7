"""Sessions that ADK's own services have stored, brought over."""

import sqlite3
from contextlib import closing

import pytest
from google.adk.agents import LlmAgent
from google.adk.sessions import DatabaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool, ToolContext

from tests.hosts.adk_support import Alone, script, scripted
from threadline.errors import Refused
from threadline.hosts import host
from threadline.hosts.adk.sources import read
from threadline.hosts.importing import import_threads
from threadline.testing import ToolCall, worker

pytestmark = pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL:UserWarning")


@pytest.fixture(params=["file", "sqlite", "postgresql"])
async def source(request, tmp_path):
    """A source, and the service that writes it."""
    (folder := tmp_path / "source").mkdir()
    if request.param == "file":
        yield str(folder / "adk.db"), SqliteSessionService(str(folder / "adk.db"))
    elif request.param == "sqlite":
        async with DatabaseSessionService(url := f"sqlite+aiosqlite:///{folder}/adk.db") as service:
            yield url, service
    else:
        with request.getfixturevalue("postgres").database() as url:
            async with DatabaseSessionService(url := url.replace("postgresql:", "postgresql+psycopg:")) as service:
                yield url, service


async def test_sessions_go_on_here_as_they_would_there(source, env, model, sid, tmp_path):
    url, service = source
    paid = []

    def pay(amount: int, tool_context: ToolContext) -> str:
        paid.append(amount)
        return "paid"

    tools = [FunctionTool(pay, require_confirmation=True)]
    desk = LlmAgent(name="desk", model=scripted(model), instruction="desk {plan} {user:name} {app:shop}", tools=tools)
    model.script = script({"desk": ["Hello.", ToolCall("pay", '{"amount": 5}', id="c"), "Paid.", "Bye."]})
    state = {"plan": "gold", "user:name": "Dana", "app:shop": "Acme"}
    idle, waiting = (Alone(desk, service, id=id, state=state) for id in ("idle", "waiting"))
    await idle.send("Hi")
    await waiting.send("Pay")

    def files():
        return {path: path.read_bytes() for path in (tmp_path / "source").iterdir()}

    before = files()
    async with worker(host("desk", desk)) as client:
        report = await import_threads(client, "desk", url, prefix=sid)
        assert (report.imported, report.memories, report.failed, files()) == (2, 2, [], before)
        here = client.session(f"{sid}idle"), client.session(f"{sid}waiting")
        view = await here[0].wait()
        assert (view.status, view.state["state"], len(view.state["messages"])) == ("idle", {"plan": "gold"}, 2)
        assert (await here[1].wait()).asks[0].tool == "pay" and not paid
        assert [(await here[1].approve()).reply, (await here[0].send("Bye")).reply, paid] == ["Paid.", "Bye.", [5]]
    await waiting.respond(confirmed=True)
    await idle.send("Bye")
    asked = [request.body for request in model.requests]
    assert asked[2:4] == asked[4:]


@pytest.mark.parametrize("confirms", [False, True])
async def test_a_session_that_was_cut_off_in_a_call_asks_first(confirms, env, model, sid, tmp_path):
    def pay(amount: int):
        raise ConnectionError

    desk = LlmAgent(name="desk", model=scripted(model), tools=[FunctionTool(pay, require_confirmation=confirms)])
    model.script = [ToolCall("pay", '{"amount": 5}', id="c"), "I will check."]
    alone = Alone(desk, SqliteSessionService(path := str(tmp_path / "adk.db")))
    with pytest.raises(ConnectionError):
        await alone.send("Pay")
        await alone.respond(confirmed=True)
    async with worker(host("desk", desk)) as client:
        await import_threads(client, "desk", path, prefix=sid)
        (ask,) = (await client.session(f"{sid}s").wait()).asks
        assert "before the end of pay" in ask.question
        assert (await client.session(f"{sid}s").approve()).reply == "I will check."
    assert "may or may not" in model.requests[-1].messages[-1]["content"]


async def test_apps_and_users_are_kept_apart_and_a_bad_row_spoils_one_session(tmp_path):
    service = SqliteSessionService(path := str(tmp_path / "adk.db"))
    for app, user, id in [("desk", "dana", "1"), ("desk", "eli", "1"), ("desk", "eli", "2"), ("shop", "dana", "3")]:
        await service.create_session(app_name=app, user_id=user, session_id=id, state={"user:name": user})
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE sessions SET state = 'torn' WHERE id = '2'")
    for options, words in [({}, r"several apps \(desk, shop\)"), ({"app": "x"}, 'no sessions of an app "x"')]:
        with pytest.raises(Refused, match=words):
            list(read(path, **options))
    dana, eli, torn = read(path, app="desk")
    assert (dana.id, eli.id, eli.context) == ("dana:1", "eli:1", {"user_id": "eli"})
    assert eli.memories == [(("adk", "desk", "user", "eli"), "name", "eli")] and "can't be read" in torn.problem


def test_what_is_no_source_is_refused(tmp_path):
    for name, tables in [("other", ["notes"]), ("old", ["sessions", "events", "app_states", "user_states"])]:
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.executescript("".join(f"CREATE TABLE {table} (id TEXT);" for table in tables))
    for source, words in [
        (tmp_path / "missing", "There is no file"),
        (tmp_path / "other", 'no table "sessions"'),
        (tmp_path / "old", "adk migrate session"),
        ("mysql://me:secret@localhost/adk", "from SQLite and PostgreSQL"),
        (f"postgresql://me:secret@/adk?host={tmp_path}", "can't be read"),
    ]:
        with pytest.raises(Refused, match=words) as refused:
            list(read(str(source)))
        assert "secret" not in str(refused.value)
    assert not (tmp_path / "missing").exists()
