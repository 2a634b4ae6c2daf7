"""Sign-in with a real OpenID provider, as programs see it: tokens, ranks, cookies and settings."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from joserfc import jwt
from joserfc.jwk import OctKey
from starlette.exceptions import HTTPException

from tests.front_ends.programs import support
from tests.support import entries, open_gate, serving as working, until
from tests.web import stores
from tests.web.calls import events, failure, hosting
from tests.web.provider import agent, person, provider as provider, realm as realm
from tests.web.test_api_acting import clerk
from threadline.edges.store import sign_ins
from threadline.errors import SettingError, StoreUnavailable
from threadline.testing import call
from threadline.web import Oidc, create_app, serving
from threadline.web.sign_in import cookies, gate, provider as checking
from threadline.web.sign_in.claims import visitor_from
from threadline.web.sign_in.settings import oidc_or_setting

SESSIONS = "/api/v1/sessions"
BASICS = {"issuer": "https://id.example", "client_id": "page", "client_secret": "s" * 32}


@asynccontextmanager
async def served(client, oidc=None, token=None):
    async with serving(port=0, client=client, oidc=oidc, token=token) as url, agent(url) as http:
        yield http


def encoded(part):
    return base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=").decode()


def cookies_of(response):
    """As a header, so that a test says which it sends."""
    return {"Cookie": "; ".join(line.split(";")[0] for line in response.headers.get_list("set-cookie"))}


async def test_only_this_providers_live_tokens_for_this_api_count_through_rotation_and_outage(
    client, realm, monkeypatch
):
    monkeypatch.setattr(checking, "BETWEEN_FETCHES", 0)
    expiring, good = await realm.bearer("omar", seconds=1), await realm.bearer("vera")
    head, body, signature = good["Authorization"].split(".")
    claims = json.loads(base64.urlsafe_b64decode(body + "==")) | {"roles": ["threadline-operator"]}
    forged = [
        f"{head}.{encoded(claims)}.{signature}",
        f"Bearer {encoded({'alg': 'none'})}.{body}.",
        f"Bearer {jwt.encode({'alg': 'HS256'}, claims, OctKey.import_key('s' * 32))}",
        *(f"Bearer {encoded(odd)}.{body}.{signature}" for odd in ([], "alg", {"alg": []}, {"alg": "ES256", "kid": 1})),
        *("Bearer a.b.c", "Bearer wrong", "Bearer", "Basic c2VzYW1l"),
    ]
    async with served(client, realm.oidc(), "sesame") as http:

        async def status(headers):
            return (await http.get(SESSIONS, headers=headers)).status_code

        await realm.do("toggle")
        assert failure(await http.get(SESSIONS, headers=good)) == (503, "unavailable")
        assert (await http.get("/auth/sign-in")).status_code == 503
        assert [await status({"Authorization": f"Bearer {token}"}) for token in ("sesame", "wrong")] == [200, 401]
        await realm.do("toggle")
        assert await status(good) == 200

        foreign = [await realm.another().bearer("omar"), await realm.bearer("omar", audience="other")]
        for headers in (*foreign, *({"Authorization": text} for text in forged)):
            response = await http.get(SESSIONS, headers=headers)
            assert failure(response) == (401, "unauthorized") and response.headers["WWW-Authenticate"] == "Bearer"
        for account in ("nobody", "unverified"):
            headers = await realm.bearer(account)
            for path in (SESSIONS, "/api/v1/openapi.json", "/"):
                assert (await http.get(path, headers=headers)).status_code == 403

        async def has_expired():
            return "expired" in (await http.get(SESSIONS, headers=expiring)).text

        await until(has_expired)
        await realm.do("rotate")
        rotated = await realm.bearer("vera")
        assert [await status(rotated), await status(good)] == [200, 401]
        monkeypatch.setattr(checking, "KEYS_FRESH", 0)
        await realm.do("toggle")
        assert [await status(rotated), await status(good)] == [200, 503]  # the second's key may be a new one
        await realm.do("rotate")  # and it is up again
        monkeypatch.setattr(checking, "_RETRY", 0)
        assert await status(rotated) == 401
    async with served(client, realm.oidc(audience=None)) as http:
        assert "THREADLINE_OIDC_AUDIENCE" in (await http.get(SESSIONS, headers=await realm.bearer("omar"))).text


async def test_ranks_differ_and_the_journal_has_the_verified_person_once(client, realm, model, sid, monkeypatch):
    model.script = [call("pay", amount=5), "Paid", call("write_off"), "Written off"]
    open_gate("pay")
    vera, dana, omar = [await realm.bearer(account) for account in ("vera", "dana", "omar")]
    path, first = f"{SESSIONS}/{sid}", {"text": "Pay", "program": "clerk"}
    approve = f"{path}/asks/a1/approve"
    async with served(client, realm.oidc(), "sesame") as http, working(clerk, support):
        assert (await http.post(f"{path}/messages", json=first, headers=omar)).json()["status"] == "waiting"
        operating = ("messages", "start", "notify", "edit", "fork", "resume", "cancel", "asks%2Fa1%2Fapprove/cancel")
        for who, routes in [(dana, operating), (vera, (*operating, "asks/a1/approve", "asks/a1/reject"))]:
            assert (await http.get(path, headers=who)).status_code == 200
            for route in routes:
                assert failure(await http.post(f"{path}/{route}", json={}, headers=who)) == (403, "forbidden")
        own = {"Origin": str(http.base_url)}
        for who, action in [(vera, "approve"), (vera, "answer"), (dana, "cancel"), (dana, "send"), (dana, "fork")]:
            assert (await http.post(f"/act/{action}", json={"id": sid}, headers=who | own)).status_code == 403

        assert (await http.post(approve, headers=dana)).json()["status"] == "waiting"
        for claimed, status in [({"by": "lee"}, 403), ({"roles": ["cfo"]}, 403), ({"by": "Dana@example.com"}, 409)]:
            assert (await http.post(approve, json=claimed, headers=dana)).status_code == status
        realm.knows(dana=person("dana.lee", "threadline-approver", "finance"))
        renamed = await realm.bearer("dana")
        monkeypatch.setattr(sign_ins, "NAME_HELD", 0)
        assert "has approved ask a1 already" in (await http.post(approve, headers=renamed)).text
        shared = {"Authorization": "Bearer sesame"}
        assert (await http.post(approve, json={"by": "lee", "roles": ["finance"]}, headers=shared)).json()["reply"]
        made = [*await entries(client.session(sid), "voted"), *await entries(client.session(sid), "decided")]
        assert [(each.by, each.roles, each.verified) for each in made] == [
            ("dana@example.com", ["threadline-approver", "finance"], True),
            ("lee", ["finance"], False),
        ]

        async def run(who, **more):
            body = {"threadId": f"{sid}-chat", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Hi"}]}
            response = await http.post("/api/v1/ag-ui/support", json=body | more, headers=who)
            return json.loads(response.text.rpartition("data: ")[2]).get("outcome") or response.status_code

        assert [await run(vera), await run(dana)] == [403, 403]
        (interrupt,) = (await run(omar))["interrupts"]
        resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]
        assert [await run(vera), await run(vera, resume=resume)] == [{"type": "success"}, 403]
        assert await run(renamed, resume=resume) == {"type": "success"}
        (decided,) = await entries(client.session(f"{sid}-chat"), "decided")
        assert (decided.by, decided.verified) == ("dana.lee@example.com", True)


async def test_a_stream_ends_when_its_token_expires_or_its_cookie_is_signed_out(client, realm, monkeypatch):
    stores.begin(client.store, "ticket").send("Hello")  # with no worker, it runs for ever
    monkeypatch.setattr(gate, "SIGN_OUT_CHECK", 0.02)
    vera, stream = await realm.bearer("vera"), f"{SESSIONS}/ticket/events"
    run = {"threadId": "ticket", "runId": "r", "messages": []}
    async with served(client, realm.oidc(), " sesame\n") as http, served(client, realm.oidc(), "sesame") as other:
        cookie = cookies_of(await http.post("/", data={"token": "sesame "}, headers={"Origin": str(http.base_url)}))
        async with http.stream("GET", stream, headers=cookie) as response:
            assert (await other.post("/auth/sign-out", headers=cookie)).status_code == 403
            assert (await other.get("/", headers=cookie)).status_code == 200
            await other.post("/auth/sign-out", headers=cookie | {"Origin": str(other.base_url)})
            assert [event async for event in events(response)][-1]["code"] == "unauthorized"
        assert (await http.get("/", headers=cookie)).status_code == 401

        async with (
            http.stream("GET", stream, headers=vera) as plain,
            http.stream("POST", "/api/v1/ag-ui/support", json=run, headers=vera) as chat,
        ):
            assert (plain.status_code, chat.status_code) == (200, 200)
            monkeypatch.setattr(gate, "time", SimpleNamespace(time=lambda: time.time() + 600))
            for text in await asyncio.gather(plain.aread(), chat.aread()):
                assert json.loads(text.rpartition(b"data: ")[2])["code"] == "unauthorized"


async def test_behind_a_tls_proxy_two_servers_share_a_sign_in_that_leads_only_to_their_own_pages(
    client, realm, monkeypatch
):
    oidc, apps = realm.oidc(client_id="public", client_secret=None, cookie_secret="c" * 32), [FastAPI(), FastAPI()]
    for app in apps:
        app.mount("/team", create_app(client=client, oidc=oidc))
    async with hosting(apps[0]) as one, hosting(apps[1]) as two, agent() as http:
        http.headers.update({"Host": "agents.example", "X-Forwarded-Proto": "https"})

        async def begin(page="/", account="dana", **altered):
            left = await http.get(f"{one}/team/auth/sign-in", params={"next": page})
            back = await realm.sign_in(left.next_request.url.copy_merge_params(altered), account)
            assert str(back).startswith("https://agents.example/team/auth/callback?")
            return f"{two}{back.raw_path.decode()}", cookies_of(left)

        for page in ("//a.example", "/\\a.example", "https://a.example", "/../x", "/\t/a.example", "/auth/sign-in"):
            back, begun = await begin(page)
            assert (await http.get(back, headers=begun)).headers["Location"] == "/team/"
        for altered, said in [
            ({"nonce": "another"}, "nonce"),
            ({"state": "another"}, "did not begin in this browser"),
            ({"code_challenge": "x" * 43}, "used already"),
            ({"account": "unknown"}, "access_denied"),
        ]:
            back, begun = await begin(**altered)
            refused = await http.get(back, headers=begun)
            assert refused.status_code == 401 and said in refused.text

        back, begun = await begin("/approvals?page=2")
        assert (await http.get(back)).status_code == 401  # in another browser
        entered = await http.get(back, headers=begun)
        assert entered.headers["Location"] == "/team/approvals?page=2"
        assert {"HttpOnly", "Secure", "Path=/team"} <= set(entered.headers.get_list("set-cookie")[0].split("; "))
        assert (await http.get(back, headers=begun)).status_code == 401
        cookie = cookies_of(entered)
        assert "dana@example.com" in (await http.get(f"{one}/team/", headers=cookie)).text
        altered = {"Cookie": cookie["Cookie"].replace("=", "=A", 1)}
        assert (await http.get(f"{one}/team/", headers=altered)).status_code == 401
        monkeypatch.setattr(cookies, "time", SimpleNamespace(time=lambda: time.time() + 8 * 3600))
        assert (await http.get(f"{one}/team/", headers=cookie)).status_code == 401


def test_a_missing_or_odd_claim_lets_nobody_in():
    oidc = Oidc(**BASICS, roles_claim="realm.roles", labels={"tenant": "https://a.example/org"}, unconfined=["staff"])
    claims = person("dana") | {"realm": {"roles": ["threadline-viewer"]}, "https://a.example/org": "acme"}
    assert visitor_from(claims, oidc).labels == {"tenant": "acme"}
    assert visitor_from(claims | {"realm": {"roles": ["threadline-viewer", "staff"]}}, oidc).labels == {}
    for name, values in {
        "https://a.example/org": (None, "", " ", 7, True, ["acme"], {}, "a\n", "x" * 201),
        "realm": (None, [], {"roles": {"threadline-viewer": 1}}, {"roles": "threadline-viewer x"}, {"roles": [[]]}),
        "email": (None, "", 7, "a\nb"),
        "email_verified": (None, False, "false", 1),
    }.items():
        for value in values:
            with pytest.raises(HTTPException, match="403"):
                visitor_from(claims | {name: value}, oidc)


def test_settings_come_from_the_environment_and_a_wrong_one_is_named(monkeypatch):
    assert oidc_or_setting(None) is None
    for name, text in (BASICS | {"labels": "tenant=org", "viewers": "a, b c", "hours": "0.5"}).items():
        monkeypatch.setenv(f"THREADLINE_OIDC_{name.upper()}", text)
    assert oidc_or_setting(None) == Oidc(**BASICS, labels={"tenant": "org"}, viewers=["a", "b c"], hours=0.5)
    for name, text, named in [
        ("LABEL", "tenant=org", "no setting THREADLINE_OIDC_LABEL"),
        ("LABELS", "tenant", "tenant=org_id"),
        ("LABELS", " ", "LABELS.* is empty"),
        ("ISSUER", "", "ISSUER"),
        ("ISSUER", "http://id.example", "https"),
        ("CLIENT_SECRET", "short", "COOKIE_SECRET"),
        ("REDIRECT_URI", "https://agents.example", "/auth/callback"),
        ("HOURS", "nan", "HOURS"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(SettingError, match=named):
            patch.setenv(f"THREADLINE_OIDC_{name}", text)
            create_app()
    for name, value in {"labels": None, "viewers": None, "operators": [""], "audience": ["api"]}.items():
        with pytest.raises(SettingError, match=f"`{name}`"):
            Oidc(**BASICS | {name: value})
    with pytest.raises(SettingError, match="not dict"):
        create_app(oidc=BASICS)


async def test_a_sign_out_leaves_no_cookie_behind_and_an_outage_loses_no_page(client, realm, monkeypatch):
    def away(*_):
        raise StoreUnavailable("The store is away.")

    async with served(client, realm.oidc(), "sesame") as http, agent(str(http.base_url)) as other:
        http.headers["Origin"] = str(http.base_url)
        await realm.do("toggle")
        refused = await http.get("/auth/sign-in?next=/approvals")
        assert refused.status_code == 503 and "sign-in?next=%2Fapprovals" in refused.text

        first = cookies_of(await http.get("/?token=sesame"))
        await http.get("/?token=sesame")
        assert (await other.get("/", headers=first)).status_code == 200
        await http.post("/auth/sign-out")
        assert (await other.get("/", headers=first)).status_code == 401
        assert (await other.get("/?token=sesame", headers=first, follow_redirects=True)).status_code == 200

        assert (await http.get("/?token=sesame", follow_redirects=True)).status_code == 200
        monkeypatch.setattr(sign_ins, "sign_out", away)
        assert "This browser is signed out" in (await http.post("/auth/sign-out")).text
        assert (await http.get("/")).status_code == 401
