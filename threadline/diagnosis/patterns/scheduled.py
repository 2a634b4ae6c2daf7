"""The search that a schedule runs. What it finds for the first time is left for `on_failure`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from threadline.api.client import Client
from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns.detectors import KINDS, declared
from threadline.diagnosis.patterns.search import find_patterns
from threadline.edges.steps.alerting import encoded
from threadline.edges.store import Store
from threadline.edges.store.alerts import Alerts, Row
from threadline.errors import DamagedJournal
from threadline.logic.alerts import Alert
from threadline.logic.state import State, fold

_BATCH = 100  # rows in one transaction, which workers wait for


async def search(client: Client, stuck_after: float | None) -> dict[str, int]:
    """Returns counts alone, since ids would outlive their sessions in history."""
    findings = await find_patterns(client, detectors=declared(), stuck_after=stuck_after)
    new = await asyncio.to_thread(_leave_new, client.store, client.task_queue, findings)
    return {"findings": len(findings), "new": new}


def _leave_new(store: Store, task_queue: str, findings: Sequence[Finding]) -> int:
    """New means new to this task queue's alerts, whoever else has seen it."""
    alerts = Alerts(store.db, task_queue)
    since, is_first = alerts.begin("findings"), alerts.since("searched") is None

    def is_news(found: Finding) -> bool:
        """An old checkpoint can become stuck or damaged. A user's detector that finds one has only just been added."""
        return found.at.timestamp() >= since or (not is_first and found.kind in KINDS)

    by_id = {found.id: found for found in findings}
    rows = alerts.new(Row(found.session, found.id) for found in by_id.values())
    rows = [
        replace(row, body=encoded(store, _alert(store, by_id[row.id]))) if is_news(by_id[row.id]) else row
        for row in rows
    ]
    for start in range(0, len(rows), _BATCH):
        alerts.add_findings(rows[start : start + _BATCH])
    alerts.begin("searched")
    return sum(row.body is not None for row in rows)


def _alert(store: Store, found: Finding) -> Alert:
    opened = State()
    with suppress(DamagedJournal):  # which may be the finding
        opened = fold(store.scan(found.session, until=1))
    return Alert(
        event="finding",
        session_id=found.session,
        program=found.program,
        labels=opened.labels,
        cause=found.summary,
        checkpoint=found.checkpoint,
        at=found.at,
        idempotency_key=f"{opened.trace_id}-{found.id}",
        kind=found.kind,
    )
