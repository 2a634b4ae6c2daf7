"""History and worker CPU for one reply with many parallel calls, against a tenth as many."""

import time
from typing import Any

from benchmarks import gauges
from benchmarks.lab import Lab, faults, laboratory, require
from benchmarks.report import Report, Verdict, size, table
from threadline import Client

_MAX_RATIO = 12


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    few = 10 if quick else 100
    with laboratory() as lab:
        lab.start()
        pid, client = lab.worker().pid, lab.client()
        assert pid is not None
        await _reply(lab, client, pid, "warm-up", 10)
        return {id: await _reply(lab, client, pid, id, calls) for id, calls in (("few", few), ("many", 10 * few))}


async def _reply(lab: Lab, client: Client, pid: int, id: str, calls: int) -> dict[str, float]:
    lab.ledger_file.write_text("")
    session, cpu, began = client.session(id, "crowd"), gauges.cpu_seconds(pid), time.monotonic()
    await session.send(f"echo {calls} 0", wait=False)
    try:
        view = await session.wait(300)
    except TimeoutError:
        view = await session.view()
    seconds = time.monotonic() - began
    require(view.reply == f"{calls} results.", f"With {calls} calls it is {view.status}: {view.error or view.reply}")
    ran = sorted(int(number) for (number,) in lab.ledger())
    require(ran == list(range(calls)), f"{calls} calls made {len(ran)} runs, with {faults(client, [id])} faults.")
    await lab.whole_traces(client, [id])
    history, cpu = await gauges.history(client.temporal, id), gauges.cpu_seconds(pid) - cpu
    return {"calls": calls, "seconds": seconds, "cpu": cpu, **history._asdict()}


def report(readings: dict[str, Any]) -> Report:
    few, many = readings["few"], readings["many"]
    against = f"for {many['calls']:,} parallel calls, against {few['calls']:,}"
    ratios = {"History": many["bytes"] / few["bytes"], "Worker CPU": many["cpu"] / few["cpu"]}
    rows = (
        (f"{r['calls']:,}", size(r["bytes"]), f"{r['events']:,}", r["runs"], f"{r['cpu']:.2f}", f"{r['seconds']:.1f}")
        for r in (few, many)
    )
    return Report(
        [
            Verdict(f"{of} {against}", f"at most {_MAX_RATIO}x", f"{x:.1f}x", x <= _MAX_RATIO)
            for of, x in ratios.items()
        ],
        table(("calls", "history", "events", "runs", "worker CPU, s", "seconds"), rows),
    )
