"""The calls that Temporal Cloud would bill for one long step, by the server's own count."""

from collections import Counter
from typing import Any

from temporalio.api.workflowservice.v1 import GetSearchAttributesRequest

from benchmarks.lab import Lab, faults, laboratory, require, until
from benchmarks.report import Report, Verdict, table
from threadline import Client

_MAX_CALLS = 6


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    seconds = 3.0 if quick else 60.0
    with laboratory() as lab:
        lab.start()
        lab.worker()
        client = lab.client()
        await client.reach()
        without = await _actions(lab, client, "without", [0.0])
        return {"seconds": seconds, "without": without, "with": await _actions(lab, client, "with", [0.0, seconds])}


async def _actions(lab: Lab, client: Client, id: str, steps: list[float]) -> Counter[str]:
    lab.ledger_file.write_text("")
    before = await _so_far(lab, client)
    await client.session(id, "naps").start({"seconds": steps})
    await client.temporal.get_workflow_handle(id).result()  # the journal ends a moment before the workflow does
    require(lab.ledger() == [[str(step)] for step in steps] and not faults(client, [id]), "A step didn't run once.")
    found = await _so_far(lab, client) - before
    activities = sum(count for kind, count in found.items() if "ScheduleActivityTask" in kind)
    require(activities >= len(steps), f"The server's metrics lack the steps' activities: {dict(found)}")
    return found


async def _so_far(lab: Lab, client: Client) -> Counter[str]:
    """Metrics are published in batches. Once two later calls have shown in turn, all that came before has."""

    def marks() -> int:
        return lab.server.counter("service_requests", "operation", service_name="frontend")["GetSearchAttributes"]

    for _ in range(2):
        before = marks()
        await client.temporal.workflow_service.get_search_attributes(GetSearchAttributesRequest())
        await until(lambda before=before: marks() > before, "the server's metrics", every=0.2)
    return lab.server.counter("action", "action_type", namespace="default")


def report(readings: dict[str, Any]) -> Report:
    short, long, step = Counter(readings["without"]), Counter(readings["with"]), f"{readings['seconds']:g} s step"
    rows = [(f"`{kind}`", short[kind], long[kind], long[kind] - short[kind]) for kind in sorted(short | long)]
    calls = long.total() - short.total()
    figure = f"{calls}, and {long.total()} for its whole session"
    return Report(
        [Verdict(f"Billed calls for one {step}", f"at most {_MAX_CALLS}", figure, calls <= _MAX_CALLS)],
        table(
            ("action", "a session of one quick step", f"with a {step} too", f"the {step}"),
            [*rows, ("In all", short.total(), long.total(), calls)],
        ),
    )
