"""The time and the worker's memory for a graph's step 10,000, against its step 10."""

from itertools import pairwise
from statistics import median
from typing import Any

from benchmarks.gauges import resident_bytes
from benchmarks.lab import faults, laboratory, require
from benchmarks.report import Report, Verdict, ratios, size, spread, table

_EARLY = 10


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    late, sample, repeats = (30, 10, 1) if quick else (10_000, 50, 7)
    with laboratory() as lab:
        lab.start()
        worker, client = lab.worker(), lab.client()

        async def count(id: str, until: int) -> float:
            """Run a session on to that step. Returns the usual milliseconds between its last steps."""
            stamps = (await client.session(id, "counter").start({"until": until})).state["stamps"]
            require(len(stamps) == until, f'Session "{id}" has {len(stamps)} steps, not {until}.')
            return 1000 * median(float(b) - float(a) for a, b in pairwise(stamps[-sample:]))

        await count("old", _EARLY)
        await lab.whole_traces(client, ["old"])  # so that the exporter is loaded
        memory = [resident_bytes(worker.pid)]
        await count("old", late)
        memory.append(resident_bytes(worker.pid))
        # The old session and new ones take turns, since a machine's speed drifts over minutes.
        young, old = [], []
        for repeat in range(1, repeats + 1):
            young.append(await count(f"young-{repeat}", _EARLY + sample))
            old.append(await count("old", late + repeat * sample))
        await lab.whole_traces(client, ["old"])
        return {"late": late, "young_ms": young, "old_ms": old, "memory": memory, "faults": faults(client, ["old"])}


def report(readings: dict[str, Any]) -> Report:
    late, (before, after) = f"{readings['late']:,}", readings["memory"]
    slower, against = ratios(readings["old_ms"], readings["young_ms"]), f"graph step {late}, against step {_EARLY}"
    verdicts = [
        Verdict(f"Time for {against}", "at most 1.2x", spread(slower, 2, "x"), median(slower) <= 1.2),
        Verdict(f"Worker memory at {against}", "at most 1.2x", f"{after / before:.2f}x", after / before <= 1.2),
    ]
    rows = (_EARLY, spread(readings["young_ms"]), size(before)), (late, spread(readings["old_ms"]), size(after))
    return Report(verdicts, table(("step", "ms a step", "worker memory"), rows))
