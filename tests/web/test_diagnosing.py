"""Comparing, patterns, forks and a long session's pages, in a browser."""

import asyncio
import html
import re

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from tests.web import stores
from tests.web.browser import button
from threadline import Agent, Graph
from threadline.edges.store.removal import remove
from threadline.logic import views
from threadline.testing import worker
from threadline.web import searches, site
from threadline.web.text import link
from threadline.web.visitor import Visitor

pytestmark = pytest.mark.asyncio(loop_scope="module")

FILLER = "and so on, " * 600


class Joke(BaseModel):
    topic: str
    joke: str = ""


jokes = Graph("jokes", Joke)


@jokes.step()
def write(state: Joke) -> dict:
    return {"joke": f"{FILLER}{state.topic} {FILLER}"}


def looping(store, id, **labels):
    journal = stores.begin(store, id).signal("message", text="Hello", labels=labels)
    for _ in range(3):
        journal.say("", "look_up").finish("look_up", value="paid")
    return journal


async def fits_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await page.set_viewport_size({"width": 1280, "height": 720})


@pytest.mark.store("postgresql")
async def test_a_graph_is_forked_run_and_compared(page, sid):
    async with worker(jokes) as client:
        await client.session(sid, jokes, labels={"tenant": "acme"}).start({"topic": "pizza"})
        await page.goto(link("/session/fork", id=sid))
        await expect(page.locator("#outlook")).to_contain_text("had finished there, so the fork runs no step")
        await page.get_by_label("topic").fill('"pasta"')
        await button(page, "Fork").click()
        await expect(page.locator("#unrun")).to_contain_text("This fork has run no step")
        await expect(page.locator("#labels")).to_have_text("tenant=acme")
        await expect(page.locator("#shared-past")).to_contain_text(f"up to checkpoint 2 are in the trace of {sid}")
        await fits_a_phone(page)
        await page.locator("#who").fill("dana")
        await button(page, "Run the graph again").click()
        await expect(page.locator("#unrun")).to_have_count(0)
        assert "pasta" in (await client.session(f"{sid}-fork").wait()).state["joke"]
        await expect(page.locator("#checkpoint del")).to_contain_text("pizza")
        await expect(page.locator("#checkpoint ins")).to_contain_text("pasta")

        await page.goto(link("/session/fork", id=sid))
        await page.locator("#to-last-start").click()
        await expect(page.locator("#outlook")).to_have_text("It runs on from there.")
        await page.get_by_label("topic").fill('"samosa"')
        await button(page, "Fork").click()
        await expect(page.locator("h1")).to_have_text(f"{sid}-fork-2 done")

    await page.locator("#to-source").click()
    await expect(page.locator("#forks .row > :first-child")).to_have_text([f"{sid}-fork-2", f"{sid}-fork"])
    await fits_a_phone(page)
    await page.get_by_label(f"Compare with {sid}-fork-2").click()
    await expect(page.locator("#divergence + tr")).to_contain_text("edit topic")
    result = page.locator("#aligned .differs", has_text="result write")
    await expect(result.locator("mark")).to_have_text(["pizza", "samosa"])
    await fits_a_phone(page)
    await result.locator(".fold").first.click()
    await expect(result).to_contain_text(f"{FILLER}samosa {FILLER}".strip())


@pytest.mark.store("postgresql")
async def test_a_long_conversation_shows_its_kills_approvals_and_new_messages_on_any_page(page, store, model, sid):
    def converse():
        journal = stores.begin(store, "long").send("Refund me").say("", "look_up").fail("look_up")
        journal.finish("look_up", value="paid").say("", "refund").signal("approve", ask="a1", by="dana", verified=True)
        journal.finish("refund", value="done").say("Refunded.")
        messages = views.values(journal.state)["messages"]
        messages[0]["content"] = "Refund me, please"
        journal.signal("edit", set={"messages": [{"role": "user", "content": "Hi"}, *messages]}, by="eve (verified)")
        journal.chat(31)

    await asyncio.to_thread(converse)
    await page.goto(link("/session", id="long"))
    await expect(page.locator(".span.killed")).to_have_count(0)
    await page.get_by_role("link", name="1 killed").click()
    await expect(page.locator(".span.killed")).to_have_count(1)
    await page.goto(link("/session", id="long", until=20))
    await expect(page.locator("#lines .user", has_text="please")).to_contain_text("edited")
    await expect(page.locator("#lines .note", has_text="Approved by dana").locator(".tag")).to_have_text("verified")
    await expect(page.locator("#lines .note", has_text="Edited by eve").locator(".tag")).to_have_text("unverified")
    await page.locator("#lines .note a", has_text="Edited by eve").click()
    await expect(page.locator("#checkpoint .diff span")).to_have_text(
        ["user: Refund me", "user: Hi", "user: Refund me, please"]
    )

    agent = Agent("chatty", model="scripted")
    async with worker(agent) as client:
        await client.session(sid, agent).send("First")
        await page.goto(link("/session", id=sid, until=1))
        await page.locator("#who").fill("dana")
        await page.get_by_label("Message", exact=True).fill("From the past")
        await button(page, "Send").click()
        await expect(page.locator("#lines .user").last).to_contain_text("From the past")


@pytest.mark.store("postgresql")
async def test_patterns_says_what_it_has_not_searched(page, store, monkeypatch):
    may_end, find_patterns = asyncio.Event(), searches.find_patterns

    async def held_up(*arguments, **options):
        found = await find_patterns(*arguments, **options)
        await may_end.wait()
        return found

    monkeypatch.setattr(searches, "find_patterns", held_up)
    may_end.set()
    stores.begin(store, "calm").chat()
    await page.goto(link("/patterns", session="calm"))
    await expect(page.locator("#nothing")).to_be_visible()
    for query, said in (({"session": "clam"}, 'no session "clam"'), ({"kind": "lop"}, 'no kind "lop"')):
        refusal = await page.request.get(link("/patterns", **query))
        assert refusal.status == 404 and said in html.unescape(await refusal.text())

    may_end.clear()
    looping(store, "source").fork("fork")
    for query in ({"session": "fork"}, {}):
        await page.goto(link("/patterns", **query))
        await expect(page.locator("#searching")).to_contain_text("Still searching")
        await expect(page.locator("#checked, #nothing")).to_have_count(0)
    may_end.set()
    await page.goto(link("/patterns", session="fork"))
    await expect(page.locator("#findings")).to_contain_text("in the shared past source at checkpoint 7")

    remove(store, "source")
    stores.begin(store, "source").chat()
    await page.reload()
    await expect(page.locator("#gap")).to_be_visible()
    await page.goto(link("/session", id="fork"))
    await expect(page.locator("#about")).to_contain_text("fork of a session that is deleted")


@pytest.mark.all_stores
async def test_a_visitor_sees_nothing_of_other_labels_and_only_the_controls_of_their_rank(page, store, monkeypatch):
    looping(store, "ours", tenant="acme")
    looping(store, "theirs", tenant="zenith").fork("theirs-fork")
    waiting = stores.begin(store, "ours-stuck", hours_ago=100).signal("message", text="Hi", labels={"tenant": "acme"})
    waiting.say("", "refund")
    await page.goto("/patterns")
    await expect(page.locator("#checked")).to_contain_text("3 findings, checked")
    await page.goto(link("/compare", a="ours", b="theirs"))
    await expect(page.locator("#labels mark")).to_have_text(["tenant=acme", "tenant=zenith"])

    visitor = Visitor(rank="approver", labels={"tenant": "acme"})
    monkeypatch.setattr(site, "visitor_of", lambda request: visitor)
    for path in (link("/compare", a="ours", b="theirs"), link("/patterns", session="theirs")):
        assert (await page.request.get(path)).status == 404
    assert "theirs" not in await (await page.request.get("/compare")).text()
    await page.goto("/patterns")
    assert "theirs" not in await page.content()
    await expect(page.locator("#kinds")).to_have_text("All 2 stuck 1 loop 1")
    for path in ("/session", "/session/fork", "/session/edit"):
        shown = await page.request.get(link(path, id="ours"))
        assert shown.ok and not re.search("/act/|/session/fork|/session/edit", await shown.text())
