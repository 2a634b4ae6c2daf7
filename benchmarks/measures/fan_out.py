"""A batched map of quick items, beside LangGraph's `Send`."""

from statistics import median
from typing import Any

from benchmarks.lab import faults, laboratory, require
from benchmarks.race import Job, drive, in_turn
from benchmarks.report import Report, Verdict, ratios, spread, table
from benchmarks.systems import MAP, MAPS, SEND
from benchmarks.workload import DONE

_WARM_UP = Job("warm-up", 1, 10, 0)


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    job = Job("map", 1, 50 if quick else 10_000, 0, patience=600)
    runs: dict[str, list[Any]] = {name: [] for name, system in MAPS.items() if system.is_installed()}
    for repeat in range(1 if quick else 3):
        for name in in_turn(list(runs), repeat):
            runs[name].append(await _map(name, job))
    return {"items": job.steps, "runs": runs}


async def _map(system: str, job: Job) -> dict[str, Any]:
    with laboratory() as lab:
        (result,) = await drive(lab, system, [job], _WARM_UP)
        require(result.pop("replies", None) == [DONE], f"{system} gave wrong results: {result.get('stopped')}")
        ran = sorted(int(number) for (number,) in lab.ledger()[_WARM_UP.steps :])
        require(ran == list(range(job.steps)), f"{system} made {len(ran)} runs of {job.steps} items.")
        if MAPS[system].is_ours:
            client = lab.client()
            result["spans"], result["faults"] = await lab.whole_traces(client, job.ids, 600), faults(client, job.ids)
        return result


def report(readings: dict[str, Any]) -> Report:
    runs = readings["runs"]
    times = {name: [run["seconds"] for run in found] for name, found in runs.items()}
    figure, met = f"{median(times[MAP]):.1f} s", None
    if SEND in times:
        found = ratios(times[SEND], times[MAP])
        figure, met = f"{spread(found, 2, 'x')} the speed of {MAPS[SEND].label}", median(found) > 1
    verdict = Verdict(f"Batched, a map of {readings['items']:,} items", "ahead of LangGraph's `Send`", figure, met)
    cpu = {name: median(run["worker_cpu"] for run in found) for name, found in runs.items()}
    rows = ((MAPS[name].label, spread(times[name]), f"{cpu[name]:.1f}") for name in runs)
    return Report([verdict], table(("", "seconds", "worker CPU, s"), rows))
