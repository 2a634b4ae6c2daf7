"""The inbox and its cards in a browser: finding an ask, and being told the truth about it."""

import asyncio
import re
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal
from uuid import uuid4

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from tests.support import entries, note, notes, results, until
from tests.tracing.journals import jokes
from tests.web import stores
from tests.web.browser import button, card, row
from threadline import Agent, Client, Context, ToolError, tool
from threadline.edges.devserver.processes import free_port
from threadline.errors import ServerUnavailable
from threadline.journal.entries import Question
from threadline.logic.sent import SentSignal
from threadline.testing import call, worker
from threadline.web import serving
from threadline.web.text import link

pytestmark = pytest.mark.asyncio(loop_scope="module")

DOT = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@tool(approval=True)
def refund(order_id: str, amount: int) -> str:
    note("refund", amount=amount)
    raise ToolError("The card has expired")


class Address(BaseModel):
    city: str
    floor: int | None = None


@tool(approval=True)
def ship(
    account: int,
    price: Decimal,
    boxes: int,
    to: Address,
    label: str,
    insured: bool = False,
    speed: Literal["slow", "fast"] = "slow",
    gift_note: str | None = None,
) -> str:
    note("ship", given=repr((account, price, boxes, to, label, insured, speed, gift_note)))
    return "shipped"


@tool(approval=True, idempotent=False)
def wire(ctx: Context, amount: int) -> str:
    note("wire", key=ctx.idempotency_key)
    raise ConnectionError("The bank hung up")


desk = Agent("desk", model="scripted", tools=[refund, ship, wire])


def asks_for(model, name, **given):
    model.script = lambda request: "Done." if results(request) else call(name, **given)


async def press(page, name):
    await expect(page.locator("[aria-busy]")).to_have_count(0)
    await button(page, name).click()


@pytest.mark.store("postgresql")
async def test_a_card_tells_everyone_what_was_sent_what_counted_and_what_came_of_it(page, model, sid):
    model.script = ["Which order?", *[call("refund", order_id=order, amount=200) for order in ("A-1", "A-1", "B-2")]]
    async with worker(desk) as client:
        first, second, third = (client.session(f"{sid}-{n}", "desk", labels={"customer": "Ana"}) for n in (1, 2, 3))
        await first.send("It arrived like this", images=[DOT])
        for session in (first, second, third):
            await session.send("Refund it")
    await page.goto("/approvals")
    await page.get_by_label("Acting as").fill("dana")
    await expect(page.locator(".earlier .spoken")).to_contain_text(["like this", "Which order?", "Refund it"])
    await expect(page.locator(".earlier img")).to_have_js_property("naturalWidth", 1)
    await expect(page.locator(".related p")).to_contain_text([f"{second.id} a1 has the same order_id, and is open"])
    await expect(page.locator(".related p")).to_have_count(1)

    # With no worker, Lee changes it to 60 on a page that hasn't heard of Dana's approval.
    lees = await page.context.new_page()
    await lees.goto(page.url)
    await lees.route("**/approvals?*", lambda route: route.abort())
    await lees.get_by_label("Acting as").fill("lee")
    await button(lees, "Change…").click()
    await lees.get_by_label("Amount").fill("60")
    await button(page, "Approve").click()
    await expect(page.locator("[data-pending]")).to_contain_text("Approval for ask a1 by dana unverified")
    await button(lees, "Approve with these").click()
    await expect(lees.get_by_role("alert")).to_contain_text("did not count. The approval of ask a1 by dana")
    await lees.unroute("**/approvals?*")
    await page.reload()
    await expect(page.locator("[data-pending]")).to_contain_text("kept until a worker takes it")
    await expect(row(page, first.id)).to_contain_text("Decision pending")
    await expect(button(page, "Approve")).to_have_count(0)

    await page.get_by_label("Acting as").fill("dana")
    await page.goto(link("/session/edit", id=second.id))
    await page.get_by_label("context").fill("7")
    await button(page, "Save the edit").click()
    await expect(page.locator("#sent [data-pending]")).to_contain_text("Edit by dana")
    await page.get_by_label("Message", exact=True).fill("Do not refund")
    await button(page, "Send").click()
    await expect(page.locator("#sent [data-pending]").last).to_contain_text("Do not refund")
    await expect(page.locator(".later")).to_contain_text(re.compile("Do not refund.*pending", re.S))
    await second.send("See", images=[DOT], wait=False)

    model.script = lambda request: "Sorry."
    async with worker(desk):
        await expect(lees.locator(".result")).to_contain_text(re.compile("ran and failed.*card has expired", re.S))
        await expect(page.locator(".later img")).to_have_js_property("naturalWidth", 1)
    await expect(lees.locator(".outcome")).to_contain_text("Approved by dana")
    await expect(lees.get_by_role("alert")).to_contain_text("did not count")
    await expect(lees.locator(".arguments dd")).to_have_text(["A-1", "200"])
    await expect(lees.get_by_label("Amount")).to_have_count(0)
    await lees.reload()
    await expect(lees.locator(".result")).to_contain_text("The card has expired")
    assert [item["amount"] for item in notes("refund")] == [200]

    await expect(page.locator("[data-pending], [data-message]")).to_have_count(0)
    await page.reload()
    await expect(page.locator("#sent [data-refused]")).to_contain_text(re.compile("Edit by dana.*context", re.S))
    await expect(page.locator(".later blockquote")).to_have_text(["Do not refund", "See"])
    await expect(page.locator(".related")).to_contain_text("was approved by dana")


@pytest.mark.all_stores
async def test_a_customer_or_a_program_is_found_in_both_lists_and_on_a_phone(page, store, monkeypatch):
    monkeypatch.setattr("threadline.edges.store.catalog._COUNTED", 21)
    stores.crowd(store, 105, labels=lambda n: {"customer": f"Åsa {n}", "tenant": "acme" if n < 50 else "zen"})
    old = stores.waiting(store, "old", hours_ago=9)
    stores.asking_joke(store, "joke")
    await page.goto("/approvals")
    rows, search = page.locator(".ask-row strong"), page.get_by_label("Search by id or label")
    await expect(rows).to_have_count(20)
    await expect(page.locator("#sections .count")).to_have_text("21+")
    for typed, found in [("asa 10", [10]), ("customer=Åsa 100", [100]), ("t-0002", [20, 25]), ("Åsa 11", [])]:
        await search.fill(typed)
        await expect(rows).to_have_text([f"ticket-{number:05}" for number in found])
        await expect(page.locator(".ask .name")).to_have_text([f"ticket-{number:05}" for number in found[:1]])
    await search.fill("")
    await page.get_by_label("Program").select_option("jokes")
    await expect(rows).to_have_text(["joke"])

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto("/approvals")
    await expect(page.locator(".ask")).to_be_hidden()
    for pair, count in [("tenant=zen", 11), ("customer=Åsa 55", 1)]:
        await page.get_by_label("Filter by label").fill(pair)
        await page.keyboard.press("Enter")
        await expect(rows).to_have_count(count)
    await expect(row(page, "ticket-00055")).to_contain_text("customer Åsa 55")
    await rows.click()
    await expect(card(page, "ticket-00055").locator("header")).to_contain_text("customer Åsa 55")
    await expect(rows).to_be_hidden()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await page.get_by_role("link", name="All asks").click()
    await expect(rows).to_be_visible()

    old.signal("reject", ask="a1", after=9 * 3600)
    await page.goto("/")
    await expect(page.locator("td.id").first).to_have_text("old")
    times = await page.locator("td time").evaluate_all("all => all.map(time => Date.parse(time.dateTime))")
    assert times == sorted(times, reverse=True)
    await page.goto(link("/", label="tenant=acme"))
    await expect(page.locator(".tabs")).to_contain_text(re.compile("All 50.*Waiting 10", re.S))
    await search.fill("0001")
    await expect(page.locator(".tabs")).to_contain_text(re.compile("All 11.*Waiting 2", re.S))
    await page.goto(link("/", label="no key", program="jokes"))
    await expect(page.locator("#narrowed")).to_contain_text("KEY=VALUE")
    await expect(page.locator(".tabs")).to_contain_text("All 1 Running 0 Waiting 1 Idle 0")


async def test_a_card_offers_no_decision_that_cannot_count_and_stays_while_it_is_typed_in(page, store):
    def pending(journal, signal, **fields):
        about = {} if signal == "cancel" else {"ask": "a1", "seal": journal.state.asks["a1"].seal}
        sent = SentSignal(id=uuid4().hex, signal=signal, by="lee", at=datetime.now(UTC), **about, **fields)
        store.sent.add(journal.state.session, sent.id, sent)

    pending(stores.waiting(store, "wrong"), "approve", values={"arguments": {"order": []}}, looks_wrong=True)
    pending(stores.waiting(store, "cancelled"), "cancel")
    pending(stores.waiting(store, "approved"), "approve")
    late = stores.begin(store, "late", program=jokes).signal("start", input={})
    late.finish(value={}, question=Question(text="Which?", into="text", deadline=60, has_default=True, default="none"))

    for session, said, refusal in [
        ("late", 'A worker will record it as answered with "none"', "deadline of ask a1 has passed"),
        ("cancelled", "Cancel by lee", "The cancel by lee was sent before it"),
    ]:
        await page.goto(link("/approvals", id=session))
        await expect(page).to_have_url(re.compile("ask=a1"))  # so that it stays once it is decided
        await expect(page.locator(".ask")).to_contain_text(said)
        await expect(page.locator(".decide")).to_be_hidden()
        await page.locator("form[action$=reject]").evaluate("form => form.requestSubmit()")  # as an older page would
        await expect(page.get_by_role("alert")).to_contain_text(refusal)

    await row(page, "wrong").press("Enter")
    await expect(card(page, "wrong")).to_be_focused()
    await expect(page.locator("[data-pending]")).to_contain_text("likely to be refused")
    await expect(row(page, "wrong")).not_to_contain_text("pending")
    await expect(page.locator(".related")).to_contain_text("The approval of ask a1 by lee is pending")
    await button(page, "Reject…").click()
    await page.get_by_label("Reason").fill("Half written")
    await page.get_by_label("Search by id or label").fill("late")
    await expect(page.locator(".ask-row")).to_have_count(1)
    await expect(page.get_by_label("Reason")).to_have_value("Half written")


async def test_a_form_is_made_from_the_schema_and_changes_only_what_was_touched(page, model, sid):
    account, price, label = 2**64 + 1, "0.10000000000000000001", "\nTop\nBottom "
    asks_for(model, "ship", account=account, price=price, boxes=2, to={"city": "Oslo", "floor": 3}, label=label)
    async with worker(desk) as client:
        await client.session(sid, "desk").send("Ship it")
        await page.goto("/approvals")
        await button(page, "Change…").click()
        await expect(button(page, "Approve")).to_have_count(0)
        await expect(page.locator(".fields")).not_to_contain_text(["JSON"])
        await page.get_by_label("Insured").select_option("Yes")
        await page.get_by_label("Speed").select_option("fast")
        await page.get_by_label("Floor").fill("")
        await page.get_by_label("Gift note").fill("007")
        await page.get_by_label("Boxes").fill("2,5")
        await press(page, "Approve with these")
        await expect(page.get_by_role("alert")).to_contain_text("Boxes must be a whole number")
        await expect(page.get_by_label("Gift note")).to_have_value("007")
        await page.get_by_label("Boxes").fill("5")
        await press(page, "Approve with these")
        await expect(page.locator(".result")).to_contain_text("shipped")
    await expect(page.locator(".arguments")).to_contain_text("5 changed from 2")
    await expect(page.get_by_role("alert")).to_have_count(0)
    ran = (account, Decimal(price), 5, Address(city="Oslo"), label, True, "fast", "007")
    assert [item["given"] for item in notes("ship")] == [repr(ran)]


async def test_an_unknown_outcome_has_evidence_and_no_first_press_pays_again_and_a_cancel_has_its_turn(
    page, model, sid
):
    asks_for(model, "wire", amount=900)
    async with worker(desk) as client:
        session = client.session(sid, "desk")
        await session.send("Pay")
        await session.approve(by="lee")
        await page.goto("/approvals")
        for fact in (notes("wire")[0]["key"], "lee", " UTC", "The bank hung up"):
            await expect(page.locator(".evidence")).to_contain_text(fact)
        await expect(page.locator(".ask button:visible")).to_have_text(["It happened", "It didn't happen"])
        await expect(page.locator(".ask button.primary:visible, .related")).to_have_count(0)
        await button(page, "It didn't happen").dblclick()
        await button(page, "Run it again").click()
        await expect(page.locator(".result")).to_contain_text("may or may not have taken effect")
        await page.locator(".onward").click()
        await button(page, "It happened").click()
        await button(page, "Record that it happened").click()
        await until(lambda: model.requests[1:])
        assert results(model.requests[-1]) == ["A person confirmed that it took effect."] and len(notes("wire")) == 2

        await session.wait()
        model.script = [call("wire", amount=1), "Very well.", call("wire", amount=2)]
        await session.send("One")
        await page.goto(link("/session", id=sid))
        await page.route("**/session?*", lambda route: route.abort())
        await button(page, "Cancel…").click()
        await session.reject()
        await session.send("Two")
        await button(page, "Cancel the turn").click()
        await expect(page.get_by_role("alert")).to_contain_text("the turn that you meant to cancel is over")
        await page.unroute("**/session?*")
        await expect(button(page, "Cancel the turn")).to_be_hidden()
        assert await entries(session, "cancelled") == []


async def test_an_outage_says_whether_the_decision_was_sent_and_goes_when_it_is_over(page, store, server, monkeypatch):
    async def pipe(reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        theirs, ours = await asyncio.open_connection(*server.address.split(":"))
        await asyncio.gather(pipe(reader, ours), pipe(theirs, writer), return_exceptions=True)

    async def unanswered(*_):
        raise ServerUnavailable("No Temporal server answers.")

    stores.waiting(store, "ticket")
    port, alert = free_port(), page.get_by_role("alert")
    with closing(Client(f"127.0.0.1:{port}")) as client:
        async with serving("127.0.0.1", 0, client=client) as url:
            await page.goto(f"{url}/approvals")
            await page.get_by_label("Acting as").fill("dana")
            await button(page, "Approve").click()
            await expect(alert).to_contain_text("Nothing was sent. No Temporal server answers")
            with closing(await asyncio.start_server(relay, "127.0.0.1", port)):
                await expect(page.locator("[data-message]")).to_contain_text("The connection is back")
                await expect(alert).to_have_count(0)
                monkeypatch.setattr(client.gateway, "signal", unanswered)
                async with page.expect_response("**/act/approve") as answered:
                    await press(page, "Approve")
                assert "may or may not have been sent" in await (await answered.value).text()
                await expect(page.locator("[data-pending]")).to_contain_text("may not have arrived")
                await expect(button(page, "Approve")).to_be_visible()
