"""The faults. Each returns whether it landed, and only those that did are counted."""

import random
from collections.abc import Awaitable, Callable
from functools import partial

from tests.chaos.faults import services, sessions, workers
from tests.chaos.world import World

Fault = Callable[[World, random.Random], Awaitable[bool]]


def _aimed(fault: Callable[..., Awaitable[bool]], verb: str, **weights: float) -> dict[str, tuple[Fault, float]]:
    return {
        f"worker {verb} {side} {write} write": (partial(fault, f"{side}-{write}"), weight)
        for write, weight in weights.items()
        for side in ("before", "after")
    }


# Each with how often it is drawn.
FAULTS: dict[str, tuple[Fault, float]] = {
    "worker killed": (workers.kill, 2.5),
    **_aimed(workers.kill_at, "killed", checkpoint=1.5, note=0.5, outbox=0.5, memory=0.8, stream=0.8),
    "worker frozen and thawed": (workers.freeze, 0.6),
    **_aimed(workers.freeze_at, "frozen", checkpoint=0.6),
    "worker frozen in a step": (partial(workers.freeze_at, "step"), 0.6),
    "worker busy with threads": (partial(workers.hog, "threads"), 1),
    "worker holds the GIL": (partial(workers.hog, "gil"), 1.2),
    "worker clock skewed": (workers.skew, 1.5),
    "payment ends after its timeout": (workers.slow_payment, 4),
    "deploy": (workers.deploy, 3),
    "rollback": (workers.roll_back, 0.7),
    "server killed": (services.kill_server, 0.8),
    "store locked or restarted": (services.interrupt_store, 1.5),
    "store restored from a backup": (services.restore_backup, 0.7),
    "store lost its last commits": (services.lose_commits, 1),
    "collector down": (services.collector, 7),
    "model failed": (services.model, 22),
    "signal sent twice": (sessions.repeat_signal, 24),
    "workflow reset": (sessions.reset, 10),
    "client clock skewed": (sessions.skew_clients, 5),
    "id reused": (sessions.reuse_id, 1.5),
}
