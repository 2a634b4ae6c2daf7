"""Time the web page on a large store against a small one, or take its pictures for the docs.

python -m tests.checks.web timings
python -m tests.checks.web pictures docs/images
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.async_api import async_playwright

from activities import shop, stand_in
from tests.support import ROOT, until
from tests.web import stores
from tests.web.browser import launch
from threadline import Client, Session, connect
from threadline.edges.devserver.processes import Child
from threadline.edges.store import open_store
from threadline.testing import ModelRequest, ScriptedModel, Server, WorkerProcess
from threadline.testing.server import isolate

SIZES = {"small": (100, 100), "large": (10_000, 5_000)}  # sessions, and steps in the long one
PAGES = {
    "sessions": "/",
    "sessions, far back": "/?after=ticket-00060",
    "search": "/?search=ticket-00042",
    "approvals": "/approvals",
    "long session": "/session?id=long",
    "long session, middle": "/session?id=long&at={middle}",
    "compare with its fork": "/compare?a=long&b=long-fork",
    "fork form": "/session/fork?id=long&at={middle}",
    "patterns": "/patterns",
}
ROUNDS = 15


@contextmanager
def web_process(home: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "threadline", "web", "--port", "0", "--json"]
    child = Child(command, home / "web.log", {**os.environ, "THREADLINE_HOME": str(home)})
    try:
        assert child.wait_until(lambda: child.output.endswith("}\n"), 60), child.output
        yield json.loads(child.output)["url"]
    finally:
        child.stop()


def fetch(url: str) -> tuple[float, str]:
    began = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        body = response.read().decode()
    return (time.perf_counter() - began) * 1000, body


async def in_browser(url: str) -> float:
    """Milliseconds from asking for a page to its load event."""
    async with async_playwright() as playwright, await launch(playwright) as browser:
        page, times = await browser.new_page(), []
        for _ in range(5):
            await page.goto(url)
            times.append(await page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))
    return float(statistics.median(times))


def measure(home: Path, sessions: int, steps: int) -> dict[str, float]:
    with closing(open_store(f"sqlite:///{home / 'threadline.db'}")) as store:
        stores.crowd(store, sessions)
        long = stores.long_chat(store, "long", steps)
        middle = len(long.checkpoints) // 2
        long.fork("long-fork", middle)
        figures = {}
        with web_process(home) as url:
            fetch(f"{url}/session?id=ticket-00000")  # compiles the templates
            for name, path in PAGES.items():
                target = url + path.format(middle=middle)
                first = fetch(target)[0]
                if name in ("long session", "compare with its fork", "patterns"):
                    figures[f"{name}, first time"] = first
                if name == "patterns":
                    began, meanwhile = time.perf_counter(), [fetch(url)[0]]
                    while "Reading the journals" in fetch(target)[1]:
                        meanwhile.append(fetch(url)[0])
                        time.sleep(0.2)
                    figures["patterns, until first results"] = first + (time.perf_counter() - began) * 1000
                    figures["sessions, during that search"] = statistics.median(meanwhile)
                figures[name] = statistics.median(fetch(target)[0] for _ in range(ROUNDS))
            updates = []
            for _ in range(ROUNDS):
                long.chat()
                updates.append(fetch(url + PAGES["long session"])[0])
            figures["long session, after a new turn"] = statistics.median(updates)
            figures["long session, loaded in Chromium"] = asyncio.run(in_browser(url + PAGES["long session"]))
    return figures


def timings(folder: Path) -> None:
    small, large = (measure(folder / name, *size) for name, size in SIZES.items())
    print("| page | small, ms | large, ms | ratio |\n|---|--:|--:|--:|")
    for name in small:
        print(f"| {name} | {small[name]:,.1f} | {large[name]:,.1f} | {large[name] / small[name]:.1f} |")


def unhurried(request: ModelRequest) -> object:
    time.sleep(0.6)  # so that a model call has a bar that one can see
    return stand_in.reply(request)


async def tickets(client: Client, worker: WorkerProcess) -> None:
    """One ticket whose worker is killed and whose refund is approved, and others that still wait."""

    def ticket(number: int, customer: str) -> Session:
        return client.session(f"ticket-{number}", "support", labels={"customer": customer})

    session = ticket(4812, "Noor Haddad")

    async def looking_up() -> bool:
        return "look_up_order" in (await session.view()).next

    with shop.transaction():  # while the shop is locked the tool can't finish
        await session.send("Order A-1001 arrived broken. Please refund it.", by="customer", wait=False)
        await until(looking_up)
        await asyncio.sleep(1)
        worker.kill()
    worker.start()
    await session.wait()
    kettle = ticket(4813, "Ines Moreau")
    await kettle.send("Where is order A-1003?")
    await kettle.send("The kettle in order A-1003 leaks. I'd like a refund.")
    await ticket(4815, "Noor Haddad").send("Please refund $80 of order A-1001: a part was missing.")
    await ticket(4816, "Ines Moreau").send("I wrote earlier. Please refund order A-1003.")
    await ticket(4821, "Tomas Berg").send("Refund $55 of order A-1001, please.")
    await kettle.send("Wait, don't refund it. The lid was just loose.", wait=False)
    await asyncio.sleep(3)
    await session.approve(by="dana")


async def take_pictures(home: Path, worker: WorkerProcess, out: Path) -> None:
    with closing(await connect()) as client:
        await tickets(client, worker)
        history = await client.session("ticket-4812").history()
    refunded = next(item.id for item in history if "issue_refund" in item.writers)
    desk, phone = {"width": 1280, "height": 880}, {"width": 390, "height": 800}
    shots = [
        ("web", f"/session?id=ticket-4812&at={refunded}", "light", desk),
        ("web-approvals", "/approvals", "dark", desk | {"height": 640}),
        ("web-phone-list", "/approvals", "light", phone),
        ("web-phone-card", "/approvals?id=ticket-4813&ask=a1", "light", phone),
    ]
    with web_process(home) as url:
        async with async_playwright() as playwright, await launch(playwright) as browser:
            for name, path, scheme, size in shots:
                page = await browser.new_page(viewport=size, device_scale_factor=1.5, color_scheme=scheme)
                await page.goto(url + path)
                await page.fill("#who", "dana")
                await page.locator("#who").blur()
                await page.screenshot(path=out / f"{name}.png")
                await page.close()
                print(out / f"{name}.png")


def pictures(folder: Path, out: Path) -> None:
    with Server() as server, ScriptedModel(unhurried) as model:
        isolate(server.address, folder)
        os.environ.update(model.env, OPENAI_MODEL="gpt-5.4-mini")
        with WorkerProcess(ROOT / "worker.py") as worker:
            asyncio.run(take_pictures(folder, worker, out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["timings", "pictures"])
    parser.add_argument("out", nargs="?", type=Path, default=Path("docs/images"), help="where pictures go")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="threadline-web-") as folder:
        if arguments.what == "pictures":
            pictures(Path(folder), arguments.out)
            return
        with Server() as server:
            isolate(server.address, Path(folder))
            timings(Path(folder))


if __name__ == "__main__":
    main()
