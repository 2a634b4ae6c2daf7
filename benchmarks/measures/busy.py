"""Steps taken for lost on a worker that is alive, but at full CPU or with the GIL held."""

import asyncio
from collections import Counter
from typing import Any

from benchmarks.lab import laboratory, require, until
from benchmarks.report import Report, Verdict, table
from threadline.journal.entries import Faulted


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    calls, held = (10, 5) if quick else (40, 20)
    return {
        f"{calls} tools of 0.4 s of CPU each": await _case("burn", calls, 0.4, quick),
        f"the GIL held for {held} s": await _case("hold", 1, held, quick),
    }


async def _case(tool: str, calls: int, seconds: float, quick: bool) -> dict[str, int]:
    with laboratory() as lab:
        lab.start()
        busy, client = lab.worker(), lab.client()

        def noted(event: str) -> list[tuple[str, str]]:
            return [(number, pid) for word, number, pid in lab.ledger() if word == event]

        session = client.session("busy", "crowd")
        await session.send(f"{tool} {calls} {seconds}", wait=False)
        await until(lab.ledger, "the first tool")
        await asyncio.to_thread(lab.worker)  # only now, or it would take half of the work
        require(quick or len(noted("ended")) < calls, "The work was over before the second worker was up.")
        await session.wait(120)
        await until(lambda: len(noted("ended")) == len(noted("began")), "every tool to end")
        view = await session.wait(120)
        entries = [entry for checkpoint in await session.checkpoints() for entry in checkpoint.entries]
        lost = sum(isinstance(entry, Faulted) and entry.fault.type == "worker_lost" for entry in entries)
        require(lost or view.reply == f"{calls} results.", f"The session is {view.status}: {view.error or view.reply}")
        require(max(Counter(number for number, _ in noted("began")).values()) == 1, "A tool ran twice.")
        on_busy = sum(pid == str(busy.pid) for _, pid in noted("began"))
        return {"calls": calls, "runs": len(noted("began")), "on_busy": on_busy, "lost": lost}


def report(readings: dict[str, Any]) -> Report:
    verdicts = [
        Verdict(f"Steps taken for lost, with {case}", "none", f"{found['lost']} of {found['calls']}", not found["lost"])
        for case, found in readings.items()
    ]
    rows = ((case, found["calls"], found["runs"], found["on_busy"], found["lost"]) for case, found in readings.items())
    return Report(verdicts, table(("", "calls", "runs", "on the busy worker", "taken for lost"), rows))
