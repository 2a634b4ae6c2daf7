"""Writes that share a commit, and those that must reach the disk."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import until
from threadline import Client

MARK = "INSERT INTO marks (kind, name) VALUES ('test', ?)"
MARKED = "SELECT name FROM marks WHERE kind = 'test' ORDER BY name"


@pytest.fixture
def together(offline):
    """Makes writes wait behind one that is under way, and gives what became of each."""
    db, began, go = offline.store.db, threading.Event(), threading.Event()

    async def together(*writes):
        with ThreadPoolExecutor(1 + len(writes)) as pool:
            pool.submit(db.commit, lambda _: began.set() or go.wait(), False)
            await asyncio.to_thread(began.wait)
            futures = [pool.submit(db.commit, *write) for write in writes]
            await until(lambda: len(db._grouping._waiting) == len(writes))
            go.set()
        return [future.exception() or future.result() for future in futures]

    return together


@pytest.mark.store("sqlite")
async def test_writes_that_wait_share_a_commit_which_is_durable_if_any_must_be(together, offline):
    def write(name):
        def work(transaction):
            transaction.execute(MARK, (name,))
            return transaction.query("PRAGMA synchronous")[0][0], offline.store.db.query(MARKED)

        return work

    assert await together((write("a"), False), (write("b"), True), (write("c"), False)) == [(2, [])] * 3
    assert offline.store.db.commit(write("d"), False) == (1, [("a",), ("b",), ("c",)])


@pytest.mark.store("sqlite")
async def test_one_that_fails_leaves_nothing_and_takes_no_other_along(together, offline):
    def write(name):
        return lambda transaction: transaction.execute(MARK, (name,)) / (name != "b"), False

    first, second, third = await together(*map(write, "abc"))
    assert (first, type(second), third) == (1, ZeroDivisionError, 1)
    assert offline.store.db.query(MARKED) == [("a",), ("c",)]


@pytest.mark.store("postgresql")
@pytest.mark.parametrize(("servers", "ours"), [("off", "local"), ("remote_apply", "remote_apply")])
def test_postgresql_waits_for_the_disk_whatever_its_setting_and_never_for_less(store_url, monkeypatch, servers, ours):
    monkeypatch.setenv("PGOPTIONS", f"-c synchronous_commit={servers}")
    db = (client := Client(store=store_url)).store.db
    found = [db.commit(lambda writing: writing.query("SHOW synchronous_commit")[0][0], d) for d in (True, False)]
    client.close()
    assert found == [ours, servers]
