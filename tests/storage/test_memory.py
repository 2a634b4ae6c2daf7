"""Memory as a client has it."""

import asyncio
from contextlib import closing

import pytest

from tests.storage.helpers import contents, lose
from tests.support import cli, cli_json
from threadline import Client
from threadline.edges.devserver.processes import free_port
from threadline.edges.memory.embeddings import EmbeddingFailed
from threadline.edges.memory.matching import matcher
from threadline.edges.store.cipher import new_key
from threadline.errors import MemoryConflict, Refused

all_stores = pytest.mark.all_stores
NS = ("user", "1")


async def keys(memory, *arguments, **options):
    return [item.key for item in await memory.search(*arguments, **options)]


@all_stores
async def test_namespaces_that_look_alike_see_nothing_of_each_other(offline):
    parts = ["1", "10", "%", "_", "1%", "1_", "a.b", "a", "A", "a/b", "a%2Fb", "é", "\0", "1 "]
    spaces = [("user", part) for part in parts] + [("user.1",), ("user/1",), ("users", "1")]
    for space in spaces:
        await offline.memory.put(space, "key", {"owner": space, "text": "same words"})

    for space in spaces:
        assert (await offline.memory.get(space, "key")).value["owner"] == list(space)
        for query in (None, "words"):
            assert [item.namespace for item in await offline.memory.search(space, query)] == [space]
    assert len(await offline.memory.search(("user",), "words", limit=99)) == len(parts)
    assert len(await offline.memory.search((), limit=99)) == len(spaces)


@all_stores
async def test_a_version_is_never_given_out_twice(offline):
    memory = offline.memory
    assert (await memory.put(NS, "k\0", None, if_version=0)).version == 1
    assert (await memory.get(NS, "k\0")).value is None
    assert await memory.delete(NS, "k\0") and not await memory.delete(NS, "k\0")
    assert (await memory.put(NS, "k\0", "expired words", ttl=0, if_version=0)).version == 3
    assert await memory.get(NS, "k\0") is None
    assert await memory.search(NS) == await memory.search(NS, "words") == []
    assert offline.store.memory.expire(dry_run=False) == 1
    with pytest.raises(MemoryConflict, match="doesn't exist"):
        await memory.put(NS, "k\0", "stale", if_version=3)
    assert (await memory.put(NS, "k\0", 2**200, ttl=60, if_version=0)).version == 4
    assert (await memory.get(NS, "k\0")).value == 2**200
    uses = await memory.uses(NS, "k\0")
    assert [(use.session, use.op, use.version) for use in uses] == [
        (None, "put", 1),
        (None, "delete", 2),
        (None, "put", 3),
        (None, "put", 4),
    ]


@all_stores
async def test_one_of_many_conditional_puts_wins(offline, store_url):
    with closing(Client(store=store_url)) as other:
        puts = [client.memory.put(NS, "k", n, if_version=0) for n, client in enumerate([offline, other] * 5)]
        outcomes = await asyncio.gather(*puts, return_exceptions=True)

    [won] = [outcome for outcome in outcomes if not isinstance(outcome, MemoryConflict)]
    assert await offline.memory.get(NS, "k") == won


@all_stores
async def test_search_ranks_by_words_and_follows_another_process(offline, store_url, monkeypatch):
    monkeypatch.setattr("threadline.edges.store.memories._PAGE", 2)
    memory = offline.memory
    await memory.put(NS, "contact", {"kind": "preference", "text": "The customer prefers emails"})
    await memory.put(NS, "diet", {"kind": "fact", "text": "The customer is allergic to nuts"})
    await memory.put((*NS, "orders"), "last", {"kind": "fact", "text": "The customer ordered a café table"})
    assert await keys(memory, NS, "customer email", limit=1) == ["contact"]
    assert await keys(memory, NS, "CAFE") == ["last"]
    assert sorted(await keys(memory, NS, "customer", filter={"kind": "fact"})) == ["diet", "last"]
    assert await keys(memory, NS, filter={"kind": "fact"}, limit=1) == ["last"]
    assert await keys(memory, NS, "unicorns") == []
    (await memory.search(NS, "nuts"))[0].value["text"] = "changed by the caller"
    assert "nuts" in (await memory.search(NS, "nuts"))[0].value["text"]

    with closing(Client(store=store_url)) as other:
        await other.memory.put(NS, "contact", "Prefers the phone")
        await other.memory.delete(NS, "diet")
        await other.memory.put(NS, "more", "A phone number")
        await other.memory.put(("user", "10"), "phone", "Someone else's phone")
    assert await keys(memory, NS, "email nuts") == []
    assert sorted(await keys(memory, NS, "phone")) == ["contact", "more"]

    lose(offline.store)
    assert await keys(memory, NS, "phone") == []


@all_stores
async def test_search_by_meaning_under_encryption_catches_up_on_what_has_no_vector(store_url, model, monkeypatch):
    monkeypatch.setenv("THREADLINE_ENCRYPTION_KEY", new_key())
    with closing(Client(store=store_url)) as plain:
        await plain.memory.put(NS, "allergy", "peanuts cause a rash")
        assert await keys(plain.memory, NS, "peanut") == ["allergy"]
    monkeypatch.setenv("THREADLINE_EMBEDDING_MODEL", "small")
    monkeypatch.setenv("THREADLINE_EMBEDDING_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    with closing(Client(store=store_url)) as cut_off:
        await cut_off.memory.put(NS, "contact", "email is best")
        with pytest.raises(EmbeddingFailed, match="THREADLINE_EMBEDDING_BASE_URL"):
            await cut_off.memory.search(NS, "email")

    monkeypatch.setenv("THREADLINE_EMBEDDING_BASE_URL", model.url)
    for dimensions in ("", "64"):
        monkeypatch.setenv("THREADLINE_EMBEDDING_DIMENSIONS", dimensions)
        with closing(Client(store=store_url)) as client:
            await client.memory.put(NS, "gone", "peanuts cause a rash")
            assert await keys(client.memory, NS, "best email", limit=1) == ["contact"]
            await client.memory.delete(NS, "gone")
            near, far = await client.memory.search(NS, "allergy peanuts cause a rash")
            assert (near.key, far.key) == ("allergy", "contact")
            assert near.score == pytest.approx(1) and far.score < 0.5
            assert b"peanuts" not in contents(client.store) and b"allergy" not in contents(client.store)


@pytest.mark.parametrize(
    ("filter", "matches"),
    [
        ({"n": 1, "on": True}, True),
        ({"n": True}, False),
        ({"n": {"$gt": 0, "$lte": 1.0}}, True),
        ({"name": {"$gt": 0}}, False),
        ({"name": {"$in": ["a", "b"]}}, True),
        ({"deep.x": {"$ne": 2}}, False),
        ({"deep": {"x": 2}}, True),
        ({"absent": None}, True),
        ({"absent": {"$lt": 5}}, False),
    ],
)
def test_filters(filter, matches):
    assert matcher(filter)({"n": 1, "on": True, "name": "b", "deep": {"x": 2}}) is matches


async def test_bad_input_is_refused_and_writes_nothing(offline):
    memory = offline.memory
    for attempt, reason in [
        (memory.put("user", "k", 1), "tuple of strings"),
        (memory.put((), "k", 1), "tuple of strings"),
        (memory.put(("user", 1), "k", 1), "Each part"),
        (memory.put(("u" * 600,), "k", 1), "512 bytes"),
        (memory.put(NS, "", 1), "key"),
        (memory.put(NS, "k", object()), "JSON"),
        (memory.put(NS, "k", "x" * 2**20), "1 MiB"),
        (memory.put(NS, "k", 1, ttl=-1), "ttl"),
        (memory.put(NS, "k", 1, if_version="1"), "if_version"),
        (memory.search(NS, filter={"a": {"$like": 1}}), "no operator"),
        (memory.search(NS, limit=0), "limit"),
    ]:
        with pytest.raises(Refused, match=reason):
            await attempt
    assert await memory.search(()) == []


async def test_the_memory_command(offline, store_url, monkeypatch):
    monkeypatch.setenv("THREADLINE_STORE", store_url)
    saved = await cli_json("memory", "put", "user/a%2Fb", "contact", "--value", '"by email"', "--ttl", "1d")
    assert saved["namespace"] == ["user", "a/b"] and saved["expires_at"]
    got, found, listed, uses, stale = await asyncio.gather(
        cli("memory", "get", "user/a%2Fb", "contact"),
        cli_json("memory", "search", "/", "email"),
        cli("memory", "list"),
        cli("memory", "uses", "user/a%2Fb", "contact"),
        cli("memory", "put", "user/a%2Fb", "contact", "--value", "1", "--if-version", "0"),
    )
    assert got.stdout == "by email\n"
    assert [item["key"] for item in found] == ["contact"]
    assert "user/a%2Fb" in listed.stdout and "a client" in uses.stdout
    assert stale.returncode == 1 and "is at version 1" in stale.stderr
    assert await cli_json("memory", "delete", "user/a%2Fb", "contact") == {"deleted": True}
    assert await offline.memory.search(()) == []
