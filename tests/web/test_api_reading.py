"""The API's reads, errors and limits, over stores that no worker serves."""

import asyncio
import json
from contextlib import closing
from urllib.parse import quote

import pytest
from pydantic_core import to_jsonable_python

from tests.web import stores
from tests.web.calls import api_of, failure, pages
from threadline import Client
from threadline.edges.devserver.processes import free_port
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.web.api.bodies import MAX_VALUES

JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def api(client):
    async with api_of(client) as http:
        yield http


async def test_replies_are_the_json_of_the_python_calls(api, client):
    stores.waiting(client.store, "ticket")
    session = client.session("ticket")
    for path, wanted in [
        ("/sessions", await client.sessions()),
        ("/sessions?status=idle", []),
        ("/sessions?after=ticket", []),
        ("/approvals", await client.approvals()),
        ("/sessions/ticket", await session.view()),
        ("/sessions/ticket/state?at=2", await session.state(2)),
        ("/sessions/ticket/history?field=messages", await session.history("messages")),
    ]:
        assert (await api.get(path)).json() == to_jsonable_python(wanted), path


async def test_any_id_can_be_named(api, client):
    ids = ["a", "a/state", "a%2Fstate", "/", "b//c/", "é ?#&+", "-", "..", "x" * 200]
    for id in ids:
        stores.begin(client.store, id).send(id)
    for id in ids:
        assert (await api.get("/sessions/-", params={"session": id})).json()["id"] == id
        if id != "..":
            state = await api.get(f"/sessions/{quote(id, safe='')}/state")
            assert state.json()["messages"][0]["content"] == id
    for path in ("%0A", "%FF", "%20a", "x" * 201, "a?session=b"):
        assert failure(await api.get(f"/sessions/{path}")) == (422, "invalid"), path


@pytest.mark.all_stores
async def test_following_the_links_gives_everything_once(api, client):
    stores.crowd(client.store, 11)
    stores.begin(client.store, "a/b").send("Three refunds").say("", "refund", "refund", "refund")
    session, path = client.session("a/b"), "/sessions/a%2Fb"
    listed = await pages(api, "/sessions?limit=5&search=ticket")
    assert [len(page) for page in listed] == [5, 5, 1] and len({view["id"] for page in listed for view in page}) == 11
    asks = [(ask["session"], ask["id"]) for page in await pages(api, "/approvals?limit=2") for ask in page]
    assert len(asks) == 6 and set(asks) == {(ask.session, ask.id) for ask in await client.approvals()}
    history = await pages(api, f"{path}/history?limit=1")
    assert [page[0]["id"] for page in history] == [checkpoint.id for checkpoint in await session.history()]
    traces = [page["resourceSpans"][0]["scopeSpans"][0] for page in await pages(api, f"{path}/trace?limit=1")]
    assert [scope["spans"][0]["spanId"] for scope in traces] == [span.span_id for span in await session.trace()]


async def test_a_page_of_approvals_misses_none_when_earlier_ones_are_decided(api, client):
    journals = [stores.waiting(client.store, f"t{n}") for n in range(3)]
    first = await api.get("/approvals?limit=1")
    journals[0].signal("reject", ask="a1")
    assert (await api.get(first.url.join(first.links["next"]["url"]))).json()[0]["session"] == "t1"


async def test_every_error_has_one_shape_and_a_fitting_status(api, client):
    stores.waiting(client.store, "ticket").signal("reject", ask="a1")
    for path, wanted in [
        ("/nowhere", (404, "not_found")),
        ("/sessions/nobody", (404, "not_found")),
        ("/sessions/nobody/events", (404, "not_found")),
        ("/sessions/ticket/state?at=99", (404, "not_found")),
        ("/sessions/ticket/resume", (405, "method_not_allowed")),
        ("/sessions/ticket/events?cursor=99.0.0.0", (409, "refused")),
        ("/sessions/ticket/events?cursor=odd", (422, "invalid")),
        ("/sessions?limit=1001", (422, "invalid")),
        ("/sessions?stauts=failed", (422, "invalid")),
        ("/sessions?status=failed&status=waiting", (422, "invalid")),
        ("/sessions/-?session=%FF", (422, "invalid")),
        ("/sessions?after=deleted", (404, "not_found")),
        (str(api.base_url).rstrip("/"), (404, "not_found")),
    ]:
        assert failure(await api.get(path)) == wanted, path
    for route, body, status, said in [
        ("messages", b"{", 400, "not JSON"),
        ("messages", b'"\xff"', 400, "UTF-8"),
        ("messages", b"[]", 422, "body"),
        ("messages", b'{"text": " "}', 422, "needs some text"),
        ("messages", b'{"text": "\\ud800"}', 422, "surrogate"),
        ("messages", b'{"text": "Hi", "program": "other"}', 409, 'runs "support"'),
        ("start", b"{}", 409, "runs an agent"),
        ("cancel?wiat=0", b"{}", 422, "It takes: session, wait"),
        ("notify", b'{"event": "e", "value": NaN}', 422, "NaN"),
        ("notify", b'{"event": "e", "value": %s}' % (b"[" * 200 + b"]" * 200), 422, "nested"),
        ("fork", b'{"new_id": "ticket"}', 409, "exists already"),
        ("fork", b'{"new_id": "new", "checkpoint": 99}', 404, "no checkpoint 99"),
        ("asks/a1/approve", b"", 409, "settled already"),
        ("asks/a7/approve", b"", 404, "has no ask a7"),
    ]:
        response = await api.post(f"/sessions/ticket/{route}", content=body, headers=JSON)
        assert failure(response)[0] == status and said in response.json()["message"], (route, body)


async def test_a_body_sets_no_key_of_the_senders_and_holds_no_tag(api, client):
    stores.joke(client.store, "graph", "One")
    for key in ("exact", "id", "at", "receipt", "$format", "$large", "$same", "inputs"):
        response = await api.post("/sessions/graph/start", json={key: True})
        assert failure(response) == (422, "invalid") and key in response.json()["message"]
    tagged = {"text": [{"$python": "as is", "$value": 1}]}
    for route, body in [("start", {"input": tagged}), ("edit", {"set": tagged}), ("asks/a1/answer", {"value": tagged})]:
        response = await api.post(f"/sessions/graph/{route}", json=body)
        assert failure(response) == (422, "invalid") and "$python" in response.json()["message"]


async def test_a_body_of_many_faults_gets_one_error_and_one_of_too_many_values_is_refused(api):
    wrong = [1] * 1000
    for route, body in [
        *(("messages", {"text": "Hi", key: wrong}) for key in ("images", "history", "pause_before", "pause_after")),
        ("asks/a1/approve", {"roles": wrong}),
        ("start", dict.fromkeys(map(str, range(1000)))),
    ]:
        response = await api.post(f"/sessions/a/{route}", json=body)
        assert failure(response) == (422, "invalid") and response.json()["message"].count("body") == 1, list(body)[-1]
    assert failure(await api.post("/sessions/a/start", json={"input": {"n": [0] * MAX_VALUES}})) == (413, "too_large")


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_body_past_the_limit_is_refused_before_it_ends(api, chunked):
    reader, writer = await asyncio.open_connection(api.base_url.host, api.base_url.port)
    with closing(writer):
        size = MAX_VALUE_BYTES + 1
        writer.write(b"POST /api/v1/sessions/a/messages HTTP/1.1\r\nHost: localhost\r\n")
        writer.write(b"Content-Type: application/json\r\n")
        if chunked:
            writer.write(b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s" % (2 * size, b" " * size))
        else:
            writer.write(b"Content-Length: %d\r\n\r\n" % size)
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 413")
        assert json.loads(await reader.readuntil(b"}"))["code"] == "too_large"


async def test_with_no_temporal_server_reading_works_and_acting_is_unavailable(client):
    stores.waiting(client.store, "ticket")
    with closing(Client(f"127.0.0.1:{free_port()}")) as alone:
        async with api_of(alone) as api:
            assert (await api.get("/sessions/ticket/state")).status_code == 200
            assert failure(await api.post("/sessions/ticket/asks/a1/approve")) == (503, "unavailable")
