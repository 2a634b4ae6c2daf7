"""Time, bytes and the worker's peak memory for a map of many items, against a tenth as many."""

import time
from typing import Any

from benchmarks import gauges
from benchmarks.lab import faults, laboratory, require, until
from benchmarks.report import Report, Verdict, size, table

_ID = "map"


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    few = 5 if quick else 1000
    # The machine's speed drifts over minutes, and the short map sees only seconds of that.
    before, many = [await _map(few) for _ in range(1 if quick else 3)], await _map(10 * few)
    short = sorted(before + [await _map(few) for _ in range(0 if quick else 2)], key=lambda run: run["seconds"])
    return {"few": short[len(short) // 2], "many": many, "short_seconds": [run["seconds"] for run in short]}


async def _map(count: int) -> dict[str, float]:
    """On a worker of its own, since a process's peak never falls."""
    with laboratory() as lab:
        lab.start()
        pid, client = lab.worker().pid, lab.client()
        assert pid is not None
        await client.session("warm-up", "squares").start({"numbers": list(range(5))})
        await lab.whole_traces(client, ["warm-up"])
        lab.ledger_file.write_text("")
        before, peak = gauges.database_bytes(lab.home), 0

        def rests() -> bool:
            nonlocal peak
            peak = max(peak, gauges.peak_bytes(pid))
            head = client.store.head(_ID)
            return head.seq > 0 and head.status != "running"

        session, cpu, began = client.session(_ID, "squares"), gauges.cpu_seconds(pid), time.monotonic()
        await session.start({"numbers": list(range(count))}, wait=False)
        await until(rests, f"a map of {count} items", 1800)
        seconds, view = time.monotonic() - began, await session.view()
        require(view.status == "done", f"With {count} items it is {view.status}: {view.error}")
        require(view.state["squares"] == [n * n for n in range(count)], "A result is wrong, or out of order.")
        ran = sorted(int(number) for (number,) in lab.ledger())
        require(ran == list(range(count)), f"{count} items made {len(ran)} runs, with {faults(client, [_ID])} faults.")
        await lab.whole_traces(client, [_ID], 600)
        history = await gauges.history(client.temporal, _ID)
        return {
            "items": count,
            "seconds": seconds,
            "cpu": gauges.cpu_seconds(pid) - cpu,
            "runs": history.runs,
            "history_bytes": history.bytes,
            "store_bytes": gauges.database_bytes(lab.home) - before,
            "memory": max(peak, gauges.peak_bytes(pid)),
        }


def report(readings: dict[str, Any]) -> Report:
    few, many = readings["few"], readings["many"]
    against = f"for a map of {many['items']:,} items, against {few['items']:,}"
    targets = {
        "Time": ("seconds", 12),
        "History": ("history_bytes", 12),
        "Store": ("store_bytes", 12),
        "The worker's peak memory": ("memory", 1.5),
    }
    verdicts = [
        Verdict(f"{of} {against}", f"at most {limit}x", f"{many[key] / few[key]:.2f}x", many[key] <= limit * few[key])
        for of, (key, limit) in targets.items()
    ]
    sizes = ("history_bytes", "store_bytes", "memory")
    rows = (
        (f"{r['items']:,}", f"{r['seconds']:.1f}", f"{r['cpu']:.1f}", r["runs"], *(size(r[key]) for key in sizes))
        for r in (few, many)
    )
    header = ("items", "seconds", "worker CPU, s", "runs", "history", "store", "worker's peak memory")
    return Report(verdicts, table(header, rows))
