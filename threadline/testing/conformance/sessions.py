"""That what threadline builds on a database works on this one, with journals that the engine has written."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import BaseModel

from threadline.edges.store import Store, open_store, removal
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.memories import Write
from threadline.edges.store.outbox import Outbox, Progress
from threadline.edges.store.scratch import Delta
from threadline.edges.store.tables import move
from threadline.journal.checkpoint import encode_checkpoint
from threadline.logic.programs.context import Context
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.returns import Ask
from threadline.logic.state import State
from threadline.testing.conformance.stores import WithStore, racing
from threadline.testing.serverless.client import local


class _Order(BaseModel):
    text: str = ""
    answer: str = ""


_orders = Graph("orders", _Order)


@_orders.step(start=True)
async def _hold(state: _Order, ctx: Context) -> Ask:
    await ctx.memory.put(("orders",), "last", len(state.text))
    return Ask("Go on?", into="answer")


async def _fill(target: Store) -> None:
    async with local(_orders) as client:
        await client.session("large", _orders, labels={"tenant": "Acme"}).start({"text": "x" * 200_000})
        await client.session("large").fork("fork")
        await client.session("Émile", _orders, labels={"tenant": "other"}).start()
        await client.session("Émile").answer(value="yes")
        for table in client.store.db.tables():
            rows = client.store.db.find(table.where(), *table.columns)
            if rows and table.name != "programs":  # which would show a worker that is up
                target.db.write([table.insert_all([table.named(row) for row in rows])])


def _everything(store: Store) -> dict[str, set[object]]:
    return {table.name: set(store.db.find(table.where(), *table.columns)) for table in store.db.tables()}


class SessionTests(WithStore):
    @pytest.fixture
    def source(self, tmp_path: Path) -> Iterator[Store]:
        """Three sessions in SQLite: one that waits with a large value, its fork, and one that is done."""
        with closing(open_store(f"sqlite:{tmp_path / 'source.db'}")) as source:
            asyncio.run(_fill(source))
            yield source

    def test_a_move_there_and_back_loses_nothing(self, source: Store, store: Store, tmp_path: Path) -> None:
        assert move(source, store)["sessions"] == 3
        with closing(open_store(f"sqlite:{tmp_path / 'back.db'}")) as back:
            move(store, back)
            assert _everything(source) == _everything(store) == _everything(back)

    def test_of_rivals_one_writes_each_checkpoint(self, source: Store, store: Store, store_url: str) -> None:
        journal = source.read("large")

        def append(own: Store, _: int) -> int:
            state, won = State(), 0
            for checkpoint in journal:
                state.add(checkpoint)
                won += own.append(state, checkpoint, encode_checkpoint(checkpoint), "queue")
            return won

        assert sum(racing(store_url, 4, append)) == len(journal)
        assert store.read("large") == journal and store.catalog.get("large") == source.catalog.get("large")

    def test_listings_find_by_status_label_and_part_of_an_id(self, source: Store, store: Store) -> None:
        move(source, store)
        catalog = store.catalog
        assert [view.id for view in catalog.page()] == ["Émile", "fork", "large"]
        assert [view.id for view in catalog.page(status="waiting", after="fork")] == ["large"]
        assert [view.id for view in catalog.page(search="EMI")] == ["Émile"]
        assert catalog.count_by_status() == {"waiting": 2, "done": 1}
        assert catalog.within({}, "acme").count_by_status(search="r") == {"waiting": 2}
        assert sorted(ask.session for ask in catalog.asks()) == ["fork", "large"]
        other = store.within({"tenant": "other"})
        assert (other.head("large"), [view.id for view in other.catalog.page()]) == (None, ["Émile"])

    def test_a_deleted_session_leaves_its_fork_whole_and_no_row(self, source: Store, store: Store) -> None:
        move(source, store)
        assert removal.remove(store, "large") == removal.Removed(["fork"], 0)
        assert store.read("fork") == source.read("fork")
        late = Delta("large", "1", 0, "late")
        assert store.scratch.add_deltas([late, late._replace(session="fork")]) == [late]
        tables = [table for table in store.db.tables() if "session" in table.columns]
        assert [table.name for table in tables if store.db.count(table.where(session="large"))] == []

    def test_exporters_take_every_session_and_record_how_far_they_got(
        self, source: Store, store: Store, store_url: str
    ) -> None:
        move(source, store)
        claims = [claim for own in racing(store_url, 3, lambda own, _: Outbox(own.db).claim("", 10)) for claim in own]
        assert {claim.session for claim in claims} == {"fork", "large", "Émile"}
        Outbox(store.db).record([Progress(claim, claim.seq) for claim in claims])
        assert all(seq == sent for seq, sent in store.db.find(SESSIONS.where(), "seq", "exported"))

    def test_rivals_get_each_version_of_a_memory_once(self, store: Store, store_url: str) -> None:
        def put(own: Store, _: int) -> list[int]:
            return [own.memory.write(Write("put", ("n",), "k", 1)).ref.version for _ in range(10)]

        assert sorted(version for own in racing(store_url, 4, put) for version in own) == list(range(1, 41))
        assert store.memory.write(Write("put", ("n",), "k", 2, if_version=39)).conflict
        assert [saved.version for saved, _ in store.memory.changes(("n",), 39, None)] == [40]
        store.memory.erase(("n",))
        assert (store.memory.get(("n",), "k"), store.memory.uses(("n",), "k")) == (None, [])
