"""Steps a second with MongoDB and Redis as the store, against PostgreSQL."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any

from benchmarks.measures.speed import FULL, QUICK, loads_of, rates as rates_of
from benchmarks.race import in_turn, race
from benchmarks.report import Report, Verdict, ratios, spread, table
from benchmarks.systems import BATCHED, OURS

_BASE = "PostgreSQL"
_MODES = {OURS: "Default", BATCHED: "Batched"}
_LEAST = 0.8


@contextmanager
def _servers() -> Iterator[dict[str, Callable[[], Any]]]:
    """By name, what gives the URL of an empty database. Each server waits for its disk."""
    from tests.mongodb import MongoDB  # only this measure needs these and their drivers
    from tests.postgres import Postgres
    from tests.redis_server import Redis

    with ExitStack() as stack:
        made = {_BASE: Postgres(fsync=True), "MongoDB": MongoDB(), "Redis": Redis()}
        yield {name: stack.enter_context(server).database for name, server in made.items()}


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    jobs = QUICK if quick else FULL
    with _servers() as databases:
        runs: dict[str, dict[str, list[Any]]] = {mode: {name: [] for name in databases} for mode in _MODES}
        for repeat in range(1 if quick else 3):
            for mode in _MODES:
                for name in in_turn(list(databases), repeat):
                    with databases[name]() as url:
                        runs[mode][name].append(await race(mode, *jobs, store=url))
    return {"loads": loads_of(*jobs), "runs": runs}


def report(readings: dict[str, Any]) -> Report:
    rows, worst = [], {}
    for mode, runs in readings["runs"].items():
        for load, words in readings["loads"].items():
            rates = {name: rates_of({"runs": runs}, name, load) for name in runs}
            cells = [spread(rates[_BASE], 0)]
            for name in (name for name in runs if name != _BASE):
                found = ratios(rates[name], rates[_BASE])
                cells.append(f"{median(rates[name]):.0f}: {spread(found, 2, 'x')}")
                worst[name, mode] = min(worst.get((name, mode), found), found, key=median)
            rows.append([f"{_MODES[mode]}, {words}", *cells])
    verdicts = [
        Verdict(
            f"{_MODES[mode]}, on {name}",
            f"at least {_LEAST}x {_BASE}'s steps a second",
            f"{spread(found, 2, 'x')} the speed on {_BASE}, in the worse of two jobs",
            median(found) >= _LEAST,
        )
        for (name, mode), found in sorted(worst.items())
    ]
    return Report(verdicts, table(("steps a second", *readings["runs"][OURS]), rows))
