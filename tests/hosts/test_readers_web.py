"""The page, the HTTP API and AG-UI, for hosted sessions."""

import json
import re

import pytest
from playwright.async_api import async_playwright, expect

from tests.hosts import desk as d
from tests.hosts.tiny import Tiny, tiny
from tests.web.browser import CHROMIUM, button, launch
from tests.web.calls import caller
from threadline.api.importing import Import, deliver
from threadline.diagnosis.compare import compare
from threadline.logic import views
from threadline.logic.programs.adapter import Answer
from threadline.logic.programs.hosted import Hosted
from threadline.logic.state import fold
from threadline.testing import local
from threadline.web import serving
from threadline.web.ag_ui import interrupts
from threadline.web.ag_ui.chat import Chat
from threadline.web.ag_ui.messages import calls_of
from threadline.web.ag_ui.transcript import Transcript


@pytest.fixture
async def client():
    async with local(*d.PROGRAMS) as opened:
        yield opened


@pytest.fixture
async def url(client):
    async with serving("127.0.0.1", 0, client=client) as served:
        yield served


@pytest.fixture
async def http(url):
    async with caller(url) as opened:
        yield opened


async def words(http, path, **query):
    response = await http.get(path, params=query)
    assert response.status_code == 200, response.text
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


async def transcript(session):
    made = Transcript(session.id)
    made.add(await session.checkpoints())
    return made


def chat(made):
    return [(each.role, each.content, *(call.function.name for call in calls_of(each))) for each in made.messages]


async def test_every_checkpoint_has_its_page_and_the_state_that_it_had(client, http):
    for text in "abc":
        await client.session("parrot", "parrot").send(text)
    await client.session("desk", "desk").send("Pay")
    await client.session("desk").approve()
    await client.session("desk").edit({"messages": [], "state": {"paid": 7}})
    await client.session("letter", "letter").start({"amount": 3})
    await client.session("letter").reject()
    for id in ("parrot", "desk", "letter"):
        journal = await client.session(id).checkpoints()
        for at in range(1, len(journal) + 1):
            assert "attempt 1:" not in await words(http, "/session", id=id, at=at)
            shown = await http.get("/session/state", params={"id": id, "at": at})
            assert shown.json() == views.values(fold(journal[:at]))
        for part in ("", "/history", "/state", "/trace"):
            assert (await http.get(f"/api/v1/sessions/{id}{part}")).status_code == 200
    assert "The program removed 2 messages here" in await words(http, "/session", id="parrot")
    assert "You said a." in await words(http, "/session", id="parrot", at=3)
    await words(http, "/compare", a="desk", b="parrot")
    await words(http, "/patterns")


async def test_a_reply_that_is_not_in_the_conversation_is_shown(client, http):
    await client.session("s", "guarded").send("a")
    page = await words(http, "/session", id="s")
    assert "from a guardrail" in page and "echo handed the conversation to conclude" in page


async def test_a_card_shows_the_frameworks_hint_and_offers_only_the_changes_that_it_allows(client, http):
    await client.session("desk", "desk").send("Pay")
    await client.session("letter", "letter").start({"amount": 3})
    await client.session("letter").approve()
    editable, fixed = [
        await words(http, "/approvals", id=id, ask=ask) for id, ask in (("desk", "a1"), ("letter", "a2"))
    ]
    assert "It is over the limit." in editable and "Change…" in editable
    assert "Approve" in fixed and "Change…" not in fixed


@pytest.mark.filterwarnings("ignore::threadline.errors.ForkWarning")
async def test_the_fork_form_offers_no_edit_that_would_be_refused(client, http):
    session = client.session("s", "letter")
    await session.start({"amount": 3})
    await session.approve()
    await session.approve()
    assert "can't be changed there" in await words(http, "/session/fork", id="s", at=1)
    at = re.search(r"fork from checkpoint (\d+)", await words(http, "/session/fork", id="s"))[1]
    form = {"id": "s", "at": at, "name": "f", "repeats": "pay", "field:amount": "8"}
    assert (await http.post("/act/fork", json=form, headers={"origin": str(http.base_url)})).status_code == 200
    assert (await client.session("f").state())["amount"] == 8


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
async def test_a_pause_is_approved_as_true_and_rejected_as_a_cancel(client, url):
    for id in ("yes", "no"):
        await client.session(id, "letter").start({"amount": 3})
    async with async_playwright() as playwright, await launch(playwright) as browser:
        page = await browser.new_page(base_url=url)
        await page.add_init_script("localStorage['threadline.who'] = 'dana'")
        await page.goto("/approvals?id=yes&ask=a1")
        await expect(page.locator(".pause-value")).to_contain_text("<b>Ada</b>")
        await button(page, "Approve").click()
        await expect(page.locator(".outcome")).to_contain_text("with true", timeout=30_000)
        await page.goto("/approvals?id=no&ask=a1")
        await button(page, "Reject…").click()
        await expect(page.get_by_text("Rejecting this cancels the turn.")).to_be_visible()
        await button(page, "Reject").click()
        await expect(page.locator(".outcome")).to_contain_text("Rejected", timeout=30_000)
    assert (await client.session("yes").wait()).state["verdict"] is True
    assert (await client.session("no").wait()).status == "cancelled"


async def test_a_chat_has_the_outer_agents_words_and_calls_and_follows_an_edit(client):
    session = client.session("s", "desk")
    [ask] = (await session.send("Pay")).asks
    waiting = await transcript(session)
    assert interrupts.interrupt(waiting.state, ask).tool_call_id is None
    view = await session.approve()
    said = [("user", "Pay"), ("assistant", "One moment.", "delegate"), ("tool", "paid 9"), ("assistant", "It is paid.")]
    assert chat(await transcript(session)) == said
    await session.edit({"state": {"paid": 7}})
    assert chat(await transcript(session)) == said
    await session.edit({"messages": view.state["messages"][:1]})
    await session.wait()
    assert chat(await transcript(session))[:1] == said[:1]


async def test_a_chat_keeps_what_the_framework_forgets(client):
    session = client.session("s", "parrot")
    for text in "ab":
        await session.send(text)
    assert [said[1] for said in chat(await transcript(session))] == ["a", "You said a.", "b", "You said b."]


async def test_a_call_that_may_not_be_changed_is_a_plain_confirmation(client):
    session = client.session("s", "letter")
    await session.start({"amount": 3})
    [ask] = (await session.approve()).asks
    assert "editedArgs" not in json.dumps(interrupts.interrupt((await transcript(session)).state, ask).response_schema)


async def test_a_front_end_that_follows_the_stream_needs_no_snapshot():
    call = ("c1", "pay", {"amount": 1})

    async def think(scope, values):
        await d.speak(scope, "", call)

    async def act(scope, values):
        await d.answer_calls(scope, call)

    async with local(tiny(think, act, d.echo, tools=[d.pay], converses=True)) as client:
        session = client.session("s", "tiny")
        await session.send("Pay")
        recorded = (await transcript(session)).messages
        live = Chat(recorded[:1])
        async for event in session.stream():
            live.take(event)
        assert (len(recorded), live.become(recorded)) == (4, [])


async def test_an_imported_conversation_is_shown_and_is_not_spoken_again():
    class Imported(Tiny):
        async def advance(self, run):
            await run.save(self.savepoint(0, run.saved["talk"], {}))
            return Answer()

    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    async with local(Hosted("old", Imported([], {}, True), {}, (), 60, None, None, None)) as client:
        await deliver(client, Import.of("s", "old", "tiny", {"talk": talk}, {}, {}))
        session = client.session("s")
        assert chat(await transcript(session)) == [("user", "Hi"), ("assistant", "Hello")]
        assert [event.text async for event in session.stream() if event.type == "text"] == []
        assert "state imported" in [span.name for span in await session.trace()]
        assert [row.left.kind for row in (await compare(client, "s", "s")).rows] == ["history"] * 2
