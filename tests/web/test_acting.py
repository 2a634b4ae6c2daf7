"""Deciding and intervening in a browser, against a real server and worker."""

import asyncio
import json
from datetime import timedelta

import pytest
import pytest_asyncio
from playwright.async_api import expect
from pydantic import BaseModel

from tests.support import entries, is_open, note, notes, open_gate, results, until
from tests.web.browser import button, card, row
from threadline import Agent, Ask, Graph, tool
from threadline.testing import Answer, HttpError, call, worker
from threadline.web.text import link

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.filterwarnings("ignore::threadline.logic.forks.ForkWarning"),
]


@tool(fresh_for=timedelta(microseconds=1))
def look_up(order: str) -> dict:
    return {"order": order, "status": "refunded" if is_open("refunded") else "paid"}


@tool(approval=True)
def refund(amount: int) -> str:
    note("refund", amount=amount)
    return f"refunded {amount}"


support = Agent("support", model="scripted", tools=[look_up, refund])


class Draft(BaseModel):
    topic: str
    joke: str = ""
    stars: int = 0


jokes = Graph("jokes", Draft)


@jokes.step()
def write(state: Draft) -> dict:
    return {"joke": f"A joke about {state.topic}"}


@jokes.step(after=write)
def review(state: Draft) -> Ask:
    return Ask("How many stars?", into="stars", deadline=timedelta(hours=2, minutes=30))


@pytest_asyncio.fixture(loop_scope="module")
async def client(env):
    async with worker(support, jokes) as connected:
        yield connected


def paid():
    return [item["amount"] for item in notes("refund")]


async def paused(client, model, id, amount=120):
    model.script = lambda request: "Done." if results(request) else call("refund", amount=amount)
    session = client.session(id, "support")
    await session.send("Please refund me")
    return session


async def test_an_approval_from_the_inbox_runs_the_call_and_records_who_gave_it(page, client, model, sid):
    model.script = [call("look_up", order="A-1"), call("refund", amount=120), "Refunded."]
    session = client.session(f"{sid}/../<i>a b</i>?x=1#y", "support")
    await session.send("I was charged twice")
    await page.goto("/approvals")
    ask = page.locator(".ask")
    assert (await ask.locator(".arguments").inner_text()).split() == ["Amount", "120"]
    for fact in ("I was charged twice", "look_up", '"paid"', "expired"):
        await expect(ask.locator(".facts")).to_contain_text(fact)

    await page.get_by_label("Acting as").fill("dana")
    await button(ask, "Approve").click()
    await expect(ask.locator(".outcome")).to_contain_text("Approved by dana")
    await ask.get_by_role("link", name=session.id).click()
    await expect(page.locator("#lines")).to_contain_text("Refunded.")
    await expect(page.locator(".span.wait")).to_contain_text("approved by dana")
    assert paid() == [120]
    assert [decision.by for decision in await entries(session, "decided")] == ["dana"]


async def test_a_rejection_by_keyboard_gives_the_model_its_reason(page, client, model, sid):
    await paused(client, model, sid)
    await page.goto(link("/session", id=sid))
    await button(page, "Reject…").press("Enter")
    await page.keyboard.type("Over the limit")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#lines")).to_contain_text("Done.")
    await expect(page.locator(".outcome")).to_contain_text("Rejected")
    assert "Over the limit" in results(model.requests[-1])[0] and paid() == []


async def test_a_late_approval_that_is_held_back_leads_to_the_new_ask_and_its_difference(page, client, model, sid):
    model.script = [call("look_up", order="A-1"), call("refund", amount=120)]
    await client.session(sid, "support").send("Refund it")
    open_gate("refunded")
    await page.goto("/approvals")
    await button(page, "Approve").click()
    await expect(page.locator(".result")).to_contain_text("It has not run")
    await page.locator(".onward").click()
    await expect(card(page, sid).locator("del")).to_contain_text('"paid"')
    await expect(card(page, sid).locator("ins")).to_contain_text('"refunded"')
    assert paid() == []


async def test_updates_keep_what_is_typed_and_a_button_that_has_just_appeared_ignores_a_press(page, client, model, sid):
    await page.goto("/approvals")
    await page.evaluate(
        """new MutationObserver((_, observer) => {
            observer.disconnect();
            const approve = document.querySelector(".ask button");
            approve.click();
            window.sent = approve.form.hasAttribute("aria-busy");
        }).observe(document.getElementById("chosen"), {childList: true})"""
    )
    first = await paused(client, model, f"{sid}-1", 1)
    await expect(card(page, first.id)).to_be_visible()
    assert await page.evaluate("window.sent") is False
    await button(page, "Reject…").click()
    await page.keyboard.type("Half a")
    second = await paused(client, model, f"{sid}-2", 2)
    await expect(row(page, second.id)).to_be_visible()
    await page.keyboard.type(" thought")
    await expect(page.get_by_label("Reason")).to_have_value("Half a thought")

    await first.reject(by="lee")
    await expect(page.locator(".outcome")).to_contain_text("Rejected by lee")
    await expect(page.locator(".ask button")).to_have_count(0)
    await page.get_by_role("link", name="Next ask").click()
    await button(card(page, second.id), "Approve").click()
    await expect(page.locator(".result")).to_contain_text("refunded 2")
    assert paid() == [2]


async def test_a_fork_warns_before_it_repeats_a_side_effect_and_compares_with_its_source(page, client, model, sid):
    session = await paused(client, model, sid)
    await session.approve()
    await page.goto(link("/session", id=sid))
    await page.get_by_role("link", name="Checkpoint 1", exact=True).click()
    await page.get_by_role("link", name="Fork and edit from here").click()
    await expect(page.locator("#fork-warning")).to_contain_text("already run refund")
    await page.get_by_label("messages").fill('[{"role": "user", "content": "Never mind"}]')
    await button(page, "Fork").click()
    assert await page.locator("input:invalid").count() == 1 and client.store.head(f"{sid}-fork") is None

    model.script = ["Very well."]
    await page.get_by_label("Fork even so").check()
    await button(page, "Fork").click()
    await expect(page.locator("h1")).to_contain_text(f"{sid}-fork")
    await expect(page.locator("#lines")).to_contain_text("Very well.")
    assert model.requests[-1].messages == [{"role": "user", "content": "Never mind"}]
    assert (await session.view()).reply == "Done."

    await page.locator("#to-compare").click()
    await expect(page.locator("#divergence")).to_be_visible()
    await expect(page.locator("#aligned")).to_contain_text("Very well.")


async def test_a_fork_warns_of_a_side_effect_that_ran_after_its_form_was_opened(page, client, model, sid):
    session = await paused(client, model, sid)
    await page.goto(link("/session/fork", id=sid))
    await session.approve()
    await button(page, "Fork").click()
    await expect(page.get_by_role("alert")).to_contain_text("already run refund")
    assert client.store.head(f"{sid}-fork") is None
    await button(page, "Fork").click()
    await expect(page.locator(".arguments")).to_contain_text("120")


async def test_a_graph_is_edited_and_answered_and_shows_its_state_at_any_checkpoint(page, client, sid):
    session = client.session(sid, "jokes")
    await session.start({"topic": "cats"})
    await page.goto(link("/session", id=sid))
    await expect(page.locator(".deadline")).to_have_text("deadline in 2 h, then rejected")
    await page.get_by_role("link", name="Edit the state").click()
    await page.get_by_label("joke", exact=True).fill("7")
    await button(page, "Save the edit").click()
    await expect(page.get_by_role("alert")).to_contain_text("can't take this edit")
    await page.get_by_label("joke", exact=True).fill('"A better one"')
    await button(page, "Save the edit").click()
    await expect(page.locator("#checkpoint del")).to_contain_text("A joke about cats")
    await expect(page.locator("#checkpoint ins")).to_contain_text("A better one")

    await button(page, "Answer…").click()
    await page.get_by_label("Your answer").fill("4")
    await button(page, "Send the answer").click()
    await expect(page.locator("h1 .status")).to_have_text("done")
    assert await session.state() == {"topic": "cats", "joke": "A better one", "stars": 4}
    await page.get_by_label("Go to checkpoint").fill("2")
    await page.keyboard.press("Enter")
    await expect(page.locator("#state")).to_contain_text("A joke about cats")


async def test_an_edit_does_not_undo_what_happened_since_its_form_was_opened(page, client, model, sid):
    model.script = ["One.", "Two."]
    session = client.session(sid, "support")
    await session.send("First")
    await page.goto(link("/session/edit", id=sid))
    await session.send("Second")
    await page.get_by_label("messages").fill("[]")
    await button(page, "Save the edit").click()
    await expect(page.get_by_role("alert")).to_contain_text("has changed messages since")
    assert len((await session.state())["messages"]) == 4


async def test_a_reply_streams_in_while_a_draft_stays_and_a_failure_resumes_and_a_turn_cancels(
    page, url, client, model, sid
):
    def slowly():
        yield "The first half, "
        asyncio.run(until(lambda: is_open("rest")))
        yield "and the second."

    model.script = [HttpError(400, "No such model"), Answer(slowly()), call("refund", amount=5)]
    session = client.session(sid, "support")
    await session.send("Hello")
    await page.goto(link("/session", id=sid))
    await expect(page.locator("#error")).to_contain_text("No such model")
    draft = page.get_by_label("Message", exact=True)
    await draft.fill("Refund me")
    drawn = await page.locator("#resume input").evaluate_all("all => all.map(one => [one.dataset.name, one.value])")
    await button(page, "Resume").click()
    await expect(page.locator("#typing")).to_contain_text("The first half")
    open_gate("rest")
    await expect(page.locator("h1 .status")).to_have_text("idle")
    again = await page.request.post("/act/resume", data=dict(drawn, by="lee"), headers={"Origin": url})
    assert "has been resumed or stopped since" in await again.text()
    await page.get_by_role("link", name="Previous checkpoint").click()
    await expect(page.locator("#lines")).not_to_contain_text("and the second.")
    await expect(draft).to_have_value("Refund me")

    await button(page, "Send").click()
    await expect(page.locator("#lines")).to_contain_text("Refund me")
    await expect(draft).to_have_value("")
    await expect(page.locator(".arguments")).to_be_visible()
    await button(page, "Cancel…").click()
    await button(page, "Cancel the turn").click()
    await expect(page.locator("h1 .status")).to_have_text("cancelled")
    await expect(page.locator(".outcome")).to_contain_text("Withdrawn")


async def test_a_page_on_another_origin_can_neither_approve_nor_frame(page, url, client, model, sid, other_site):
    session = await paused(client, model, sid)
    await page.goto("/approvals")
    seal = await page.locator("[data-name=seal]").first.input_value()
    body = json.dumps({"id": sid, "ask": "a1", "seal": seal, "by": "elsewhere"})
    other = await page.context.new_page()
    await other.goto(other_site(f'<iframe src="{url}/approvals"></iframe>'))
    assert await other.frames[1].locator(".ask").count() == 0

    # A plain-text form needs no permission from the browser, and its body here is the JSON that would approve.
    name, value = body[:-1] + ', "x": "', '"}'
    form = f"<form method=post enctype=text/plain action={url}/act/approve><input name='{name}' value='{value}'>"
    await other.goto(other_site(f"{form}<button>Go</button></form>"))
    async with other.expect_response(f"{url}/act/approve") as posted:
        await other.click("button")
    assert (await posted.value).status == 403
    assert [ask.id for ask in (await session.wait()).asks] == ["a1"]

    own = "body => fetch('/act/approve', {method: 'POST', body}).then(response => response.status)"
    assert await page.evaluate(own, f"{name}={value}") == 200
    await session.wait()
    assert paid() == [120]
