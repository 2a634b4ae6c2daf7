"""Bytes and CPU time for one LangGraph conversation of 2 kB steps, hosted and with its own SQLite saver."""

from typing import Any

from benchmarks.lab import require
from benchmarks.race import Job, race
from benchmarks.report import Report, Verdict, size, table
from benchmarks.systems import ALONE, HOSTED, PAIR

_LINEAR = 1.1  # the most that bytes a step may grow by, from the shortest session to the longest
_SHARE = 1 / 20


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    missing = [system.needs for system in PAIR.values() if not system.is_installed()]
    require(not missing, f"It needs {' and '.join(missing)}. Run it with: make bench")
    lengths = (10, 20) if quick else (250, 500, 1000)
    jobs = [Job(f"of-{steps}", 1, steps, 2000, patience=60 + steps) for steps in lengths]
    runs = {name: list((await race(name, *jobs)).values()) for name in PAIR}
    stopped = [found["stopped"] for results in runs.values() for found in results if "stopped" in found]
    require(not stopped, f"A session stopped: {stopped}")
    return {"lengths": lengths, "runs": runs}


def _stored(found: dict[str, Any]) -> int:
    return found["history_bytes"] + found["store_bytes"]


def report(readings: dict[str, Any]) -> Report:
    lengths, ours, theirs = readings["lengths"], readings["runs"][HOSTED], readings["runs"][ALONE]
    growth = _stored(ours[-1]) / ours[-1]["steps"] / (_stored(ours[0]) / ours[0]["steps"])
    share = _stored(ours[-1]) / _stored(theirs[-1])
    verdicts = [
        Verdict(
            f"Hosted LangGraph: bytes at {lengths[-1]:,} steps, against {lengths[0]:,}",
            "linear",
            f"{growth:.2f}x as much a step",
            growth <= _LINEAR,
        ),
        Verdict(
            f"Hosted LangGraph: bytes at {lengths[-1]:,} steps",
            "under a twentieth of its SQLite saver's",
            f"{share:.3f} of its SQLite saver's",
            share < _SHARE,
        ),
    ]
    rows = (
        (
            f"{steps:,}",
            PAIR[name].label,
            size(_stored(found)),
            size(found["history_bytes"]) if found["history_bytes"] else "",
            f"{found['worker_cpu']:.1f}",
        )
        for place, steps in enumerate(lengths)
        for name, found in ((HOSTED, ours[place]), (ALONE, theirs[place]))
    )
    return Report(verdicts, table(("steps", "", "bytes", "of which history", "worker CPU, s"), rows))
