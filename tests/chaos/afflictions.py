"""What can ail a worker that stays alive: a wrong clock, busy threads, and C code that holds the GIL."""

import ctypes
import os
import threading
import time
from pathlib import Path

import time_machine

_BUSY_THREADS = 6


def skewed(seconds: float) -> time_machine.travel:
    """The wall clock of this whole process, so many seconds fast."""
    return time_machine.travel(time.time() + seconds, tick=True)


def hog_file(folder: Path, worker: str) -> Path:
    """The driver writes "KIND SECONDS" here, and the worker removes it when that is over."""
    return folder / f"{worker}.hog"


def _spin(seconds: int) -> None:
    def spin() -> None:
        while time.monotonic() < end:
            sum(range(1000))

    end, threads = time.monotonic() + seconds, [threading.Thread(target=spin) for _ in range(_BUSY_THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _hog_when_told(order: Path) -> None:
    while True:
        time.sleep(0.05)
        if order.exists() and (words := order.read_text().split()):
            {"threads": _spin, "gil": ctypes.PyDLL(None).sleep}[words[0]](int(words[1]))
            order.unlink()


def install() -> None:
    if seconds := float(os.environ["CHAOS_SKEW"]):
        skewed(seconds).start()
    order = hog_file(Path(os.environ["CHAOS_FOLDER"]), os.environ["CHAOS_WORKER"])
    threading.Thread(target=_hog_when_told, args=(order,), daemon=True).start()
