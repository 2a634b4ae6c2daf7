"""Steps a second, for one session and for many at once."""

from statistics import median
from typing import Any

from benchmarks.race import Job, in_turn, race
from benchmarks.report import Report, Verdict, ratios, spread, table
from benchmarks.systems import AGENTS, BARE, BATCHED, OURS, SYSTEMS, peers

FULL = Job("one", 1, 100, 200), Job("many", 50, 10, 200)
QUICK = Job("one", 1, 10, 200), Job("many", 4, 4, 200)
# One of ours, the peers whose fastest it is held against, the words, and the least ratio.
_DEFAULT = [(OURS, [BARE], "at least 0.9x the bare loop", 0.9), (OURS, [AGENTS], "ahead of OpenAI Agents", 1)]
_TARGETS = {
    "one": [(BATCHED, peers(SYSTEMS), "ahead of every peer", 1), *_DEFAULT],
    "many": [
        (BATCHED, ["dbos"], "ahead of DBOS", 1),
        (BATCHED, ["langgraph", "langgraph-delta"], "at least 0.6x LangGraph", 0.6),
        *_DEFAULT,
    ],
}


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    one, many = QUICK if quick else FULL
    runs: dict[str, list[Any]] = {name: [] for name in systems}
    for repeat in range(1 if quick else 5):
        for name in in_turn(systems, repeat):
            runs[name].append(await race(name, one, many))
    return {"loads": loads_of(one, many), "runs": runs}


def loads_of(one: Job, many: Job) -> dict[str, str]:
    return {"one": f"1 session of {one.steps} steps", "many": f"{many.sessions} sessions of {many.steps} steps"}


def rates(readings: dict[str, Any], system: str, load: str) -> list[float]:
    return [run[load]["steps"] / run[load]["seconds"] for run in readings["runs"][system]]


def against(readings: dict[str, Any], ours: str, others: list[str], load: str) -> tuple[str, list[float]]:
    """The fastest of `others`, and our rate over its own in each repeat."""
    best = max(others, key=lambda name: median(rates(readings, name, load)))
    return SYSTEMS[best].label, ratios(rates(readings, ours, load), rates(readings, best, load))


def report(readings: dict[str, Any]) -> Report:
    verdicts, tables = [], []
    for load, words in readings["loads"].items():
        for ours, others, target, least in _TARGETS[load]:
            figure, met = f"{median(rates(readings, ours, load)):.0f} steps a second", None
            if readings["runs"].keys() >= set(others):
                best, found = against(readings, ours, others, load)
                figure, met = f"{spread(found, 2, 'x')} the speed of {best}", median(found) >= least
            verdicts.append(Verdict(f"{'Batched' if ours == BATCHED else 'Default'}, {words}", target, figure, met))
        header = (words, "steps a second", "worker CPU, ms a step", "server CPU, ms a step", "events a step")
        tables.append(table(header, (_row(readings, system, load) for system in readings["runs"])))
    return Report(verdicts, "\n\n".join(tables))


def _row(readings: dict[str, Any], system: str, load: str) -> list[str]:
    def a_step(reading: str, scale: int = 1) -> str:
        found = median(scale * run[load][reading] / run[load]["steps"] for run in readings["runs"][system])
        return f"{found:.1f}" if found else ""

    rate = spread(rates(readings, system, load), 0)
    return [SYSTEMS[system].label, rate, a_step("worker_cpu", 1000), a_step("server_cpu", 1000), a_step("events")]
