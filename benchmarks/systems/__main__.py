"""One system in a process of its own: its worker, and the client that gives it a plan of jobs."""

import asyncio
import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import gauges, workload
from benchmarks.systems import EVERY, Run


async def timed(run: Run, job: dict[str, Any], home: Path, server: int | None) -> dict[str, Any]:
    def readings() -> dict[str, float]:
        server_cpu = gauges.cpu_seconds(server) if server else 0.0
        return {"seconds": time.perf_counter(), "worker_cpu": time.process_time(), "server_cpu": server_cpu}

    sessions = (run(id, workload.prompt(id, job["steps"], job["size"])) for id in job["ids"])
    stored, before, result = gauges.database_bytes(home), readings(), {}
    try:
        result["replies"] = await asyncio.wait_for(asyncio.gather(*sessions), job["patience"])
    except TimeoutError:
        result["stopped"] = f"not finished after {job['patience']:g} s"
    except Exception as error:
        cause = error.__cause__ or error
        result["stopped"] = str(cause).partition("\n")[0][:200] or type(cause).__name__
    result |= {name: value - before[name] for name, value in readings().items()}
    return result | {"store_bytes": gauges.database_bytes(home) - stored}


async def main(folder: Path) -> None:
    plan, home = json.loads((folder / "plan.json").read_text()), Path(os.environ["THREADLINE_HOME"])
    system = importlib.import_module(f"benchmarks.systems.{EVERY[plan['system']].module}")
    async with system.running(home) as run:
        results: list[dict[str, Any]] = []
        for job in plan["jobs"]:
            results.append(await timed(run, job, home, plan["server"]))
            if "stopped" in results[-1]:  # it may still be at work, which would spoil the next
                break
        (folder / "results.part").write_text(json.dumps(results))
        (folder / "results.part").rename(folder / "results.json")
        await asyncio.Event().wait()  # spans may still be on their way


asyncio.run(main(Path(sys.argv[1])))
