"""Finding one customer by a label, among many open asks against a few, with encryption on."""

import asyncio
import json
import os
import time
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from statistics import median
from typing import Any
from unittest.mock import patch
from urllib.parse import urlencode

from benchmarks import stores
from benchmarks.lab import laboratory, require
from benchmarks.report import Report, Verdict, ratios, spread, table
from threadline import Client
from threadline.edges.store import cipher
from threadline.web import serving

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_TENANT = {"tenant": stores.TENANT}

Find = Callable[[Client, str, str], Awaitable[str]]  # given the page's URL and a customer, what it found


def _page(**query: str) -> Find:
    def fetch(address: str) -> str:
        with _DIRECT.open(address, timeout=120) as reply:
            text: str = reply.read().decode()
        require(text.count('class="ask-row"') == 1 and ">Approve</button>" in text, f"{address} lacks its one ask.")
        return text

    return lambda _, url, name: asyncio.to_thread(fetch, f"{url}/approvals?{urlencode(query | {'search': name})}")


def _call(others: dict[str, str]) -> Find:
    async def find(client: Client, url: str, customer: str) -> str:
        asks = await client.approvals(labels={"customer": customer, **others})
        require(len(asks) == 1, f"{customer} has {len(asks)} asks.")
        return json.dumps(asks[0].labels)

    return find


_WAYS = {
    "the page": _page(),
    "the page, within the tenant": _page(label=f"tenant={stores.TENANT}"),
    "`client.approvals`": _call({}),
    "`client.approvals`, within the tenant": _call(_TENANT),
}


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    from tests.postgres import Postgres  # only this measure needs PostgreSQL and its driver

    counts, rounds = ((20, 100), 3) if quick else ((100, 10_000), 41)
    with laboratory() as lab, Postgres() as postgres, postgres.database() as few, postgres.database() as many:
        urls = {"SQLite": [f"sqlite:{lab.home / f'{count}.db'}" for count in counts], "PostgreSQL": [few, many]}
        with patch.dict(os.environ, {cipher.SETTING: cipher.new_key()}):
            return {"counts": counts, "ms": {name: await _compare(pair, counts, rounds) for name, pair in urls.items()}}


async def _compare(urls: list[str], counts: tuple[int, int], rounds: int) -> dict[str, list[list[float]]]:
    found: dict[str, list[list[float]]] = {name: [[], []] for name in _WAYS}
    async with AsyncExitStack() as stack:
        sides = []
        for url, count in zip(urls, counts, strict=True):
            stores.fill_with_refunds(url, count)
            client = stack.enter_context(closing(Client(store=url)))
            sides.append((client, await stack.enter_async_context(serving("127.0.0.1", 0, client=client)), count))
            await _WAYS["the page"](*sides[-1][:2], stores.customer(0))  # which compiles the templates
        for round in range(rounds):
            for offset, (name, find) in enumerate(_WAYS.items()):
                for times, (client, url, count) in zip(found[name], sides, strict=True):
                    # Each request for the page is for a customer whom it hasn't shown yet, from all over the store.
                    customer = stores.customer((1 + (2 * round + offset) * (count // (2 * rounds + 3))) % count)
                    began = time.perf_counter()
                    shown = await find(client, url, customer)
                    times.append(1000 * (time.perf_counter() - began))
                    require(customer in shown, f"{name} didn't find {customer}.")
    return found


def report(readings: dict[str, Any]) -> Report:
    few, many = (f"{count:,}" for count in readings["counts"])
    rows, worst = [], 0.0
    for store, ways in readings["ms"].items():
        for way, (small, large) in ways.items():
            ratio = median(ratios(large, small))
            rows.append((f"{store}: {way}", spread(small, 2), spread(large, 2), f"{ratio:.2f}"))
            worst = max(worst, ratio)
    measure = f"Finding a customer among {many} open asks, against {few}"
    return Report(
        [Verdict(measure, "at most 2x", f"{worst:.2f}x at worst", worst <= 2)],
        table(("", f"ms among {few}", f"ms among {many}", "ratio"), rows),
    )
