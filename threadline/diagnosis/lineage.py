"""Whose past a fork shares. What is found there is reported for the session that made it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from threadline.diagnosis.findings import Finding
from threadline.edges.store import Store


@dataclass
class SharedPast:
    """Empty for a session that is no fork."""

    sources: dict[str, int] = field(default_factory=dict)  # the last checkpoint that it shares with each
    has_gap: bool = False  # a session that made part of it has been deleted, and its findings with it

    def inherited(self, findings: Iterable[Finding], own: Iterable[Finding]) -> list[Finding]:
        """A fork asks again, so it isn't stuck where its source is. Damage it has among its own."""
        known = {(found.kind, found.checkpoint) for found in own}
        return [
            found
            for found in findings
            if int(found.checkpoint) <= self.sources.get(found.session, 0)
            and found.kind != "stuck"
            and (found.kind, found.checkpoint) not in known
        ]


def shared_past(store: Store, session: str) -> SharedPast:
    """Of the sources that this view of the store has."""
    past, head = SharedPast(), store.head(session)
    while head and (view := store.catalog.get(session)):
        past.has_gap |= view.forked_from != head.source
        if head.source is None or head.source in past.sources:
            break
        session, last = head.source, min([head.source_seq, *past.sources.values()])
        if head := store.head(session):
            past.sources[session] = last
        else:
            past.has_gap = True
    return past
