"""With THREADLINE_TEST_SCREENSHOT=docs/images/temporal-ui.png, this also takes the picture for the docs."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.async_api import async_playwright, expect

from tests.support import ROOT, until
from threadline.testing import Server

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture
def server():
    with Server(ui=True) as running:
        yield running


@pytest.fixture
async def page(server):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page = await browser.new_page(viewport={"width": 1400, "height": 800})
        await page.route(lambda url: not url.startswith(server.ui_url), lambda route: route.abort())
        yield page
        await browser.close()


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
async def test_the_ui_shows_each_tool_and_the_wait_and_a_signal_approves(server, page, client, deploy, stand_in_model):
    worker = deploy(ROOT / "worker.py")
    session = client.session("ticket-4812", "support")
    [ask] = (await session.send("Please refund order A-1001")).asks

    async def shows(text):
        await expect(page.get_by_text(text).first).to_be_visible(timeout=60_000)

    async def history_has_the_wait():
        return "waiting_for" in await (await client.temporal.get_workflow_handle(session.id).describe()).memo()

    await until(history_has_the_wait)
    worker.kill()  # the page must need no worker

    await page.goto(f"{server.ui_url}/namespaces/default/workflows")
    await shows("support")
    await page.get_by_role("link", name=session.id).click()
    for text in ("gpt-5.4-mini", "• look_up_order", f"waiting for approval {ask.id}: Run issue_refund"):
        await shows(text)
    if path := os.environ.get("THREADLINE_TEST_SCREENSHOT"):
        await page.screenshot(path=path)

    signal = [server.cli, "workflow", "signal", "--address", server.address, "--workflow-id", session.id]
    subprocess.run([*signal, "--name", "approve", "--input", json.dumps({"ask": ask.id, "by": "dana"})], check=True)
    worker.start()

    async def replied():
        return (await session.view()).reply

    assert await until(replied) == "Refunded 120.00 on order A-1001."
    await page.reload()
    await shows("• issue_refund")
