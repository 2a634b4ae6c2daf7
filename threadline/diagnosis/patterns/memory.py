"""`memory_overwritten`: someone else changed a memory between a session's read and its use."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.journal import Event, Journal, excerpt
from threadline.journal import entries as e
from threadline.journal.values import brief

Key = tuple[tuple[str, ...], str]  # a namespace, and a key in it

_MAX_READS = 100


@dataclass(frozen=True)
class Write:
    """A change to a memory, by anyone."""

    at: datetime
    session: str | None  # None for a client
    checkpoint: str | None
    op: str
    version: int


@dataclass(frozen=True)
class Reliance:
    """A memory as it was read, and a later step that rests on it."""

    key: Key
    item: e.MemoryRef
    read: Event
    read_at: datetime
    use: Event
    used_at: datetime


def reliances(journal: Journal) -> Iterator[Reliance]:
    """A use is a write to the same key, a step that acts, or the first step after a wait."""
    reads: dict[tuple[str, Key], tuple[e.MemoryRef, Event, datetime]] = {}  # by a map's item, and key
    woken: dict[str, bool] = {}
    for event in journal.events:
        entry = event.entry
        if isinstance(entry, e.Decided):
            woken[event.item] = entry.verdict != "withdraw" and entry.event is None
        elif isinstance(entry, e.MemoryUsed):
            for item in entry.items:
                key = (tuple(item.namespace), item.key)
                earlier = reads.pop((event.item, key), None)
                if entry.op in ("get", "search"):
                    reads[event.item, key] = (item, event, entry.started_at)
                elif earlier and not entry.conflict:
                    yield Reliance(key, *earlier, event, entry.ended_at)
            while len(reads) > _MAX_READS:
                del reads[next(iter(reads))]
        elif (
            isinstance(entry, e.Finished) and event.step and not event.step.traits.background and not event.step.guards
        ):
            uses = woken.pop(event.item, False) or event.acts
            for (_, key), read in reads.items() if uses else ():
                if read[2] < entry.started_at and event.follows(read[1]):
                    yield Reliance(key, *read, event, entry.started_at)


def overwritten(
    journal: Journal, relied: Sequence[Reliance], writes: Mapping[Key, Sequence[Write]]
) -> Iterator[Finding]:
    """`writes` has each key's writes by anyone, oldest first. One read is reported once."""
    reported: set[tuple[Key, datetime]] = set()
    for reliance in relied:
        key, item, known = reliance.key, reliance.item, writes[reliance.key]
        if (key, reliance.read_at) in reported:
            continue
        first, last = (bisect_right(known, at, key=lambda w: w.at) for at in (reliance.read_at, reliance.used_at))
        mine = reliance.use.entry.items[0] if isinstance(reliance.use.entry, e.MemoryUsed) else None
        for write in known[first:last]:
            # Clocks are coarse at both ends, where versions tell a write that was seen from one that came later.
            if write.op == "put" and (write.version == item.version or (mine and 0 < mine.version < write.version)):
                continue
            if write.session != journal.session:
                reported.add((key, reliance.read_at))
                yield _finding(journal, reliance, write, bool(mine))
                break


def _finding(journal: Journal, reliance: Reliance, write: Write, wrote: bool) -> Finding:
    item, use = reliance.item, reliance.use
    who = f'Session "{write.session}"' if write.session else "A client"
    path = brief("/".join([*item.namespace, item.key]))
    outcome = (
        f"{use.name} then wrote over that change. Pass if_version to put"
        if wrote
        else f"{use.name} then ran on the old value. Read it again after a pause"
    )
    return journal.finding(
        "memory_overwritten",
        use,
        f"{who} {'deleted' if write.op == 'delete' else 'changed'} memory {path} "
        f"after this one read it at checkpoint {reliance.read.checkpoint.id}, and {outcome}.",
        namespace=item.namespace,
        key=item.key,
        read_at=reliance.read.checkpoint.id,
        read_version=item.version,
        read_value=excerpt(item.value),
        changed_by=write.session,
        changed_at=write.checkpoint,
        changed_version=write.version,
    )
