"""The hardware and the versions that figures were measured with."""

import os
import platform
import re
import sqlite3
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from threadline.edges.devserver.temporal_cli import find_cli

_PACKAGES = (
    *("threadline", "temporalio", "openai", "pydantic", "temporalio-openai-agents", "openai-agents"),
    *("langgraph", "langgraph-checkpoint-sqlite", "langchain-openai", "dbos"),
)


def describe() -> dict[str, Any]:
    versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    if server := re.search(r"Server ([\d.]+)", subprocess.check_output([find_cli(), "--version"], text=True)):
        versions["Temporal server"] = server[1]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }
