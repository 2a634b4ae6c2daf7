"""A finding, and findings in groups."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from threadline.journal.records import Record
from threadline.journal.values import clean, fingerprint, plain

_EXAMPLES = 5


class Finding(Record):
    """One thing that went wrong, at one checkpoint of one session."""

    kind: str
    session: str
    checkpoint: str
    summary: str
    evidence: dict[str, Any]
    program: str
    step: str | None
    version: str  # of the program's definition
    at: datetime
    id: str  # the same on every run


class Place(Record):
    """Where in a journal something happened."""

    session: str
    checkpoint: int
    program: str
    version: str
    at: datetime

    def finding(
        self, kind: str, summary: str, step: str | None = None, key: object = None, /, **evidence: Any
    ) -> Finding:
        """`key` tells two findings of one kind, checkpoint and step apart. It defaults to the summary."""
        summary = clean(summary)
        return Finding(
            kind=kind,
            session=self.session,
            checkpoint=str(self.checkpoint),
            summary=summary,
            evidence=plain(evidence),
            program=self.program,
            step=step,
            version=self.version,
            at=self.at,
            id=fingerprint(self.session, kind, self.checkpoint, step, summary if key is None else key)[:16],
        )


class Group(Record):
    """The findings that share a kind, program, step and version."""

    kind: str
    program: str
    step: str | None
    version: str
    count: int
    first_seen: datetime
    sessions: list[str]  # the first few
    summary: str  # of the first finding


def group(findings: Iterable[Finding]) -> list[Group]:
    """Findings by kind, program, step and version, the largest group first."""
    members: dict[tuple[str, str, str | None, str], list[Finding]] = {}
    for found in sorted(findings, key=lambda found: found.at):
        members.setdefault((found.kind, found.program, found.step, found.version), []).append(found)
    groups = [
        Group(
            kind=kind,
            program=program,
            step=step,
            version=version,
            count=len(alike),
            first_seen=alike[0].at,
            sessions=list(dict.fromkeys(found.session for found in alike))[:_EXAMPLES],
            summary=alike[0].summary,
        )
        for (kind, program, step, version), alike in members.items()
    ]
    return sorted(groups, key=lambda item: -item.count)
