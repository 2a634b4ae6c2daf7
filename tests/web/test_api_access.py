"""Who may call the API, served alone and mounted in another application."""

import html
import re

import httpx2
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from tests.web import stores
from tests.web.calls import api_of, caller, failure, hosting
from threadline.web import create_app

BEARER = {"Authorization": "Bearer sesame"}
OTHER = "http://elsewhere.example"
ACT = "/sessions/ticket/asks/a7/approve"  # past the guard, it is not found


async def test_with_no_token_a_local_program_is_answered_and_another_sites_page_is_not(client):
    stores.waiting(client.store, "ticket")
    async with api_of(client) as api:
        assert failure(await api.post(ACT)) == (404, "not_found")
        for headers in ({"Origin": OTHER}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "a.example"}):
            assert failure(await api.post(ACT, headers=headers)) == (403, "forbidden"), headers
            assert failure(await api.get("/sessions", headers=headers)) == (403, "forbidden"), headers
        for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
            for body in (b"", b"{}"):  # a form, from a browser that sends no Origin
                assert (await api.post(ACT, content=body, headers={"Content-Type": kind})).status_code == 415


async def test_served_alone_the_page_answers_a_local_proxy_and_any_origins_reads_and_the_api_does_not(client):
    async with api_of(client) as api:
        own = str(api.base_url).removesuffix("/api/v1/")
        proxied = {"X-Forwarded-For": "192.0.2.7", "Via": "1.1 proxy"}
        for headers in (proxied, {"Origin": OTHER}):
            assert (await api.get(f"{own}/", headers=headers)).status_code == 200
            assert failure(await api.get("/sessions", headers=headers)) == (403, "forbidden")
        for origin, status in [(own, 400), (OTHER, 403)]:  # past the guard, it lacks an id
            acted = await api.post(f"{own}/act/resume", json={}, headers=proxied | {"Origin": origin})
            assert acted.status_code == status
        assert (await api.get(f"{own}/", headers=proxied | {"Host": "a.example"})).status_code == 403


async def test_with_a_token_a_program_needs_it_and_the_cookie_serves_only_the_page(client):
    stores.waiting(client.store, "ticket")
    async with api_of(client, "sesame") as api:
        own = str(api.base_url).removesuffix("/api/v1/")
        for path in ("/sessions", "/openapi.json", "/nowhere", "/sessions?token=sesame"):
            response = await api.get(path, headers={"Authorization": "Bearer wrong"})
            assert failure(response) == (401, "unauthorized") and response.headers["WWW-Authenticate"] == "Bearer"
        assert (await api.post(ACT, headers=BEARER | {"Host": "team.example"})).status_code == 404
        assert (await api.post(ACT, headers=BEARER | {"Origin": OTHER})).status_code == 403
        await api.get(f"{own}/?token=sesame")  # from here on it sends the cookie
        assert (await api.get("/sessions")).status_code == 200
        assert (await api.post(ACT, headers={"Origin": own})).status_code == 404
        assert (await api.post(ACT, headers={"Origin": OTHER})).status_code == 403
        assert (await api.post(ACT)).status_code == 401


async def test_mounted_with_no_token_it_says_so_and_answers_only_this_machine(client, caplog):
    stores.waiting(client.store, "ticket")
    app = FastAPI()
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    app.mount("/agents", create_app(client=client))
    assert "no token" in caplog.text
    for peer, headers, status in [
        ("127.0.0.1", {}, 200),
        ("192.0.2.7", {}, 403),
        ("127.0.0.1", {"X-Forwarded-For": "192.0.2.7"}, 403),
        ("127.0.0.1", {"Origin": OTHER}, 403),
    ]:
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app, client=(peer, 1))) as http:
            for path in ("/", "/api/v1/sessions"):
                assert (await http.get(f"http://localhost/agents{path}", headers=headers)).status_code == status


async def test_mounted_under_a_prefix_the_api_and_every_link_of_the_page_work(client):
    stores.waiting(client.store, "a/b")
    stores.joke(client.store, "graph", "One")
    app = FastAPI()
    app.mount("/our agents/v2", create_app(client=client, token="sesame"))
    prefix = "/our%20agents/v2"
    async with hosting(app) as url, caller(url) as http:
        assert (await http.get(f"{prefix}/static/page.css")).status_code == 200
        assert (await http.get(f"{prefix}/")).status_code == 401
        assert f"Path={prefix};" in (await http.get(f"{prefix}/?token=sesame")).headers["Set-Cookie"]
        assert (await http.get(f"{prefix}/api/v1/sessions/a%2Fb")).json()["id"] == "a/b"
        assert (await http.get(f"{prefix}/api/v1/sessions?limit=1")).links["next"]["url"].startswith(f"{prefix}/api/")
        assert (await http.get(f"{prefix}/api/v1/openapi.json")).json()["servers"] == [{"url": "/our agents/v2/api/v1"}]
        seen, due = set(), [f"{prefix}/"]
        while due:
            page = await http.get(path := due.pop())
            assert page.status_code == (405 if "/act/" in path else 200), path
            for target in re.findall(r'(?:href|src|action|data-outcome)="(/[^"#]*)', page.text):
                assert target.startswith(f"{prefix}/"), (path, target)
                # These two are forms', of which one adds the id and the other posts.
                if target not in seen and target.removeprefix(prefix) not in ("/session", "/auth/sign-out"):
                    seen.add(target)
                    due.append(html.unescape(target))
        assert {f"{prefix}/act/approve", f"{prefix}/static/live.js", f"{prefix}/patterns"} <= seen
