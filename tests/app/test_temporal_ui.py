"""With THREADLINE_TEST_SCREENSHOT=docs/images/temporal-ui.png, this also takes the picture for the docs."""

import base64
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

    async def shows(text, within=page):
        await expect(within.get_by_text(text).first).to_be_visible(timeout=15_000)

    await page.goto(f"{server.ui_url}/namespaces/default/workflows")
    await shows("support")
    await page.get_by_role("link", name=session.id).click()
    await shows("look_up_order")
    await shows("gpt-5.4-mini")
    pictures = [await page.screenshot()]

    waits_for = f"approval {ask.id}: Run issue_refund"
    await page.get_by_role("tab", name="User Metadata").click()
    await shows(waits_for, within=page.frame_locator("iframe[src*='Waiting']"))

    worker.kill()  # the memo, unlike the details, needs no worker
    await page.goto(page.url.replace("/user-metadata", "/memo"))
    await shows(waits_for)
    pictures.append(await page.screenshot(clip={"x": 0, "y": 265, "width": 1400, "height": 235}))

    signal = [server.cli, "workflow", "signal", "--address", server.address, "--workflow-id", session.id]
    subprocess.run([*signal, "--name", "approve", "--input", json.dumps({"ask": ask.id, "by": "dana"})], check=True)
    worker.start()

    async def replied():
        return (await session.view()).reply

    assert await until(replied) == "Refunded 120.00 on order A-1001."
    await page.get_by_role("tab", name="Timeline").click()
    await shows("• issue_refund")

    if path := os.environ.get("THREADLINE_TEST_SCREENSHOT"):
        tags = (f'<img src="data:image/png;base64,{base64.b64encode(each).decode()}">' for each in pictures)
        await page.goto("about:blank")
        await page.set_content(f'<body style="margin:0;display:grid;gap:6px;background:#888">{"".join(tags)}')
        await page.screenshot(path=path, full_page=True)
