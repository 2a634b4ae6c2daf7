"""Maps, subgraphs, waits and approvers in a browser."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support import entries
from tests.web.browser import button
from tests.web.processes import TWO, Batch, Process, invoices, over_rows, payables
from threadline import Agent, Ask, Graph, Sleep, tool
from threadline.logic.progress import progress
from threadline.testing import call, worker
from threadline.web.text import link

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def started(store, rows, program=payables):
    return await asyncio.to_thread(lambda: Process(store, program).do("start", input={"rows": rows}))


async def do(process, name, **payload):
    await asyncio.to_thread(lambda: process.do(name, **payload))


async def open_item(page, index):
    await page.goto("/session?id=batch&open=s1")
    await page.locator(f"#item-{index}").click()
    await expect(page.locator("h1")).to_contain_text(f"pay_all[{index}]")


async def tells(page, *parts):
    """The story has lines with these, in this order."""
    await expect(page.locator("#story li")).to_contain_text(list(parts))


async def test_a_map_is_one_live_row_that_opens_pages_and_narrows(page, store):
    process = Process(store).signal("start", input={"rows": invoices("broken", 20_000, "refused", "bank", *[""] * 26)})
    await page.goto("/session?id=batch")
    counts, items = page.locator(".counts .status"), page.locator("#items .place")
    await expect(counts).to_have_text(["20 running", "10 not begun"])
    await page.locator(".summary").click()
    await expect(items).to_have_count(25)

    await asyncio.to_thread(process.rest)
    await expect(counts).to_have_text(["26 done", "1 aborted", "1 failed", "2 waiting"])
    engine = progress(process.state, "s1")
    assert (engine.done, engine.aborted, engine.failed, engine.waiting) == (26, 1, 1, 2)
    await expect(page.locator(".span", has_text="pay_all")).to_have_count(1)
    await expect(page.locator("#timeline")).not_to_contain_text("hold")
    await page.locator("#pages-items").get_by_label("Next").click()
    await expect(items).to_have_text([f"pay_all[{index}]" for index in range(25, 30)])
    await page.get_by_role("link", name="Waiting 2").click()
    await expect(page.locator("#items a")).to_contain_text(["Pay INV-1? (0 of 2)", 'the event "settled:INV-3"'])
    await page.get_by_role("link", name="Failed 1").click()
    await expect(items).to_have_text(["pay_all[0]"])
    await items.click()
    await expect(page.locator("#error")).to_contain_text("The ledger is down")


async def test_each_item_has_its_own_story_and_its_changes_are_never_the_sessions(page, store):
    process = await started(store, invoices("refused", "bounced", 20_000))
    await do(process, "approve", ask="a1", by="dana", roles=["finance"])
    await do(process, "approve", ask="a1", by="lee", roles=["cfo"], after=7200)
    await open_item(page, 0)
    await tells(
        page, "called reserve once", "hold on INV-0", "Aborted by review: The supplier", "released", "Undid hold"
    )
    await expect(page.locator(".span")).to_contain_text(["step hold", "once reserve", "undo hold"])
    await expect(page.locator("main")).not_to_contain_text("INV-1")
    await open_item(page, 1)
    await tells(page, "The account is closed. Going to tell_finance", "finance was told", "Finished")
    await open_item(page, 2)
    await tells(page, "Pay INV-2?", "Approval 1 of 2 by dana (finance)", "escalated to cfo", "by lee (cfo)")

    await page.goto("/session?id=batch&at=2")
    await expect(page.locator("#checkpoint")).to_contain_text("The session's own state didn't change here.")
    await expect(page.locator("#checkpoint .inner").first).to_contain_text(re.compile(r"pay_all\[0].*hold on", re.S))
    await expect(page.locator("#state")).to_contain_text("the batch's own")
    await expect(page.locator("#state, #story").filter(has_text=re.compile("hold on|changed here"))).to_have_count(0)
    assert (await (await page.request.get("/session/state?id=batch&at=2")).json())["note"] == "the batch's own"


async def test_events_and_sleeps_are_waits_and_a_cancel_shows_what_it_undid(page, store):
    process = await started(store, invoices("bank", "later", "", "bank"))
    await do(process, "notify", event="settled:INV-9", value={"ref": "r9"}, by="bank")
    await do(process, "notify", event="settled:INV-3", value={"ref": "r3"}, by="bank")
    await page.goto("/approvals")
    await expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    await page.goto("/session?id=batch")
    await expect(page.locator("#waits .row")).to_contain_text(["settled:INV-0", "sleep"])
    await expect(page.locator("#kept .row")).to_contain_text(["settled:INV-9"])
    await expect(page.locator(".ask")).to_have_count(0)

    await do(process, "cancel", by="dana", reason="Wrong batch")
    await expect(page.locator(".counts .status")).to_have_text(["2 undone", "2 stopped"])
    await expect(page.locator("#waits")).to_have_count(0)
    await open_item(page, 3)
    await tells(page, 'Waiting for the event "settled:INV-3"', '{"ref":"r3"}', "Finished", "Undid hold")


async def test_maps_and_subgraphs_open_inside_each_other_and_fit_a_phone(page, store):
    supplier = Graph("supplier", Batch)
    supplier.subgraph(payables, input=lambda state: {"rows": state.rows}, name="a_long_name" * 5)
    await started(store, [{"rows": invoices("bank", 20_000)}], over_rows("suppliers", supplier))
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto("/session?id=batch")
    clicks = {"map of 1": "#item-0", "pay_all[0]": "#state-title:has-text('item')", "subgraph": "h1:has-text('/')"}
    for name, then in (clicks | {"map of 2": "#item-1", "pay_all[1]": "#state-title:has-text('item')"}).items():
        await page.locator("#holders a", has_text=name).click()
        await expect(page.locator(then)).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
    await expect(page.locator("h1")).to_contain_text(f"pay_all[0]/{'a_long_name' * 5}/pay_all[1]")
    await expect(page.locator(".ask .facts")).to_contain_text("hold on INV-1")
    await page.locator(".crumbs a").last.click()
    await expect(page.locator("#items .status")).to_have_text(["waiting", "waiting"])


async def test_pages_stay_small_when_each_of_a_thousand_items_asks(page, store):
    process = await started(store, list(range(1000)), over_rows("asking", lambda n: Ask(f"Take {n}?"), concurrency=100))
    await do(process, "answer", ask="a1", value=1)
    for path in ("/approvals", *(link("/session", id="batch", open="s1", at=at) for at in (1, 2, None))):
        assert len(await (await page.goto(path)).body()) < 80_000, path
        await expect(page.locator(".ask-row" if path == "/approvals" else ".ask")).to_have_count(10)
    await expect(page.locator(".span")).to_have_count(2)
    await page.locator("#pages-asks").get_by_label("Last").click()
    await expect(page.locator(".question").last).to_have_text("Take 999?")
    await page.goto("/")
    await expect(page.locator("td.grow")).to_contain_text("pay_all: 1 of 1,000 done, 999 waiting")
    await page.goto("/approvals")
    await page.get_by_role("link", name="batch has 989 more open asks").click()
    await expect(page.locator(".question").first).to_have_text("Take 11?")


async def test_a_wrong_step_or_status_is_explained(page, store):
    await started(store, invoices(""))
    for path, said in [("/session/inside?id=batch&step=s99", 'no step "s99"'), ("/session?id=batch&show=x", "failed")]:
        assert (await page.goto(path)).status == 404
        await expect(page.locator("#problem")).to_contain_text(said)


async def press(page, name, who, roles):
    await page.get_by_label("Acting as").fill(who)
    await page.get_by_label("Your roles").fill(roles)
    await expect(page.locator("[aria-busy]")).to_have_count(0)
    await button(page.locator(".ask:not(.settled)"), name).dblclick()


async def test_two_people_approve_and_neither_a_click_nor_a_person_counts_twice(page, env, sid):
    async with worker(payables) as client:
        session = client.session(sid, "payables")
        await session.start({"rows": invoices(50_000)})
        await page.goto("/approvals")
        ask, alert = page.locator(".ask"), page.get_by_role("alert")
        for shown in ("pay_all[0]", "Amount50000", "0 of 2 approvals", "role finance", "Escalates to cfo"):
            await expect(ask).to_contain_text(shown)
        for who, roles, refusal in [("", "finance", "Put your name"), ("dana", "sales", "finance, and you gave sales")]:
            await press(page, "Yes", who, roles)
            await expect(alert).to_contain_text(refusal)
        await press(page, "Yes", "dana", "sales, finance")
        await expect(ask.locator(".approvers")).to_contain_text("dana (sales, finance)")
        await press(page, "Yes", " Dana", "finance")
        await expect(alert).to_contain_text("Dana has approved ask a1 already")
        await press(page, "Yes", "lee", "finance")
        await expect(alert).to_contain_text("This browser last approved as dana")
        assert [vote.by for vote in await entries(session, "voted")] == ["dana"]
        assert await entries(session, "decided") == []

        await button(ask, "Yes").click()
        await expect(ask.locator(".outcome")).to_contain_text(re.compile(r"by lee \(finance\).*before that by dana"))
        assert (await session.wait()).state["results"][0]["ok"] is True


@tool(approval=TWO)
def wire(amount: int):
    return Sleep(3600)


async def test_changed_arguments_open_a_new_card_and_a_tools_sleep_is_a_wait(page, env, model, sid):
    model.script = [call("wire", amount=900)]
    async with worker(Agent("bank", model="scripted", tools=[wire])) as client:
        session = client.session(sid, "bank")
        await session.send("Pay")
        await session.approve(by="dana", roles=["finance"])
        await page.goto(link("/session", id=sid))
        await button(page, "Change…").click()
        await page.get_by_label("Amount").fill("90")
        await press(page, "Approve with these", "lee", "finance")
        fresh = page.locator(".ask:not(.settled)", has_text="Arguments changed")
        await expect(fresh.locator(".approvers li")).to_contain_text(["lee", "Needs 1 more"])
        await expect(fresh.locator(".approvers")).not_to_contain_text("dana")
        await session.approve(by="dana", roles=["finance"])
        await expect(page.locator("#waits")).to_contain_text("sleep")
        await expect(page.locator("#lines")).to_contain_text("Sleeping until")
        await expect(page.locator(".ask:not(.settled)")).to_have_count(0)
