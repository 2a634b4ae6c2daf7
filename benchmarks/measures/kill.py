"""From SIGKILL of the worker that has a session to the next step starting on a second worker."""

import asyncio
import random
import time
from typing import Any

from benchmarks.lab import Lab, laboratory, require, until
from benchmarks.report import Report, Verdict, spread, table
from threadline import Client
from threadline.testing import WorkerProcess

# How long each step takes. With quick ones the kill lands anywhere: in a step, a store write or a workflow task.
_CASES = {"in a slow step": 2.0, "among quick steps": 0.0}


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    moments = random.Random(1)
    found: dict[str, list[float]] = {case: [] for case in (["among quick steps"] if quick else _CASES)}
    with laboratory() as lab:
        lab.start()
        workers, client = [lab.worker(), lab.worker()], lab.client()
        for repeat in range(1 if quick else 5):
            for case, seconds in found.items():
                moment = moments.uniform(0.1, 0.9) * (_CASES[case] or 0.5)
                seconds.append(await _trial(lab, client, workers, f"{case} {repeat}", _CASES[case], moment))
    return found


async def _trial(lab: Lab, client: Client, workers: list[WorkerProcess], id: str, each: float, moment: float) -> float:
    for worker in workers:
        worker.start()
    lab.ledger_file.write_text("")
    session = client.session(id, "counter")
    await session.start({"until": 10**6, "seconds": each}, wait=False)
    await until(lab.ledger, "the first step", every=0.005)
    await asyncio.sleep(moment)
    last = lab.ledger()[-1][0]
    victim, killed = next(worker for worker in workers if str(worker.pid) == last), time.time()
    victim.kill()

    def since() -> list[float]:
        return [float(at) - killed for pid, _, at in lab.ledger() if pid != last and float(at) > killed]

    seconds = (await until(since, "the next step", 60))[0]
    await session.cancel()
    numbers = [int(number) for _, number, _ in lab.ledger()]
    in_order = numbers == sorted(numbers) and len(numbers) - 1 <= len(set(numbers)) == numbers[-1]
    require(in_order, f"Steps were skipped, or more than the one that was cut off ran again: {numbers}")
    return seconds


def report(readings: dict[str, Any]) -> Report:
    every = [seconds for found in readings.values() for seconds in found]
    figure = f"{max(every):.1f} s, the worst of {len(every)}"
    rows = ((case, len(found), spread(found, 2)) for case, found in readings.items())
    return Report(
        [Verdict("SIGKILL to the next step starting", "at most 5 s", figure, max(every) <= 5)],
        table(("the kill lands", "kills", "seconds to the next step"), rows),
    )
