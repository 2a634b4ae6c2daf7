"""Labels in the API, and a person who is confined to one."""

import html
import re
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Request
from starlette.routing import Mount

from tests.front_ends.programs import claim, support
from tests.support import until
from tests.web import stores
from tests.web.calls import api_of, failure, hosting, pages
from tests.web.provider import agent, provider as provider, realm as realm
from threadline.cli.comparison import comparison
from threadline.diagnosis.compare import compare
from threadline.edges.store.layout import SENT
from threadline.edges.store.removal import remove
from threadline.testing import worker
from threadline.web import actions, ag_ui_response, create_app, searches
from threadline.web.site import ask_seal

THEIRS, SECRET = "their-ticket", "planted-secret"
# Every key that a route reads a session's id from, alone and beside one's own session.
QUERIES = [
    {},
    {"id": THEIRS, "session": THEIRS, "ask": "a1", "line": "0", "step": "s1", "a": THEIRS, "b": THEIRS},
    {"id": THEIRS, "ask": "a1"},
    {"id": "ours", "a": "ours", "b": THEIRS},
    {"a": THEIRS, "b": "ours"},
    {"session": THEIRS},
    {"after": THEIRS},
    {"search": "their"},
    {"search": "globex"},
    {"label": "tenant=globex"},
]
BODIES = {
    "messages": {"text": "Hi"},
    "notify": {"event": "paid"},
    "edit": {"set": {"context": {}}},
    "fork": {"new_id": "copy", "repeat_effects": True},
    "answer": {"value": True},
    "{program}": {"threadId": THEIRS, "runId": "r", "messages": []},
}


def open_session(store, id, text, **labels):
    """It has a fork, a failure that patterns find, and an open ask. Its times read the same from day to day."""
    journal = stores.begin(store, id, hours_ago=60).signal("message", text=text, labels=labels)
    for _ in range(4):
        journal.say("", ("look_up", {"order": text})).finish("look_up", value=text)
    journal.say("", ("refund", {"order": text}))
    return journal


def requests_to(app, seal):
    """Some for each route that the application has, so that a new one is tried too."""
    for route in app._app.routes:
        if isinstance(route, Mount) and route.path != "/static":
            for template, methods in route.app.openapi()["paths"].items():
                for method, operation in methods.items():
                    takes = {each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"}
                    ends = {"follow": "false"} if "follow" in takes else {}
                    body = BODIES.get(template.rpartition("/")[2], {}) if method == "post" else None
                    for query in (query for query in QUERIES if query.keys() <= takes):
                        path = template.format(id="-" if "session" in query else THEIRS, ask="a1", program="support")
                        yield method.upper(), route.path + path, query | ends, body
        elif route.path == "/act/{name}":
            form = {"id": THEIRS, "ask": "a1", "seal": seal, "text": "Hi", "value": "true", "name": "copy"}
            yield from (("POST", f"/act/{name}", {}, form | {"field:context": "{}"}) for name in actions._ACTIONS)
        elif route.path not in ("/static", "/api/v1"):
            assert route.methods == {"GET", "HEAD"} and not route.param_convertors, f"Say how to call {route.path}."
            of_one = route.path.startswith("/session")
            yield from (("GET", route.path, query, None) for query in QUERIES if "id" in query or not of_one)


@pytest.mark.all_stores
async def test_to_a_confined_person_every_route_is_as_if_other_tenants_sessions_did_not_exist(client, realm):
    store, oidc = client.store, realm.oidc(labels={"tenant": "org"}, unconfined=["staff"])
    omar, gil, staff = [await realm.bearer(account) for account in ("omar", "gil", "staff")]
    open_session(store, "ours", "Our own words", tenant="acme")

    @asynccontextmanager
    async def fresh_server():
        async with hosting(app := create_app(client=client, oidc=oidc)) as url, agent(url) as http:
            http.headers["Origin"] = url

            async def has_searched():
                return "look_up" in (await http.get("/patterns", headers=omar)).text

            await until(has_searched)
            yield app, http

    async def sweep(http, who, requests):
        answers = {}
        for method, path, query, body in requests:
            response = await http.request(method, path, params=query, json=body, headers=who)
            text = html.unescape(response.text)
            if path == "/patterns":  # whose search begins again every few seconds
                text = re.findall(r'href="/(?:session|patterns)\?[^"]*"', text), SECRET in text
            answers[method, path, str(query)] = response.status_code, text
        return answers

    seal = ask_seal(THEIRS, open_session(None, THEIRS, SECRET).state.asks["a1"])
    async with fresh_server() as (app, http):
        requests = list(requests_to(app, seal))
        before = await sweep(http, omar, requests)
    assert {status for status, _ in before.values()} <= {200, 303, 400, 404, 409, 422}
    assert "Our own words" in before["GET", "/session", str(QUERIES[3])][1]

    theirs = open_session(store, THEIRS, SECRET, tenant="globex", customer=SECRET)
    theirs.fork(f"{SECRET}-fork")
    open_session(store, "ours-fork", SECRET)  # nobody's, and named as the fork form would suggest
    head, seal = store.head(THEIRS), ask_seal(THEIRS, theirs.state.asks["a1"])
    async with fresh_server() as (app, http):
        requests = list(requests_to(app, seal))
        # Its owner goes first, which fills every cache, and shows that the requests are good ones.
        reading = [
            each for each in requests if (each[0] == "GET" and each[2] in (QUERIES[1], {})) or "ag-ui" in each[1]
        ]
        shown = {path for (_, path, _), (_, text) in (await sweep(http, gil, reading)).items() if SECRET in str(text)}
        assert {"/session", "/compare", "/approvals", "/api/v1/ag-ui/support", f"/api/v1/sessions/{THEIRS}"} <= shown
        assert SECRET in (await http.get(f"/api/v1/sessions/{THEIRS}", headers=staff)).text

        after = await sweep(http, omar, requests)
        assert [key for key, answer in after.items() if SECRET in str(answer)] == []
        for key, answer in after.items():
            assert answer == before[key], key

        # These would open a session, so they can tell that its id is taken.
        said = [{"id": "1", "role": "user", "content": "Hi"}]
        for path, body in [
            (f"sessions/{THEIRS}/messages", {"text": "Hi", "program": "support"}),
            (f"sessions/{THEIRS}/messages", {"text": "Hi", "program": "support", "labels": {"tenant": "globex"}}),
            (f"sessions/{THEIRS}/start", {"program": "jokes"}),
            (f"sessions/{THEIRS}/notify", {"event": "paid", "program": "support"}),
            ("sessions/ours/fork", {"new_id": THEIRS, "repeat_effects": True}),
            ("ag-ui/support", BODIES["{program}"] | {"messages": said}),
            ("ag-ui/support?label=tenant=globex", BODIES["{program}"]),
        ]:
            refused = await http.post(f"/api/v1/{path}", json=body, headers=omar)
            assert refused.status_code in (404, 409) and SECRET not in refused.text, path
    assert (store.head(THEIRS), store.head("copy")) == (head, None)
    assert store.db.count(SENT.where()) == 0 and await client.gateway.describe(THEIRS) is None


async def test_the_api_and_ag_ui_give_labels_filter_by_them_and_link_the_callers_span(env, model, sid):
    model.script = lambda request: "Hello"
    trace, acme = f"00-{'a' * 32}-{'b' * 16}-01", {"tenant": "acme", "region": "eu"}
    async with worker(support, claim) as client, api_of(client) as api:
        for id, labels in [("a", acme), ("b", {"tenant": "acme"}), ("c", acme), ("d", {})]:
            body = {"program": "claim", "input": {"amount": 1}, "labels": labels}
            started = await api.post(f"/sessions/{sid}{id}/start", json=body, headers={"traceparent": trace})
            assert started.json()["labels"] == labels
        both = "?label=tenant=acme&label=region=eu&limit=1"
        assert [each["id"][-1] for (each,) in await pages(api, f"/sessions{both}")] == ["c", "a"]
        assert [each["session"][-1] for (each,) in await pages(api, f"/approvals{both}")] == ["a", "c"]
        assert failure(await api.get("/sessions?label=acme")) == (422, "invalid")
        for labels, status in [({"tenant": 7}, 422), ({"tenant": "globex"}, 409)]:
            sent = await api.post(f"/sessions/{sid}a/notify", json={"event": "paid", "labels": labels})
            assert sent.status_code == status
        misspelt = await api.post("/ag-ui/support?labels=tenant=acme", json=BODIES["{program}"])
        assert failure(misspelt) == (422, "invalid")
        assert client.store.db.name not in (await api.get("/sessions/nobody")).text

        app = FastAPI()

        @app.post("/{tenant}")
        async def chat(request: Request, tenant: str):
            return await ag_ui_response(request, client, "support", labels={"tenant": tenant})

        run = {"threadId": sid, "runId": "r", "messages": [{"id": "1", "role": "user", "content": SECRET}]}
        async with hosting(app) as url, agent(url) as http:
            assert "Hello" in (await http.post("/acme", json=run, headers={"traceparent": trace})).text
            assert SECRET not in (await http.post("/globex", json=run | {"messages": []})).text
            assert failure(await http.post("/globex", json=run)) == (404, "not_found")
        assert (await client.session(sid).view()).labels == {"tenant": "acme"}
        for id in (sid, f"{sid}a"):
            recorded = [entry for checkpoint in await client.session(id).checkpoints() for entry in checkpoint.entries]
            assert {getattr(entry, "traceparent", None) for entry in recorded} == {None, trace}


async def test_findings_do_not_pass_to_a_tenant_who_takes_an_id_during_the_search(client, monkeypatch):
    store, find_patterns = client.store, searches.find_patterns
    open_session(store, "ours", "Our own words", tenant="acme")
    open_session(store, THEIRS, SECRET, tenant="globex")

    async def find_and_reuse(*given, **options):
        found = await find_patterns(*given, **options)
        remove(store, THEIRS)
        stores.waiting(store, THEIRS, labels={"tenant": "acme"})
        return found

    monkeypatch.setattr(searches, "find_patterns", find_and_reuse)
    search = await searches.search(client, {}, lambda *_: None)
    assert {found.session for found in search.findings} == {"ours", THEIRS}
    assert {found.session for found in search.seen_from(store.within({"tenant": "acme"}))} == {"ours"}


async def test_a_fork_that_no_worker_has_taken_has_its_labels_and_nothing_to_compare(client, sid, capsys):
    stores.waiting(client.store, sid, labels={"tenant": "acme"})
    async with api_of(client) as api:
        fork = await api.post(f"/sessions/{sid}/fork?wait=0", json={"new_id": f"{sid}-b"})
        assert (fork.status_code, fork.json()["labels"]) == (202, {"tenant": "acme"})
        page = await api.get(api.base_url.join(f"/compare?a={sid}&b={sid}-b"))
    comparison(await compare(client, sid, f"{sid}-b"), False)
    for said in (page.text, capsys.readouterr().out):
        assert f"No worker has taken {sid}-b in yet" in said
