"""What `--help` and the read-only commands load."""

import subprocess
import sys
from typing import Any

from benchmarks import stores
from benchmarks.lab import laboratory, require
from benchmarks.report import Report, Verdict, table

_COMMANDS = ("--help", "show s0", "list", "approvals", "history s0", "state s0", "trace s0", "patterns s0")
_HEAVY = ("openai", "temporalio.worker")
# `-X importtime` leaves out what `importlib` loads, so the process itself says what it has when it ends.
_SAY_MODULES = """
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
runpy.run_module("threadline", run_name="__main__")
"""


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    found = {}
    with laboratory() as lab:
        stores.fill(lab.store, stores.ASKING)
        for words in _COMMANDS[:2] if quick else _COMMANDS:
            command = [sys.executable, "-c", _SAY_MODULES, *words.split()]
            done = subprocess.run(command, env=lab.env, capture_output=True, text=True)
            require(done.returncode == 0 and done.stdout, f"threadline {words} failed: {done.stderr[:500]}")
            modules = done.stderr.splitlines()[-1].split()
            require("threadline.cli" in modules, f"threadline {words} didn't list its modules.")
            found[words.split()[0]] = {"modules": len(modules), "heavy": [name for name in _HEAVY if name in modules]}
    return found


def report(readings: dict[str, Any]) -> Report:
    clean = sum(not found["heavy"] for found in readings.values())
    target = "load neither `openai` nor the worker"
    figure = f"{clean} of {len(readings)} {target}"
    rows = ((f"`{name}`", found["modules"], ", ".join(found["heavy"]) or "neither") for name, found in readings.items())
    return Report(
        [Verdict("`--help` and read-only commands", target, figure, clean == len(readings))],
        table(("command", "modules loaded", "`openai` or `temporalio.worker`"), rows),
    )
