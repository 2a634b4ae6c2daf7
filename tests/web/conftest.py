"""One browser for a module. Each test has its own page, web server, store and task queue."""

import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.web.browser import CHROMIUM, launch
from threadline import Client
from threadline.web import serving

expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    async with async_playwright() as playwright, await launch(playwright) as launched:
        yield launched


@pytest_asyncio.fixture(loop_scope="module")
async def url(env):
    async with serving("127.0.0.1", 0) as served:
        yield served


@pytest.fixture
def store(env):
    with closing(Client()) as client:
        yield client.store


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, url):
    """A script's error, or anything that the content security policy had to stop, fails the test."""
    problems = []
    async with await browser.new_context(base_url=url) as context:
        context.set_default_timeout(60_000)
        # As for someone who has used the page before, since acting needs a name.
        await context.add_init_script(f"if (location.origin === '{url}') localStorage['threadline.who'] ??= 'dana'")
        opened = await context.new_page()
        opened.on("pageerror", lambda error: problems.append(str(error)))
        opened.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        yield opened
    assert problems == []


@pytest.fixture
def other_site(tmp_path):
    """`other_site(html)` serves a page from a second loopback origin, and gives its URL."""
    folder = tmp_path / "other"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

        def publish(html):
            name = f"{len(list(folder.iterdir()))}.html"
            (folder / name).write_text(html)
            return f"http://127.0.0.1:{server.server_port}/{name}"

        yield publish
        server.shutdown()
