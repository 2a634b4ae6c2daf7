"""What can ail a worker that stays alive: a wrong clock, busy threads, and C code that holds the GIL."""

import ctypes
import os
import threading
import time

import time_machine

from tests.chaos import traps

HOG_SECONDS = 5  # longer than it takes to notice a dead worker

_BUSY_THREADS = 6


def skew(seconds: float) -> None:
    """Make the wall clock of this whole process so many seconds fast, for good."""
    time_machine.travel(time.time() + seconds, tick=True).start()


def _spin(until: float) -> None:
    while time.monotonic() < until:
        sum(range(1000))


def in_step() -> None:
    """Hogs and freezes begin inside a step, so that there is one to be taken for lost."""
    traps.pass_by("step")
    if traps.take("gil"):
        ctypes.PyDLL(None).sleep(HOG_SECONDS)
    if traps.take("threads"):
        until = time.monotonic() + HOG_SECONDS
        for _ in range(_BUSY_THREADS):
            threading.Thread(target=_spin, args=(until,), daemon=True).start()
        _spin(until)


def install() -> None:
    if seconds := float(os.environ["CHAOS_SKEW"]):
        skew(seconds)
