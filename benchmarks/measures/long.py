"""Time and bytes for a long session of 2 kB steps, and bytes for one a tenth as long."""

from statistics import median
from typing import Any

from benchmarks.lab import require
from benchmarks.race import Job, in_turn, race
from benchmarks.report import Report, Verdict, ratios, size, spread, table
from benchmarks.systems import BATCHED, OURS, SYSTEMS, peers

_LINEAR = 1.1  # the most that bytes a step may grow by, from the short session to the long


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    short, long = (4, 40) if quick else (100, 1000)
    jobs = Job("short", 1, short, 2000), Job("long", 1, long, 2000, patience=120)
    runs: dict[str, list[Any]] = {name: [] for name in systems}
    for repeat in range(1 if quick else 3):
        for name in in_turn(systems, repeat):
            if not repeat or _is_close(runs, name):
                # Bytes hardly vary, so the short session runs once.
                runs[name].append(await race(name, *jobs[bool(repeat) :]))
    stopped = [run["long"].get("stopped") for run in runs[OURS] + runs[BATCHED]]
    require(not any(stopped), f"threadline stopped: {stopped}")
    return {"short": short, "long": long, "runs": runs}


def _is_close(runs: dict[str, list[Any]], name: str) -> bool:
    """A peer that couldn't finish, or took twice our time, isn't run again."""
    first = runs[name][0]["long"]
    return "stopped" not in first and first["seconds"] < 2 * runs[OURS][0]["long"]["seconds"]


def seconds(readings: dict[str, Any], system: str) -> list[float]:
    """Of the runs that finished."""
    return [run["long"]["seconds"] for run in readings["runs"][system] if "stopped" not in run["long"]]


def stored(readings: dict[str, Any], system: str, job: str = "long") -> int:
    first = readings["runs"][system][0][job]
    return first["history_bytes"] + first["store_bytes"]


def against_fastest(readings: dict[str, Any]) -> tuple[str, list[float]]:
    """The fastest peer that finished, and its time over that of our batches in each repeat."""
    times = {name: found for name in peers(readings["runs"]) if (found := seconds(readings, name))}
    fastest = min(times, key=lambda name: median(times[name]))
    return SYSTEMS[fastest].label, ratios(times[fastest], seconds(readings, BATCHED))


def report(readings: dict[str, Any]) -> Report:
    short, long, runs = readings["short"], readings["long"], readings["runs"]
    times = {name: median(found) for name in runs if (found := seconds(readings, name))}
    everyone = runs.keys() == SYSTEMS.keys() or None

    figure, met = f"{times[BATCHED]:.1f} s", None
    if peers(times):
        fastest, found = against_fastest(readings)
        figure, met = f"{spread(found, 2, 'x')} the speed of {fastest}", median(found) > 1 and everyone
    verdicts = [Verdict(f"Batched, {long:,} steps of 2 kB", "ahead of every peer", figure, met)]

    ours, few = stored(readings, OURS), stored(readings, OURS, "short")
    growth = ours / few * runs[OURS][0]["short"]["steps"] / runs[OURS][0]["long"]["steps"]
    figure = f"{growth:.2f}x as much a step"
    verdicts.append(Verdict(f"Bytes at {long:,} steps, against {short:,}", "linear", figure, growth <= _LINEAR))

    least = min((stored(readings, name) for name in times if SYSTEMS[name].whole_state), default=None)
    figure = f"{ours / least:.3f} of the leanest peer that saves whole state and finished" if least else size(ours)
    met = ours <= least / 10 and everyone if least else None
    verdicts.append(Verdict(f"Bytes at {long:,} steps", "a tenth of any peer that saves whole state", figure, met))

    header = ("", f"seconds for {long:,} steps", "worker CPU, s", "server CPU, s", f"bytes at {short}", f"at {long:,}")
    notes = [
        f"- {SYSTEMS[name].label} stopped at step {first['steps']} after {first['seconds']:.0f} s, and its bytes are "
        f"those stored by then. Cause: {first['stopped'].rstrip('.')}."
        for name in runs
        if "stopped" in (first := runs[name][0]["long"])
    ]
    parts = runs[OURS][0]["long"]
    notes.append(
        f"- By default, threadline's bytes are {size(parts['history_bytes'])} of history and "
        f"{size(parts['store_bytes'])} of store."
    )
    return Report(verdicts, table(header, (_row(readings, name) for name in runs)) + "\n\n" + "\n".join(notes))


def _row(readings: dict[str, Any], system: str) -> list[str]:
    def cpu(name: str) -> str:
        found = median(run["long"][name] for run in readings["runs"][system])
        return f"{found:.1f}" if found else ""

    times = seconds(readings, system)
    sizes = (size(stored(readings, system, job)) for job in ("short", "long"))
    time = spread(times) if times else "didn't finish"
    return [SYSTEMS[system].label, time, cpu("worker_cpu"), cpu("server_cpu"), *sizes]
