"""One search for patterns over the whole store, and the part of it that each visitor may see."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from threadline.api.client import Client
from threadline.diagnosis.patterns import Finding, find_patterns, waits
from threadline.diagnosis.patterns.saved import SavedFindings
from threadline.edges.store import Head, Store

# The kinds that rest on one journal, and for each the evidence that names a second. Drift rests on all of a program's.
_OTHER_SESSION = {
    "stale_read": "",
    "definition_changed": "",
    "state_corruption": "",
    "loop": "",
    "memory_overwritten": "changed_by",
    "repeated_side_effect": "first_session",
}


@dataclass(frozen=True)
class Search:
    began_at: datetime
    findings: list[Finding]
    covered: dict[str, Head]  # the sessions that were asked about, as they were when it began
    _confinable: list[Finding]  # those that rest on no sessions but the ones that they name
    _created: dict[str, float]  # of those sessions, since another tenant may take the id of one that is deleted

    def seen_from(self, store: Store) -> list[Finding]:
        if not store.scope:
            return self.findings
        own = {id for id, at in store.catalog.created(self._created).items() if at == self._created[id]}
        return [found for found in self._confinable if _named(found) <= own]


async def search(client: Client, covered: dict[str, Head], on_progress: Callable[[int, int], None]) -> Search:
    began_at = datetime.now(UTC)
    newest = await asyncio.to_thread(client.store.catalog.last_created)
    findings = await find_patterns(client, on_progress=on_progress)

    def finish() -> Search:
        confinable = [found for found in findings if found.kind in _OTHER_SESSION]
        confinable = sorted([*confinable, *_stuck_by_itself(client.store)], key=lambda found: found.at)
        created = client.store.catalog.created({id for found in confinable for id in _named(found)})
        # One that has opened since may have taken the id of another tenant's, whose findings these are.
        created = {id: at for id, at in created.items() if newest is not None and at <= newest}
        return Search(began_at, findings, covered, confinable, created)

    return await asyncio.to_thread(finish)


def _stuck_by_itself(store: Store) -> Iterator[Finding]:
    """By the fixed limits, since what is usual comes from everybody's sessions."""
    saved, now = SavedFindings(store.db, store.cipher), datetime.now(UTC)
    for program, topic in saved.topics(None):
        usual = waits.Usual(topic, ())
        lasting = saved.lasting(program, topic, None, now.timestamp() - usual.limit, now.timestamp())
        yield from filter(None, (waits.stuck(wait, usual, now) for wait in lasting))


def _named(found: Finding) -> set[str]:
    return {found.session, found.evidence.get(_OTHER_SESSION.get(found.kind, "")) or found.session}
