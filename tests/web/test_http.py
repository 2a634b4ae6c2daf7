"""The server's guards, errors and paging, which need no browser."""

import asyncio
import html
import http.client
import json
import re
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.support import cli
from tests.web import stores
from threadline import Client
from threadline.edges.store.layout import CHECKPOINTS, SESSIONS
from threadline.errors import ThreadlineError
from threadline.logic import views
from threadline.logic.state import fold
from threadline.web import serving
from threadline.web.text import link

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def ask(url, path, body=None, **headers):
    """The response, with its `text`. A body makes it a POST."""

    def exchange():
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    return await asyncio.to_thread(exchange)


def follow(text, marker):
    """The first link after a marker."""
    found = re.search(rf'{marker}.*?href="([^"]+)"', text)
    return found and html.unescape(found[1])


async def test_only_loopback_names_are_answered_without_a_token(url):
    for host in ("localhost:9", "127.0.0.1", "[::1]:8420"):
        assert (await ask(url, "/", Host=host)).status == 200
    for host in ("elsewhere.example", "localhost.elsewhere.example", "127.0.0.1.example", "[", ""):
        assert (await ask(url, "/", Host=host)).status in (400, 403)


async def test_a_post_needs_the_pages_own_origin(url):
    assert (await ask(url, "/act/resume", "{}", Origin=url)).status == 400
    for headers in ({}, {"Origin": "null"}, {"Origin": f"{url}0"}, {"Origin": url, "Sec-Fetch-Site": "same-site"}):
        assert (await ask(url, "/act/resume", "{}", **headers)).status == 403
    assert (await ask(url, "/act/resume?id=ticket")).status == 405


async def test_every_response_forbids_framing_and_inline_code(url):
    for path in ("/", "/static/live.js", "/missing"):
        policy = (await ask(url, path)).headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in policy and "default-src 'none'" in policy and "unsafe" not in policy


async def test_with_a_token_nothing_is_read_or_done_without_it(store, monkeypatch):
    stores.waiting(store, "private-ticket")
    monkeypatch.setenv("THREADLINE_WEB_TOKEN", "sésame")
    async with serving("127.0.0.1", 0) as url:
        for path in ("/", "/approvals", "/session/state?id=private-ticket", "/?token=", "/?token=wrong"):
            response = await ask(url, path, Authorization="Bearer wrong")
            assert response.status == 401 and "refund" not in response.text
        assert (await ask(url, "/act/cancel", '{"id": "private-ticket"}', Origin=url)).status == 401
        entered = await ask(url, link("/", status="waiting", token="sésame"))
        assert (entered.status, entered.headers["Location"]) == (303, "?status=waiting")
        cookie = entered.headers["Set-Cookie"].split(";")[0]
        assert "private-ticket" in (await ask(url, "/", Cookie=cookie, Host="team.example")).text
        assert (await ask(url, "/act/cancel", "{}", Cookie=cookie, Origin="http://elsewhere.example")).status == 403
    async with serving("127.0.0.1", 0, token="sesame") as url:
        assert (await ask(url, "/", Authorization="Bearer sesame")).status == 200
        assert (await ask(url, "/", Cookie=cookie)).status == 401


async def test_another_address_needs_a_token_and_a_taken_port_is_named(url):
    done = await cli("web", "--host", "0.0.0.0", "--port", "0")
    assert done.returncode == 1 and "needs a token" in done.stderr and "Traceback" not in done.stderr
    with pytest.raises(ThreadlineError, match="the port is taken"):
        async with serving("127.0.0.1", urlsplit(url).port):
            pass


async def test_the_command_prints_its_url_and_stops_on_a_signal(env):
    command = [sys.executable, "-m", "threadline", "web", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:") and (await ask(url, "/")).status == 200
            process.terminate()
            assert (process.wait(60), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


async def test_serving_leaves_signal_handlers_alone_and_help_loads_no_web_library(env):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    async with serving("127.0.0.1", 0):
        assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before
    check = "import sys, threadline.cli; assert not {'fastapi', 'starlette', 'uvicorn', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_bad_input_gets_one_clear_message(url, store):
    stores.waiting(store, "ticket")
    for path, status, message in [
        ("/session?id=nobody", 404, 'There is no session "nobody"'),
        ("/session", 400, "can't be a session's id"),
        ("/session?id=ticket&at=99", 404, "Its checkpoints are 1 to 4"),
        ("/session?id=ticket&at=-1", 404, "must be a whole number"),
        ("/session/message?id=ticket&line=99", 404, "no such message"),
        ("/session/message?id=ticket&line=0&image=0", 404, "no such message"),
        ("/compare?a=ticket&b=nobody", 404, '"nobody"'),
        ("/?status=odd&search=%00%ff", 200, "No session matches"),
    ]:
        response = await ask(url, path)
        assert response.status == status and message in html.unescape(response.text), path
    for action, body, message in [
        ("approve", "{", "not JSON"),
        ("approve", '{"id": 1}', "text fields"),
        ("approve", '{"id": "ticket", "ask": "a7"}', "has no ask a7"),
        ("approve", '{"id": "ticket", "ask": "a1", "seal": "of another ask"}', "not the one that this page showed"),
        ("send", '{"id": "ticket", "text": " "}', "needs some text"),
        ("send", '{"id": "nobody", "text": "Hello"}', "no session"),
        ("edit", '{"id": "ticket"}', "at least one field"),
        ("fork", '{"id": "ticket", "name": "ticket"}', "exists already"),
        ("explode", "{}", "no such action"),
    ]:
        response = await ask(url, f"/act/{action}", body.replace('{"id"', '{"by": "dana", "id"'), Origin=url)
        assert response.status in (400, 404) and message in json.loads(response.text)["message"], action
    assert "Put your name" in (await ask(url, "/act/cancel", '{"id": "ticket", "by": ""}', Origin=url)).text
    assert "no session" in (await ask(url, "/act/cancel", '{"id": "none"}', Origin=url)).text


async def test_a_damaged_journal_or_store_is_named_and_hides_no_other_ask(url, store, tmp_path):
    stores.waiting(store, "damaged")
    stores.waiting(store, "whole", text="The sound request")
    store.db.write([CHECKPOINTS.where(session="damaged", seq=2).delete()])
    inbox = (await ask(url, "/approvals")).text
    assert "lacks checkpoint 2" in inbox and "The sound request" in inbox
    assert "threadline rebuild damaged" in (await ask(url, "/session?id=damaged")).text
    (tmp_path / "junk.db").write_text("This is not a database. " * 20)
    async with serving("127.0.0.1", 0, client=Client(store=f"sqlite:///{tmp_path / 'junk.db'}")) as other:
        assert "junk.db" in (await ask(other, "/")).text


async def test_the_state_at_each_checkpoint_is_the_folds_through_edits_and_forks(url, store):
    agent = stores.long_chat(store, "agent", 5).signal("message", text="Hi", context={"tier": 1}).say("Hello")
    agent.signal("edit", set={"messages": [{"role": "user", "content": "Anew"}], "context": {}}).chat()
    graph = stores.joke(store, "graph", "One").signal("edit", set={"verdict": "good"})
    for journal in (agent, agent.fork("branch", 8).chat(), graph):
        for seq in range(len(journal.checkpoints), 0, -1):
            shown = await ask(url, link("/session/state", id=journal.id, at=seq))
            assert json.loads(shown.text) == views.values(fold(journal.checkpoints[:seq]))
            assert (await ask(url, link("/session", id=journal.id, at=seq))).status == 200


async def test_an_id_that_is_used_again_shows_the_new_session(url, store):
    stores.waiting(store, "ticket", text="The old request")
    assert "The old request" in (await ask(url, "/session?id=ticket")).text
    store.db.write([SESSIONS.where().delete(), CHECKPOINTS.where().delete()])
    store.reserve("ticket", "support", "queue")
    assert "No worker has taken" in (await ask(url, "/session?id=ticket")).text
    stores.long_chat(store, "ticket", 10)
    page = (await ask(url, "/session?id=ticket")).text
    assert "Answer 1" in page and "The old request" not in page


@pytest.mark.all_stores
async def test_paging_reaches_every_message_span_and_ask(url, store):
    stores.long_chat(store, "long", 150)
    stores.crowd(store, 110)
    assert "Waiting <span>22</span>" in (await ask(url, "/")).text
    for path, marker, pattern, count in [
        ("/session?id=long", 'id="earlier"', r"Question \d+", 30),
        ("/session?id=long", 'id="earlier-spans"', r'id="span-\w+"', 180),
        ("/session?id=long&at=1", 'id="later-spans"', r'id="span-\w+"', 180),
        ("/approvals", 'rel="next"', r'id="ask-\w+"', 22),
    ]:
        pages = []
        while path:
            text = (await ask(url, path)).text
            pages.append(set(re.findall(pattern, text)))
            path = follow(text, marker)
        assert len(pages) > 1 and len(set().union(*pages)) == count, marker


async def test_a_decision_that_was_refused_later_shows_with_its_ask(url, store):
    journal = stores.waiting(store, "ticket")
    assert "was refused" not in (await ask(url, "/approvals")).text
    journal.signal("approve", ask="a1", arguments={"order": []})
    assert "The arguments don't fit refund" in html.unescape((await ask(url, "/approvals")).text)


async def test_a_long_message_is_clipped_with_a_link_to_all_of_it(url, store):
    stores.begin(store, "ticket").send("<b>" + "x" * 100_000)
    page = (await ask(url, "/session?id=ticket")).text
    assert len(page) < 30_000
    whole = await ask(url, follow(page, 'class="clip"'))
    assert whole.text == "<b>" + "x" * 100_000 and whole.headers["Content-Type"].startswith("text/plain")


async def test_the_temporal_link_is_the_dev_servers_unless_it_is_set(url, store, server, monkeypatch):
    stores.waiting(store, "a/b c")
    page, workflow = link("/session", id="a/b c"), "/namespaces/default/workflows/a%2Fb%20c"
    port = int(server.address.split(":")[1]) + 1000
    assert follow((await ask(url, page)).text, 'id="to-temporal"') == f"http://localhost:{port}{workflow}"
    monkeypatch.setenv("THREADLINE_TEMPORAL_UI", "https://temporal.example/")
    async with serving("127.0.0.1", 0) as other:
        assert follow((await ask(other, page)).text, 'id="to-temporal"') == f"https://temporal.example{workflow}"
