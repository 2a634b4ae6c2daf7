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
    """The pattern's name, such as "stale_read"."""
    session: str
    """The session's id."""
    checkpoint: str
    """The checkpoint's id."""
    summary: str
    """What went wrong, in a sentence."""
    evidence: dict[str, Any]
    """The facts behind it, as JSON. Each kind has its own keys."""
    program: str
    """The program's name."""
    step: str | None
    """The step or tool that it is about, if any."""
    version: str
    """Of the program's definition."""
    at: datetime
    """When the checkpoint was written."""
    id: str
    """The same on every search."""


class Place(Record):
    """Where in a journal something happened."""

    session: str
    """The session's id."""
    checkpoint: int
    """The checkpoint's number."""
    program: str
    """The program's name."""
    version: str
    """The version of the program's definition."""
    at: datetime
    """When the checkpoint was written."""

    def finding(
        self, kind: str, summary: str, step: str | None = None, key: object = None, /, **evidence: Any
    ) -> Finding:
        """Make a finding at this place.

        Args:
            kind: The pattern's name, such as "stale_read".
            summary: What went wrong, in a sentence.
            step: The step or tool that it is about, if any.
            key: Tells two findings of one kind, checkpoint and step apart. Default: the summary.
            **evidence: The facts behind it.
        """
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
    """The pattern's name, such as "stale_read"."""
    program: str
    """The program's name."""
    step: str | None
    """The step or tool that it is about, if any."""
    version: str
    """The version of the program's definition."""
    count: int
    """How many there are."""
    first_seen: datetime
    """The time of the first."""
    sessions: list[str]
    """The ids of the first few sessions."""
    summary: str
    """That of the first finding."""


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
