"""Sessions that wait for approval: what they cost meanwhile, and approving them all at once."""

import asyncio
import time
from statistics import median
from typing import Any

from benchmarks import gauges
from benchmarks.lab import faults, laboratory, require, until
from benchmarks.report import Report, Verdict, size, spread, table
from benchmarks.workload import DONE

_FULL, _QUICK = (2000, 5, 3), (8, 0.5, 1)  # sessions, the seconds of a look at idle CPU, and the looks
_STAGES = 4
_BOUNDED = 1.1  # the most that memory may grow by while the sessions double
_NEAR_ZERO = 1.0  # per cent of a core


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    count, rest, looks = _QUICK if quick else _FULL
    ids = [f"waiting-{number}" for number in range(count)]
    with laboratory() as lab:
        lab.start()
        worker, client = lab.worker(), lab.client()
        temporal, pids = await client.reach(), {"worker": worker.pid, "server": lab.server.pid}

        async def rested() -> bool:
            return not await client.sessions(status="running", limit=1)

        def stage() -> dict[str, int]:
            memory = {f"{name}_memory": gauges.resident_bytes(pid) for name, pid in pids.items()}
            # The server's database has no write-ahead log, so a query would wait for as long as the server writes.
            server = lab.server.database.stat().st_size
            return memory | {"store_bytes": gauges.database_bytes(lab.home), "server_bytes": server}

        async def idle() -> dict[str, float]:
            before = {name: gauges.cpu_seconds(pid) for name, pid in pids.items()}
            await asyncio.sleep(rest)
            return {name: 100 * (gauges.cpu_seconds(pid) - before[name]) / rest for name, pid in pids.items()}

        await client.session("warm-up", "clerk").send("Hello.")
        await lab.whole_traces(client, ["warm-up"])
        stages, share = [stage() | {"sessions": 0}], count // _STAGES
        for done in range(share, count + 1, share):
            await asyncio.gather(
                *(client.session(id, "clerk").send("Pay.", wait=False) for id in ids[done - share : done])
            )
            await until(rested, "the sessions to ask", 600, every=0.25)
            stages.append(stage() | {"sessions": done})
        require(len(await client.approvals()) == count and not lab.ledger(), "Not every session waits for approval.")
        history = await gauges.history(temporal, ids[0])
        await asyncio.sleep(rest)  # for the last spans and the server's own timers
        idling = [await idle() for _ in range(looks)]

        began = time.monotonic()
        sent = await asyncio.gather(*(client.session(id).approve(wait=False) for id in ids), return_exceptions=True)
        errors = [repr(error) for error in sent if isinstance(error, BaseException)]
        require(not errors, f"{len(errors)} approvals couldn't be sent: {errors[:1]}")

        async def settled() -> bool:
            return await rested() and all(ask.kind != "approval" for ask in await client.approvals())

        await until(settled, "the sessions to finish", 900, every=0.25)
        seconds, peak = time.monotonic() - began, gauges.resident_bytes(worker.pid)
        finished = [view.id for view in await client.sessions(status="idle", limit=count + 1) if view.reply == DONE]
        paid = [id for id, _ in lab.ledger()]
        require(len(paid) == len(set(paid)) and set(finished) <= set(paid), "A session paid twice, or not at all.")
        await lab.whole_traces(client, ids)
        return {
            "stages": stages,
            "history_bytes": history.bytes,
            "idle_percent": idling,
            "finished": len(finished),
            "seconds": seconds,
            "memory_after": peak,
            "faults": faults(client, ids),
        }


def report(readings: dict[str, Any]) -> Report:
    stages, finished = readings["stages"], readings["finished"]
    half, last = stages[_STAGES // 2], stages[-1]
    count, growth = last["sessions"], last["worker_memory"] / half["worker_memory"]
    idle = {name: [look[name] for look in readings["idle_percent"]] for name in ("worker", "server")}
    memory = f"{growth:.2f}x that with {half['sessions']:,}"
    waiting, quiet = f"{count:,} waiting sessions", median(idle["worker"])
    verdicts = [
        Verdict(f"{waiting}: worker memory", "bounded", memory, growth <= _BOUNDED),
        Verdict(f"{waiting}: the worker's idle CPU", "near zero", f"{quiet:.1f}% of a core", quiet <= _NEAR_ZERO),
        Verdict(
            f"{waiting}, approved at once",
            "all finish",
            f"{finished:,} in {readings['seconds']:.0f} s",
            finished == count,
        ),
    ]
    columns = ("worker_memory", "server_memory", "store_bytes", "server_bytes")
    rows = ([f"{stage['sessions']:,}", *(size(stage[column]) for column in columns)] for stage in stages)
    text = table(("waiting", "worker memory", "server memory", "store", "Temporal's database"), rows)
    text += (
        f"\n\nIdle, the worker used {spread(idle['worker'], 1, '%')} of a core and the server "
        f"{spread(idle['server'], 1, '%')}. After the approvals the worker held {size(readings['memory_after'])}. "
        f"Attempts that failed or were taken for lost: {readings['faults']}."
    )
    return Report(verdicts, text)


def reckoning(readings: dict[str, Any]) -> str:
    """What a million waiting sessions need, in proportion."""
    first, last = readings["stages"][0], readings["stages"][-1]
    count, rate = last["sessions"], readings["finished"] / readings["seconds"]
    each = {
        "The store": (last["store_bytes"] - first["store_bytes"]) / count,
        "Temporal's database": (last["server_bytes"] - first["server_bytes"]) / count,
        "Of which history": readings["history_bytes"],
    }
    rows = [(name, size(one), size(one * 10**6)) for name, one in each.items()]
    rows.append(("Worker memory", "none once it leaves the cache", "its caches, however many wait"))
    rows.append(("Approving, on this machine", f"{1000 / rate:.0f} ms", f"{10**6 / rate / 3600:.1f} hours"))
    return table(("", "one session", "a million"), rows)
