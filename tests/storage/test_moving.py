"""`threadline move`, between every kind of store."""

from contextlib import ExitStack, closing
from unittest.mock import Mock

import pytest

from tests.postgres import PASSWORD
from tests.storage.helpers import jobs, rows
from tests.support import cli, cli_json
from tests.web import stores
from threadline import Client
from threadline.edges.store import open_store, tables
from threadline.edges.store.cipher import SETTING, new_key
from threadline.edges.store.layout import CHECKPOINTS, PROGRAMS
from threadline.edges.store.tables import move
from threadline.edges.store.workers import ALIVE_FOR, BUSY_FOR, WorkerInfo
from threadline.errors import Refused, StoreError, StoreUnavailable
from threadline.testing import worker

pytestmark = pytest.mark.store("sqlite")


@pytest.mark.other_store
async def test_a_waiting_session_moves_through_every_store_and_is_approved_with_the_same_spans(
    env, mongodb, redis, postgres, sid, monkeypatch
):
    monkeypatch.setenv(SETTING, new_key())
    async with worker(jobs) as first:
        session = first.session(sid, jobs, labels={"tenant": "acme"})
        before = await session.start({"text": "x" * 200_000, "save": ["moved"], "ask": True})
        await session.fork(f"{sid}-fork")
        spans = [span.span_id for span in await session.trace()]
        assert "Stop every worker" in (await cli("move", f"sqlite:{env['THREADLINE_HOME']}/other.db")).stderr
    kept = set(rows(first.store))

    with ExitStack() as stack:
        for server in (mongodb, redis, postgres):
            moved = await cli_json("move", url := stack.enter_context(server.database()))
            assert moved["rows"]["sessions"] == 2 and PASSWORD not in moved["to"]
            assert "holds sessions" in (await cli("move", url)).stderr
            monkeypatch.setenv("THREADLINE_STORE", url)
            client = stack.enter_context(closing(Client()))
            assert set(rows(client.store)) == kept
            assert [span.span_id for span in await client.session(sid).trace()] == spans
            assert len(await client.approvals(labels={"tenant": "acme"})) == 2

        async with worker(jobs):
            after = await client.session(sid).approve()
        assert (after.status, after.state) == ("done", before.state)
        assert set(spans) < {span.span_id for span in await client.session(sid).trace()}
        assert (await client.memory.put(("moved",), "fact", "next")).version == 2


def give_sign_of_life(store, ago):
    at, info = store.db.now() - ago, WorkerInfo("a" * 15, "worker-7", 2)
    program = PROGRAMS.put({"task_queue": "queue", "name": "jobs", "seen_at": at, "body": b""})
    store.db.write([*store.workers.beat("queue", info, at), program])
    return info.id


def test_a_move_waits_out_a_stopped_worker_however_coarse_the_clock(offline, tmp_path, monkeypatch):
    stores.waiting(offline.store, "ticket")
    give_sign_of_life(offline.store, ago=ALIVE_FOR - 0.1)
    now = offline.store.db.now()
    monkeypatch.setattr(offline.store.db, "now", lambda: now)
    with closing(open_store(f"sqlite:{tmp_path / 'target.db'}")) as target:
        assert move(offline.store, target)["sessions"] == 1


def test_a_move_is_refused_while_a_silent_worker_holds_its_lock(offline, tmp_path):
    stores.waiting(offline.store, "ticket")
    lock = offline.store.db.lock(give_sign_of_life(offline.store, ago=2 * BUSY_FOR))
    with closing(open_store(f"sqlite:{tmp_path / 'target.db'}")) as target:
        with pytest.raises(Refused, match=r"worker-7\. Stop every worker"):
            move(offline.store, target)
        lock.release()
        assert move(offline.store, target)["sessions"] == 1


def test_a_move_fails_if_a_worker_came_and_went_during_the_copy(offline, tmp_path, monkeypatch):
    stores.waiting(offline.store, "ticket")
    find = offline.store.db.find

    def visited(rows, *columns):
        if rows.table is CHECKPOINTS:
            give_sign_of_life(offline.store, ago=2 * ALIVE_FOR)
        return find(rows, *columns)

    monkeypatch.setattr(offline.store.db, "find", visited)
    url = f"sqlite:{tmp_path / 'target.db'}"
    with closing(open_store(url)) as target, pytest.raises(Refused, match="Stop every worker"):
        move(offline.store, target)
    with closing(open_store(url)) as target, pytest.raises(StoreError, match="`threadline move` again"):
        target.head("ticket")


def test_a_move_keeps_what_the_target_gained_during_the_wait(offline, tmp_path, monkeypatch):
    stores.waiting(offline.store, "ticket")
    url = f"sqlite:{tmp_path / 'target.db'}"
    with closing(open_store(url)) as target, closing(open_store(url)) as other:
        monkeypatch.setattr(tables, "time", Mock(sleep=lambda _: other.head("new") or stores.waiting(other, "new")))
        with pytest.raises(Refused, match="holds sessions"):
            move(offline.store, target)
        assert other.head("new")


def test_a_move_is_refused_while_the_target_has_a_worker(offline, tmp_path):
    stores.waiting(offline.store, "ticket")
    with closing(open_store(f"sqlite:{tmp_path / 'target.db'}")) as target:
        lock = target.db.lock(give_sign_of_life(target, ago=ALIVE_FOR))
        with pytest.raises(Refused, match=r"target\.db: worker-7"):
            move(offline.store, target)
        lock.release()


def test_a_move_of_a_store_that_was_never_used_is_refused(offline, tmp_path):
    with closing(open_store(f"sqlite:{tmp_path / 'target.db'}")) as target, pytest.raises(Refused, match="nothing to"):
        move(offline.store, target)


def test_a_move_that_is_cut_off_leaves_a_store_that_only_another_move_opens(offline, tmp_path, monkeypatch):
    stores.waiting(offline.store, "ticket")
    url, find = f"sqlite:{tmp_path / 'target.db'}", offline.store.db.find

    def failing(rows, *columns):
        if rows.table is CHECKPOINTS:
            raise StoreUnavailable("It went away.")
        return find(rows, *columns)

    with monkeypatch.context() as patch, closing(open_store(url)) as target, pytest.raises(StoreUnavailable):
        patch.setattr(offline.store.db, "find", failing)
        move(offline.store, target)
    with closing(open_store(url)) as target:
        with pytest.raises(StoreError, match="`threadline move` again"):
            target.head("ticket")
        move(offline.store, target)
    with closing(open_store(url)) as target:
        assert set(rows(target)) == set(rows(offline.store))


def test_a_move_to_another_name_for_the_same_store_is_refused_and_changes_nothing(offline, tmp_path):
    offline.store.scratch.refuse("s", "signal", "kept")
    (tmp_path / "link").symlink_to(tmp_path / "home")
    before = rows(offline.store)
    with (
        closing(open_store(f"sqlite:{tmp_path}/link/threadline.db")) as same,
        pytest.raises(Refused, match="another name"),
    ):
        move(offline.store, same)
    assert rows(offline.store) == before
