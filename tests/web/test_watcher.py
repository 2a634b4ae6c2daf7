"""What a client's streams cost the store."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, closing

import pytest

from tests.support import until
from tests.web import stores
from threadline import Client
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.scratch import Delta
from threadline.edges.store.tables import whole_rows
from threadline.journal.ids import attempt_id


@pytest.fixture
def client(store_url):
    with closing(Client(store=store_url)) as made:
        yield made


@asynccontextmanager
async def following(client, ids):
    """Yields the events of each stream, once they all wait."""
    seen = [[] for _ in ids]

    async def follow(id, events):
        async for event in client.session(id).stream(follow=True):
            events.append(event)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(follow(*pair)) for pair in zip(ids, seen, strict=True)]
        await until(lambda: sum(len(waiting) for waiting, _ in client.watcher._watches.values()) == len(ids))
        yield seen
        for task in tasks:
            task.cancel()


async def test_idle_streams_make_one_query_a_look_however_many_they_are(client, monkeypatch):
    stores.crowd(client.store, 20)
    ids, counts = [view.id for view in await client.sessions()] * 10, Counter()

    def counted(name, function):
        return lambda *arguments: (counts.update([name]), function(*arguments))[1]

    monkeypatch.setattr(client.store.db, "find", counted("queries", client.store.db.find))
    monkeypatch.setattr(client.watcher, "_look", counted("looks", client.watcher._look))
    for some in (ids[:1], ids):
        async with following(client, some):
            counts.clear()
            await until(lambda: counts["looks"] >= 4)
            assert abs(counts["queries"] - counts["looks"]) <= 1  # a look may be under way at either end
            assert len(client.watcher._watches) == 1
        await until(lambda: not client.watcher._watches)


@pytest.mark.all_stores
async def test_each_stream_gets_its_own_sessions_text_from_its_own_place(client):
    journals = {id: stores.begin(client.store, id).send("Hi") for id in "ab"}

    def write(id, position, text):
        [step] = journals[id].state.under_way.values()
        client.store.scratch.add_deltas([Delta(id, attempt_id(step.id, step.attempts), position, text)])

    def texts(streams):
        return ["".join(event.text for event in events if event.type == "text") for events in streams]

    async with following(client, ["a", "a", "b"]) as streams:
        write("a", 0, "Good ")
        await until(lambda: texts(streams) == ["Good ", "Good ", ""])
        late = await anext(event async for event in client.session("a").stream(follow=True) if event.text)
        assert late.text == "Good "
        write("a", 5, "day")
        write("b", 0, "No")
        await until(lambda: texts(streams) == ["Good day", "Good day", "No"])
        journals["a"].say("Good day!")
        await until(lambda: streams[0][-1].type == streams[1][-1].type == "rest")
        assert texts(streams) == ["Good day!", "Good day!", "No"]


async def test_a_stream_goes_on_when_its_session_is_lost_and_restored(client):
    journal = stores.begin(client.store, "a").send("Hi")
    async with following(client, ["a"]) as [events]:
        [rows] = whole_rows(client.store.db, SESSIONS.where())
        client.store.db.write([SESSIONS.where().delete()])
        await until(lambda: any(not seen.head for waiting, _ in client.watcher._watches.values() for seen in waiting))
        client.store.db.write([SESSIONS.insert_all(rows)])
        journal.say("Back")
        await until(lambda: events[-1].type == "rest")
    assert [event.text for event in events if event.type == "text"] == ["Back"]
