"""Faults that land at an exact place in a worker, such as just before or after a write to the store.

The driver drops a file that names the place. The first worker to pass there takes it.
"""

import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    "stream": (Scratch, "add_delta"),
}


def trap_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.trap"


def sprung_by(trap: Path) -> int | None:
    """The process that took a trap. Asking clears the record."""
    for sprung in trap.parent.glob(f"{trap.name}.*"):
        sprung.unlink()
        return int(sprung.suffix[1:])
    return None


def take(name: str) -> bool:
    trap = trap_file(Path(os.environ["CHAOS_FOLDER"]), name)
    try:
        trap.rename(f"{trap}.{os.getpid()}")
    except FileNotFoundError:
        return False
    return True


def _pass(place: str) -> None:
    for name in ("SIGKILL", "SIGSTOP"):
        if take(f"{place}.{name}"):
            os.kill(os.getpid(), getattr(signal, name))


def install() -> None:
    def trapped(name: str, write: Callable[..., Any]) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            _pass(f"before-{name}")
            result = write(*args, **kwargs)
            _pass(f"after-{name}")
            return result

        return method

    for name, (owner, method) in WRITES.items():
        setattr(owner, method, trapped(name, getattr(owner, method)))
