"""`show`, `approvals` and a page of `list`, in a large store against a small one."""

import json
import subprocess
import sys
import time
from contextlib import closing
from statistics import median
from typing import Any

from benchmarks import stores
from benchmarks.lab import laboratory, require
from benchmarks.report import Report, Verdict, ratios, spread, table
from threadline import Client

_PAGE = 20
# The command, the same as a call, and how many items it must give.
_READS = {
    "show": (["show", "s0"], lambda client: client.session("s0").view(), None),
    "approvals": (["approvals"], lambda client: client.approvals(), stores.ASKING),
    "list": (["list", "--limit", str(_PAGE)], lambda client: client.sessions(limit=_PAGE), _PAGE),
}


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    counts, commands, calls = ((20, 100), 1, 3) if quick else ((100, 10_000), 5, 51)
    found: dict[str, Any] = {name: {"command": [[], []], "call": [[], []]} for name in _READS}
    with laboratory() as lab:
        urls = [f"sqlite:{lab.home / f'{count}.db'}" for count in counts]
        for url, count in zip(urls, counts, strict=True):
            stores.fill(url, count)
        for name, (arguments, call, items) in _READS.items():
            command = [sys.executable, "-m", "threadline", *arguments, "--json"]
            for index, url in [*enumerate(urls)] * commands:
                began = time.perf_counter()
                done = subprocess.run(command, env=lab.env | {"THREADLINE_STORE": url}, capture_output=True, text=True)
                found[name]["command"][index].append(1000 * (time.perf_counter() - began))
                require(done.returncode == 0, done.stderr)
                printed = json.loads(done.stdout)
                require(len(printed) == items if items else printed["status"] == "waiting", f"{name}: {printed}")
            for index, url in [*enumerate(urls)] * calls:
                with closing(Client(store=url)) as client:  # a new one, with nothing cached
                    began = time.perf_counter()
                    await call(client)
                    found[name]["call"][index].append(1000 * (time.perf_counter() - began))
    return {"counts": counts, "ms": found}


def report(readings: dict[str, Any]) -> Report:
    few, many = (f"{count:,}" for count in readings["counts"])
    rows, worst = [], 0.0
    for name, ways in readings["ms"].items():
        for way, (small, large) in ways.items():
            ratio, digits = median(ratios(large, small)), 2 if way == "call" else 0
            rows.append((f"`{name}`, the {way}", spread(small, digits), spread(large, digits), f"{ratio:.2f}"))
            worst = max(worst, ratio)
    measure = f"`show`, `approvals` and `list` at {many} sessions, against {few}"
    return Report(
        [Verdict(measure, "at most 1.5x", f"{worst:.2f}x at worst", worst <= 1.5)],
        table(("", f"ms at {few} sessions", f"ms at {many}", "ratio"), rows),
    )
