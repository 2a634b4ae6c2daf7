"""Readings from processes, databases and Temporal's histories."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from temporalio.client import Client


def _ps(pid: int, column: str) -> str:
    return subprocess.check_output(["ps", "-o", f"{column}=", "-p", str(pid)], text=True).strip()


def cpu_seconds(pid: int) -> float:
    if (stat := Path(f"/proc/{pid}/stat")).exists():  # Linux's `ps` gives only whole seconds
        fields = stat.read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(_ps(pid, "time").split(":"))))


def resident_bytes(pid: int) -> int:
    if (statm := Path(f"/proc/{pid}/statm")).exists():  # small Linux images have no `ps`
        return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return int(_ps(pid, "rss")) * 1024


def peak_bytes(pid: int) -> int:
    """The most that it has had resident. Only Linux keeps that, so elsewhere ask often and take the largest."""
    status = Path(f"/proc/{pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else resident_bytes(pid)


def database_bytes(folder: Path) -> int:
    """The pages in use in a folder's SQLite databases, wherever the write-ahead log has got to."""
    used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    total = 0
    for path in folder.glob("*.db"):
        with closing(sqlite3.connect(path, timeout=60)) as database:
            total += database.execute(used + "pragma_page_size").fetchone()[0]
    return total


class History(NamedTuple):
    runs: int
    events: int
    bytes: int


async def history(temporal: "Client", workflow: str) -> History:
    """Over every run of a workflow that has continued as new."""
    runs = events = size = 0
    run = None
    while run != "":
        handle = temporal.get_workflow_handle(workflow, run_id=run)
        info = (await handle.describe()).raw_info
        runs, events, size = runs + 1, events + info.history_length, size + info.history_size_bytes
        first = await anext(handle.fetch_history_events(page_size=1))
        run = first.workflow_execution_started_event_attributes.continued_execution_run_id
    return History(runs, events, size)
