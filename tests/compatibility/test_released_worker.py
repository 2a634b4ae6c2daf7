"""The released commit, installed and run beside today's code on one store and task queue."""

import asyncio
import os
from itertools import count

import pytest

from tests.compatibility import ledger
from tests.compatibility.next_release import NEXT, NEXT_FORMAT
from tests.support import ROOT, cli, cli_json, entries, notes, until
from threadline.errors import Refused
from threadline.journal.formats import FORMATS

pytestmark = pytest.mark.fleet

THREAD_ID = "langsmith.metadata.thread_id"

# Short histories, so that sessions also continue as new under one release and go on under the other.
APP = """
    from tests.compatibility.ledger import form, payer
    from threadline import Threadline

    plugin = Threadline(payer, form, max_history_events=50)
"""


class Release:
    def __init__(self, code, deploy, folder):
        self.code, self._deploy, self._folder = str(code), deploy, folder
        self._env = {"PYTHONPATH": os.pathsep.join([str(code), str(ROOT)])}

    def worker(self):
        return self._deploy(APP, env=self._env, cwd=self._folder)

    async def cli(self, *arguments):
        return await cli(*arguments, env=os.environ | self._env, cwd=self._folder)

    async def json(self, *arguments):
        return await cli_json(*arguments, env=os.environ | self._env, cwd=self._folder)

    def ran(self, name):
        return [item for item in notes(name) if item["code"].startswith(f"{self.code}/threadline")]


@pytest.fixture
def releases(released, deploy, model, tmp_path):
    model.script = ledger.script
    return {"released": Release(released, deploy, tmp_path), "today": Release(ROOT, deploy, tmp_path)}


def without_thread_ids(value):
    """The release gave one only to a trace's root."""
    if isinstance(value, list):
        kept = (item for item in value if not isinstance(item, dict) or item.get("key") != THREAD_ID)
        return list(map(without_thread_ids, kept))
    return {key: without_thread_ids(item) for key, item in value.items()} if isinstance(value, dict) else value


def without_additions(new, old):
    """Keys that came after the release, where they say nothing."""
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    implied = [("count", 1), ("agent", old.get("program"))]
    kept = {key: item for key, item in new.items() if key in old or (item and (key, item) not in implied)}
    return {key: without_additions(item, old.get(key)) for key, item in kept.items()}


async def assert_both_read_the_same(releases, session):
    for command in ("show", "history", "trace", "verify"):
        old, new = await asyncio.gather(*(release.json(command, session) for release in releases.values()))
        assert without_thread_ids(old) == without_thread_ids(without_additions(new, old))
    assert new["findings"] == [] and new["in_history"] == new["checkpoints"]


async def until_continued_as_new(session):
    handle = session.client.temporal.get_workflow_handle(session.id)
    run = (await handle.describe()).run_id
    while (await handle.describe()).run_id == run:
        await session.edit({"context": {"padding": (await session.view()).checkpoint}})


@pytest.mark.parametrize(
    ("order", "store_url"),
    [(("released", "today"), "sqlite"), (("today", "released"), "postgresql")],
    ids=["released first", "today first"],
    indirect=["store_url"],
)
async def test_waiting_sessions_pass_from_one_release_to_the_other_and_back(order, releases, client, sid):
    first, second = (releases[name] for name in order)
    session, graph = client.session(sid), f"{sid}-graph"
    worker = first.worker()  # and so its release makes the store
    await first.json("send", sid, "Pay twice", "--program", "payer")
    await client.session(graph, "form").start({"attachment": "x" * 200_000})
    await until_continued_as_new(session)

    worker.kill()
    worker = second.worker()
    assert (await first.json("approve", sid, "--arguments", '{"amount": 60}'))["asks"][0]["id"] == "a2"
    await second.json("answer", graph, "--value", '"one"')
    await until_continued_as_new(session)

    worker.kill()
    first.worker()
    assert (await second.json("approve", sid))["reply"] == "Done."
    assert (await first.json("answer", graph, "--value", '"two"'))["status"] == "done"

    assert [[item["amount"] for item in release.ran("pay")] for release in (second, first)] == [[60], [200]]
    assert [item["saw"] for item in second.ran("two")] == [[200_000, "one"]] and len(notes()) == 4
    assert (await client.memory.get(("paid",), sid)).value == [60, 200]
    assert await entries(session, "ignored") == [] and len(await entries(session, "defined")) == 1
    for id in (sid, graph):
        await assert_both_read_the_same(releases, id)


@pytest.mark.store("postgresql")
async def test_both_releases_serve_one_queue_at_once(releases, client, sid):
    for release in releases.values():
        release.worker()

    async def pay_twice(number):
        session = client.session(f"{sid}-{number}", "payer")
        await session.send("Pay twice")
        await session.approve("a1")
        assert (await session.reject("a2", "Once is enough")).reply == "Done."
        assert await entries(session, "ignored") == [] and await entries(session, "faulted") == []
        return session.id

    numbers, done = count(), []
    while not all(release.ran("pay") for release in releases.values()):
        done += await asyncio.gather(*(pay_twice(next(numbers)) for _ in range(6)))
    assert sorted((item["session"], item["amount"]) for item in notes("pay")) == [(id, 100) for id in sorted(done)]
    for release in releases.values():
        await assert_both_read_the_same(releases, release.ran("pay")[0]["session"])
        assert await release.json("patterns") == []
    await releases["released"].json("delete", done[0])
    assert len(await client.sessions()) == len(done) - 1


async def test_a_client_refuses_to_send_what_the_released_worker_would_use_up(releases, client, sid, monkeypatch):
    old, session = releases["released"].worker(), client.session(sid, "payer")
    await session.send("Pay twice")
    monkeypatch.setitem(FORMATS, NEXT, NEXT_FORMAT)
    with pytest.raises(Refused, match=rf"reject.reason needs format {NEXT}.*threadline 1\.0.*Upgrade or stop it"):
        await session.reject("a1", "Too much")
    assert [ask.id for ask in (await session.reject("a1")).asks] == ["a2"]  # the same signal, with no new feature

    def live():
        return {worker.name for worker in client.store.workers.live(client.task_queue)}

    new = releases["today"].worker()
    await until(lambda: len(live()) == 2)
    old.kill()
    await until(lambda: [name.partition("@")[0] for name in live()] == [str(new.pid)])
