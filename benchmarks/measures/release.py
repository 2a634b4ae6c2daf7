"""Approving waiting sessions, and `threadline show`, beside release 1.0."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from compileall import compile_dir
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import gauges
from benchmarks.lab import ROOT, Lab, laboratory, require, until
from benchmarks.report import Report, Verdict, ratios, spread, table
from benchmarks.workload import BATCH

_RELEASED = "fad867a"
_SHOWN = ("waiting", "idle")


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    count, found = 4 if quick else 2000, {}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"release": {"PYTHONPATH": os.pathsep.join([_unpacked(Path(folder)), str(ROOT)])}, "today": {}}
        with laboratory() as lab:
            lab.env |= settings["release"]
            found["release"] = await _approve(lab, count)
        with laboratory() as lab:
            lab.env[BATCH] = "1"
            found["today"] = await _approve(lab, count)
        with laboratory() as lab:
            shown = await _show(lab, settings, 1 if quick else 9)
    return {"sessions": count, "approving": found, "show_ms": shown}


def _unpacked(folder: Path) -> str:
    archive = ["git", "archive", "--output", str(folder / "code.tar"), _RELEASED, "threadline"]
    done = subprocess.run(archive, cwd=ROOT, capture_output=True)
    require(done.returncode == 0, f"Commit {_RELEASED} is not in this clone. Get it with: git fetch --unshallow")
    shutil.unpack_archive(folder / "code.tar", folder)
    for code in (folder, ROOT):
        compile_dir(code / "threadline", quiet=1)
    return str(folder)


async def _approve(lab: Lab, count: int) -> dict[str, float]:
    lab.start()
    pids = {"worker_cpu": lab.worker("benchmarks.clerk").pid, "server_cpu": lab.server.pid}
    approver = lab.spawn("benchmarks.approver", str(count))
    await until(lambda: lab.ledger_file.stat().st_size or not approver.running, "the first payment", 900)
    before = {name: gauges.cpu_seconds(pid) for name, pid in pids.items()}
    await until(lambda: not approver.running, "the sessions to finish", 900, every=0.25)
    require(approver.exit_code == 0, approver.output[-3000:])
    paid = [id for id, _ in lab.ledger()]
    require(len(paid) == len(set(paid)) == count, f"{count} sessions made {len(paid)} payments.")
    cpu = {name: gauges.cpu_seconds(pid) - before[name] for name, pid in pids.items()}
    return cpu | {"seconds": float(approver.output.split()[-1])}


async def _show(lab: Lab, settings: dict[str, dict[str, str]], repeats: int) -> dict[str, Any]:
    """Both read the same sessions, with a server and a worker up."""
    lab.start()
    lab.worker("benchmarks.clerk")
    client = lab.client()
    for status, text in zip(_SHOWN, ("Pay.", "Hello."), strict=True):
        await client.session(status, "clerk").send(text)
    found: dict[str, Any] = {status: {name: [] for name in settings} for status in _SHOWN}
    for status in _SHOWN * repeats:
        for name, own in settings.items():
            command, began = [sys.executable, "-m", "threadline", "show", status], time.perf_counter()
            done = subprocess.run(command, env=lab.env | own, cwd=lab.folder, capture_output=True, text=True)
            found[status][name].append(1000 * (time.perf_counter() - began))
            require(done.stdout.split()[:3] == [status, "clerk", status], f"{name}: {done.stdout}{done.stderr}")
    return found


def report(readings: dict[str, Any]) -> Report:
    then, now = (readings["approving"][name] for name in ("release", "today"))
    speed, approving = then["seconds"] / now["seconds"], f"approving {readings['sessions']:,} waiting sessions"
    figure = f"{speed:.2f}x the speed of release 1.0"
    verdicts = [Verdict(f"Batched, {approving}", "twice as fast as release 1.0", figure, speed >= 2)]
    names = {"seconds": "seconds", "worker_cpu": "worker CPU, s", "server_cpu": "server CPU, s"}
    rows = [(f"A{approving[1:]}: {words}", f"{then[key]:.0f}", f"{now[key]:.0f}") for key, words in names.items()]
    for status, times in readings["show_ms"].items():
        found, measure = ratios(times["today"], times["release"]), f"`show` of a session that is {status}"
        figure = f"{spread(found, 2, 'x')} the time of release 1.0"
        verdicts.append(Verdict(measure, "half the time of release 1.0", figure, median(found) <= 0.5))
        rows.append((f"{measure}: ms", spread(times["release"], 0), spread(times["today"], 0)))
    return Report(verdicts, table(("", "release 1.0", "this one"), rows))
