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


def in_words(results: dict[str, Any]) -> str:
    """When and on what each result was measured, with those that agree in one sentence."""
    measured: dict[str, list[str]] = {}
    for name, result in results.items():
        machine = result["machine"]
        words = (
            f"on {result['date']}, with {machine['cores']} cores ({machine['processor']}) and "
            f"{machine['memory_bytes'] / 2**30:.0f} GiB, on {machine['system']}."
        )
        measured.setdefault(words, []).append(f"`{name}`")
    versions = dict.fromkeys(pair for result in results.values() for pair in result["machine"]["versions"].items())
    where = [
        f"Measured {words}" if len(measured) == 1 else f"{', '.join(names)}: measured {words}"
        for words, names in measured.items()
    ]
    return "\n".join([*where, f"Versions: {', '.join(f'{package} {version}' for package, version in versions)}."])
