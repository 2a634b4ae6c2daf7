"""Sessions side by side, with a model that takes its time."""

from statistics import median
from typing import Any

from benchmarks.race import Job, in_turn, race
from benchmarks.report import Report, Verdict, ratios, spread, table
from benchmarks.systems import OURS, SYSTEMS, peers

_MOST = 1.1  # times the fastest peer's


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    job, seconds = (Job("slow", 2, 2, 200), 0.1) if quick else (Job("slow", 20, 8, 200), 2)
    runs: dict[str, list[Any]] = {name: [] for name in systems}
    for repeat in range(1 if quick else 2):
        for name in in_turn(systems, repeat):
            runs[name].append((await race(name, job, slow=seconds))[job.name])
    return {"sessions": job.sessions, "replies": job.steps // 2 + 1, "reply_seconds": seconds, "runs": runs}


def report(readings: dict[str, Any]) -> Report:
    runs = readings["runs"]
    times = {name: [run["seconds"] for run in found] for name, found in runs.items()}
    figure, met = f"{median(times[OURS]):.1f} s", None
    if fastest := min(peers(times), key=lambda name: median(times[name]), default=None):
        found = ratios(times[OURS], times[fastest])
        figure = f"{spread(found, 2, 'x')} the time of {SYSTEMS[fastest].label}"
        met = median(found) <= _MOST and (runs.keys() == SYSTEMS.keys() or None)
    load = f"{readings['sessions']} sessions with a model that streams for {readings['reply_seconds']:g} s"
    verdict = Verdict(f"Default, {load}", f"at most {_MOST}x the fastest peer's time", figure, met)
    rows = (
        (SYSTEMS[name].label, spread(times[name]), f"{median(run['worker_cpu'] for run in runs[name]):.1f}")
        for name in runs
    )
    return Report([verdict], table(("", f"seconds for {readings['replies']} replies each", "worker CPU, s"), rows))
