"""Signals that a client has sent and the journal doesn't hold as taken: those on their way, and those refused."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.records import OpenAsk, Record
from threadline.journal.values import brief, dumps, same
from threadline.logic.engine.votes import person

DECISIONS = ("approve", "reject", "answer")

_MAX_FIELD = 16_000  # characters of JSON
_ENVELOPE = ("id", "by", "at", "receipt", "verified", "labels", "ask", "roles")


class SentSignal(Record):
    """A signal that no worker has taken yet, or that was refused."""

    id: str
    """The signal's id."""
    signal: str
    """Its name, such as "message" or "approve"."""
    by: str
    """Who sent it."""
    verified: bool = False
    """`by` and `roles` come from a sign-in."""
    roles: list[str] = []
    """The roles that they had."""
    labels: dict[str, str] = {}
    """The labels of its sender's handle."""
    at: datetime
    """When it was sent."""
    ask: str | None = None
    """The ask that it decides."""
    seal: str | None = None
    """That ask's `seal`."""
    fork: str | None = None
    """The id of the session that it is to make."""
    values: dict[str, Any] = {}
    """The rest of it, such as `text`, `arguments` or `set`."""
    cut: list[str] = []
    """Those of the values that were long, and so are the start of their JSON."""
    confirmed: bool = True
    """False where the server never answered its sender, so it may not have arrived."""
    looks_wrong: bool = False
    """It is a decision that a worker is likely to refuse, which therefore keeps no other out."""
    refusal: str | None = None
    """Why it changed nothing."""

    @property
    def what(self) -> str:
        """In words, as in "approval of ask a1 by dana"."""
        nouns = {"approve": "approval of", "reject": "rejection of", "answer": "answer to"}
        about = f"{nouns[self.signal]} ask {self.ask}" if self.signal in nouns else self.signal
        if self.signal == "notify":
            about = f'event "{self.values.get("event")}"'
        elif self.fork:
            about = f'fork to "{self.fork}"'
        return f"{about} by {brief(self.by, 200)}{' (verified)' if self.verified else ''}"


def described(name: str, document: Mapping[str, Any], seal: str | None) -> SentSignal:
    """From a signal's payload."""
    values = {key: value for key, value in document.items() if key not in _ENVELOPE}
    long = {key: text[:_MAX_FIELD] for key, value in values.items() if len(text := dumps(value)) > _MAX_FIELD}
    roles = document.get("roles")
    return SentSignal(
        id=document["id"],
        signal=name,
        by=str(document["by"]),
        verified=document.get("verified", False),
        roles=list(map(str, roles)) if isinstance(roles, list) else [],
        labels=document.get("labels", {}),
        at=document["at"],
        ask=document.get("ask"),
        seal=seal,
        values=values | long,
        cut=list(long),
    )


def refused_event(event: e.Notified, reason: str) -> SentSignal:
    """One that didn't fit the wait that it was for."""
    stamp = {"id": event.receipt or event.signal, "by": event.by or "unknown", "at": event.sent_at}
    document = {**stamp, "verified": event.verified, "event": event.event, "value": event.value}
    return described("notify", document, None).model_copy(update={"refusal": reason})


def deciding(ask: OpenAsk, pending: Sequence[SentSignal]) -> list[SentSignal]:
    """Those that are about this very ask."""
    return [sent for sent in pending if sent.seal == ask.seal]


def settling(ask: OpenAsk, pending: Sequence[SentSignal]) -> SentSignal | None:
    """The one that will close the ask when a worker takes them in order, unless the worker finds fault with it."""
    people = {person(made.by) for made in ask.approvals}
    given = [(str(made.verdict), made.value) for made in ask.approvals]
    for sent in _counting(ask, pending):
        if sent.signal == "reject" or _is_no(sent) or _amends(ask, sent):
            return sent
        value = sent.values.get("value")
        if sent.signal == "answer" and any(verdict == "answer" and not same(value, other) for verdict, other in given):
            return sent
        people.add(person(sent.by))
        given.append((sent.signal, value))
        if len(people) >= ask.count:
            return sent
    return None


def check_decision(ask: OpenAsk, pending: Sequence[SentSignal], new: SentSignal) -> None:
    """Raise Refused where a decision that was sent before leaves nothing for this one to decide."""
    first = settling(ask, pending)
    if first is None and new.signal != "reject" and not _is_no(new) and not _amends(ask, new):
        own = (sent for sent in _counting(ask, pending) if person(sent.by) == person(new.by))
        first = next((sent for sent in own if same(sent.values.get("value"), new.values.get("value"))), None)
    if first:
        details = f" with {brief(dumps(first.values), 300)}" if first.values else ""
        raise Refused(
            f"Ask {ask.id} has a decision already, which a worker has yet to take: {first.what}{details}, "
            f"sent at {first.at:%Y-%m-%d %H:%M:%S} UTC. Yours was not sent."
        )


def _counting(ask: OpenAsk, pending: Sequence[SentSignal]) -> list[SentSignal]:
    """One that will be refused, as for lack of a role, must not keep out another: the deadline may come first."""

    def counts(sent: SentSignal) -> bool:
        escalated = ask.escalate_at is not None and ask.escalate_at <= sent.at
        allowed = {*ask.roles, *(ask.escalate_to if escalated else ())}
        return sent.signal == "reject" or _is_no(sent) or not ask.roles or not allowed.isdisjoint(sent.roles)

    return [sent for sent in deciding(ask, pending) if not sent.looks_wrong and counts(sent)]


def _amends(ask: OpenAsk, sent: SentSignal) -> bool:
    return "arguments" in sent.values and not same(sent.values["arguments"], ask.arguments)


def _is_no(sent: SentSignal) -> bool:
    return sent.signal == "answer" and sent.values.get("value") is False
