"""`threadline move`, between every kind of store."""

from contextlib import ExitStack, closing

import pytest

from tests.postgres import PASSWORD
from tests.storage.helpers import jobs, rows
from tests.support import cli, cli_json
from tests.web import stores
from threadline import Client
from threadline.edges.store import open_store
from threadline.edges.store.cipher import SETTING, new_key
from threadline.edges.store.layout import CHECKPOINTS
from threadline.edges.store.tables import move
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
