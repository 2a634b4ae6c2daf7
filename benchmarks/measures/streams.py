"""How soon a token reaches its reader with many event streams open, and what idle streams cost the store."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import quantiles
from typing import Any

import httpx2

from benchmarks import gauges
from benchmarks.lab import faults, laboratory, require, until
from benchmarks.report import Report, Verdict, table
from benchmarks.workload import TOKENS_A_SECOND
from threadline.edges.devserver.processes import LOOPBACK, free_port, is_listening

_TARGET_MS = 150


@dataclass
class _Reader:
    session: str
    rests: int = 0
    text: str = ""
    tokens: list[tuple[float, float]] = field(default_factory=list)  # when each was written, and when it was read

    async def follow(self, http: httpx2.AsyncClient) -> None:
        async with http.stream("GET", f"/api/v1/sessions/{self.session}/events") as response:
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: "):
                    self._take(json.loads(line.removeprefix("data: ")), time.time())

    def _take(self, event: dict[str, Any], now: float) -> None:
        self.rests += event["type"] == "rest"
        if event["type"] == "text":
            self.text += event["text"]
            self.tokens += [(float(token), now) for token in event["text"].split()]


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    count, actives, seconds = (4, (1, 2), 1) if quick else (200, (1, 20, 50, 200), 10)
    with laboratory() as lab:
        lab.start()
        port = free_port()
        web, worker, client = lab.spawn("benchmarks.web", str(port)), lab.worker().pid, lab.client()
        require(web.wait_until(lambda: is_listening(LOOPBACK, port), 120), web.output)
        readers = [_Reader(f"talk-{number}") for number in range(count)]
        ids = [reader.session for reader in readers]
        await asyncio.gather(*(client.session(id, "talker").send("1") for id in ids))
        await lab.whole_traces(client, ids)
        options = {"timeout": None, "trust_env": False, "limits": httpx2.Limits(max_connections=None)}
        async with (
            httpx2.AsyncClient(base_url=f"http://{LOOPBACK}:{port}", **options) as http,
            asyncio.TaskGroup() as group,
        ):
            following, idle, rounds = [], [], []
            for opened in (1, count):
                following += [group.create_task(reader.follow(http)) for reader in readers[len(following) : opened]]
                await until(lambda n=opened: all(reader.rests for reader in readers[:n]), "the streams to open")
                idle.append({"streams": opened} | await _idle(http, web.pid, seconds))
            for active in actives:
                before = gauges.cpu_seconds(worker), gauges.cpu_seconds(web.pid)
                found = await _talk(http, readers[:active], seconds * TOKENS_A_SECOND)
                cpu = gauges.cpu_seconds(worker) - before[0], gauges.cpu_seconds(web.pid) - before[1]
                rounds.append(found | {"worker_cpu": cpu[0], "web_cpu": cpu[1]})
                for reader in readers[:active]:
                    reply = (await client.session(reader.session).view()).reply
                    require(reader.text == reply, f"The stream of {reader.session} differs from its recorded reply.")
                await lab.whole_traces(client, ids)
            for task in following:
                task.cancel()
        require(not faults(client, ids), "A model call was tried again.")
        return {"streams": count, "judged": actives[1], "idle": idle, "rounds": rounds}


async def _idle(http: httpx2.AsyncClient, pid: int, seconds: float) -> dict[str, float]:
    queries, cpu = (await http.get("/queries")).json(), gauges.cpu_seconds(pid)
    await asyncio.sleep(seconds)
    queries = (await http.get("/queries")).json() - queries
    return {"seconds": seconds, "queries": queries, "cpu": gauges.cpu_seconds(pid) - cpu}


async def _talk(http: httpx2.AsyncClient, readers: list[_Reader], tokens: int) -> dict[str, float]:
    """Each of these sessions gets a message, all at once."""
    for reader in readers:
        reader.rests, reader.text, reader.tokens = 0, "", []
    began, body = time.monotonic(), {"text": str(tokens)}
    sending = (http.post(f"/api/v1/sessions/{reader.session}/messages?wait=0", json=body) for reader in readers)
    for response in await asyncio.gather(*sending):
        response.raise_for_status()
    await until(lambda: all(reader.rests for reader in readers), "the replies", 900)
    require(all(len(reader.tokens) == tokens for reader in readers), "A reader lacks tokens, or has some twice.")
    delays = [1000 * (read - written) for reader in readers for written, read in reader.tokens]
    edges = sorted((reader.tokens[end][0], step) for reader in readers for end, step in ((0, 1), (-1, -1)))
    cuts = quantiles(delays, n=100, method="inclusive")
    return {
        "active": len(readers),
        "at_once": max(accumulate(step for _, step in edges)),
        "tokens": len(delays),
        "seconds": time.monotonic() - began,
        **{f"p{rank}": cuts[rank - 1] for rank in (50, 95, 99)},
    }


def report(readings: dict[str, Any]) -> Report:
    (one, many), rounds, streams = readings["idle"], readings["rounds"], readings["streams"]
    judged = next(found for found in rounds if found["active"] == readings["judged"])
    verdicts = [
        Verdict(
            f"A token's way to its reader, with {streams} streams open and {judged['active']} of them active",
            f"at most {_TARGET_MS} ms at the 95th percentile",
            f"{judged['p95']:,.0f} ms at the 95th percentile",
            judged["p95"] <= _TARGET_MS,
        ),
        Verdict(
            f"Queries for {streams} idle streams",
            "no more than for one",
            f"{many['queries']} in {many['seconds']} s, against {one['queries']} for one stream",
            many["queries"] <= one["queries"] + 1,  # where the count begins between two looks is chance
        ),
    ]
    talking = table(
        ("active", "most at once", "tokens", "median, ms", "95th, ms", "99th, ms", "worker CPU", "web server CPU"),
        (
            (
                *(f"{r[key]:,.0f}" for key in ("active", "at_once", "tokens", "p50", "p95", "p99")),
                *(f"{r[key] / r['seconds']:.0%}" for key in ("worker_cpu", "web_cpu")),
            )
            for r in rounds
        ),
    )
    resting = table(
        ("idle streams", "queries a second", "web server CPU"),
        ((r["streams"], f"{r['queries'] / r['seconds']:.1f}", f"{r['cpu'] / r['seconds']:.1%}") for r in (one, many)),
    )
    return Report(verdicts, f"{talking}\n\n{resting}")
