"""LangGraph's four savers on real servers, each with a way to see all that it has stored, and graphs to fill them."""

import operator
import sqlite3
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import psycopg
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from tests.mongodb import MongoDB
from tests.redis_server import Redis, stand_in_for_json

built = []


@dataclass
class Invoice:
    id: str
    amount: int

    def __post_init__(self):
        built.append(self.id)


class Batch(TypedDict, total=False):
    amounts: list[int]
    invoice: Invoice
    tags: set[str]
    scan: bytes
    paid: Annotated[list[str], operator.add]


class One(TypedDict, total=False):
    invoice: Invoice
    paid: Annotated[list[str], operator.add]


class Paid(TypedDict):
    paid: Annotated[list[str], operator.add]


def payables(saver=None, ran=None):
    """It pays each invoice in a subgraph, which asks first about those over 100."""
    ran = [] if ran is None else ran

    def load(state):
        return {"invoice": Invoice("first", state["amounts"][0]), "tags": {"eu"}, "scan": b"\0\xff"}

    def check(state):
        ran.append(f"check {state['invoice'].id}")

    def pay(state):
        invoice = state["invoice"]
        answer = interrupt(f"Pay {invoice.amount}?") if invoice.amount > 100 else "small"
        ran.append(f"pay {invoice.id}")
        return {"paid": [f"{invoice.id}: {answer}"]}

    def close(state):
        return {"paid": [f"{state['invoice']} {state['tags']} {state['scan']}"]}

    def each(state):
        return [Send("one", {"invoice": Invoice(f"r{n}", amount)}) for n, amount in enumerate(state["amounts"])]

    one = StateGraph(One, output_schema=Paid).add_sequence([check, pay]).add_edge(START, "check").compile()
    graph = StateGraph(Batch).add_node(load).add_node("one", one).add_node(close)
    graph.add_edge(START, "load").add_conditional_edges("load", each, ["one"]).add_edge("one", "close")
    return graph.compile(saver)


def thread(id):
    return {"configurable": {"thread_id": id}}


@dataclass
class Theirs:
    saver: Any
    url: str
    contents: Callable[[], Any]


@pytest.fixture(scope="session")
def mongodb():
    with MongoDB(replica_set=False) as running:
        yield running


@pytest.fixture(scope="session")
def redis_server():
    with Redis(settings="") as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres", "mongo", "redis"])
def theirs(request):
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture
def on_sqlite(tmp_path):
    """Its connection stays open, so what it has written is only in the log."""
    (folder := tmp_path / "their files").mkdir()
    with closing(sqlite3.connect(folder / "graph.db", check_same_thread=False)) as connection:
        yield Theirs(
            SqliteSaver(connection),
            str(folder / "graph.db"),
            lambda: {p.name: p.read_bytes() for p in folder.iterdir()},
        )


@pytest.fixture
def on_postgres(postgres):
    from langgraph.checkpoint.postgres import PostgresSaver

    def contents():
        with psycopg.connect(url) as connection:
            names = connection.execute("SELECT relname, relkind FROM pg_class WHERE relname LIKE 'checkpoint%'")
            return {
                name: kind == "r" and connection.execute(f"SELECT xmin, * FROM {name} ORDER BY ctid").fetchall()
                for name, kind in names.fetchall()
            }

    with postgres.database() as url, PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        saver.conn.execute("DELETE FROM checkpoint_migrations WHERE v > 7")  # which another setup would put back
        yield Theirs(saver, url, contents)


@pytest.fixture
def on_mongo(mongodb):
    from langgraph.checkpoint.mongodb import MongoDBSaver

    def contents():
        found = (saver.db[name] for name in saver.db.list_collection_names())
        return {each.name: (each.index_information(), list(each.find())) for each in found}

    with MongoDBSaver.from_conn_string(mongodb.url(), name := uuid.uuid4().hex) as saver:
        saver.checkpoint_collection.drop_indexes()  # which another saver would put back
        yield Theirs(saver, mongodb.url(name), contents)


@pytest.fixture
def on_redis(redis_server, monkeypatch):
    from langgraph.checkpoint.redis import RedisSaver
    from redis import Redis

    stand_in_for_json(monkeypatch)
    with Redis.from_url(redis_server.url()) as client:
        client.flushall()
        saver = RedisSaver(redis_client=client, ttl={"default_ttl": 60})
        for index in (saver.checkpoints_index, saver.checkpoint_writes_index):
            monkeypatch.setattr(index, "create", lambda **_: None)  # there is no search module either
        saver.setup()
        yield Theirs(
            saver,
            redis_server.url(),
            lambda: {key: (client.dump(key), client.pexpiretime(key)) for key in client.scan_iter()},
        )
