"""Giving one system its jobs, in fresh processes, and checking that it did them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from benchmarks import gauges
from benchmarks.lab import Lab, faults, laboratory, require, until
from benchmarks.systems import EVERY
from benchmarks.workload import DONE, SLOW


@dataclass(frozen=True)
class Job:
    name: str
    sessions: int  # at once
    steps: int  # in each
    size: int  # the bytes that a step adds to the conversation
    patience: float = 120  # seconds

    @property
    def ids(self) -> list[str]:
        return [f"{self.name}-{number}" for number in range(self.sessions)]


_WARM_UP = Job("warm-up", 2, 10, 200, patience=30)


def in_turn(names: list[str], repeat: int) -> list[str]:
    """Each repeat begins with another system, so that none always has the same place."""
    first = repeat % len(names)
    return names[first:] + names[:first]


async def race(system: str, *jobs: Job, slow: float = 0, store: str | None = None) -> dict[str, dict[str, Any]]:
    """Each job's readings. The last job may be too much for a system, and then they say why it `stopped`.

    slow: the seconds that the model takes over a reply.
    store: the URL of an empty one, in place of SQLite.
    """
    with laboratory(store) as lab:
        lab.env |= {SLOW: str(slow)} if slow else {}
        results = await drive(lab, system, jobs, replace(_WARM_UP, steps=2) if slow else _WARM_UP)
        return {job.name: await _checked(lab, system, job, got) for job, got in zip(jobs, results, strict=True)}


async def drive(lab: Lab, system: str, jobs: Sequence[Job], warm_up: Job = _WARM_UP) -> list[dict[str, Any]]:
    """Start the laboratory, and have the system do the jobs. It stays up."""
    on_temporal, jobs = EVERY[system].on_temporal, (warm_up, *jobs)
    lab.start(on_temporal)
    described = [asdict(job) | {"ids": job.ids} for job in jobs]
    plan = {"system": system, "server": lab.server.pid if on_temporal else None, "jobs": described}
    (lab.folder / "plan.json").write_text(json.dumps(plan))
    child, written = lab.spawn("benchmarks.systems", str(lab.folder)), lab.folder / "results.json"
    patience = 120 + sum(job.patience for job in jobs)
    await until(lambda: written.exists() or not child.running, system, patience, every=0.1)
    require(written.exists(), f"{system} ended with:\n{child.output[-3000:]}")
    results = json.loads(written.read_text())
    require(len(results) == len(jobs), f"{system} stopped early: {results[-1]}\n{child.output[-3000:]}")
    return results[1:]


async def _checked(lab: Lab, system: str, job: Job, result: dict[str, Any]) -> dict[str, Any]:
    calls = lab.seen("calls")
    result["steps"] = sum(2 * calls[id][-1][0] + 1 for id in job.ids if id in calls)
    if "stopped" not in result:
        require(result.pop("replies") == [DONE] * job.sessions, f"{system} gave a wrong answer in job {job.name}.")
        wanted = [[page, page] for page in range(job.steps // 2 + 1)]
        whole = all(calls[id] == wanted for id in job.ids)
        require(whole, f"{system} didn't show the model each page once more, with all those before it.")
    result["history_bytes"] = result["events"] = 0
    if EVERY[system].on_temporal:
        client = lab.client()
        for id in job.ids:
            history = await gauges.history(await client.reach(), id)
            result["history_bytes"] += history.bytes
            result["events"] += history.events
        if EVERY[system].is_ours and "stopped" not in result:
            result["spans"], result["faults"] = await lab.whole_traces(client, job.ids), faults(client, job.ids)
            require(result["spans"] > result["steps"], "A step has no span.")
    return result
