"""Faults that land at an exact place in a worker, such as just before or after a write to the store.

The driver drops a file that names the place. The first worker to pass there takes it.
"""

import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tests.chaos.timeline import monotonic_of
from threadline.edges.memory.in_step import AttemptMemory
from threadline.edges.store import Store
from threadline.edges.store.outbox import Outbox
from threadline.edges.store.scratch import Scratch

SLOW_PAYMENT = "slow-payment"
WRITES = {
    "checkpoint": (Store, "append"),
    "note": (Scratch, "note"),
    "outbox": (Outbox, "record"),
    "memory": (AttemptMemory, "_commit"),
    "stream": (Scratch, "add_deltas"),
}


def trap_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.trap"


class Sprung(NamedTuple):
    pid: int
    at: float  # monotonic


def sprung(trap: Path) -> Sprung | None:
    """Who took a trap, and when. Asking clears the record."""
    for taken in trap.parent.glob(f"{trap.name}.*"):
        at = monotonic_of(taken.stat().st_ctime)
        taken.unlink()
        return Sprung(int(taken.suffix[1:]), at)
    return None


def take(name: str) -> bool:
    trap = trap_file(Path(os.environ["CHAOS_FOLDER"]), name)
    try:
        trap.rename(f"{trap}.{os.getpid()}")
    except FileNotFoundError:
        return False
    return True


def pass_by(place: str) -> None:
    for name in ("SIGKILL", "SIGSTOP"):
        if take(f"{place}.{name}"):
            os.kill(os.getpid(), getattr(signal, name))


def install() -> None:
    def trapped(name: str, write: Callable[..., Any]) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            pass_by(f"before-{name}")
            result = write(*args, **kwargs)
            pass_by(f"after-{name}")
            return result

        return method

    for name, (owner, method) in WRITES.items():
        setattr(owner, method, trapped(name, getattr(owner, method)))
