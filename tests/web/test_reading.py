"""What a browser shows of a store, with no worker."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.conversations.walks import eventful
from tests.tracing.journals import DAY, refunded
from tests.web import stores
from tests.web.browser import button
from threadline import Client
from threadline.edges.devserver.processes import free_port
from threadline.web import serving
from threadline.web.text import link

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = """</textarea></pre>"'><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}"""
DOT = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


async def test_markup_stays_text_on_every_page_and_no_outside_image_is_loaded(page, url, store, other_site):
    outside, requested = other_site("an image"), []
    page.on("request", lambda request: requested.append(request.url))
    journal = stores.begin(store, MARKUP, hours_ago=100).signal("message", text=MARKUP, images=[outside, DOT])
    journal.say(MARKUP, ("look_up", {"order": MARKUP})).finish("look_up", value=MARKUP)
    journal.say(MARKUP, ("refund", {"order": MARKUP})).signal("approve", ask="a1", by=MARKUP, after=DAY)
    journal.finish("look_up", value=f"now {MARKUP}")
    for path in (
        *("/", link("/", search=MARKUP), "/approvals", link("/patterns", session=MARKUP)),
        *(link(path, id=MARKUP) for path in ("/session/fork", "/session/edit")),
        *(link("/session", id=f"no {MARKUP}"), link("/compare", a=MARKUP, b=MARKUP), link("/session", id=MARKUP)),
    ):
        await page.goto(path)
        await expect(page.locator("main")).to_contain_text(MARKUP)
        assert await page.locator("main script, [onerror]").count() == 0
        assert await page.evaluate("window.ran") is None

    journal.send(f"later {MARKUP}")
    await expect(page.locator("#lines")).to_contain_text(f"later {MARKUP}")
    await expect(page.locator("#lines")).to_contain_text(f"Image, not loaded: {outside}")
    await page.locator("#lines img").scroll_into_view_if_needed()
    await expect(page.locator("#lines img")).to_have_js_property("naturalWidth", 1)
    assert await page.evaluate("window.ran") is None
    assert all(address.startswith(url) for address in requested)


async def test_arguments_are_shown_whole_with_their_invisible_characters(page, store):
    order = "x" * 30_000 + "\u202e1\u200b"
    stores.begin(store, "ticket").send("Pay \u202eevil").say("", ("refund", {"order": order}))
    await page.goto("/approvals")
    assert "x" * 30_000 + "\\u202e1\\u200b" in await page.locator(".arguments").inner_text()
    await expect(page.locator("blockquote")).to_have_text("Pay \\u202eevil")


async def test_a_conversation_shows_who_spoke_and_what_its_checks_did(page, store):
    def converse():
        chat = eventful()
        chat.script.append([("which", "{}")])
        chat.say("Another")
        chat.finish().say(MARKUP)
        stores.save(store, chat)

    await asyncio.to_thread(converse)
    await page.goto(link("/session", id="s"))
    await expect(page.locator("#agent")).to_have_text("now with billing")
    await expect(page.locator("#lines .left-out").first).to_contain_text("User blocked by check_input #2 evil")
    await expect(page.locator("#lines")).to_contain_text("triage handed the conversation to billing")
    await expect(page.locator("#lines .assistant", has_text="Half")).to_contain_text("billing interrupted")
    await expect(page.locator("#lines .pending")).to_have_text(f"User, being checked{MARKUP}")
    await expect(page.locator(".ask .kind")).to_have_text("Question to the user")


async def test_the_waterfall_marks_the_kill_folds_the_pause_and_selects_checkpoints(page, store):
    refunded("..", store)
    await page.goto("/")
    await page.get_by_role("link", name="..", exact=True).click()
    await expect(page.locator("#timeline header")).to_contain_text("3 d of pauses folded")
    killed, wait, chart = [
        await page.locator(part).bounding_box() for part in (".span.killed rect", ".span.wait rect", "#folds")
    ]
    assert wait["width"] < chart["width"] / 5 < killed["width"]

    await page.locator(".span.killed").click()
    await expect(page.locator("#checkpoint")).to_contain_text("look_up attempt 1")
    await expect(page.locator("#lines")).not_to_contain_text("paid")
    await page.keyboard.press("]")
    await expect(page.locator("#checkpoint ins")).to_contain_text("tool: paid")
    await page.go_back()
    await expect(page.locator("#checkpoint-title")).to_contain_text("Checkpoint 3")


async def test_sessions_are_searched_filtered_and_paged_and_new_ones_appear(page, store):
    await page.goto("/")
    await expect(page.get_by_text("No sessions yet")).to_be_visible()
    stores.crowd(store, 60)
    rows = page.locator("td.id")
    await expect(rows).to_have_count(50)
    await page.get_by_role("link", name="Older").click()
    await expect(rows).to_have_text([f"ticket-{number:05}" for number in range(9, -1, -1)])
    await page.get_by_role("link", name="Waiting 12").click()
    await expect(rows).to_have_count(12)
    await page.get_by_label("Search by id").fill("0001")
    await page.keyboard.press("Enter")
    await expect(rows).to_have_text(["ticket-00015", "ticket-00010"])


async def test_a_pattern_leads_to_its_checkpoint(page, store):
    for id in ("one", "two"):
        journal = stores.waiting(store, id, hours_ago=25).signal("approve", ask="a1", after=DAY)
        journal.finish("look_up", value="refunded")
    await page.goto("/patterns?kind=stale_read")
    await page.get_by_role("link", name="2 findings").click()
    await page.get_by_role("link", name="two at checkpoint").click()
    await expect(page.locator("#checkpoint")).to_contain_text("expired reads ran again: changed")


async def test_no_page_is_wider_than_a_phone(page, store):
    id = "a-very-long-id-" * 10
    stores.waiting(store, id, text="word" * 200, result={"key" * 30: "value" * 200})
    await page.set_viewport_size({"width": 360, "height": 700})
    pages = ("/", "/approvals", link("/session", id=id), link("/session/fork", id=id), link("/compare", a=id, b=id))
    for path in (*pages, link("/patterns", session=id)):
        await page.goto(path)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path


async def test_with_no_server_reading_works_and_acting_says_what_is_missing(page, store):
    stores.waiting(store, "ticket")
    async with serving("127.0.0.1", 0, client=Client(f"127.0.0.1:{free_port()}")) as url:
        await page.goto(f"{url}/approvals")
        await page.get_by_label("Acting as").fill("dana")
        await button(page, "Approve").click()
        await expect(page.get_by_role("alert")).to_contain_text("No Temporal server answers")
    await expect(page.locator("#offline")).to_contain_text("doesn't answer")


async def test_a_token_is_asked_for_once_and_then_a_name_is_needed_to_act(page, store):
    stores.waiting(store, "ticket")
    async with serving("127.0.0.1", 0, token="open sesame") as url:
        await page.goto(f"{url}/session?id=ticket")
        await page.get_by_label("Token").fill("wrong")
        await button(page, "Sign in").click()
        await expect(page.get_by_role("alert")).to_have_text("That is not the token.")
        await page.get_by_label("Token").fill("open sesame")
        await button(page, "Sign in").click()
        await button(page, "Approve").click()
        await expect(page.get_by_role("alert")).to_contain_text("Put your name")
        assert page.url == f"{url}/session?id=ticket" and await page.evaluate("document.cookie") == ""
